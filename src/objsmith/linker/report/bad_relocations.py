"""Explain relocations that cannot be applied."""

from objsmith.columns.arrays import NONE
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, LinkError, PositionDependentError
from objsmith.linker.input.locate import Located
from objsmith.linker.model.describe import place_in_symbol, symbol_name
from objsmith.linker.model.relocation_types import Kinds
from objsmith.linker.model.tables import NO_CONTENT, Objects
from objsmith.linker.relocs.actions import NEEDS_FIXED_ADDRESS, Action
from objsmith.linker.relocs.scan import MAX_FAULTS, Fault, ScannedBatch
from objsmith.linker.report.source_lines import source_note
from objsmith.linker.symbols.names import Names
from objsmith.linker.symbols.resolution import Resolution
from objsmith.targets.relocations import Base, Operand, RelocType

_RECOMPILE = (
    'recompile with -fPIC; with llvmlite, pass reloc="pic" and codemodel="small" to create_target_machine;'
    " with ObjectWriter, use Ref.GOT"
)
_DECLARE_ALIKE = "declare it thread-local everywhere or nowhere"
_CODE_OF_FAULT = {
    **dict.fromkeys(NEEDS_FIXED_ADDRESS, "needs-fixed-address"),
    **dict.fromkeys((Action.NOT_TLS, Action.IS_TLS), "thread-local-mismatch"),
    Action.PREEMPTIBLE: "preemptible-symbol",
    Action.DISCARDED: "discarded-section",
    Action.OVERFLOW: "relocation-out-of-range",
}
_WHAT_AND_HINT = {
    Action.NOT_PIC: ("needs a fixed address, which {output} does not have", _RECOMPILE),
    Action.TEXT_RELOCATION: (
        "is in a read-only section, which the loader of {output} would have to change",
        _RECOMPILE + ", and put pointers into writable data",
    ),
    Action.PREEMPTIBLE: (
        "needs the symbol in this library, but the loader may find it elsewhere",
        _RECOMPILE + "; or define it as hidden",
    ),
    Action.NOT_IN_IMAGE: ("measures a distance, but the symbol is absolute or absent and {output} moves", _RECOMPILE),
    Action.NO_COPY: ("needs a copy relocation, which -z nocopyreloc forbids", _RECOMPILE),
    Action.LOCAL_EXEC: (
        "needs the thread-local's offset now, but it is in a shared library",
        "recompile with -fPIC or -ftls-model=initial-exec; with ObjectWriter, use another TLS model",
    ),
    Action.NOT_TLS: ("is for thread-locals, but the symbol is not one", _DECLARE_ALIKE),
    Action.IS_TLS: ("is not for thread-locals, but the symbol is one", _DECLARE_ALIKE),
    Action.DISCARDED: (
        "refers to a section that was discarded",
        "refer to a COMDAT group from outside by its global symbols only, and make all its copies alike",
    ),
    Action.UNSUPPORTED: ("cannot be used here", "use the instruction sequence and relocations that the psABI gives"),
    Action.SLOT_ADDEND: (
        "has the addend {value}, which a GOT slot cannot take",
        "add the offset after loading the address",
    ),
}


def explain_faults(
    faults: list[tuple[ScannedBatch, Fault]],
    objects: Objects,
    names: Names,
    resolution: Resolution,
    located: Located,
    kinds: Kinds,
) -> LinkError:
    """Return the error for the first faults."""
    symbols, demangle, is_shared = objects.symbols, located.options.demangle, located.options.kind == "shared"

    def definers(symbol: int) -> list[str]:
        row = resolution.definition[symbol]
        if symbols.section[row] >= 0 or symbols.binding[row] == elf.STB_LOCAL:
            return [objects.files.name[symbols.file[row]]] if symbols.file[row] != symbols.file[symbol] else []
        library = resolution.library[names.of_symbols(row)]
        return [] if library == NONE else [located.libraries[library].library.name]

    diagnostics = []
    for batch, fault in faults[:MAX_FAULTS]:
        reloc, symbol = kinds.types[fault.kind], batch.span.symbols.start + fault.symbol
        target = "a function" if fault.symbol == NONE else f"'{symbol_name(objects, symbol, demangle)}'"
        notes = () if fault.symbol == NONE else tuple(f"defined in {file}" for file in definers(symbol))
        if fault.action == Action.OVERFLOW:
            what, hint = _overflow(reloc, fault.value)
        elif fault.action == Action.DISCARDED and symbols.section[symbol] == NO_CONTENT:
            what, hint = "refers to a symbol that lies in no code or data", "define it; if it is local, in this object"
        else:
            what, hint = _WHAT_AND_HINT[fault.action]
            what = what.format(output="a shared library" if is_shared else "a PIE", value=fault.value)
        where, code = holder_place(batch, fault.holder, fault.offset, demangle), _CODE_OF_FAULT.get(fault.action)
        values = {"relocation": reloc.name, "value": fault.value, "is_shared": is_shared, "remedy": hint}
        hint += "; or link with -no-pie" * (fault.action in NEEDS_FIXED_ADDRESS and not is_shared)
        what = f"{reloc.name} against {target} {what}"
        diagnostics.append(Diagnostic(where, what, hint, notes, code or "unsupported-relocation", values))
    is_position_dependent = all(fault.action in NEEDS_FIXED_ADDRESS for _, fault in faults)
    return (PositionDependentError if is_position_dependent else LinkError)(*diagnostics)


def holder_place(batch: ScannedBatch, holder: int, offset: int, demangle: bool) -> str:
    """Describe a relocation's place, which may be in an unwind record."""
    if (record := holder - len(batch.input.position)) >= 0:
        frames = batch.frames
        holder = int(frames.section[record])
        offset += int(frames.start[record] - frames.start[frames.section.searchsorted(holder)])
    return place_in_symbol(batch.input.objects, holder, offset, demangle) + source_note(batch.input, holder, offset)


def _overflow(reloc: RelocType, value: int) -> tuple[str, str]:
    if reloc.fits is None or value in reloc.fits:
        hint = f"align the symbol and the addend to {reloc.align} bytes"
        return f"is misaligned: {value:#x} is not a multiple of {reloc.align}", hint
    what = f"is out of range: {value:#x} is not in [{reloc.fits.start:#x}, {reloc.fits.stop - 1:#x}]"
    if reloc.operand == Operand.CALLEE:
        return what, "use a longer branch, or call through a register"
    if reloc.operand == Operand.SYMBOL:
        return what, "load the address through the GOT (Ref.GOT), or compile with -mcmodel=medium or -mcmodel=large"
    if reloc.base in (Base.GOT, Base.GOT_PAGE):
        return what, "the GOT is too large for -fpic: recompile with -fPIC"
    return what, "compile with a larger code model, or with -mtls-size for thread-locals"
