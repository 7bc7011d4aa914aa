"""Decide what the image exports."""

from collections.abc import Sequence

import numpy as np

from objsmith.binary import decode_name
from objsmith.coff.groups import THREAD_LOCALS, in_groups
from objsmith.coff.linkage import MAX_ORDINAL, SLOT_PREFIX, Export
from objsmith.coff.tables import COMMON
from objsmith.columns.arrays import NONE, Ints, lookup, where
from objsmith.errors import Diagnostic, LinkError
from objsmith.frozen import Frozen
from objsmith.linking.globs import NameIndex, is_glob
from objsmith.pe.inputs import Inputs
from objsmith.pe.names import Names
from objsmith.pe.options import Options
from objsmith.pe.resolution import Resolution
from objsmith.pe.settings import Settings

# Names that a compiler makes up for constants and pointers.
_COMPILER_MADE = (b".", SLOT_PREFIX, b"__real@", b"__xmm@", b"__ymm@", b"__zmm@", b"??_C@")


class Exports(Frozen):
    """The exports, sorted by the name that the DLL lists, each with its ordinal."""

    entries: list[Export]
    name: Ints  # by entry: the name of its symbol; NONE if it is forwarded to another DLL


def _is_pattern(pattern: bytes) -> bool:
    """Tell whether an item of `exports=` is a pattern. A name that starts with ? is one of Microsoft's C++ names."""
    return not pattern.startswith(b"?") and is_glob(decode_name(pattern))


def exported_names(options: Options, definitions: Sequence[Export]) -> list[bytes]:
    """Return the symbols that `exports=` and the output's .def files name, and that must therefore be linked."""
    listed = [export.own_symbol for export in definitions if not export.forward]
    return listed + [pattern for pattern in options.exports or () if not _is_pattern(pattern)]


def choose_exports(
    options: Options, inputs: Inputs, names: Names, resolution: Resolution, settings: Settings
) -> Exports:
    """Return what `exports=` allows, or else what .def files and `dllexport` mark, or else all of a DLL's globals."""
    chosen = _marked(inputs, names, settings)
    patterns = [b"*"] if options.exports is None and options.is_dll and not chosen else options.exports
    if patterns is not None:
        exact = {pattern: names.of_request[pattern] for pattern in patterns if not _is_pattern(pattern)}
        globs = [decode_name(pattern) for pattern in patterns if _is_pattern(pattern)]
        offered = [*exact.items(), *(_exportable(inputs, names, resolution, settings) if globs else ())]
        texts = [*chosen, *(text for text, _ in offered)]
        index = NameIndex(list(map(decode_name, texts)))
        wanted = {*exact, *(texts[row] for glob in globs for row in index.glob(glob))}
        chosen = {text: item for text, item in chosen.items() if text in wanted}
        for text, name in offered:
            if text in wanted:
                chosen.setdefault(text, (Export(text), name))
    if len(chosen) > MAX_ORDINAL:
        what = f"the output would export {len(chosen)} names; the limit is {MAX_ORDINAL}"
        raise LinkError(Diagnostic("", what, "choose some with exports= (--export), or make the others hidden"))
    items = [chosen[text] for text in sorted(chosen)]
    return Exports(_with_ordinals([export for export, _ in items]), np.array([name for _, name in items], np.int64))


def _marked(inputs: Inputs, names: Names, settings: Settings) -> dict[bytes, tuple[Export, int]]:
    """Return the exports of .def files and directives, each with its symbol's name, by the name that the DLL lists."""
    marked: dict[bytes, tuple[Export, int]] = {}
    for exports in [item.exports for item in inputs.definitions] + [item.exports for item in settings.directives]:
        for export in exports:
            name = NONE if export.forward else names.of_request[export.own_symbol]
            earlier, earlier_name = marked.setdefault(export.listed_name, (export, name))
            if (earlier_name, earlier.forward) != (name, export.forward):
                what = f"two different things are exported as '{decode_name(export.name)}'"
                raise LinkError(Diagnostic("", what, "give one of them another name"))
    return marked


def _exportable(inputs: Inputs, names: Names, resolution: Resolution, settings: Settings) -> list[tuple[bytes, int]]:
    """Return the text and number of each name that the user's objects define and do not hide."""
    objects = inputs.objects
    numbers = where(resolution.target_of_name < resolution.first_external)
    rows = resolution.target_of_name[numbers]
    section = objects.symbols.section[rows]
    has_address = lookup(~in_groups(objects, THREAD_LOCALS), section, False) | (section == COMMON)
    numbers = numbers[has_address & (objects.symbols.file[rows] < inputs.first_runtime_file)]
    hidden = {b"DllMain", settings.entry, *(text for directives in settings.directives for text in directives.hidden)}
    pairs = zip(names.texts(numbers), numbers.tolist(), strict=True)
    return [(text, number) for text, number in pairs if text not in hidden and not text.startswith(_COMPILER_MADE)]


def _with_ordinals(exports: list[Export]) -> list[Export]:
    """Number the exports that have no ordinal, after the highest that is given."""
    owner: dict[int, Export] = {}
    for export in exports:
        if export.ordinal and (other := owner.setdefault(export.ordinal, export)) is not export:
            what = (
                f"'{decode_name(other.name)}' and '{decode_name(export.name)}' both have the ordinal {export.ordinal}"
            )
            raise LinkError(Diagnostic("", what, "give each its own"))
    highest = max(owner, default=0)
    first = highest + 1 if highest + len(exports) - len(owner) <= MAX_ORDINAL else 1
    free = (ordinal for ordinal in range(first, MAX_ORDINAL + 1) if ordinal not in owner)
    return [export if export.ordinal else export._replace(ordinal=next(free)) for export in exports]
