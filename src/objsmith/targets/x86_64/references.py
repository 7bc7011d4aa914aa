"""The relocations that each kind of reference becomes on x86-64."""

from objsmith.targets.references import Expansion, Ref, Step, single
from objsmith.targets.relocations import Pattern, RelocType
from objsmith.targets.x86_64.relocations import R


def from_rip(reloc: RelocType, opcode: str = "", immediate: int = 0) -> tuple[Expansion]:
    """Return the expansion for a field that counts from its instruction's end, past any immediate that follows."""
    when = Pattern.of_bytes(-len(opcode.split()), opcode) if opcode else None
    return (Expansion((Step(reloc, bias=-4 - immediate),), when),)


REFERENCES = {
    Ref.CALL: from_rip(R["PLT32"]),
    Ref.CALLEE: from_rip(R["PLT32"]),
    Ref.ADDRESS: from_rip(R["PC32"]),
    Ref.ADDRESS_IMM8: from_rip(R["PC32"], immediate=1),
    Ref.ADDRESS_IMM16: from_rip(R["PC32"], immediate=2),
    Ref.ADDRESS_IMM32: from_rip(R["PC32"], immediate=4),
    # The X types let a linker rewrite the bytes before the field, which it does without looking.
    Ref.GOT: (
        *from_rip(R["REX_GOTPCRELX"], "48/fb 8b 05/c7"),  # mov slot(%rip), %r64
        *from_rip(R["GOTPCRELX"], "ff 15"),  # call *slot(%rip)
        *from_rip(R["GOTPCRELX"], "ff 25"),  # jmp *slot(%rip)
        *from_rip(R["GOTPCREL"]),
    ),
    Ref.GOT_IMM8: from_rip(R["GOTPCREL"], immediate=1),
    Ref.GOT_IMM32: from_rip(R["GOTPCREL"], immediate=4),
    Ref.POINTER: single(R["64"]),
    Ref.RELATIVE: single(R["PC32"]),
    Ref.TLS_LOCAL_EXEC: single(R["TPOFF32"]),
    Ref.TLS_OFFSET: single(R["DTPOFF32"]),
    # Linkers replace these sequences whole, so only the psABI's own instructions will do.
    Ref.TLS_INITIAL_EXEC: (
        *from_rip(R["GOTTPOFF"], "48/fb 8b 05/c7"),  # mov slot(%rip), %r64
        *from_rip(R["GOTTPOFF"], "48/fb 03 05/c7"),  # add slot(%rip), %r64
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
