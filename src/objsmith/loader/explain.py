"""Say why a module cannot be loaded, in the terms of `load`."""

from collections.abc import Mapping

from objsmith.binary import decode_name, encode_name
from objsmith.errors import Diagnostic, ObjsmithError
from objsmith.loader.binding import Binder
from objsmith.loader.machines import Machine
from objsmith.loader.part import CannotPlace, File, Part

UNDEFINED_HINT = "define it, or pass it in symbols=, modules= or libraries="
MACHINE_CODE_HINT = "put machine code in an ObjectWriter with function(name, code), and load that"
_MOST_GUESSES = 3
_REACH_HINT = (
    "reach a variable by loading its address into a 64-bit register with Ref.GOT, and a function with Ref.CALL or"
    " Ref.CALLEE; {}"
)
_COMPILER_HINT = {
    "elf": 'compile C with -fPIC, and give llvmlite reloc="pic"',
    "coff": "in C or LLVM, declare it dllimport",
}


class ImportOutOfReach(CannotPlace):
    """Code reaches an import as if it were one of the module's own symbols."""


def undefined(name: bytes, label: str) -> Diagnostic:
    """Say that nothing defines a name which an object refers to."""
    what, notes = f"undefined symbol: {decode_name(name)}", (f"referenced by {label}",)
    return Diagnostic("", what, UNDEFINED_HINT, notes, "undefined-symbol", {"symbol": name})


def unusable_relocation(part: Part, row: int, machine: Machine) -> CannotPlace:
    """Return the error for a relocation of an unknown type."""
    place, reloc, _ = _describe(part, row, machine)
    return CannotPlace.because(place, f"{reloc} is not supported")


def out_of_reach(part: Part, row: int, machine: Machine) -> CannotPlace:
    """Return the error for a relocation whose value does not fit its field."""
    place, reloc, symbol = _describe(part, row, machine)
    for name in (name for imported, name, _, _ in part.imports if imported == symbol):
        what = f"{reloc} cannot reach '{decode_name(name)}', which is outside the module and may be at any distance"
        return ImportOutOfReach.because(place, what, _REACH_HINT.format(_COMPILER_HINT[machine.target.platform.format]))
    return CannotPlace.because(place, f"{reloc} cannot reach its target", "use position-independent code")


def _describe(part: Part, row: int, machine: Machine) -> tuple[str, str, int]:
    """Return where a relocation is, the name of its type, and its symbol."""
    assert part.relocations
    section, offset, number, symbol, _ = (int(column[row]) for column in part.relocations)
    starts = [
        (int(part.symbol_value[own]), name)
        for name, own in part.definitions.items()
        if part.symbol_section[own] == section and part.symbol_value[own] <= offset
    ]
    start, name = max(starts, default=(0, b"section %d" % section))
    reloc = machine.relocations.get(number)
    place = f"{part.label}: {decode_name(name)}+{offset - start:#x}"
    return place, reloc.name if reloc else f"relocation type {number}", symbol


def with_advice(error: ObjsmithError, files: list[File], binder: Binder) -> ObjsmithError:
    """Return an error with hints for the likeliest mistakes: a misspelt name, and bare machine code as an input."""
    diagnostics = list(error.diagnostics)
    unknown = tuple(file.label for file in files if not file.is_path and not file.assembled and _is_unknown(file))
    for index, item in enumerate(diagnostics):
        if item.code == "format" and item.where.startswith(unknown):
            diagnostics[index] = item._replace(
                notes=(*item.notes, f"if these bytes are instructions: {MACHINE_CODE_HINT}")
            )
        elif item.hint == UNDEFINED_HINT and index < _MOST_GUESSES and (meant := _guess(item.values["symbol"], binder)):
            diagnostics[index] = item._replace(hint=f"did you mean '{decode_name(meant)}'? If not, {UNDEFINED_HINT}")
    return error if diagnostics == list(error.diagnostics) else type(error)(*diagnostics)


def _is_unknown(file: File) -> bool:
    from objsmith.coff.identify import is_object
    from objsmith.elf.archive import is_archive
    from objsmith.elf.constants import MAGIC

    head = bytes((file.contents() or b"")[:64])
    return bool(head) and not (head.startswith(MAGIC) or is_archive(head) or is_object(head))


def _guess(name: bytes, binder: Binder) -> bytes | None:
    from objsmith.linking.spelling import misspellings

    given = {*map(encode_name, map(str, binder.symbols))} if isinstance(binder.symbols, Mapping) else set()
    candidates = misspellings(name)
    known = (text for text in candidates if text in given or any(image.exports.find(text) for image in binder.earlier))
    return next(known, None) or next(filter(binder.search, candidates), None)
