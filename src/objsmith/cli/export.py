"""`objsmith export`: read, compare and link export data."""

import argparse
import difflib
import json

from objsmith.cli.export_inputs import open_api, open_export_data, open_peeked, peek
from objsmith.cli.printing import print_diagnostics, print_utf8
from objsmith.errors import Diagnostic, ObjsmithError, UsageError, printable
from objsmith.exportdata import GoSection, Section, go, inventory
from objsmith.exportdata.wire_format import sections_named
from objsmith.files import refuse_overwriting, write_bytes

_DIFFERENT, _TROUBLE = 1, 2  # as diff(1) has them
_MAX_COMPARED_LINES = 2000  # matching lines takes quadratic time


def run(arguments: list[str]) -> int:
    """Run `objsmith export ...` and return its exit code."""
    parser = _parser()
    # argparse would not take imports that follow an option.
    options, others = parser.parse_known_args(arguments)
    if options.command is _link and not any(word.startswith("-") for word in others):
        options.imports += others
    elif others:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    status: int = options.command(options)
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="objsmith export",
        description="Read, compare and link export data. FILE is a bare blob, a Go archive or an object.",
    )
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    api, dump, link, diff = (
        commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        for name, summary in {
            "api": "show a Go package's declarations",
            "dump": "show sections, elements, tables, and where the bytes go",
            "link": "replace a Go package's stubs by the definitions in its imports",
            "diff": "show how a Go API changed, and which changes break clients; exit 1 if it changed",
        }.items()
    )
    for command, function in ((api, _api), (dump, _dump), (link, _link), (diff, _diff)):
        command.set_defaults(command=function)
    for command in (api, dump, link):
        command.add_argument("file", metavar="FILE")
    diff.add_argument("old", metavar="OLD", help="a package's FILE, or a module: a folder of them, or an importcfg")
    diff.add_argument("new", metavar="NEW", help="the same for the new version")
    diff.add_argument("--breaking", action="store_true", help="show only breaking changes, and exit 1 only for them")
    diff.add_argument("--module", metavar="PATH", help="compare only the packages at or below this import path")
    for command in (api, dump, diff):
        command.add_argument("--json", action="store_true", help="print JSON")
    for command in (api, diff):
        command.add_argument("--all", action="store_true", help="include every unexported name that the file has")
    for command in (api, link):
        command.add_argument("--package", metavar="PATH", help="the import path, which an unlinked FILE lacks")
    dump.add_argument("--summary", action="store_true", help="leave out the elements")
    dump.add_argument("--only", metavar="SECTION", action="append", help="list the elements of this section alone")
    dump.add_argument("--sections", metavar="A,B,...", help="names for the sections of another language than Go")
    link.add_argument("imports", metavar="IMPORT", nargs="*")
    link.add_argument("-o", "--output", metavar="OUT", required=True)
    link.add_argument("--archive", action="store_true", help="write FILE's Go archive around the result")
    link.add_argument("--no-merge-types", action="store_true", help="keep identical types apart, as Go does")
    return parser


def _api(options: argparse.Namespace) -> int:
    package = go.read(open_export_data(options.file), package=options.package)
    if options.json:
        _print_json(go.api_json(package, unexported=options.all))
    else:
        print_utf8([go.api_source(package, unexported=options.all).removesuffix("\n")])
    return 0


def _dump(options: argparse.Namespace) -> int:
    data = open_export_data(options.file, None if options.sections is None else _declare(options.sections))
    section_of_name = {section.name.lower(): section for section in data.sections}
    names = [name.lower() for name in options.only or section_of_name]
    if unknown := [name for name in names if name not in section_of_name]:
        hint = f"choose from {', '.join(section.name for section in data.sections)}"
        raise UsageError(Diagnostic("--only", f"there is no section {unknown[0]!r}", hint))
    listed = [section_of_name[name] for name in names]
    if options.json:
        elements = {} if options.summary else {"elements": list(inventory.elements(data, listed))}
        _print_json({**inventory.summary(data), **elements})
    else:
        print_utf8(list(inventory.summary_lines(data)))
        if not options.summary:
            print_utf8(["", *inventory.element_lines(data, listed)])
    return 0


def _link(options: argparse.Namespace) -> int:
    refuse_overwriting(options.output, [options.file, *options.imports])
    head, piped = peek(options.file)
    archive = go.Archive.read(piped or options.file, options.file) if options.archive else None
    main, imports = open_peeked(options.file, head, piped, GoSection), list(map(open_export_data, options.imports))
    linked = go.link(main, imports, package=options.package, merge_types=not options.no_merge_types)
    write_bytes(options.output, (archive.with_blob(linked.to_bytes()) if archive else linked).to_bytes())
    return 0


def _diff(options: argparse.Namespace) -> int:
    try:
        old, new = (open_api(path, options.module) for path in (options.old, options.new))
        changes = go.diff(old, new, unexported=options.all)
    except ObjsmithError as error:
        print_diagnostics("objsmith", "error", error.diagnostics)
        return _TROUBLE
    changes = [change for change in changes if change.breaking or not options.breaking]
    if options.json:
        _print_json([change._asdict() for change in changes])
    else:
        own_path = old.path if isinstance(old, go.Package) else None
        print_utf8(line for change in changes for line in (_headline(change, own_path), *_edits(change)))
    return _DIFFERENT if changes else 0


def _headline(change: "go.Change", own_path: str | None) -> str:
    prefix = "" if change.package == own_path else f"{change.package}."
    name = prefix + change.name if change.name else f"package {change.package}"
    return printable(f"{change.kind} {name} ({'breaking' if change.breaking else 'compatible'}: {change.reason})")


def _edits(change: "go.Change") -> list[str]:
    old, new = (source.split("\n") if source else [] for source in (change.old, change.new))
    if len(old) + len(new) > _MAX_COMPARED_LINES:
        return [*(f"  -{line}" for line in old), *(f"  +{line}" for line in new)]
    lines = list(difflib.unified_diff(old, new, n=_MAX_COMPARED_LINES, lineterm=""))
    return [f"  {line}" for line in lines[3:]]  # without the names of the files and of the one hunk


def _declare(text: str) -> type[Section]:
    names = [name.strip() for name in text.split(",")]
    is_plain = all(name.isidentifier() and not name.startswith("_") and name != "mro" for name in names)
    if not is_plain or len({name.lower() for name in names}) < len(names):
        what = f"{text!r} is not a list of distinct names"
        raise UsageError(Diagnostic("--sections", what, "name them all, as in String,Meta,Function"))
    return sections_named(names)


def _print_json(value: object) -> None:
    print_utf8([json.dumps(value)])
