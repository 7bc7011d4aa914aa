"""x86-64's call-frame constants and DWARF register numbers."""

from objsmith.targets.model import Unwinding, numbered
from objsmith.targets.x86_64.relocations import R


def _from(first: int, names: str) -> dict[str, int]:
    return {name: number for number, name in enumerate(names.split(), first)}


UNWINDING = Unwinding(
    code_factor=1,
    data_factor=-8,
    return_column=16,
    entry_state=bytes.fromhex("0c0708 9001"),  # CFA = rsp + 8; the return address is at CFA - 8
    registers={
        **_from(0, "rax rdx rcx rbx rsi rdi rbp rsp"),
        **numbered("r", range(8, 16), 8),
        "rip": 16,
        **numbered("xmm", range(16), 17),
        **numbered("st", range(8), 33),
        **numbered("mm", range(8), 41),
        **_from(49, "rflags es cs ss ds fs gs"),
        **_from(58, "fs.base gs.base"),
        **_from(62, "tr ldtr mxcsr fcw fsw"),
        **numbered("xmm", range(16, 32), 67),
        **numbered("k", range(8), 118),
        **numbered("r", range(16, 32), 130),
        "ra": 16,
        "eflags": 49,
    },
    pointer_type=R["PC32"],
    absolute_types={4: R["32"], 8: R["64"]},
)
