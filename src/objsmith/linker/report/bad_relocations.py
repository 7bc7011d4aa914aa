"""Explain relocations that cannot be applied."""

from objsmith.columns.arrays import NONE
from objsmith.elf import constants as elf
from objsmith.errors import MAX_FAULTS, Diagnostic, LinkError, PositionDependentError
from objsmith.linker.model.relocation_types import Kinds
from objsmith.linker.model.tables import NO_CONTENT
from objsmith.linker.relocs.actions import NEEDS_FIXED_ADDRESS, Action
from objsmith.linker.relocs.scan import Fault, ScannedBatch
from objsmith.linker.report.link_report import LinkReport
from objsmith.linker.report.places import holder_place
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


def explain_faults(report: LinkReport, faults: list[tuple[ScannedBatch, Fault]], kinds: Kinds) -> LinkError:
    """Return the error for the first faults."""
    objects, demangle, is_shared, diagnostics = report.objects, report.options.demangle, report.kind == "shared", []
    for batch, fault in faults[:MAX_FAULTS]:
        reloc, symbol = kinds.types[fault.kind], batch.span.symbols.start + fault.symbol
        target = "a function" if fault.symbol == NONE else f"'{objects.label(symbol, demangle)}'"
        notes = () if fault.symbol == NONE else tuple(f"defined in {file}" for file in _definers(report, symbol))
        if fault.action == Action.OVERFLOW:
            what, hint = _overflow(reloc, fault.value)
        elif fault.action == Action.DISCARDED and objects.symbols.section[symbol] == NO_CONTENT:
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


def _definers(report: LinkReport, symbol: int) -> list[str]:
    """Return the file that defines a symbol, unless that is its own."""
    symbols, row = report.objects.symbols, report.resolution.definition[symbol]
    if symbols.section[row] >= 0 or symbols.binding[row] == elf.STB_LOCAL:
        return [report.objects.file_of(row)] if symbols.file[row] != symbols.file[symbol] else []
    return report.library_of(int(report.names.of_symbols(row)))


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
