"""`objsmith check`: compare unwind tables with the machine code."""

import argparse
import gc
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from objsmith.binary import encode_name
from objsmith.cli.printing import print_lines, print_utf8
from objsmith.errors import Diagnostic, ObjsmithError

_MAX_PROCESSES = 4


def run(arguments: list[str]) -> int:
    """Run the command. Files that can be read are checked before any error is raised."""
    options = _parser().parse_intermixed_args(arguments)
    errors: list[Diagnostic] = []
    was_collecting = gc.isenabled()
    gc.disable()  # frames and records are many small objects: collecting would only rescan them
    try:
        reports = [report for path in options.files for report in _check(path, options.demangle, errors)]
    finally:
        if was_collecting:
            gc.enable()
    if options.json:
        print_utf8([json.dumps({"files": reports, "errors": [str(error) for error in errors]}, indent=1)])
    elif reports:
        print_lines(_lines(reports))
    if errors:
        raise ObjsmithError(*errors)
    return int(any(report["findings"] for report in reports))


def _check(path: str, demangles: bool, errors: list[Diagnostic]) -> Iterator[dict[str, Any]]:
    """Yield the report on a file, or on each member of an archive."""
    from objsmith.code.files import check_files
    from objsmith.dump.inputs import Other, open_path, subject_of
    from objsmith.dwarf.frame_reader import Dialects, read_records
    from objsmith.elf.view import File
    from objsmith.linking.spelling import demangle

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
            findings = [
                {
                    "function": demangle(encode_name(record.name)) if demangles else record.name,
                    "section": file.section_name(record.section) if file.is_object else None,
                    "address": record.start,
                    **{key: value for key, value in finding._asdict().items() if key != "function"},
                    "message": str(finding),
                }
                for record, finding in checked.findings
            ]
            yield {"file": file.name, "functions": checked.functions, "findings": findings}


@contextmanager
def _noting(errors: list[Diagnostic]) -> Iterator[None]:
    try:
        yield
    except ObjsmithError as error:
        errors += error.diagnostics


def _lines(reports: list[dict[str, Any]]) -> Iterator[str]:
    for report in reports:
        for finding in report["findings"]:
            place = f"{finding['section']}+" * bool(finding["section"]) + f"{finding['address']:#x}"
            function = f"{finding['function']} ({place})" if finding["function"] else f"the function at {place}"
            yield f"{report['file']}: {function}: {finding['message']}"
    functions, wrong = sum(report["functions"] for report in reports), sum(len(one["findings"]) for one in reports)
    yield f"{functions:,} unwind record{'s' * (functions != 1)} checked, {f'{wrong:,}' if wrong else 'none'} wrong"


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
