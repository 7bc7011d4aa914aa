"""Run the link that a command line asks for, and deliver its reports."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from objsmith.cli.ld.request import Request
from objsmith.cli.printing import as_text, print_diagnostics, print_lines
from objsmith.errors import Diagnostic, UsageError
from objsmith.files import refuse_overwriting, reporting, write_bytes
from objsmith.frozen import replace

if TYPE_CHECKING:
    from objsmith.linker.report.link_report import LinkReport
    from objsmith.linking.memo import Runner

_STANDARD_OUTPUT = "-"


def carry_out(request: Request, runner: "Runner | None" = None) -> None:
    """Link. The output is written last, so that any failure leaves the old one in place."""
    options = request.link_options()
    if "version" in request.switches:
        from objsmith.cli.ld.manual import EMULATIONS, VERSION

        listed = ["  Supported emulations:", *EMULATIONS] if "emulations" in request.switches else []
        print(VERSION, "\n   ".join(listed), sep="\n" * bool(listed), flush=True)
    if "sysroot" in request.switches:
        print_lines([options.sysroot])
    if all(item.statement for item in options.inputs):
        if request.switches & {"version", "sysroot"}:
            return
        raise UsageError(Diagnostic("", "no input files", "name the objects to link; --help lists the options"))
    refuse_overwriting(options.output, request.files_read)

    from objsmith.linker.api import link_file

    linked = link_file(
        replace(options, second_search="if_it_helps"),
        runner,
        on_success=partial(_report_success, request, options.output),
        on_failure=partial(_report_failure, request),
    )
    if "pass_times" in request.switches:
        print_lines(linked.pass_times(), sys.stderr)


def _print_reports(request: Request, linked: "LinkReport") -> None:
    if "attempts" in request.switches:
        print_lines(linked.attempts())
    if "trace" in request.switches:
        print_lines(linked.trace())
    # GNU ld gives these two as messages, and scripts look for them there.
    if "removed_sections" in request.switches:
        print_lines(linked.removed_sections(), sys.stderr)
    for name in request.arguments.get("mentions", []):
        print_lines(linked.mentions(name), sys.stderr)
    for name in request.arguments.get("why", []):
        print_lines(linked.why(name))


def _report_success(request: Request, output: str, linked: "LinkReport") -> None:
    if "quiet" not in request.switches:
        print_diagnostics("ld.objsmith", "warning", linked.warnings)
    with reporting("standard output", "write"):  # named files report their own failures
        _print_reports(request, linked)
        _write_reports(request, linked, output)
        sys.stdout.flush()


def _report_failure(request: Request, linked: "LinkReport") -> None:
    with suppress(UsageError):  # a --why that names nothing must not hide the link's own error
        _print_reports(request, linked)


def _write_reports(request: Request, linked: "LinkReport", output: str) -> None:
    def files_read() -> list[str]:
        return list(dict.fromkeys([*request.files_read, *linked.dependencies]))

    lines = list(linked.link_map()) if "map" in request.arguments else []
    if lines and "map_discarded" in request.switches:
        lines += ["", "Discarded input sections", *linked.removed_sections()]
    if "cross_references" in request.switches:
        lines += linked.cross_references()
    path = request.arguments.get("map", [_STANDARD_OUTPUT])[-1]
    if path == _STANDARD_OUTPUT:
        print_lines(lines)
    else:
        path = _map_path(path, output)
        refuse_overwriting(path, files_read())
        write_bytes(path, as_text(lines).encode())
    for path in request.arguments.get("dependency_file", [])[-1:]:
        refuse_overwriting(path, files_read())
        write_bytes(path, os.fsencode(_make_rule(output, files_read())))


def _map_path(given: str, output: str) -> str:
    """A % stands for the output's path, and a folder takes a map that is named after the output."""
    if "%" in given:
        return given.replace("%", output, 1) + ".map" * given.endswith("%")
    return os.path.join(given, f"{os.path.basename(output)}.map") if os.path.isdir(given) else given


def _make_rule(output: str, inputs: Sequence[str]) -> str:
    """Each input also gets an empty rule, so that make carries on when one is deleted."""
    escapes = str.maketrans({" ": "\\ ", "#": "\\#", ":": "\\:", "$": "$$"})
    names = [name.translate(escapes) for name in inputs]
    rule = " \\\n  ".join([f"{output.translate(escapes)}:", *names])
    return rule + "\n" + "".join(f"\n{name}:\n" for name in names)
