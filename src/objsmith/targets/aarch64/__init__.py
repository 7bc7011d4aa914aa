"""The AArch64 System V ABI."""

from objsmith.targets.aarch64.linking import LINKING, NOP, words
from objsmith.targets.aarch64.relocations import R
from objsmith.targets.aarch64.unwinding import UNWINDING
from objsmith.targets.model import Expansion, Ref, Step, Target

AARCH64 = Target(
    name="aarch64",
    machine=183,
    nop=words(NOP),
    relocations=tuple(R.values()),
    references={
        Ref.CALL: (Expansion((Step(R["CALL26"]),)),),
        Ref.ADDRESS: (Expansion((Step(R["ADR_PREL_PG_HI21"]), Step(R["ADD_ABS_LO12_NC"], 4))),),
        Ref.GOT: (Expansion((Step(R["ADR_GOT_PAGE"]), Step(R["LD64_GOT_LO12_NC"], 4))),),
        Ref.POINTER: (Expansion((Step(R["ABS64"]),)),),
    },
    unwinding=UNWINDING,
    instruction_align=4,
    feature_property=0xC0000000,
    features={"bti": 1, "pac": 2, "gcs": 4},
    linking=LINKING,
)
