"""AArch64's call-frame constants and DWARF register numbers."""

from objsmith.targets.aarch64.relocations import R
from objsmith.targets.model import Unwinding, numbered

UNWINDING = Unwinding(
    code_factor=4,
    data_factor=-8,
    return_column=30,
    entry_state=bytes.fromhex("0c1f00"),  # CFA = sp + 0
    registers={
        **numbered("x", range(31), 0),
        "sp": 31,
        "pc": 32,
        "elr_mode": 33,
        "ra_sign_state": 34,
        "vg": 46,
        "ffr": 47,
        **numbered("p", range(16), 48),
        **numbered("v", range(32), 64),
        **numbered("z", range(32), 96),
        **numbered("w", range(31), 0),
        **{name: number for view in "bhsdq" for name, number in numbered(view, range(32), 64).items()},
        "ip0": 16,
        "ip1": 17,
        "fp": 29,
        "lr": 30,
        "ra": 30,
    },
    pointer_type=R["PREL32"],
    absolute_types={4: R["ABS32"], 8: R["ABS64"]},
    signs_return_address=True,
)
