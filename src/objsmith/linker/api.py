"""The two ways into the linker. They give the passes somewhere to write, and deliver the result or the failure."""

from collections.abc import Callable
from functools import partial

from objsmith.errors import Diagnostic, LinkError
from objsmith.frozen import replace
from objsmith.linker.input.locate import Located, locate
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.output.image import Canvas
from objsmith.linker.pipeline import run_passes
from objsmith.linker.report.link_report import LinkReport
from objsmith.linking.disk.destination import OutputFile, in_memory
from objsmith.linking.disk.mapping import guarding
from objsmith.linking.memo import Runner

Observer = Callable[[LinkReport], object] | None


def link_image(options: LinkOptions, runner: Runner | None = None) -> LinkReport:
    """Link in memory. With a `Memo` as the runner, passes whose inputs are unchanged do not run again."""
    return _deliver(options, runner or Runner(), None, None, None)


def link_file(
    options: LinkOptions, runner: Runner | None = None, *, on_success: Observer = None, on_failure: Observer = None
) -> LinkReport:
    """Link to `options.output`, which appears all at once, after `on_success` has returned.

    If the link fails after its inputs are chosen, `on_failure` gets the report so far.
    """
    return _deliver(options, runner or Runner(), options.output, on_success, on_failure)


def _deliver(
    options: LinkOptions, runner: Runner, path: str | None, on_success: Observer, on_failure: Observer
) -> LinkReport:
    link = partial(_link, options, runner, on_success=on_success, on_failure=on_failure)
    # A relocatable or compressed output has no fixed places to patch.
    if options.incremental and options.kind != "relocatable" and options.compress_debug == "none":
        from objsmith.linker.output.patching import PatchedCanvas

        report = link(patched := runner.lasting(PatchedCanvas))
        return replace(report, contents=runner.run(patched.deliver, path, runner.remembers))
    if path is None:
        return replace(link(canvas := Canvas(in_memory, runner.remembers)), contents=lambda: canvas.image)
    with OutputFile(path, executable=options.kind != "relocatable") as output:
        report = link(Canvas(output.allocate, runner.remembers))
    return replace(report, contents=output.contents)


def _link(
    options: LinkOptions, runner: Runner, canvas: Canvas, on_success: Observer, on_failure: Observer
) -> LinkReport:
    early_reports: list[LinkReport] = []
    try:
        with runner.linking():
            located = runner.run(locate, options)
            with guarding(located.sources):
                report = _run_passes_with_retries(located, runner, canvas, early_reports)
    except LinkError:
        if on_failure and early_reports:
            on_failure(early_reports[-1])
        raise
    except MemoryError:
        hint = "check the sizes and alignments of the inputs' sections"
        raise LinkError(Diagnostic(options.output, "out of memory", hint, code="out-of-memory")) from None
    if on_success:
        on_success(report)
    return report


def _run_passes_with_retries(
    located: Located, runner: Runner, canvas: Canvas, early_reports: list[LinkReport]
) -> LinkReport:
    """Link. After a failure, search the archives that came too early, or else go without what that search took."""
    asked = options = located.options
    while True:
        early_reports.clear()
        try:
            return run_passes(located, runner, canvas, early_reports.append)
        except LinkError:
            selection = early_reports[0].selection if early_reports else None
            may_go_without = asked.second_search == "if_it_helps" and asked.allows_undefined
            if selection and selection.could_find_more:
                options = replace(options, second_search="always")
            elif selection and selection.has_found_more and may_go_without:
                options = replace(options, second_search="never")
            else:
                raise
        located = replace(located, options=options)
