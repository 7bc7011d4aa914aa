"""The relocations that each kind of reference becomes on x86-64 under Windows."""

from objsmith.targets.references import Expansion, Ref, Step
from objsmith.targets.windows_x86_64.relocations import R


def _absolute(name: str) -> tuple[Expansion]:
    return (Expansion((Step(R[name]),)),)


def _from_rip(immediate: int = 0) -> tuple[Expansion]:
    """The processor counts from the instruction's end: past the field, and any immediate after it."""
    return (Expansion((Step(R["REL32"], bias=-4 - immediate),)),)


REFERENCES = {
    Ref.CALL: _from_rip(),
    Ref.CALLEE: _from_rip(),
    Ref.ADDRESS: _from_rip(),
    Ref.ADDRESS_IMM8: _from_rip(1),
    Ref.ADDRESS_IMM16: _from_rip(2),
    Ref.ADDRESS_IMM32: _from_rip(4),
    # Windows has no GOT. The writer adds a pointer to the target, and these refer to that pointer.
    Ref.GOT: _from_rip(),
    Ref.GOT_IMM8: _from_rip(1),
    Ref.GOT_IMM32: _from_rip(4),
    Ref.POINTER: _absolute("ADDR64"),
    Ref.RELATIVE: _absolute("REL32"),
    Ref.TLS_OFFSET: _absolute("SECREL"),
}
