"""The checks that a link must pass. Each is cheap; explanations are worked out only on failure."""

from collections.abc import Iterable, Iterator

import numpy as np

from objsmith.columns.arrays import NONE, Ints, distinct, is_among, lookup, where
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, LinkError, printable
from objsmith.linker.input.stems import STACK_NOTE
from objsmith.linker.model.describe import place, readable
from objsmith.linker.model.options import Severity
from objsmith.linker.model.tables import Stranger
from objsmith.linker.relocs.classify import SymbolClass
from objsmith.linker.relocs.scan import MAX_FAULTS
from objsmith.linker.stages.results import Analysed, Resolved
from objsmith.linker.symbols.resolution import Origin
from objsmith.linker.synthetic.notes import FileProperties, files_with_sections


class Findings:
    """The errors and warnings so far."""

    def __init__(self, fatal_warnings: bool) -> None:
        self.fatal_warnings = fatal_warnings
        self.errors: list[Diagnostic] = []
        self.warnings: list[Diagnostic] = []

    def add(self, severity: Severity, diagnostics: Iterable[Diagnostic]) -> None:
        """Record diagnostics of one severity; those to ignore are not even made."""
        if severity != "ignore":
            (self.errors if severity == "error" or self.fatal_warnings else self.warnings).extend(diagnostics)

    def stop_on_errors(self) -> None:
        """Raise if there are any errors."""
        if self.errors:
            raise LinkError(*self.errors)


def check_objects(link: Resolved, findings: Findings) -> None:
    """Check the selected objects against each other and against the options."""
    objects, options, resolution = link.objects, link.options, link.resolution
    if faults := [stranger.fault for stranger, is_needed in strangers(link) if is_needed]:
        raise LinkError(*faults[:MAX_FAULTS])
    for text, name in zip(options.required, link.names.find(options.required).tolist(), strict=True):
        if resolution.origin[name] >= Origin.UNDEFINED:
            fault = Diagnostic("--require-defined", f"'{text}' is not defined", "link the object that defines it")
            findings.add("error", [fault])
    if link.mode.is_shared and b".preinit_array" in objects.stems:
        rows = where(link.kept.is_kept & (objects.sections.type == elf.SHT_PREINIT_ARRAY) & (objects.sections.size > 0))
        what, hint = "a loader runs .preinit_array only in a program", "use .init_array in a library"
        findings.add("error", (Diagnostic(place(objects, row), what, hint) for row in rows[:MAX_FAULTS]))
    if len(resolution.duplicates) and not options.allow_multiple_definition:
        findings.add("error", _duplicates(link))
    if options.warn_common:
        findings.add("warning", _commons(link))
    if options.executable_stack is None and options.kind != "relocatable":
        hint = "pass -z execstack if it really runs code on the stack (nested functions do), and -z noexecstack if not"
        files = objects.files.name[stack_executors(link)[:MAX_FAULTS]]
        findings.add("error", (Diagnostic(file, "the object asks for an executable stack", hint) for file in files))


def strangers(link: Resolved) -> Iterator[tuple[Stranger, bool]]:
    """Yield each file that cannot be linked, and whether the link would have used it."""
    objects, resolution, first = link.objects, link.resolution, 0
    for batch in link.batches:
        for stranger in batch.strangers:
            names = link.names.find(stranger.names)
            names = names[names != NONE]
            origin, source = resolution.origin[names], first + stranger.source
            file = objects.symbols.file[resolution.symbol[names]]
            # It would have been chosen over any later archive or library.
            is_later = (link.selection.wanted_name[file] == names) & (objects.files.source[file] > source)
            position = np.array([*(use.position for use in link.located.libraries), 0])[resolution.library[names]]
            is_wanted = ((origin == Origin.UNDEFINED) | (position > source)) & (
                resolution.binding[names] != elf.STB_WEAK
            )
            yield stranger, not link.located.is_lazy[source] or bool((is_wanted | is_later).any())
        first += batch.source_count


def stack_executors(link: Resolved) -> Ints:
    """Return the selected files that ask for an executable stack."""
    sections = link.objects.sections
    notes = where(sections.stem == STACK_NOTE)
    files: Ints = sections.file[notes[sections.flags[notes] & elf.SHF_EXECINSTR != 0]]
    return files[link.selection.is_selected[files]]


def check_features(link: Resolved, properties: FileProperties, findings: Findings) -> None:
    """Report the objects that lack a feature, as -z cet-report and -z bti-report ask."""
    target = link.target
    for feature, severity in link.options.feature_reports.items():
        if bit := target.features.get(feature):
            files = where(files_with_sections(link.objects, link.selection.is_selected)).tolist()
            lacking = [
                file for file in files if not properties.get(file, {}).get(target.feature_property or NONE, 0) & bit
            ]
            what, hint = (
                f"missing {feature.upper()} property",
                "compile with -fcf-protection or -mbranch-protection=standard",
            )
            findings.add(severity, (Diagnostic(link.objects.files.name[file], what, hint) for file in lacking))


def check_references(link: Resolved, analysed: Analysed, findings: Findings) -> None:
    """Report names that live code or a library uses and that nothing defines."""
    resolution, options, referenced = link.resolution, link.options, analysed.slots.referenced
    classes = analysed.class_of_symbol[referenced]
    names = link.names.of_symbols(referenced[(classes == SymbolClass.ABSENT) | (classes == SymbolClass.UNRESOLVED)])
    names = names[resolution.binding[names] != elf.STB_WEAK]
    if len(names):
        severity = options.undefined_in_objects or ("ignore" if link.mode.is_shared else "error")
        # No loader could bind these later.
        is_final = resolution.visibility[names] != elf.STV_DEFAULT
        is_final |= is_among(
            names, link.names.of_symbols(link.objects.versioned.symbol[~link.objects.versioned.is_default])
        )
        if options.may_be_undefined:
            is_excused = np.array(list(map(options.may_be_undefined, link.names.index.strings.take(names).tolist())))
            names, is_final = names[is_final | ~is_excused], is_final[is_final | ~is_excused]
        is_final |= severity == "error"
        for level, subset in (("error", names[is_final]), (severity, names[~is_final])):
            if len(subset) and level != "ignore":
                from objsmith.linker.report.undefined import explain_undefined

                findings.add(level, explain_undefined(link, analysed, subset))  # type: ignore[arg-type]
    findings.add(
        options.undefined_in_libraries or ("ignore" if link.mode.is_shared else "error"),
        _unmet_by_libraries(link),
    )


def _unmet_by_libraries(link: Resolved) -> Iterable[Diagnostic]:
    """Libraries' names are only judged if all that will be loaded with them could be found."""
    graph, resolution, is_loaded = link.located.graph, link.resolution, link.selection.is_loaded
    for number, version, other in [row for row in graph.lacking_versions if is_loaded[row[0]]][:MAX_FAULTS]:
        what = f"it needs the version {printable(version)}, which {graph.libraries[other].name} does not have"
        yield Diagnostic(graph.libraries[number].name, what, "link with the newer library that it was built for")
    if any(NONE in graph.needs[number] for number in where(is_loaded)) or not len(unmet := graph.unmet(is_loaded)):
        return
    names = link.names.index.find(graph.references.take(unmet), graph.hashes[unmet])
    for item in where(~lookup(link.exports.is_exported, names, False))[:MAX_FAULTS].tolist():
        library, name = graph.libraries[graph.referrer[unmet[item]]], names[item]
        text = readable(graph.references[unmet[item]], link.options.demangle)
        if name != NONE and resolution.origin[name] <= Origin.COMMON:
            file = link.objects.files.name[link.objects.symbols.file[resolution.symbol[name]]]
            what, hint = (
                f"it needs '{text}', which {file} defines but does not export",
                "give the symbol default visibility",
            )
        else:
            what, hint = (
                f"undefined symbol: {text}",
                "link the library that defines it, or pass --allow-shlib-undefined",
            )
        yield Diagnostic(library.name, what, hint)


def _duplicates(link: Resolved) -> list[Diagnostic]:
    objects, resolution = link.objects, link.resolution
    name = link.names.of_symbols(resolution.duplicates)
    found = []
    for number in distinct(name[resolution.origin[name] != Origin.ASSIGNED])[:MAX_FAULTS].tolist():
        rows = [resolution.symbol[number], *resolution.duplicates[name == number][:3]]
        notes = tuple(f"defined at {_definition(link, row)}" for row in rows)
        what = f"duplicate symbol: {readable(link.names.text(number), link.options.demangle)}"
        is_repeated = len({objects.files.name[objects.symbols.file[row]] for row in rows}) == 1
        hint = (
            "name the file only once"
            if is_repeated
            else "keep one definition; make the others static, inline or extern declarations"
        )
        found.append(Diagnostic("", what, hint, notes))
    return found


def _commons(link: Resolved) -> Iterable[Diagnostic]:
    symbols, resolution = link.objects.symbols, link.resolution
    for row in resolution.commons[resolution.definition[resolution.commons] != resolution.commons].tolist():
        name = link.names.of_symbols(row)
        text, winner = (
            readable(link.names.text(int(name)), link.options.demangle),
            int(resolution.definition[row]),
        )
        what = (
            f"multiple common symbols: {text}"
            if resolution.origin[name] == Origin.COMMON
            else f"common symbol {text} is overridden"
        )
        yield Diagnostic(
            link.objects.files.name[symbols.file[row]],
            what,
            "",
            (f"also defined at {_definition(link, winner)}",),
        )


def _definition(link: Resolved, row: int) -> str:
    from objsmith.linker.report.sources import source_note

    objects = link.objects
    section, offset = int(objects.symbols.section[row]), int(objects.symbols.value[row])
    if section < 0:
        return str(objects.files.name[objects.symbols.file[row]])
    batch, span = next(pair for pair in zip(link.batches, link.spans, strict=True) if section < pair[1].sections.stop)
    return place(objects, section, offset) + source_note(batch, section - span.sections.start, offset)
