"""The checks that a link must pass. Each is cheap; explanations are worked out only on failure."""

from collections.abc import Iterable, Iterator

import numpy as np

from objsmith.binary import encode_name
from objsmith.columns.arrays import NONE, Column, Mask, distinct, is_among, lookup, where
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, LinkError, printable
from objsmith.linker.input.locate import Located
from objsmith.linker.model.describe import place, readable
from objsmith.linker.model.layout import Layout, SymbolValues
from objsmith.linker.model.options import LinkOptions, Severity
from objsmith.linker.model.relocation_types import Kinds
from objsmith.linker.model.tables import Batch, Objects, Span
from objsmith.linker.relocs.classify import SymbolClass
from objsmith.linker.relocs.scan import MAX_FAULTS, Fault, ScannedBatch
from objsmith.linker.relocs.slots import Slots
from objsmith.linker.sections.comdat import Kept
from objsmith.linker.symbols.exports import Exports
from objsmith.linker.symbols.names import Names
from objsmith.linker.symbols.resolution import Origin, Resolution
from objsmith.linker.synthetic.notes import FileProperties, files_with_sections, stack_executors
from objsmith.targets.model import Target


class Findings:
    """The errors and warnings so far."""

    def __init__(self, fatal_warnings: bool) -> None:
        self.fatal_warnings = fatal_warnings
        self.errors: list[Diagnostic] = []
        self.warnings: list[Diagnostic] = []

    def add(self, severity: Severity, diagnostics: Iterable[Diagnostic]) -> None:
        """Record diagnostics of one severity. If they come from a generator, those to ignore are not even made."""
        if severity != "ignore":
            (self.errors if severity == "error" or self.fatal_warnings else self.warnings).extend(diagnostics)

    def stop_on_errors(self) -> None:
        """Raise if there are any errors."""
        if self.errors:
            raise LinkError(*self.errors)


def check_definitions(
    objects: Objects,
    names: Names,
    resolution: Resolution,
    batches: list[Batch],
    spans: list[Span],
    options: LinkOptions,
    findings: Findings,
) -> None:
    """Report names that are defined twice, and those that --require-defined asks for in vain."""
    symbols, files = objects.symbols, objects.files.name

    def defined_at(row: int) -> str:
        from objsmith.linker.report.source_lines import source_note

        section, offset = int(symbols.section[row]), int(symbols.value[row])
        if section < 0:
            return f"defined at {files[symbols.file[row]]}"
        batch, span = next(pair for pair in zip(batches, spans, strict=True) if section < pair[1].sections.stop)
        return (
            f"defined at {place(objects, section, offset)}{source_note(batch, section - span.sections.start, offset)}"
        )

    for text, name in zip(options.required, names.find(options.required).tolist(), strict=True):
        if resolution.origin[name] >= Origin.UNDEFINED:
            fault = "--require-defined", f"'{text}' is not defined", "link the object that defines it"
            findings.add("error", [Diagnostic(*fault, (), "undefined-required", {"symbol": names.text(name)})])
    if len(resolution.duplicates) and not options.allow_multiple_definition:
        repeated = names.of_symbols(resolution.duplicates)
        for name in distinct(repeated[resolution.origin[repeated] != Origin.ASSIGNED])[:MAX_FAULTS].tolist():
            rows, symbol = [resolution.symbol[name], *resolution.duplicates[repeated == name][:3]], names.text(name)
            hint = "keep one definition; make the others static, inline or extern declarations"
            hint = "name the file only once" if len(set(files[symbols.file[rows]])) == 1 else hint
            what, notes = f"duplicate symbol: {readable(symbol, options.demangle)}", tuple(map(defined_at, rows))
            findings.add("error", [Diagnostic("", what, hint, notes, "duplicate-symbol", {"symbol": symbol})])
    if options.warn_common:
        for row in resolution.commons[resolution.definition[resolution.commons] != resolution.commons].tolist():
            name, note = int(names.of_symbols(row)), f"also {defined_at(resolution.definition[row])}"
            text, is_common = readable(names.text(name), options.demangle), resolution.origin[name] == Origin.COMMON
            what = f"multiple common symbols: {text}" if is_common else f"common symbol {text} is overridden"
            values = {"symbol": names.text(name)}
            findings.add("warning", [Diagnostic(files[symbols.file[row]], what, "", (note,), "common-symbol", values)])


def check_sections(objects: Objects, kept: Kept, is_selected: Mask, options: LinkOptions, findings: Findings) -> None:
    """Report sections that would not work, or not be safe, in this kind of output."""
    sections = objects.sections
    if options.kind == "shared" and b".preinit_array" in objects.stems:
        rows = where(kept.is_kept & (sections.type == elf.SHT_PREINIT_ARRAY) & (sections.size > 0))[:MAX_FAULTS]
        what, hint = "a loader runs .preinit_array only in a program", "use .init_array in a library"
        findings.add("error", (Diagnostic(place(objects, row), what, hint, code="preinit-array") for row in rows))
    if options.executable_stack is None and options.kind != "relocatable":
        what = "the object asks for an executable stack"
        hint = "pass -z execstack if it really runs code on the stack (nested functions do), and -z noexecstack if not"
        files = objects.files.name[stack_executors(sections, is_selected)[:MAX_FAULTS]]
        findings.add("error", (Diagnostic(file, what, hint, code="executable-stack") for file in files))
    if options.executable_stack and options.warn_executable_stack:
        what, hint = "the output has an executable stack", "leave out -z execstack, unless it runs code on the stack"
        findings.add("warning", [Diagnostic("", what, hint, code="stack-made-executable")])


def check_features(
    stated: list[FileProperties],
    spans: list[Span],
    objects: Objects,
    is_selected: Mask,
    target: Target,
    options: LinkOptions,
    findings: Findings,
) -> None:
    """Report the objects that lack a feature, as -z cet-report and -z bti-report ask."""
    hint = "compile with -fcf-protection or -mbranch-protection=standard"
    for feature, severity in options.feature_reports.items():
        if bit := target.features.get(feature):
            is_lacking = files_with_sections(objects, is_selected)
            for span, own in zip(spans, stated, strict=True):
                is_lacking[span.files][
                    [file for file in own if own[file].get(target.feature_property or 0, 0) & bit]
                ] = False
            what, values = f"missing {feature.upper()} property", {"feature": feature}
            files = objects.files.name[is_lacking]
            findings.add(severity, (Diagnostic(file, what, hint, (), "missing-feature", values) for file in files))


def check_references(
    objects: Objects,
    names: Names,
    resolution: Resolution,
    is_selected: Mask,
    located: Located,
    batches: list[ScannedBatch],
    slots: Slots,
    class_of_symbol: Column,
    findings: Findings,
) -> None:
    """Report the names that live code or data uses and that nothing defines."""
    options, classes = located.options, class_of_symbol[slots.referenced]
    missing = names.of_symbols(slots.referenced[(classes == SymbolClass.ABSENT) | (classes == SymbolClass.UNRESOLVED)])
    missing = missing[resolution.binding[missing] != elf.STB_WEAK]
    if not len(missing):
        return
    severity: Severity = options.undefined_in_objects or ("ignore" if options.kind == "shared" else "error")
    # The dynamic linker cannot bind a hidden name, nor one whose version no library has.
    is_fatal = resolution.visibility[missing] != elf.STV_DEFAULT
    is_fatal |= is_among(missing, names.of_symbols(objects.versioned.symbol[~objects.versioned.is_default]))
    if options.may_be_undefined:
        is_excused = np.array(list(map(options.may_be_undefined, names.index.strings.take(missing).tolist())))
        missing, is_fatal = missing[is_fatal | ~is_excused], is_fatal[is_fatal | ~is_excused]
    is_fatal |= severity == "error"
    levels: list[Severity] = ["error", severity]
    for level, subset in zip(levels, (missing[is_fatal], missing[~is_fatal]), strict=True):
        if len(subset) and level != "ignore":
            from objsmith.linker.report.undefined import UndefinedSymbols

            findings.add(
                level, UndefinedSymbols(objects, names, resolution, is_selected, located, batches).explain(subset)
            )


def check_libraries(
    objects: Objects,
    names: Names,
    resolution: Resolution,
    exports: Exports,
    is_loaded: Mask,
    located: Located,
    findings: Findings,
) -> None:
    """Report the versions and names that the shared libraries need and that nothing provides."""
    graph, options = located.graph, located.options

    def unmet_needs() -> Iterator[Diagnostic]:
        for number, version, other in [row for row in graph.lacking_versions if is_loaded[row[0]]][:MAX_FAULTS]:
            what = f"it needs the version {printable(version)}, which {graph.libraries[other].name} does not have"
            hint = "link with the newer library that it was built for"
            yield Diagnostic(graph.libraries[number].name, what, hint, (), "missing-version", {"version": version})
        # A library that could not be found may define any name, so then none is judged.
        if any(NONE in graph.needs[number] for number in where(is_loaded)) or not len(unmet := graph.unmet(is_loaded)):
            return
        numbers = names.index.find(graph.references.take(unmet), graph.hashes[unmet])
        for item in where(~lookup(exports.is_exported, numbers, False))[:MAX_FAULTS].tolist():
            library, name = graph.libraries[graph.referrer[unmet[item]]].name, numbers[item]
            symbol = graph.references[unmet[item]]
            text, code = readable(symbol, options.demangle), "undefined-in-library"
            what, hint = (
                f"undefined symbol: {text}",
                "link the library that defines it, or pass --allow-shlib-undefined",
            )
            if name != NONE and resolution.origin[name] <= Origin.COMMON:
                file = objects.files.name[objects.symbols.file[resolution.symbol[name]]]
                what, code = f"it needs '{text}', which {file} defines but does not export", "hidden-from-library"
                hint = "give the symbol default visibility"
            yield Diagnostic(library, what, hint, (), code, {"symbol": symbol, "library": library})

    findings.add(options.undefined_in_libraries or ("ignore" if options.kind == "shared" else "error"), unmet_needs())


def check_relocations(
    faults: list[tuple[ScannedBatch, tuple[Fault, ...]]],
    objects: Objects,
    names: Names,
    resolution: Resolution,
    located: Located,
    kinds: Kinds,
) -> None:
    """Refuse the relocations that cannot be applied."""
    if found := [(batch, fault) for batch, own in faults for fault in own]:
        from objsmith.linker.report.bad_relocations import explain_faults

        raise explain_faults(found, objects, names, resolution, located, kinds)


def check_text_relocations(batches: list[ScannedBatch], options: LinkOptions, findings: Findings) -> None:
    """Warn, if asked to, of the dynamic relocations in read-only sections that -z notext has let pass."""
    what, hint = "a dynamic relocation changes this read-only section (DT_TEXTREL)", "recompile with -fPIC"
    for batch in batches if options.warn_text_relocations else ():
        for holder in batch.scan.text_relocations[:MAX_FAULTS]:
            record = holder - len(batch.input.position)
            section = place(batch.input.objects, holder if record < 0 else batch.frames.section[record])
            findings.add("warning", [Diagnostic(section, what, hint, code="text-relocation")])


def entry_address(
    names: Names, resolution: Resolution, layout: Layout, values: SymbolValues, options: LinkOptions, findings: Findings
) -> int:
    """Return where the program starts. A library needs no entry point, but a dynamic linker has one."""
    name, facts = names.find([options.entry_symbol])[0], {"symbol": encode_name(options.entry_symbol)}
    if name != NONE and resolution.origin[name] <= Origin.BUILTIN:
        return int(values.address[resolution.symbol[name]])
    if options.entry:
        try:
            return int(options.entry, 0)
        except ValueError:
            what, hint = f"the entry symbol '{options.entry}' is not defined", "check the name, and that it is global"
            raise LinkError(Diagnostic("", what, hint, (), "undefined-entry", facts)) from None
    if options.kind == "shared":
        return 0
    # Build systems link without start-up code to test for symbols, so this is no error.
    hint = "define it, or name another with -e; the program starts at .text"
    findings.add("warning", [Diagnostic("", "cannot find the entry symbol _start", hint, (), "undefined-entry", facts)])
    return next((section.address for section in layout.sections if section.name == b".text"), 0)
