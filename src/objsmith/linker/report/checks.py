"""The checks that a link must pass. Each is cheap; explanations are worked out only on failure."""

from contextlib import suppress

import numpy as np

from objsmith.binary import encode_name
from objsmith.columns.arrays import NONE, Column, Ints, Mask, distinct, is_among, lookup, where
from objsmith.elf import constants as elf
from objsmith.errors import MAX_FAULTS, Diagnostic, LinkError, printable
from objsmith.linker.input.stems import WARNING_PREFIX, rows_with_prefix
from objsmith.linker.model.layout import Layout, SymbolValues
from objsmith.linker.model.options import Severity
from objsmith.linker.model.relocation_types import Kinds
from objsmith.linker.model.tables import UNDEFINED, Batch, Span, readable
from objsmith.linker.relocs.classify import SymbolClass
from objsmith.linker.relocs.scan import Fault, ScannedBatch
from objsmith.linker.report.link_report import LinkReport
from objsmith.linker.symbols.names import Matches
from objsmith.linker.symbols.resolution import Origin
from objsmith.linker.synthetic.notes import FileProperties, stack_executors
from objsmith.targets.model import Target

_STACK_HINT = "pass -z execstack if it really runs code on the stack (nested functions do), and -z noexecstack if not"

Carried = list[tuple[str, bytes, bytes]]  # the file, the name that a warning is about (or none), its text


def read_warnings(batch: Batch, is_selected: Mask) -> Carried:
    """Return the warnings in a batch's selected files."""
    objects, sections = batch.objects, batch.objects.sections
    return [
        (objects.files.name[sections.file[row]], stem[len(WARNING_PREFIX) :], batch.contents(row))
        for row in rows_with_prefix(sections.stem, objects.stems, WARNING_PREFIX[:-1]).tolist()
        if ((stem := objects.stems[sections.stem[row]]) + b".").startswith(WARNING_PREFIX)
        if is_selected[sections.file[row]] and sections.type[row] == elf.SHT_PROGBITS
    ]


class Checks:
    """The checks of one link, and the errors and warnings that they have found so far."""

    def __init__(self, report: LinkReport) -> None:
        self.report, self.options, self.objects = report, report.options, report.objects
        self.names, self.resolution = report.names, report.resolution
        self.errors: list[Diagnostic] = []
        self.warnings: list[Diagnostic] = []

    def add(self, severity: Severity, *diagnostics: Diagnostic) -> None:
        """Record diagnostics of one severity."""
        if severity != "ignore":
            (self.errors if severity == "error" or self.options.fatal_warnings else self.warnings).extend(diagnostics)

    def stop_on_errors(self) -> None:
        """Raise if there are any errors."""
        if self.errors:
            raise LinkError(*self.errors)

    def check_definitions(self, batches: list[Batch], spans: list[Span]) -> None:
        """Report names that are defined twice, and those that --require-defined asks for in vain."""
        objects, names, resolution, options = self.objects, self.names, self.resolution, self.options

        def defined_at(row: int) -> str:
            from objsmith.linker.report.places import source_note

            section, offset = int(objects.symbols.section[row]), int(objects.symbols.value[row])
            if section < 0:
                return f"defined at {objects.file_of(row)}"
            batch, span = next(pair for pair in zip(batches, spans, strict=True) if section < pair[1].sections.stop)
            source = source_note(batch, section - span.sections.start, offset)
            return f"defined at {objects.place(section, offset)}{source}"

        for text, name in zip(options.required, names.find(options.required).tolist(), strict=True):
            if resolution.origin[name] >= Origin.UNDEFINED:
                fault = "--require-defined", f"'{text}' is not defined", "link the object that defines it"
                self.add("error", Diagnostic(*fault, (), "undefined-required", {"symbol": names.text(name)}))
        if len(resolution.duplicates) and not options.allow_multiple_definition:
            repeated = names.of_symbols(resolution.duplicates)
            for name in distinct(repeated[resolution.origin[repeated] != Origin.ASSIGNED])[:MAX_FAULTS].tolist():
                rows = [resolution.symbol[name], *resolution.duplicates[repeated == name][:3]]
                hint = "keep one definition; make the others static, inline or extern declarations"
                hint = "name the file only once" if len(set(map(objects.file_of, rows))) == 1 else hint
                what, notes = f"duplicate symbol: {self.report.spell(name)}", tuple(map(defined_at, rows))
                self.add("error", Diagnostic("", what, hint, notes, "duplicate-symbol", {"symbol": names.text(name)}))
        if options.warn_common:
            for row in resolution.commons[resolution.definition[resolution.commons] != resolution.commons].tolist():
                name, note = int(names.of_symbols(row)), f"also {defined_at(resolution.definition[row])}"
                text, is_common = self.report.spell(name), resolution.origin[name] == Origin.COMMON
                what = f"multiple common symbols: {text}" if is_common else f"common symbol {text} is overridden"
                values = {"symbol": names.text(name)}
                self.add("warning", Diagnostic(objects.file_of(row), what, "", (note,), "common-symbol", values))

    def check_sections(self, is_kept: Mask, is_selected: Mask) -> None:
        """Report sections that would not work, or not be safe, in this kind of output."""
        objects, sections, options = self.objects, self.objects.sections, self.options
        if options.kind == "shared" and b".preinit_array" in objects.stems:
            what, hint = "a loader runs .preinit_array only in a program", "use .init_array in a library"
            for row in where(is_kept & (sections.type == elf.SHT_PREINIT_ARRAY) & (sections.size > 0))[:MAX_FAULTS]:
                self.add("error", Diagnostic(objects.place(row), what, hint, code="preinit-array"))
        if options.executable_stack is None and options.kind != "relocatable":
            what = "the object asks for an executable stack"
            for file in objects.files.name[stack_executors(sections, is_selected)[:MAX_FAULTS]]:
                self.add("error", Diagnostic(file, what, _STACK_HINT, code="executable-stack"))
        if options.executable_stack and options.warn_executable_stack:
            what = "the output has an executable stack"
            hint = "leave out -z execstack, unless it runs code on the stack"
            self.add("warning", Diagnostic("", what, hint, code="stack-made-executable"))

    def check_warnings(self, carried: list[Carried]) -> None:
        """Pass on the warnings that inputs carry for their users, such as glibc's about `gets`.

        One about a name is due if a linked object refers to the name. Any other is due at once.
        """
        libraries = enumerate(self.report.located.libraries)
        about = [(NONE, name, text) for own in carried for _, name, text in own if name]
        about += [(number, *item) for number, use in libraries for item in use.library.warnings.items()]
        due = [(file, text) for own in carried for file, name, text in own if not name]
        pairs = zip(self.names.find(name for _, name, _ in about).tolist(), about, strict=True)
        texts = {n: text for n, (owner, _, text) in pairs if n != NONE and owner in (NONE, self.resolution.library[n])}
        for name, text in texts.items():
            rows = self.report.linked_symbols(name)
            users = rows[self.objects.symbols.section[rows] == UNDEFINED]
            due += [(self.objects.file_of(row), text) for row in users[:1]]
        for file, text in due:
            self.add("warning", Diagnostic(file, printable(text.partition(b"\0")[0].strip()), code="library-warning"))

    def check_features(self, stated: FileProperties, is_counted: Mask, target: Target) -> None:
        """Report the objects that lack a feature, as -z cet-report and -z bti-report ask."""
        hint = "compile with -fcf-protection or -mbranch-protection=standard"
        for feature, severity in self.options.feature_reports.items():
            bit, what = target.features.get(feature), f"missing {feature.upper()} property"
            for file in where(is_counted).tolist():
                if bit and not stated.get(file, {}).get(target.feature_property or 0, 0) & bit:
                    label = self.objects.files.name[file]
                    self.add(severity, Diagnostic(label, what, hint, (), "missing-feature", {"feature": feature}))

    def check_references(self, batches: list[ScannedBatch], referenced: Ints, class_of_symbol: Column) -> None:
        """Report the names that live code or data uses and that nothing defines."""
        names, options, versioned = self.names, self.options, self.objects.versioned
        classes = class_of_symbol[referenced]
        missing = names.of_symbols(referenced[(classes == SymbolClass.ABSENT) | (classes == SymbolClass.UNRESOLVED)])
        if not len(missing := missing[self.resolution.binding[missing] != elf.STB_WEAK]):
            return
        # The dynamic linker cannot bind a hidden name, nor one whose version no library has.
        is_fatal = self.resolution.visibility[missing] != elf.STV_DEFAULT
        is_fatal |= is_among(missing, names.of_symbols(versioned.symbol[~versioned.is_default]))
        if options.may_be_undefined:
            is_excused = np.array(list(map(options.may_be_undefined, names.index.strings.take(missing).tolist())))
            missing, is_fatal = missing[is_fatal | ~is_excused], is_fatal[is_fatal | ~is_excused]
        severity = options.severity(options.undefined_in_objects)
        is_fatal |= severity == "error"
        # An error makes the link start again, and search the archives that came too early.
        is_fatal |= options.allows_undefined and self.report.selection.could_find_more
        if np.count_nonzero(is_fatal) or severity == "warning":
            from objsmith.linker.report.undefined import explain_undefined

            self.add("error", *explain_undefined(self.report, batches, missing[is_fatal]))
            self.add(severity, *explain_undefined(self.report, batches, missing[~is_fatal]))

    def check_libraries(self, matches: Matches, is_loaded: Mask, is_exported: Mask, is_live: Mask) -> None:
        """Report the versions and names that the shared libraries need and that nothing provides."""
        if (severity := self.options.severity(self.options.undefined_in_libraries)) == "ignore":
            return
        graph = matches.graph
        for number, version, other in [row for row in graph.lacking_versions if is_loaded[row[0]]][:MAX_FAULTS]:
            what = f"it needs the version {printable(version)}, which {graph.libraries[other].name} does not have"
            hint, library = "link with the newer library that it was built for", graph.libraries[number].name
            self.add(severity, Diagnostic(library, what, hint, (), "missing-version", {"version": version}))
        # A library that could not be found may define any name, so then none is judged.
        if any(NONE in graph.needs[number] for number in where(is_loaded)):
            return
        # As in GNU ld, a hidden definition is a fault only in a program, and only if its section is kept.
        is_gone = ~lookup(is_live, lookup(self.objects.symbols.section, self.resolution.symbol, NONE), True)
        is_gone |= (self.resolution.origin == Origin.COMMON) & self.options.gc_sections
        offered = is_exported | (self.resolution.origin <= Origin.BUILTIN) & (is_gone | (self.options.kind == "shared"))
        if self.options.kind == "shared" and not self.options.gc_sections:
            offered = self.resolution.origin != Origin.UNUSED  # a name that the output itself leaves open is no fault
        spellings = self.names.spellings  # the dynamic linker takes an f@@V for f
        exported = np.append(where(offered), spellings.plain[is_exported[spellings.whole]])
        for row in matches.unmet(is_loaded, exported)[:MAX_FAULTS].tolist():
            library, name = graph.libraries[matches.library[row]].name, matches.name[row]
            is_ours = name < self.names.count
            symbol = self.names.text(name) if is_ours else graph.index.strings[graph.name[matches.symbol[row]]]
            text = readable(symbol, self.options.demangle)
            what, code = f"undefined symbol: {text}", "undefined-in-library"
            hint = "link the library that defines it, or pass --allow-shlib-undefined"
            if is_ours and (origin := self.resolution.origin[name]) <= Origin.ASSIGNED:
                file, hint = self.objects.file_of(self.resolution.symbol[name]), "give the symbol default visibility"
                file = "an assignment" if origin == Origin.ASSIGNED else file
                what, code = f"it needs '{text}', which {file} defines but does not export", "hidden-from-library"
            self.add(severity, Diagnostic(library, what, hint, (), code, {"symbol": symbol, "library": library}))

    def check_text_relocations(self, batches: list[ScannedBatch]) -> None:
        """Warn, if asked to, of the dynamic relocations in read-only sections that -z notext has let pass."""
        what, hint = "a dynamic relocation changes this read-only section (DT_TEXTREL)", "recompile with -fPIC"
        for batch in batches if self.options.warn_text_relocations else ():
            for holder in batch.scan.text_relocations[:MAX_FAULTS]:
                section = batch.input.objects.place(batch.in_section(holder, 0)[0])
                self.add("warning", Diagnostic(section, what, hint, code="text-relocation"))

    def check_relocations(self, faults: list[tuple[ScannedBatch, Fault]], kinds: Kinds) -> None:
        """Refuse the relocations that cannot be applied."""
        if faults:
            from objsmith.linker.report.bad_relocations import explain_faults

            raise explain_faults(self.report, faults, kinds)

    def entry_address(self, layout: Layout, values: SymbolValues) -> int:
        """Return where the program starts. A library needs no entry point, but a dynamic linker has one."""
        options = self.options
        name, facts = self.names.find([options.entry_symbol])[0], {"symbol": encode_name(options.entry_symbol)}
        if name != NONE and self.resolution.origin[name] <= Origin.BUILTIN:
            return int(values.address[self.resolution.symbol[name]])
        if options.entry:
            with suppress(ValueError):
                return int(options.entry, 0)
            what, hint = f"the entry symbol '{options.entry}' is not defined", "check the name, and that it is global"
            raise LinkError(Diagnostic("", what, hint, (), "undefined-entry", facts))
        if options.kind == "shared":
            return 0
        # Build systems link without start-up code to test for symbols, so this is no error.
        hint = "define it, or name another with -e; the program starts at .text"
        self.add("warning", Diagnostic("", "cannot find the entry symbol _start", hint, (), "undefined-entry", facts))
        return next((section.address for section in layout.sections if section.name == b".text"), 0)
