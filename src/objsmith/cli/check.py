"""`objsmith check`: compare unwind tables with the machine code."""

import argparse
import gc
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from objsmith.binary import encode_name
from objsmith.cli.printing import print_lines, print_utf8
from objsmith.collector import collector_paused
from objsmith.errors import Diagnostic, ObjsmithError

if TYPE_CHECKING:
    from objsmith.code.subjects import Unrecorded
    from objsmith.dump.windows_files import WindowsFile
    from objsmith.dwarf.unwind_record import UnwindRecord
    from objsmith.elf.view import File

_MAX_PROCESSES = 4


def run(arguments: list[str]) -> int:
    """Run the command. Files that can be read are checked before any error is raised."""
    options = _parser().parse_intermixed_args(arguments)
    with collector_paused():  # frames and records are many small objects: collecting would only rescan them
        return _run(options)


def _run(options: argparse.Namespace) -> int:
    errors: list[Diagnostic] = []
    reports: list[dict[str, Any]] = []
    for path in options.files:
        if reports:
            gc.collect(0)  # what the file before left behind
        reports += _check(path, options.demangle, errors)
    if options.json:
        print_utf8([json.dumps({"files": reports, "errors": [str(error) for error in errors]}, indent=1)])
    elif reports:
        print_lines(_lines(reports))
    if errors:
        raise ObjsmithError(*errors)
    return int(any(report["findings"] for report in reports))


def _check(path: str, demangles: bool, errors: list[Diagnostic]) -> Iterator[dict[str, Any]]:
    """Yield the report on a file, or on each member of an archive."""
    from objsmith.code.files import check_files, unrecorded_functions
    from objsmith.dump.inputs import Other, open_path, subject_of
    from objsmith.dwarf.frame_reader import Dialects, read_records
    from objsmith.elf.view import File

    dialects: Dialects = {}
    files, subjects = [], []
    for file in open_path(path):
        with _noting(errors):
            if isinstance(file, Other):
                errors += [file.reason] * file.is_error
                continue
            subject = subject_of(file, read_records(file, dialects) if isinstance(file, File) else file.records)
            if subject.target is None:
                what = f"cannot decode the code of machine {file.machine}"
                errors.append(Diagnostic(file.name, what, "objsmith knows x86-64 and AArch64"))
            else:
                files.append(file)
                subjects.append(subject)
    results = []
    if len(subjects) > 1:
        with suppress(ObjsmithError):  # one damaged member must not hide the others, so they are then taken singly
            results = check_files(subjects, _MAX_PROCESSES)
    for number, file in enumerate(files):
        with _noting(errors):
            checked = results[number] if results else check_files([subjects[number]], _MAX_PROCESSES)[0]
            unrecorded = unrecorded_functions(file, subjects[number]) if isinstance(file, File) else []
            yield {
                "file": file.name,
                "functions": checked.functions,
                "findings": [
                    finding._asdict() | _function(file, record, demangles) | {"message": str(finding)}
                    for record, finding in checked.findings
                ],
                "bad_calls": [_function(file, one, demangles) | {"message": text} for one, text in checked.bad_calls],
                "without_record": [_function(file, one, demangles) | {"message": one.fault} for one in unrecorded],
            }


def _function(file: "File | WindowsFile", function: "UnwindRecord | Unrecorded", demangles: bool) -> dict[str, Any]:
    from objsmith.linking.spelling import demangle

    name = demangle(encode_name(function.name)) if demangles else function.name
    section = file.section_name(function.section) if file.is_object else None
    return {"function": name, "section": section, "address": function.start}


@contextmanager
def _noting(errors: list[Diagnostic]) -> Iterator[None]:
    try:
        yield
    except ObjsmithError as error:
        errors += error.diagnostics


def _lines(reports: list[dict[str, Any]]) -> Iterator[str]:
    for report in reports:
        for finding in report["findings"]:
            yield f"{report['file']}: {_name(finding)}: {finding['message']}"
        for call in report["bad_calls"]:
            yield f"{report['file']}: {_name(call)}: warning: {call['message']}"
        for function in report["without_record"]:
            if function["message"]:
                yield f"{report['file']}: {_name(function)}: no record, and none can be derived: {function['message']}"
    checked, wrong = sum(report["functions"] for report in reports), sum(len(one["findings"]) for one in reports)
    summary = f"{checked:,} unwind record{'s' * (checked != 1)} checked, {f'{wrong:,}' if wrong else 'none'} wrong"
    without = sum(len(report["without_record"]) for report in reports)
    yield summary + f"; {without:,} function{' has' if without == 1 else 's have'} no record" * bool(without)


def _name(function: dict[str, Any]) -> str:
    place = f"{function['section']}+" * bool(function["section"]) + f"{function['address']:#x}"
    return f"{function['function']} ({place})" if function["function"] else f"the function at {place}"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="objsmith check",
        description="Compare the unwind tables of objects, archives, programs and libraries with their machine code.",
        epilog="The exit code is 1 if the code proves a table wrong, or if a file cannot be read.",
    )
    parser.add_argument("files", nargs="+", metavar="FILE")
    parser.add_argument("-C", "--demangle", action="store_true", help="show C++ and Rust names as in the source")
    parser.add_argument("--json", action="store_true", help="write one JSON document")
    return parser
