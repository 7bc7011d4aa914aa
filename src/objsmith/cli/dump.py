"""`objsmith dump`: show what an object, archive, program or library holds."""

import argparse
import io
import os
import sys

from objsmith.collector import collector_paused
from objsmith.errors import ObjsmithError

# In the order of the output.
_HELP_OF_PART = {
    "header": "the kind of file, its machine and entry point",
    "sections": "the section headers",
    "groups": "the section groups, such as COMDATs",
    "segments": "ELF: the program headers, with their sections",
    "dynamic": "ELF: the dynamic entries",
    "notes": "ELF: the notes, such as the build id",
    "directories": "Windows: where an image's tables are",
    "directives": "Windows: an object's options for the linker",
    "imports": "Windows: what is taken from DLLs",
    "exports": "Windows: what a DLL offers",
    "symbols": "the symbol tables",
    "relocations": "the relocations",
    "unwind": "each function's unwind rules, with those marked that its code contradicts",
    "lines": "the source line tables",
    "code": "instructions, with their relocations, unwind rules and source lines (needs capstone)",
}
_USUAL_PARTS = tuple(part for part in _HELP_OF_PART if part not in ("lines", "code"))
_FUNCTION_PARTS = ("exports", "symbols", "relocations", "unwind", "lines")


def run(arguments: list[str]) -> int:
    """Run the command. What can be shown is shown before any error is raised."""
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    if options.top < 0:
        parser.error(f"argument --top: {options.top} is negative")
    if options.sizes and options.function is not None:
        parser.error("--sizes counts whole files: leave out --function")
    with collector_paused():  # the tables are many small objects and no cycles: collecting would only rescan them
        _dump(options)
    return 0


def _dump(options: argparse.Namespace) -> None:
    from objsmith.dump import as_json, as_text
    from objsmith.dump.inputs import open_path
    from objsmith.dump.layout import Style
    from objsmith.dump.parts import Request
    from objsmith.dump.report import Report

    parts = tuple(part for part in _HELP_OF_PART if getattr(options, part))
    if not parts and not options.sizes:
        parts = _USUAL_PARTS if options.function is None else _FUNCTION_PARTS
    if options.code:
        from objsmith.dump.code import require_capstone

        require_capstone()
    top = options.top if options.sizes else None
    report = Report(Request(parts, options.function, options.demangle, top, options.checks))
    files = report.files(file for path in options.files for file in open_path(path))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    is_terminal = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    has_colour = {"always": True, "never": False}.get(options.color, is_terminal and not os.environ.get("NO_COLOR"))
    style = Style(has_colour, has_blocks=is_terminal and sys.stdout.encoding.lower() == "utf-8")
    sys.stdout.writelines(as_json.render(report, files) if options.json else as_text.render(report, files, style))
    if report.errors:
        raise ObjsmithError(*report.errors)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="objsmith dump",
        usage="%(prog)s FILE... [PART...] [--function NAME] [--json]",
        description="Show what objects, archives, programs and libraries hold. Addresses are in hex.",
    )
    parser.add_argument("files", nargs="+", metavar="FILE")
    parser.add_argument("-f", "--function", metavar="NAME", help="keep to one function: a name, or 0xADDRESS")
    parser.add_argument("-C", "--demangle", action="store_true", help="show C++ and Rust names as in the source")
    parser.add_argument("--no-check", dest="checks", action="store_false", help="do not compare unwind rules with code")
    parser.add_argument("--json", action="store_true", help="write one JSON document")
    parser.add_argument("--color", choices=("auto", "always", "never"), default="auto", help="default: auto")
    parser.add_argument("--top", type=int, default=20, metavar="N", help="symbols that --sizes lists; default: 20")
    parts = parser.add_argument_group("parts", "If none is named: all but --lines, --code and --sizes.")
    for part, text in _HELP_OF_PART.items():
        parts.add_argument(f"--{part}", action="store_true", help=text)
    parts.add_argument("--sizes", action="store_true", help="where the bytes go, as bars by section and symbol")
    return parser
