"""The relocations that each kind of reference becomes on AArch64: one for each instruction, in a row."""

import re
from functools import cache

from objsmith.targets.aarch64.linker_abi import words
from objsmith.targets.aarch64.relocations import R
from objsmith.targets.references import Expansion, Ref, Site, Step
from objsmith.targets.relocations import Bits, Pattern

# An instruction's fixed bits, and their mask.
_Instruction = tuple[int, int]
_ADRP, _ADD, _LDR = (0x90000000, 0x9F000000), (0x91000000, 0xFFC00000), (0xF9400000, 0xFFC00000)
_BL, _BLR = (0x94000000, 0xFC000000), (0xD63F0000, 0xFFFFFC1F)


def _sequence(names: str, *instructions: _Instruction) -> Expansion:
    steps = tuple(Step(R[name], 4 * n) for n, name in enumerate(names.split()))
    values, masks = [value for value, _ in instructions], [mask for _, mask in instructions]
    return Expansion(steps, Pattern(0, words(*values), words(*masks)) if instructions else None)


def _access(bits: int, value: int, mask: int) -> Expansion:
    """`adrp`, then a load or store, whose offset counts in units of its own size."""
    return _sequence(f"ADR_PREL_PG_HI21 LDST{bits}_ABS_LO12_NC", _ADRP, (value, mask))


_ADDRESS = (
    _sequence("ADR_PREL_PG_HI21 ADD_ABS_LO12_NC", _ADRP, _ADD),
    _access(128, 0x3D800000, 0xFF800000),
    *(_access(8 << size, size << 30 | 0x39000000, 0xFB000000) for size in range(4)),
    _sequence("ADR_PREL_PG_HI21 ADD_ABS_LO12_NC"),
)

REFERENCES = {
    Ref.CALL: (
        _sequence("CALL26", _BL),
        _sequence("JUMP26", (0x14000000, 0xFC000000)),  # b
        _sequence("CONDBR19", (0x54000000, 0xFF000000)),  # b.cond
        _sequence("CONDBR19", (0x34000000, 0x7E000000)),  # cbz, cbnz
        _sequence("TSTBR14", (0x36000000, 0x7E000000)),  # tbz, tbnz
        _sequence("CALL26"),
    ),
    Ref.CALLEE: _ADDRESS,
    Ref.ADDRESS: _ADDRESS,
    Ref.GOT: (_sequence("ADR_GOT_PAGE LD64_GOT_LO12_NC"),),
    Ref.POINTER: (_sequence("ABS64"),),
    Ref.RELATIVE: (_sequence("PREL32"),),
    Ref.TLS_LOCAL_EXEC: (_sequence("TLSLE_ADD_TPREL_HI12 TLSLE_ADD_TPREL_LO12_NC"),),
    Ref.TLS_OFFSET: (_sequence("TLSLD_ADD_DTPREL_HI12 TLSLD_ADD_DTPREL_LO12_NC"),),
    # Linkers replace these sequences whole, so only the ABI's own instructions will do.
    Ref.TLS_INITIAL_EXEC: (_sequence("TLSIE_ADR_GOTTPREL_PAGE21 TLSIE_LD64_GOTTPREL_LO12_NC", _ADRP, _LDR),),
    **{
        kind: (_sequence(f"{model}_ADR_PAGE21 {model}_ADD_LO12_NC", _ADRP, _ADD, _BL, (0xD503201F, 0xFFFFFFFF)),)
        for kind, model in ((Ref.TLS_GENERAL_DYNAMIC, "TLSGD"), (Ref.TLS_LOCAL_DYNAMIC, "TLSLD"))
    },
    Ref.TLS_DESCRIPTOR: (
        _sequence("TLSDESC_ADR_PAGE21 TLSDESC_LD64_LO12 TLSDESC_ADD_LO12 TLSDESC_CALL", _ADRP, _LDR, _ADD, _BLR),
    ),
}

_RD, _RN = Bits(0, 5, 0), Bits(0, 5, 5)
# The ABI names a relocation after the instructions that it patches. The first pattern that a name holds decides.
_SITE_OF_NAME = {
    "ADR_(PREL_PG|.*PAGE)": Site("adrp", (_ADRP,), page_register=_RD),
    "ADR_": Site("adr", ((0x10000000, 0x9F000000),)),
    "ADD_.*HI12": Site("add with lsl 12", ((0x11400000, 0x7FC00000),)),
    "ADD_": Site("add with an immediate", ((0x11000000, 0x7FC00000),), base_register=_RN),
    "LD64_": Site("a 64-bit ldr", (_LDR,), base_register=_RN),
    "LDST8_": Site("an 8-bit load or store", ((0x39000000, 0xFF000000), (0x3D000000, 0xFF800000)), base_register=_RN),
    **{
        f"LDST{8 << size}_": Site(
            f"a {8 << size}-bit load or store", ((size << 30 | 0x39000000, 0xFB000000),), base_register=_RN
        )
        for size in (1, 2, 3)
    },
    "LDST128_": Site("a 128-bit load or store", ((0x3D800000, 0xFF800000),), base_register=_RN),
    "(^|_)LD_": Site("ldr of a literal", ((0x18000000, 0x3B000000),)),
    **{
        f"_G{n}": Site(f"movz, movn or movk with lsl {16 * n}", ((0x12800000 | n << 21, 0x1FE00000),), is_whole=False)
        for n in range(4)
    },
    "CALL26|JUMP26": Site("bl or b", ((0x14000000, 0x7C000000),)),
    "CONDBR19": Site("b.cond, cbz or cbnz", ((0x54000000, 0xFF000000), (0x34000000, 0x7E000000))),
    "TSTBR14": Site("tbz or tbnz", ((0x36000000, 0x7E000000),)),
}


@cache
def sites() -> dict[int, Site]:
    """Return the instructions that each relocation type can patch."""
    return {
        reloc.number: next(site for pattern, site in _SITE_OF_NAME.items() if re.search(pattern, name))
        for name, reloc in R.items()
        if reloc.field.bits
    }
