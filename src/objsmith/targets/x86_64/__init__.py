"""The x86-64 System V psABI."""

from objsmith.targets.model import Expansion, Ref, Step, Target, Unwinding
from objsmith.targets.x86_64.linking import LINKING
from objsmith.targets.x86_64.relocations import R

_GENERAL_REGISTERS = (
    "rax",
    "rdx",
    "rcx",
    "rbx",
    "rsi",
    "rdi",
    "rbp",
    "rsp",
    *(f"r{n}" for n in range(8, 16)),
    "rip",
)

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
    unwinding=Unwinding(
        code_factor=1,
        data_factor=-8,
        return_column=16,
        entry_state=bytes.fromhex("0c0708 9001"),  # CFA = rsp + 8; the return address is at CFA - 8
        registers={name: number for number, name in enumerate(_GENERAL_REGISTERS)},
        pointer_type=R["PC32"],
    ),
    feature_property=0xC0000002,
    features={"ibt": 1, "shstk": 2},
    linking=LINKING,
)
