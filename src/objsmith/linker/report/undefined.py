"""Explain undefined symbols: who refers to them, and what may have been meant."""

import re
from collections.abc import Iterator

from objsmith.columns.arrays import NONE, Ints, Mask, is_among, where
from objsmith.columns.strings import Strings, hash_strings
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic
from objsmith.frozen import Frozen
from objsmith.linker.input.locate import Located
from objsmith.linker.model.describe import place, readable, symbols_named
from objsmith.linker.model.tables import UNDEFINED, Objects
from objsmith.linker.relocs.scan import MAX_FAULTS, ScannedBatch
from objsmith.linker.report.bad_relocations import holder_place
from objsmith.linker.symbols.names import Names
from objsmith.linker.symbols.resolution import Resolution
from objsmith.linking.spelling import misspellings

_SHOWN_REFERENCES = 3
_WORD_OF_VISIBILITY = {elf.STV_DEFAULT: "", elf.STV_PROTECTED: "protected "}


class UndefinedSymbols(Frozen):
    """The tables in which to look for an undefined name's references, and for its near misses."""

    objects: Objects
    names: Names
    resolution: Resolution
    is_selected: Mask
    located: Located
    batches: list[ScannedBatch]

    def explain(self, missing: Ints) -> list[Diagnostic]:
        """Describe the first of some undefined names."""
        shown, rows = missing[:MAX_FAULTS].tolist(), self.resolution.symbol[missing[:MAX_FAULTS]]
        found = list(map(self._explain, shown, self._references(rows)))
        if count := len(missing) - len(shown):
            values = {"symbols": self.names.index.strings.take(missing[MAX_FAULTS:]).tolist()}
            found.append(Diagnostic("", f"{count} more symbols are undefined", "", (), "more-undefined", values))
        return found

    def _references(self, rows: Ints) -> list[list[str]]:
        """Return for each symbol the notes that name the first places that refer to it."""
        options = self.located.options
        hits: dict[int, list[tuple[int, int, int]]] = {row: [] for row in rows.tolist()}
        for number, batch in enumerate(self.batches):
            definition = self.resolution.definition[batch.span.symbols]
            is_wanted = is_among(definition, rows)
            for fixups in batch.scan.fixups:
                items = where(is_wanted[fixups.symbol])
                columns = definition[fixups.symbol[items]], fixups.holder[items], fixups.offset[items]
                for row, holder, offset in zip(*(column.tolist() for column in columns), strict=True):
                    hits[row].append((number, holder, offset))
        found = []
        for places in hits.values():
            first = sorted(places)[: 1 if options.warn_once else _SHOWN_REFERENCES]
            found.append(
                [f"referenced by {holder_place(self.batches[n], at, by, options.demangle)}" for n, at, by in first]
            )
            if len(places) > len(first) and not options.warn_once:
                found[-1].append(f"and {len(places) - len(first)} more times")
        return found

    def _explain(self, name: int, notes: list[str]) -> Diagnostic:
        symbols, text = self.objects.symbols, self.names.text(name)
        visibility = _WORD_OF_VISIBILITY.get(int(self.resolution.visibility[name]), "hidden ")
        rows = self.names.symbol[self.names.of_global == name]
        if len(lost := rows[(symbols.section[rows] >= 0) & self.is_selected[symbols.file[rows]]]):
            notes.append(f"{place(self.objects, symbols.section[lost[0]])} defines it, but that section was discarded")
            guess = "make all copies of a COMDAT group define the same symbols"
        elif visibility and (file := self._definer([text])):
            guess = f"{file[1]} defines it, but a {visibility}reference needs a definition in this link's own objects"
        else:
            guess = next(self._guesses(text), "")
        what = f"undefined {visibility}symbol: {readable(text, self.located.options.demangle)}"
        hint, values = guess or "link the object or library that defines it", {"symbol": text, "has_guess": bool(guess)}
        return Diagnostic("", what, hint, tuple(notes), "undefined-symbol", values)

    def _guesses(self, text: bytes) -> Iterator[str]:
        objects, symbols, needle = self.objects, self.objects.symbols, Strings.of([text])
        if text.startswith(b"_ZTV"):
            yield "a vtable goes with its class's first virtual function that is not inline: define that function"
        if b"@" in text and (found := self._definer([text.partition(b"@")[0]])):
            yield f"{found[1]} defines it, but not in that version"
        for library in self.located.graph.libraries[len(self.located.libraries) :]:
            if library.definitions.find(needle, hash_strings(needle))[0] != NONE:
                yield f"{library.name} defines it: add that library to the link"
        is_private = (
            (symbols.binding == elf.STB_LOCAL) & (symbols.section != UNDEFINED) & self.is_selected[symbols.file]
        )
        for row in symbols_named(objects, text, is_private):
            yield f"{objects.files.name[symbols.file[row]]} defines it as a local (static) symbol: make it global"
        for fault, names in zip(objects.unlinkable.fault, objects.unlinkable.names, strict=True):
            if not names or b"_" + text in names:  # Mach-O puts an underscore in front
                yield f"perhaps {fault.where} defines it, but {fault.what}: {fault.hint}"
        mangled = re.match(rb"_Z(\d{1,4})", text)
        plain = text[mangled.end() :][: int(mangled[1])] if mangled else text
        if mangled and (found := self._definer([plain])):
            yield f"{found[1]} defines '{readable(plain, False)}' with C linkage: declare it extern \"C\""
        overloads = re.findall(rb"(?<=\0)" + re.escape(b"_Z%d%s" % (len(plain), plain)) + rb"[^\0]*", objects.pool.data)
        if found := self._definer([other for other in overloads if other != text]) or self._definer(misspellings(text)):
            meant = readable(found[0], self.located.options.demangle)
            linkage = ' Then define it as extern "C".' * (not mangled and found[0].startswith(b"_Z"))
            yield f"did you mean '{meant}', which {found[1]} defines?{linkage}"

    def _definer(self, candidates: list[bytes]) -> tuple[bytes, str] | None:
        """Return the first candidate that any object or library defines, and that file."""
        objects, names, needles = self.objects, self.names, Strings.of(candidates)
        hashes = hash_strings(needles)
        found = names.index.find(needles, hashes)
        for item in where(found != NONE).tolist():
            rows = names.symbol[names.of_global == found[item]]
            for row in rows[objects.symbols.section[rows] != UNDEFINED][:1].tolist():
                return candidates[item], objects.files.name[objects.symbols.file[row]]
        for use in self.located.libraries:
            for item in where(use.library.definitions.find(needles, hashes) != NONE)[:1].tolist():
                return candidates[item], use.library.name
        return None
