"""The AArch64 System V ABI."""

from objsmith.targets.aarch64.linking import LINKING, NOP, words
from objsmith.targets.aarch64.relocations import R
from objsmith.targets.model import Expansion, Ref, Step, Target, Unwinding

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
    unwinding=Unwinding(
        code_factor=4,
        data_factor=-8,
        return_column=30,
        entry_state=bytes.fromhex("0c1f00"),  # CFA = sp + 0
        registers={**{f"x{number}": number for number in range(31)}, "sp": 31},
        pointer_type=R["PREL32"],
    ),
    instruction_align=4,
    feature_property=0xC0000000,
    features={"bti": 1, "pac": 2, "gcs": 4},
    linking=LINKING,
)
