"""The option table as text: `--help`, and the list in docs/ld.md."""

from textwrap import wrap

from objsmith import version
from objsmith.cli.ld.actions import Option
from objsmith.cli.ld.table import OPTIONS_OF_TOPIC

# Build systems look for "GNU". libtool would take " 0.1" for a GNU ld too old for version scripts.
VERSION = f"ld.objsmith v{version.VERSION} (compatible with GNU linkers)"
EMULATIONS = ("elf_x86_64", "aarch64linux", "aarch64elf")

_WIDTH, _SUMMARY_COLUMN = 100, 34
_HEAD = """\
Usage: ld.objsmith [OPTION | FILE | @RESPONSE_FILE]...
Link ELF objects, archives and shared libraries for x86-64 or AArch64."""
# libtool builds shared libraries only if it finds the first of these lines.
_FOOT = f"""\
ld.objsmith: supported targets: elf64-x86-64 elf64-littleaarch64
ld.objsmith: supported emulations: {" ".join(EMULATIONS)}"""


def help_text() -> str:
    """Return what `--help` prints."""
    return f"{_HEAD}\n\n{option_list()}\n\n{_FOOT}"


def option_list() -> str:
    """Return every option with its summary, by topic."""
    return "\n\n".join(
        "\n".join([f"{topic}:", *(line for option in options for line in _lines(option))])
        for topic, options in OPTIONS_OF_TOPIC.items()
    )


def _lines(option: Option) -> list[str]:
    usage = option.usage
    if not usage.startswith("-"):
        usage = ", ".join(f"-z {name}" for name in option.spellings)
        usage += "=" * option.needs_argument + option.argument
    # A line may break only after a comma.
    heads = wrap(usage.replace("-z ", "-z\0"), _WIDTH - 2, break_on_hyphens=False)
    lines = ["  " + head.replace("\0", " ") for head in heads]
    summary = wrap(option.summary, _WIDTH - _SUMMARY_COLUMN, break_on_hyphens=False)
    if len(lines[-1]) + 2 <= _SUMMARY_COLUMN:
        lines[-1] = lines[-1].ljust(_SUMMARY_COLUMN) + summary.pop(0)
    return lines + [" " * _SUMMARY_COLUMN + line for line in summary]
