"""The relocations that each kind of reference becomes on x86-64 under Windows."""

from objsmith.targets.references import Ref, single
from objsmith.targets.windows_x86_64.relocations import R
from objsmith.targets.x86_64.references import from_rip

REFERENCES = {
    Ref.CALL: from_rip(R["REL32"]),
    Ref.CALLEE: from_rip(R["REL32"]),
    Ref.ADDRESS: from_rip(R["REL32"]),
    Ref.ADDRESS_IMM8: from_rip(R["REL32"], immediate=1),
    Ref.ADDRESS_IMM16: from_rip(R["REL32"], immediate=2),
    Ref.ADDRESS_IMM32: from_rip(R["REL32"], immediate=4),
    # Windows has no GOT. The writer adds a pointer to the target, and these refer to that pointer.
    Ref.GOT: from_rip(R["REL32"]),
    Ref.GOT_IMM8: from_rip(R["REL32"], immediate=1),
    Ref.GOT_IMM32: from_rip(R["REL32"], immediate=4),
    Ref.POINTER: single(R["ADDR64"]),
    Ref.RELATIVE: single(R["REL32"]),
    Ref.TLS_OFFSET: single(R["SECREL"]),
}
