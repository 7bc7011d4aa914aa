"""Explain relocations that cannot be applied."""

from collections.abc import Sequence

from objsmith.errors import Diagnostic, LinkError, PositionDependentError
from objsmith.linker.model.describe import place_in_symbol, symbol_name
from objsmith.linker.model.tables import NO_CONTENT
from objsmith.linker.relocs.actions import NEEDS_FIXED_ADDRESS, Action
from objsmith.linker.relocs.classify import SymbolClass
from objsmith.linker.relocs.scan import MAX_FAULTS, Fault
from objsmith.linker.report.sources import source_note
from objsmith.linker.stages.results import Analysed, Resolved, Unit
from objsmith.targets.relocations import Base, Operand, RelocType

_RECOMPILE = (
    'recompile with -fPIC; with llvmlite, pass reloc="pic" and codemodel="small" to create_target_machine;'
    " with ObjectWriter, use Ref.GOT"
)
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
    Action.NOT_IN_IMAGE: (
        "measures a distance, but the symbol is absolute or absent and {output} moves",
        _RECOMPILE,
    ),
    Action.NO_COPY: ("needs a copy relocation, which -z nocopyreloc forbids", _RECOMPILE),
    Action.LOCAL_EXEC: (
        "needs the thread-local's offset now, but it is in a shared library",
        "recompile with -fPIC or -ftls-model=initial-exec; with ObjectWriter, use another TLS model",
    ),
    Action.NOT_TLS: (
        "is for thread-locals, but the symbol is not one",
        "declare it thread-local everywhere or nowhere",
    ),
    Action.IS_TLS: (
        "is not for thread-locals, but the symbol is one",
        "declare it thread-local everywhere or nowhere",
    ),
    Action.DISCARDED: (
        "refers to a section that was discarded",
        "refer to a COMDAT group from outside by its global symbols only, and make all its copies alike",
    ),
    Action.UNSUPPORTED: (
        "cannot be used here",
        "use the instruction sequence and relocations that the psABI gives",
    ),
    Action.SLOT_ADDEND: (
        "has the addend {value}, which a GOT slot cannot take",
        "add the offset after loading the address",
    ),
}


def explain_faults(link: Resolved, analysed: Analysed, faults_by_batch: Sequence[Sequence[Fault]]) -> LinkError:
    """Return the error for the first faults."""
    found = [(unit, fault) for unit, faults in zip(analysed.units, faults_by_batch, strict=True) for fault in faults]
    kind = PositionDependentError if all(fault.action in NEEDS_FIXED_ADDRESS for _, fault in found) else LinkError
    return kind(*(_explain(link, analysed, unit, fault) for unit, fault in found[:MAX_FAULTS]))


def holder_place(unit: Unit, holder: int, offset: int, demangle: bool) -> str:
    """Describe a relocation's place, which may be in an unwind record."""
    objects, record = unit.batch.objects, holder - len(unit.batch.position)
    if record >= 0:
        frames = unit.frames
        holder = int(frames.section[record])
        offset += int(frames.start[record] - frames.start[frames.section.searchsorted(holder)])
    return place_in_symbol(objects, holder, offset, demangle) + source_note(unit.batch, holder, offset)


def _explain(link: Resolved, analysed: Analysed, unit: Unit, fault: Fault) -> Diagnostic:
    reloc, demangle = link.kinds.types[fault.kind], link.options.demangle
    target, notes = "a function", []
    if fault.symbol >= 0:
        target = f"'{symbol_name(unit.batch.objects, fault.symbol, demangle)}'"
        notes = _definition_note(link, analysed, unit.span.symbols.start + fault.symbol)
    if fault.action == Action.OVERFLOW:
        what, hint = _overflow(reloc, fault.value, link)
    elif fault.action == Action.DISCARDED and unit.batch.objects.symbols.section[fault.symbol] == NO_CONTENT:
        what, hint = "refers to a symbol that lies in no code or data", "define it; if it is local, in this object"
    else:
        what, hint = _WHAT_AND_HINT[fault.action]
        what = what.format(output="a shared library" if link.mode.is_shared else "a PIE", value=fault.value)
        hint += "; or link with -no-pie" * (fault.action in NEEDS_FIXED_ADDRESS and not link.mode.is_shared)
    where = holder_place(unit, fault.holder, fault.offset, demangle)
    return Diagnostic(where, f"{reloc.name} against {target} {what}", hint, tuple(notes))


def _definition_note(link: Resolved, analysed: Analysed, symbol: int) -> list[str]:
    objects, definition = link.objects, link.resolution.definition[symbol]
    file = objects.symbols.file[definition]
    if objects.symbols.section[definition] >= 0 and file != objects.symbols.file[symbol]:
        return [f"defined in {objects.files.name[file]}"]
    if analysed.class_of_symbol[symbol] >= SymbolClass.IMPORTED_DATA:
        library = link.resolution.library[link.names.of_symbols(definition)]
        return [f"defined in {link.located.libraries[library].library.name}"] if library >= 0 else []
    return []


def _overflow(reloc: RelocType, value: int, link: Resolved) -> tuple[str, str]:
    if reloc.fits is None or value in reloc.fits:
        return (
            f"is misaligned: {value:#x} is not a multiple of {reloc.align}",
            f"align the symbol and the addend to {reloc.align} bytes",
        )
    what = f"is out of range: {value:#x} is not in [{reloc.fits.start:#x}, {reloc.fits.stop - 1:#x}]"
    if reloc.operand == Operand.CALLEE:
        return what, "use a longer branch, or call through a register"
    if reloc.operand == Operand.SYMBOL:
        return (
            what,
            "load the address through the GOT (Ref.GOT), or compile with -mcmodel=medium or -mcmodel=large",
        )
    if reloc.base in (Base.GOT, Base.GOT_PAGE):
        return what, "the GOT is too large for -fpic: recompile with -fPIC"
    return what, "compile with a larger code model, or with -mtls-size for thread-locals"
