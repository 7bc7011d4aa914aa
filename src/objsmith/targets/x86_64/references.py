"""The relocations that each kind of reference becomes on x86-64."""

from objsmith.targets.references import Expansion, Ref, Step
from objsmith.targets.relocations import Pattern
from objsmith.targets.x86_64.relocations import R


def _absolute(name: str) -> tuple[Expansion]:
    return (Expansion((Step(R[name]),)),)


def _from_rip(name: str, opcode: str = "", immediate: int = 0) -> tuple[Expansion]:
    """The processor counts from the instruction's end: past the field, and any immediate after it."""
    when = Pattern.of_bytes(-len(opcode.split()), opcode) if opcode else None
    return (Expansion((Step(R[name], bias=-4 - immediate),), when),)


REFERENCES = {
    Ref.CALL: _from_rip("PLT32"),
    Ref.CALLEE: _from_rip("PLT32"),
    Ref.ADDRESS: _from_rip("PC32"),
    Ref.ADDRESS_IMM8: _from_rip("PC32", immediate=1),
    Ref.ADDRESS_IMM16: _from_rip("PC32", immediate=2),
    Ref.ADDRESS_IMM32: _from_rip("PC32", immediate=4),
    # The X types let a linker rewrite the bytes before the field, which it does without looking.
    Ref.GOT: (
        *_from_rip("REX_GOTPCRELX", "48/fb 8b 05/c7"),  # mov slot(%rip), %r64
        *_from_rip("GOTPCRELX", "ff 15"),  # call *slot(%rip)
        *_from_rip("GOTPCRELX", "ff 25"),  # jmp *slot(%rip)
        *_from_rip("GOTPCREL"),
    ),
    Ref.GOT_IMM8: _from_rip("GOTPCREL", immediate=1),
    Ref.GOT_IMM32: _from_rip("GOTPCREL", immediate=4),
    Ref.POINTER: _absolute("64"),
    Ref.RELATIVE: _absolute("PC32"),
    Ref.TLS_LOCAL_EXEC: _absolute("TPOFF32"),
    Ref.TLS_OFFSET: _absolute("DTPOFF32"),
    # Linkers replace these sequences whole, so only the psABI's own instructions will do.
    Ref.TLS_INITIAL_EXEC: (
        *_from_rip("GOTTPOFF", "48/fb 8b 05/c7"),  # mov slot(%rip), %r64
        *_from_rip("GOTTPOFF", "48/fb 03 05/c7"),  # add slot(%rip), %r64
    ),
    Ref.TLS_GENERAL_DYNAMIC: tuple(
        Expansion((Step(R["TLSGD"], bias=-4),), Pattern.of_bytes(-4, f"66 48 8d 3d .. .. .. .. {call}"))
        for call in ("66 66 48 e8", "66 48 ff 15")
    ),
    Ref.TLS_LOCAL_DYNAMIC: tuple(
        Expansion((Step(R["TLSLD"], bias=-4),), Pattern.of_bytes(-3, f"48 8d 3d .. .. .. .. {call}"))
        for call in ("e8", "ff 15")
    ),
    Ref.TLS_DESCRIPTOR: (
        Expansion(  # lea descriptor(%rip), %rax; call *(%rax)
            (Step(R["GOTPC32_TLSDESC"], bias=-4), Step(R["TLSDESC_CALL"], 4)),
            Pattern.of_bytes(-3, "48 8d 05 .. .. .. .. ff 10"),
        ),
    ),
}
