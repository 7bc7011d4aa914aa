"""Say why a file is in a link: the chain of references that led to an archive member."""

from collections.abc import Callable, Sequence

from objsmith.columns.arrays import NONE, Ints, Mask


def files_named(subject: str, labels: Sequence[str], is_selected: Mask) -> list[int]:
    """Return the files that `f.o` or `libx.a(f.o)` means: those that are linked, or all if none is."""
    endings = f"/{subject}", f"\\{subject}", f"({subject})"
    files = [file for file, label in enumerate(labels) if label == subject or label.endswith(endings)]
    return [file for file in files if is_selected[file]] or files


def why_linked(
    file: int, labels: Sequence[str], is_selected: Mask, reason: Ints, referrer: Ints, spell: Callable[[int], str]
) -> list[str]:
    """Follow a file back to one that the link names.

    By file, `reason` is the name that it was linked for and `referrer` the file that asked for it; each may be NONE.
    """
    if not is_selected[file]:
        return [f"{labels[file]} is not linked: nothing needs what it defines"]
    lines = []
    while reason[file] != NONE:
        user = int(referrer[file])
        cause = "the entry point, an option or a library" if user == NONE else labels[user]
        lines.append(f"{labels[file]} defines {spell(int(reason[file]))}, needed by {cause}")
        if user == NONE:
            return lines
        file = user
    return [*lines, f"{labels[file]} is named in the link"]
