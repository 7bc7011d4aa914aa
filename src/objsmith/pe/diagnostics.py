"""Explain why a link fails."""

import re
from collections.abc import Callable

from objsmith.binary import decode_name
from objsmith.coff.linkage import SLOT_PREFIX
from objsmith.coff.tables import UNDEFINED, Objects
from objsmith.columns.arrays import Ints, where
from objsmith.errors import MAX_FAULTS, Diagnostic
from objsmith.linking.spelling import demangle, misspellings
from objsmith.pe.system import system_import
from objsmith.targets.relocations import RelocType
from objsmith.targets.windows_x86_64 import WINDOWS_X86_64

_SHOWN_REFERENCES = 3
_DEFINE_IT = "link the object or archive that defines it; for a DLL's name, link that DLL, its .lib or a .def file"
_NO_CXX = "C++ exceptions and the C++ library are not supported on Windows; compile with -fno-exceptions -fno-rtti"
_HINT_OF_NAMES = {  # by a pattern for the start of a name
    rb"__mingw_|__ms_|__iob_func": "that is in MinGW's own library: compile with -D_UCRT -D__USE_MINGW_ANSI_STDIO=0",
    rb"\?\?|_Cxx|__cxa_|__gxx_|_Unwind_|_ZN?St|_ZTVN10__cxxabi|_Init_thread": _NO_CXX,
    rb"__atomic_": "align the variable to its size; for 16 bytes, compile with -mcx16 (in llvmlite, features='+cx16')",
    rb"__emutls_": "MinGW's gcc emulates thread-locals; compile this file with clang, which uses Windows' own",
    rb"_?Py": "only CPython's stable ABI is built in: pass that version's DLL, as in libraries=['python311.dll']",
}


def relocation_faults(objects: Objects, rows: Ints, code: str, what: str, hint: str) -> list[Diagnostic]:
    """Describe relocations that have one fault."""
    return _first_few(rows.tolist(), lambda row: _about_relocation(objects, row, code, what, hint))


def overflows(objects: Objects, failures: list[tuple[int, int]]) -> list[Diagnostic]:
    """Describe relocations, each with the value that does not fit its field."""
    value_of_row = dict(failures)

    def describe(row: int) -> Diagnostic:
        value, fits = value_of_row[row], _type_of(objects, row).fits or range(0)
        what = f"the value {value:#x} is not between {fits.start:#x} and {fits.stop - 1:#x}"
        return _about_relocation(objects, row, "relocation-out-of-range", what, "check the addend", value=value)

    return _first_few([*value_of_row], describe)


def duplicate_symbols(objects: Objects, first: Ints, second: Ints) -> list[Diagnostic]:
    """Describe pairs of symbols that define one name."""

    def describe(pair: int) -> Diagnostic:
        rows = int(first[pair]), int(second[pair])
        name, notes = objects.symbol_name(rows[0]), tuple(f"defined in {symbol_place(objects, row)}" for row in rows)
        hint = "keep one definition, or make the others static or weak"
        return Diagnostic("", f"duplicate symbol: {demangle(name)}", hint, notes, "duplicate-symbol", {"symbol": name})

    return _first_few([*range(len(first))], describe)


def undefined_symbols(
    objects: Objects, names: list[bytes], references: list[Ints], remarks: list[str]
) -> list[Diagnostic]:
    """Describe undefined names. `references` has the relocations that use each of the first MAX_FAULTS."""

    def describe(position: int) -> Diagnostic:
        name, rows = names[position], references[position]
        notes = [f"referenced by {_relocation_place(objects, row)}" for row in rows[:_SHOWN_REFERENCES].tolist()]
        if len(rows) > len(notes):
            notes.append(f"and {len(rows) - len(notes)} more times")
        notes = notes or ["it is the entry point or an export, or a directive asks for it"]
        notes += remarks
        plain = name.removeprefix(SLOT_PREFIX)
        what = f"undefined symbol: {demangle(plain)}{' (declared dllimport)' * (plain != name)}"
        return Diagnostic("", what, _guess(objects, plain), tuple(notes), "undefined-symbol", {"symbol": plain})

    return _first_few([*range(len(names))], describe)


def symbol_place(objects: Objects, row: int) -> str:
    """Name the place of a symbol's definition."""
    symbols = objects.symbols
    section = int(symbols.section[row])
    return objects.place(section, int(symbols.value[row])) if section >= 0 else objects.labels[symbols.file[row]]


def _guess(objects: Objects, name: bytes) -> str:
    symbols = objects.symbols
    rows = where(symbols.section != UNDEFINED)
    texts = objects.symbol_names(rows)
    alike = where(abs(texts.length - len(name)) <= 1)
    row_of_text = dict(zip(texts.take(alike).tolist(), rows[alike].tolist(), strict=True))
    if name in row_of_text and not symbols.is_global[row := row_of_text[name]]:
        return f"{objects.labels[symbols.file[row]]} defines it as a local (static) symbol: make it global"
    if name == b"main":
        return 'define main, wmain, WinMain or wWinMain; for a DLL, pass kind="shared" (--shared)'
    for pattern, hint in _HINT_OF_NAMES.items():
        if re.match(pattern, name):
            return hint
    for guess in misspellings(name):
        if guess in row_of_text and symbols.is_global[row := row_of_text[guess]]:
            return f"did you mean '{demangle(guess)}', which {objects.labels[symbols.file[row]]} defines?"
        if source := system_import(guess):
            return f"did you mean '{demangle(guess)}', which {decode_name(source.dll)} exports? If not, {_DEFINE_IT}"
    return _DEFINE_IT


def _about_relocation(objects: Objects, row: int, code: str, what: str, hint: str, **values: int) -> Diagnostic:
    name, kind = objects.symbol_name(int(objects.relocations.symbol[row])), _type_of(objects, row).name
    what, place = f"{kind} cannot refer to '{demangle(name)}': {what}", _relocation_place(objects, row)
    return Diagnostic(place, what, hint, code=code, values={"symbol": name, "relocation": kind, **values})


def _type_of(objects: Objects, row: int) -> RelocType:
    return WINDOWS_X86_64.reloc_by_number[int(objects.relocations.type[row])]


def _relocation_place(objects: Objects, row: int) -> str:
    return objects.place(int(objects.relocations.section[row]), int(objects.relocations.offset[row]))


def _first_few(items: list[int], describe: Callable[[int], Diagnostic]) -> list[Diagnostic]:
    found = [describe(item) for item in items[:MAX_FAULTS]]
    if len(items) > MAX_FAULTS:
        found.append(Diagnostic("", f"and {len(items) - MAX_FAULTS} more faults of this kind"))
    return found
