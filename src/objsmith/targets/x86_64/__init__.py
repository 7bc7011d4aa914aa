"""The x86-64 System V psABI."""

from objsmith.targets.model import Expansion, Ref, Step, Target
from objsmith.targets.x86_64.linking import LINKING
from objsmith.targets.x86_64.relocations import R
from objsmith.targets.x86_64.unwinding import UNWINDING

X86_64 = Target(
    name="x86_64",
    machine=62,
    nop=b"\x90",
    relocations=tuple(R.values()),
    references={
        Ref.CALL: (Expansion((Step(R["PLT32"], bias=-4),)),),
        Ref.ADDRESS: (Expansion((Step(R["PC32"], bias=-4),)),),
        Ref.GOT: (Expansion((Step(R["GOTPCREL"], bias=-4),)),),
        Ref.POINTER: (Expansion((Step(R["64"]),)),),
    },
    unwinding=UNWINDING,
    feature_property=0xC0000002,
    features={"ibt": 1, "shstk": 2},
    linking=LINKING,
)
