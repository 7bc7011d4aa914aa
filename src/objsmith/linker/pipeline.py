"""A link, from options to an image."""

from collections.abc import Callable

import numpy as np

from objsmith.columns.arrays import NONE, Bytes
from objsmith.errors import Diagnostic, LinkError
from objsmith.linker.input.locate import locate
from objsmith.linker.input.requests import entry_name
from objsmith.linker.linked import Linked, LinkReport
from objsmith.linker.model.memo import Runner
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.threads import thread_count
from objsmith.linker.output.destination import Allocate, OutputFile, in_memory
from objsmith.linker.report.checks import Findings, check_features, check_objects, check_references
from objsmith.linker.report.warnings import due_warnings, read_warnings
from objsmith.linker.stages.analyse import analyse, without_garbage
from objsmith.linker.stages.emit import emit
from objsmith.linker.stages.plan import Placed, plan, settle
from objsmith.linker.stages.resolve import resolve_inputs
from objsmith.linker.stages.results import Resolved
from objsmith.linker.symbols.resolution import Origin
from objsmith.linker.synthetic.notes import files_with_sections, merge_properties, read_properties

_LARGE_INPUT = 8 << 20
# Once glibc has freed a block of this size, it reuses memory for smaller ones rather than mapping each afresh.
_HEAP_BLOCK = 30 << 20

Observer = Callable[[LinkReport], object]


def link_image(options: LinkOptions, runner: Runner | None = None) -> Linked:
    """Link in memory. With a `Memo` as the runner, passes whose inputs are unchanged do not run again."""
    image, report = _link_guarded(options, runner or Runner(), in_memory, None)
    return Linked(**vars(report), contents=lambda: image)


def link_file(
    options: LinkOptions,
    runner: Runner | None = None,
    *,
    on_success: Observer | None = None,
    on_failure: Observer | None = None,
) -> Linked:
    """Link to `options.output`, which appears all at once, after `on_success` has returned.

    If the link fails after its inputs are chosen, `on_failure` gets the report so far.
    """
    with OutputFile(options.output, executable=options.kind != "relocatable") as output:
        report = _link_guarded(options, runner or Runner(), output.allocate, on_failure)[1]
        if on_success:
            on_success(report)
    return Linked(**vars(report), contents=output.contents)


def _link_guarded(
    options: LinkOptions, runner: Runner, allocate: Allocate, on_failure: Observer | None
) -> tuple[Bytes, LinkReport]:
    try:
        with runner.linking():
            located = runner.run(locate, options, runner)
            if sum(source.size for source in located.sources) >= _LARGE_INPUT:
                runner.threads = thread_count()
                np.empty(_HEAP_BLOCK, np.uint8)
            link = resolve_inputs(located, runner)
            try:
                return (_join if options.kind == "relocatable" else _link)(link, runner, allocate)
            except LinkError:
                if on_failure:
                    on_failure(LinkReport((), dict(runner.seconds), link, None, None, None))
                raise
    except MemoryError:
        hint = "check the sizes and alignments of the inputs' sections"
        raise LinkError(Diagnostic(options.output, "out of memory", hint)) from None


def _link(link: Resolved, runner: Runner, allocate: Allocate) -> tuple[Bytes, LinkReport]:
    findings, properties = _inspect_objects(link, runner)
    link, analysed = analyse(link, runner)
    runner.run(check_references, link, analysed, findings)
    findings.stop_on_errors()
    if any(unit.scanned.faults for unit in analysed.units):
        from objsmith.linker.report.relocations import explain_faults

        raise explain_faults(link, analysed, [unit.scanned.faults for unit in analysed.units])
    planned = plan(link, analysed, properties, runner)
    placed = settle(link, analysed, planned, runner)
    entry = _entry_address(link, placed, findings)
    findings.stop_on_errors()
    image = emit(link, analysed, planned, placed, entry, runner, allocate)
    return image, LinkReport(tuple(findings.warnings), dict(runner.seconds), link, analysed, placed, None)


def _join(link: Resolved, runner: Runner, allocate: Allocate) -> tuple[Bytes, LinkReport]:
    from objsmith.linker.output.relocatable import write_relocatable

    findings, properties = _inspect_objects(link, runner)
    findings.stop_on_errors()
    if link.options.gc_sections:
        link = without_garbage(link, runner)
    image, homes = runner.run(write_relocatable, link, properties, allocate)
    places = homes.index, homes.offset
    return image, LinkReport(tuple(findings.warnings), dict(runner.seconds), link, None, None, places)


def _inspect_objects(link: Resolved, runner: Runner) -> tuple[Findings, dict[int, int]]:
    """Return what is wrong with the selected objects, and the GNU properties that they add up to."""
    findings, is_selected = Findings(link.options.fatal_warnings), link.selection.is_selected
    runner.run(check_objects, link, findings)
    jobs = [(batch, is_selected[span.files]) for batch, span in zip(link.batches, link.spans, strict=True)]
    if link.options.kind != "relocatable":
        carried = [item for items in runner.keep_each(read_warnings, link.batch_keys, jobs) for item in items]
        facts = link.located.libraries, link.objects, link.names, link.resolution, is_selected
        findings.add("warning", runner.keep(due_warnings, carried, *facts))
    found = zip(link.spans, runner.keep_each(read_properties, link.batch_keys, jobs), strict=True)
    properties = {span.files.start + file: values for span, own in found for file, values in own.items()}
    check_features(link, properties, findings)
    count = int(np.count_nonzero(files_with_sections(link.objects, is_selected))) if properties else 0
    return findings, merge_properties(properties, count, link.options, link.target, link.linking)


def _entry_address(link: Resolved, placed: Placed, findings: Findings) -> int:
    text = entry_name(link.options)
    name = link.names.find([link.options.entry_symbol])[0]  # a library needs none, but a loader has one
    if name != NONE and link.resolution.origin[name] <= Origin.BUILTIN:
        return int(placed.values.address[link.resolution.symbol[name]])
    if not link.options.entry:
        # Build systems link without start-up code to test for symbols, so this is no error.
        code = placed.layout.named(b".text")
        hint = "define it, or name another with -e; the program starts at .text"
        findings.add("warning" if text else "ignore", [Diagnostic("", "cannot find the entry symbol _start", hint)])
        return code.address if code and text else 0
    try:
        return int(link.options.entry, 0)
    except ValueError:
        raise LinkError(
            Diagnostic("", f"the entry symbol '{text}' is not defined", "check the name, and that it is global")
        ) from None
