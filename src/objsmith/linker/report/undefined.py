"""Explain undefined symbols: who refers to them, and what may have been meant."""

import re
import string
from collections.abc import Iterator

from objsmith.columns.arrays import NONE, Ints, is_among, where
from objsmith.columns.strings import Strings, hash_strings
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic
from objsmith.linker.model.describe import place, readable
from objsmith.linker.model.tables import UNDEFINED
from objsmith.linker.relocs.scan import MAX_FAULTS
from objsmith.linker.report.relocations import holder_place
from objsmith.linker.stages.results import Analysed, Resolved

_SHOWN_REFERENCES = 3
_LETTERS = [letter.encode() for letter in string.ascii_letters + string.digits + "_"]
_MAX_GUESSED_LENGTH = 80
_HINT = "link the object or library that defines it"


def explain_undefined(link: Resolved, analysed: Analysed, names: Ints) -> list[Diagnostic]:
    """Describe the first of some undefined names."""
    shown = names[:MAX_FAULTS]
    references = _references(link, analysed, link.resolution.symbol[shown])
    found = [
        _explain(link, name, *references[row])
        for name, row in zip(shown.tolist(), link.resolution.symbol[shown].tolist(), strict=True)
    ]
    if len(names) > len(shown):
        found.append(Diagnostic("", f"{len(names) - len(shown)} more symbols are undefined"))
    return found


def _references(link: Resolved, analysed: Analysed, rows: Ints) -> dict[int, tuple[list[str], int]]:
    """Return for each symbol the first places that refer to it, and how many there are."""
    places: dict[int, list[str]] = {row: [] for row in rows.tolist()}
    counts = dict.fromkeys(places, 0)
    limit = 1 if link.options.warn_once else _SHOWN_REFERENCES
    for unit in analysed.units:
        definition = link.resolution.definition[unit.span.symbols]
        is_wanted = is_among(definition, rows)
        hits: list[tuple[int, int, int]] = []
        for fixups in unit.scanned.fixups:
            items = where(is_wanted[fixups.symbol])
            hits += zip(
                fixups.holder[items].tolist(),
                fixups.offset[items].tolist(),
                definition[fixups.symbol[items]].tolist(),
                strict=True,
            )
        for holder, offset, row in sorted(hits):
            counts[row] += 1
            if len(places[row]) < limit:
                places[row].append(holder_place(unit, holder, offset, link.options.demangle))
    return {row: (places[row], counts[row]) for row in places}


def _explain(link: Resolved, name: int, places: list[str], count: int) -> Diagnostic:
    objects, text, demangle = link.objects, link.names.text(name), link.options.demangle
    notes = [f"referenced by {where_}" for where_ in places]
    if count > len(places) and not link.options.warn_once:
        notes.append(f"and {count - len(places)} more times")
    visibility = {elf.STV_DEFAULT: "", elf.STV_PROTECTED: "protected "}.get(
        int(link.resolution.visibility[name]), "hidden "
    )
    bearers = link.names.symbol[link.names.of_global == name]
    lost = bearers[(objects.symbols.section[bearers] >= 0) & link.selection.is_selected[objects.symbols.file[bearers]]]
    if len(lost):
        notes.append(f"{place(objects, objects.symbols.section[lost[0]])} defines it, but that section was discarded")
        hint = "make all copies of a COMDAT group define the same symbols"
    elif visibility and (file := _definer(link, [text])):
        hint = f"{file[1]} defines it, but a {visibility}reference needs a definition in this link's own objects"
    else:
        hint = next(_guesses(link, text), _HINT)
    return Diagnostic("", f"undefined {visibility}symbol: {readable(text, demangle)}", hint, tuple(notes))


def _guesses(link: Resolved, text: bytes) -> Iterator[str]:
    objects, demangle = link.objects, link.options.demangle
    symbols = objects.symbols
    if text.startswith(b"_ZTV"):
        yield "a vtable goes with its class's first virtual function that is not inline: define that function"
    if b"@" in text and (found := _definer(link, [text.partition(b"@")[0]])):
        yield f"{found[1]} defines it, but not in that version"
    for library in link.located.graph.libraries[len(link.located.libraries) :]:
        needle = Strings.of([text])
        if library.definitions.find(needle, hash_strings(needle))[0] != NONE:
            yield f"{library.name} defines it: add that library to the link"
    private = where(
        (symbols.name_length == len(text)) & (symbols.binding == elf.STB_LOCAL) & (symbols.section != UNDEFINED)
    )
    for row, other in zip(private.tolist(), objects.symbol_names(private).tolist(), strict=True):
        if other == text and link.selection.is_selected[symbols.file[row]]:
            yield f"{objects.files.name[symbols.file[row]]} defines it as a local (static) symbol: make it global"
    for _, fault, names in (stranger for batch in link.batches for stranger in batch.strangers):
        if not names or b"_" + text in names:  # Mach-O puts an underscore in front
            yield f"perhaps {fault.where} defines it, but {fault.what}: {fault.hint}"
    mangled = re.match(rb"_Z(\d{1,4})", text)
    plain = text[mangled.end() :][: int(mangled[1])] if mangled else text
    if mangled and (found := _definer(link, [plain])):
        yield f"{found[1]} defines '{readable(plain, False)}' with C linkage: declare it extern \"C\""
    overloads = re.findall(rb"(?<=\0)" + re.escape(b"_Z%d%s" % (len(plain), plain)) + rb"[^\0]*", objects.pool.data)
    if found := _definer(link, [other for other in overloads if other != text]) or _definer(link, _misspellings(text)):
        linkage = ' Then define it as extern "C".' * (not mangled and found[0].startswith(b"_Z"))
        yield f"did you mean '{readable(found[0], demangle)}', which {found[1]} defines?{linkage}"


def _misspellings(text: bytes) -> list[bytes]:
    """Return the names that are one edit away, the likelier ones first."""
    if not 3 <= len(text) <= _MAX_GUESSED_LENGTH:
        return []
    splits = [(text[:cut], text[cut:]) for cut in range(len(text) + 1)]
    guesses = [text.lower(), text.upper(), text.capitalize()]
    guesses += [head + tail[1:2] + tail[:1] + tail[2:] for head, tail in splits]
    guesses += [head + tail[1:] for head, tail in splits]
    guesses += [head + letter + tail[skip:] for skip in (0, 1) for head, tail in splits for letter in _LETTERS]
    return [guess for guess in guesses if guess != text]


def _definer(link: Resolved, candidates: list[bytes]) -> tuple[bytes, str] | None:
    """Return the first candidate that any object or library defines, and that file."""
    objects, names = link.objects, link.names
    needles = Strings.of(candidates)
    hashes = hash_strings(needles)
    found = names.index.find(needles, hashes)
    for item in where(found != NONE).tolist():
        rows = names.symbol[names.of_global == found[item]]
        for row in rows[objects.symbols.section[rows] != UNDEFINED][:1].tolist():
            return candidates[item], objects.files.name[objects.symbols.file[row]]
    for use in link.located.libraries:
        for item in where(use.library.definitions.find(needles, hashes) != NONE)[:1].tolist():
            return candidates[item], use.library.name
    return None
