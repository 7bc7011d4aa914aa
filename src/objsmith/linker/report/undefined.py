"""Explain undefined symbols: who refers to them, and what may have been meant."""

import re
from collections.abc import Iterator

from objsmith.columns.arrays import NONE, Ints, is_among, where
from objsmith.columns.strings import Strings, hash_strings
from objsmith.elf import constants as elf
from objsmith.errors import MAX_FAULTS, Diagnostic
from objsmith.linker.model.tables import UNDEFINED, readable
from objsmith.linker.relocs.scan import ScannedBatch
from objsmith.linker.report.link_report import LinkReport
from objsmith.linker.report.places import holder_place
from objsmith.linking.spelling import misspellings

_SHOWN_REFERENCES = 3
_WORD_OF_VISIBILITY = {elf.STV_DEFAULT: "", elf.STV_PROTECTED: "protected "}


def explain_undefined(report: LinkReport, batches: list[ScannedBatch], missing: Ints) -> list[Diagnostic]:
    """Describe the first of some undefined names."""
    shown, rows = missing[:MAX_FAULTS].tolist(), report.resolution.symbol[missing[:MAX_FAULTS]]
    found = [_explain(report, *pair) for pair in zip(shown, _references(report, batches, rows), strict=True)]
    if count := len(missing) - len(shown):
        values = {"symbols": report.names.index.strings.take(missing[MAX_FAULTS:]).tolist()}
        found.append(Diagnostic("", f"{count} more symbols are undefined", "", (), "more-undefined", values))
    return found


def _references(report: LinkReport, batches: list[ScannedBatch], rows: Ints) -> list[list[str]]:
    """Return for each symbol the notes that name the first places that refer to it."""
    options = report.options
    hits: dict[int, list[tuple[int, int, int]]] = {row: [] for row in rows.tolist()}
    for number, batch in enumerate(batches):
        definition = report.resolution.definition[batch.span.symbols]
        is_wanted = is_among(definition, rows)
        for fixups in batch.scan.fixups:
            items = where(is_wanted[fixups.symbol])
            columns = definition[fixups.symbol[items]], fixups.holder[items], fixups.offset[items]
            for row, holder, offset in zip(*(column.tolist() for column in columns), strict=True):
                hits[row].append((number, holder, offset))
    found = []
    for places in hits.values():
        first = sorted(places)[: 1 if options.warn_once else _SHOWN_REFERENCES]
        found.append([f"referenced by {holder_place(batches[n], at, by, options.demangle)}" for n, at, by in first])
        if len(places) > len(first) and not options.warn_once:
            found[-1].append(f"and {len(places) - len(first)} more times")
    return found


def _explain(report: LinkReport, name: int, notes: list[str]) -> Diagnostic:
    symbols, text = report.objects.symbols, report.names.text(name)
    visibility = _WORD_OF_VISIBILITY.get(int(report.resolution.visibility[name]), "hidden ")
    rows = report.linked_symbols(name)
    if len(lost := rows[symbols.section[rows] >= 0]):
        notes.append(f"{report.objects.place(symbols.section[lost[0]])} defines it, but that section was discarded")
        guess = "make all copies of a COMDAT group define the same symbols"
    elif visibility and (file := _definer(report, [text])):
        guess = f"{file[1]} defines it, but a {visibility}reference needs a definition in this link's own objects"
    else:
        guess = next(_guesses(report, text), "")
    what = f"undefined {visibility}symbol: {report.spell(name)}"
    hint, values = guess or "link the object or library that defines it", {"symbol": text, "has_guess": bool(guess)}
    return Diagnostic("", what, hint, tuple(notes), "undefined-symbol", values)


def _guesses(report: LinkReport, text: bytes) -> Iterator[str]:
    objects, symbols, needle = report.objects, report.objects.symbols, Strings.of([text])
    if text.startswith(b"_ZTV"):
        yield "a vtable goes with its class's first virtual function that is not inline: define that function"
    if b"@" in text and (found := _definer(report, [text.partition(b"@")[0]])):
        yield f"{found[1]} defines it, but not in that version"
    for library in report.located.graph.libraries[len(report.located.libraries) :]:
        if library.definitions.find(needle, hash_strings(needle))[0] != NONE:
            yield f"{library.name} defines it: add that library to the link"
    is_private = (symbols.binding == elf.STB_LOCAL) & (symbols.section != UNDEFINED)
    for row in objects.symbols_named(text, is_private & report.selection.is_selected[symbols.file]):
        yield f"{objects.file_of(row)} defines it as a local (static) symbol: make it global"
    for fault, names in zip(objects.unlinkable.fault, objects.unlinkable.names, strict=True):
        if not names or b"_" + text in names:  # Mach-O puts an underscore in front
            yield f"perhaps {fault.where} defines it, but {fault.what}: {fault.hint}"
    mangled = re.match(rb"_Z(\d{1,4})", text)
    plain = text[mangled.end() :][: int(mangled[1])] if mangled else text
    if mangled and (found := _definer(report, [plain])):
        yield f"{found[1]} defines '{readable(plain, False)}' with C linkage: declare it extern \"C\""
    pattern = rb"(?<=\0)" + re.escape(b"_Z%d%s" % (len(plain), plain)) + rb"[^\0]*"
    overloads = [other for other in re.findall(pattern, objects.pool.data) if other != text]
    if found := _definer(report, overloads) or _definer(report, misspellings(text)):
        meant = readable(found[0], report.options.demangle)
        linkage = ' Then define it as extern "C".' * (not mangled and found[0].startswith(b"_Z"))
        yield f"did you mean '{meant}', which {found[1]} defines?{linkage}"


def _definer(report: LinkReport, candidates: list[bytes]) -> tuple[bytes, str] | None:
    """Return the first candidate that any object or library defines, and that file."""
    objects, names, needles = report.objects, report.names, Strings.of(candidates)
    hashes = hash_strings(needles)
    found = names.index.find(needles, hashes)
    for item in where(found != NONE).tolist():
        rows = names.symbol[names.of_global == found[item]]
        for row in rows[objects.symbols.section[rows] != UNDEFINED][:1].tolist():
            return candidates[item], objects.file_of(row)
    for use in report.located.libraries:
        for item in where(use.library.definitions.find(needles, hashes) != NONE)[:1].tolist():
            return candidates[item], use.library.name
    return None
