"""Linking for AArch64: the PLT, range thunks, and GOT and TLS relaxations."""

from objsmith.binary import Cursor
from objsmith.errors import printable
from objsmith.frozen import replace
from objsmith.targets.aarch64.errata import PERIOD, find_accumulations, find_page_accesses
from objsmith.targets.aarch64.relocations import R
from objsmith.targets.linker_abi import (
    DynamicTypes,
    Errata,
    Erratum,
    Linking,
    Patch,
    Plt,
    Rewrite,
    Shortcut,
    Template,
    Thunks,
)
from objsmith.targets.relocations import Bits, Pattern

NOP = 0xD503201F
_BTI_C = 0xD503245F
_PUSH_X16_X30 = 0xA9BF7BF0
# Instructions with all their registers and immediates zero, and the masks that recognise them.
_ADRP, _LDR, _ADD, _B = 0x90000000, 0xF9400000, 0x91000000, 0x14000000
_MOVZ_HIGH, _MOVK_LOW = 0xD2A00000, 0xF2800000
_IS_ADRP, _IS_LDR = Pattern.of_word(_ADRP, 0x9F000000), Pattern.of_word(_LDR, 0xFFC00000)
_ANY = Pattern.of_word(0, 0)
_DESTINATION, _BOTH_REGISTERS = (Bits(0, 5, 0),), (Bits(0, 10, 0),)


def words(*instructions: int) -> bytes:
    """Return instructions as bytes."""
    return b"".join(instruction.to_bytes(4, "little") for instruction in instructions)


def _jump_through(operand: str, addend: int, before: tuple[int, ...], nops: int) -> Template:
    """adrp x16, slot; ldr x17, [x16, :lo12:slot]; add x16, x16, :lo12:slot; br x17"""
    names = ("ADR_PREL_PG_HI21", "LDST64_ABS_LO12_NC", "ADD_ABS_LO12_NC")
    return Template(
        words(*before, 0x90000010, 0xF9400211, 0x91000210, 0xD61F0220, *[NOP] * nops),
        tuple(Patch(4 * n, R[name], operand, addend) for n, name in enumerate(names, len(before))),
    )


def _step(
    shortcut: Shortcut, name: str, old: Pattern, new: int, becomes: str, copied_bits: tuple[Bits, ...] = ()
) -> Rewrite:
    return Rewrite(shortcut, R[name], old, words(new), R[becomes], copied_bits, is_step=True)


_TO_OFFSET = ((_MOVZ_HIGH, "TLSLE_MOVW_TPREL_G1"), (_MOVK_LOW, "TLSLE_MOVW_TPREL_G0_NC"))
_TO_SLOT = ((_ADRP, "TLSIE_ADR_GOTTPREL_PAGE21"), (_LDR, "TLSIE_LD64_GOTTPREL_LO12_NC"))
# The first two instructions of a descriptor sequence in the small, tiny and large code models.
# They become two that leave the offset in x0; the rest become no-ops.
_DESCRIPTOR_STARTS = (("ADR_PAGE21", "LD64_LO12"), ("LD_PREL19", "ADR_PREL21"), ("OFF_G1", "OFF_G0_NC"))
_DESCRIPTOR_ENDS = ("ADD_LO12", "LDR", "ADD", "CALL")
# Without descriptors it is adrp x0; add x0, x0; bl __tls_get_addr; nop, which yields an address, not an offset.
_IS_ADRP_X0 = Pattern.of_word(_ADRP, 0x9F00001F)
_IS_ADD_AND_CALL = Pattern.of_bytes(0, "00 00/03 00/c0 91  .. .. .. 94/fc  1f 20 03 d5")
_ADD_THREAD_POINTER = (0xD53BD041, 0x8B000020)  # mrs x1, tpidr_el0; add x0, x1, x0


def _without_call(shortcut: Shortcut, first: tuple[int, str], second: tuple[int, str]) -> tuple[Rewrite, Rewrite]:
    last = _step(shortcut, "TLSGD_ADD_LO12_NC", _IS_ADD_AND_CALL, *second)
    return (
        _step(shortcut, "TLSGD_ADR_PAGE21", _IS_ADRP_X0, *first),
        replace(last, code=last.code + words(*_ADD_THREAD_POINTER), call_distance=4),
    )


_REWRITES = (
    _step(Shortcut.DIRECT, "ADR_GOT_PAGE", _IS_ADRP, _ADRP, "ADR_PREL_PG_HI21", _DESTINATION),
    _step(Shortcut.DIRECT, "LD64_GOT_LO12_NC", _IS_LDR, _ADD, "ADD_ABS_LO12_NC", _BOTH_REGISTERS),
    _step(Shortcut.LOCAL_EXEC, "TLSIE_ADR_GOTTPREL_PAGE21", _IS_ADRP, *_TO_OFFSET[0], _DESTINATION),
    # MOVK adds to what MOVZ left, so the load must overwrite its own base register.
    replace(
        _step(Shortcut.LOCAL_EXEC, "TLSIE_LD64_GOTTPREL_LO12_NC", _IS_LDR, *_TO_OFFSET[1], _DESTINATION),
        equal_bits=Bits(0, 5, 5),
    ),
    *(
        _step(shortcut, f"TLSDESC_{name}", _ANY, instruction, becomes)
        for shortcut, pair in ((Shortcut.LOCAL_EXEC, _TO_OFFSET), (Shortcut.INITIAL_EXEC, _TO_SLOT))
        for names in _DESCRIPTOR_STARTS
        for name, (instruction, becomes) in zip(names, pair, strict=True)
    ),
    *(
        _step(shortcut, f"TLSDESC_{name}", _ANY, NOP, "NONE")
        for shortcut in (Shortcut.LOCAL_EXEC, Shortcut.INITIAL_EXEC)
        for name in _DESCRIPTOR_ENDS
    ),
    *_without_call(Shortcut.LOCAL_EXEC, *_TO_OFFSET),
    *_without_call(Shortcut.INITIAL_EXEC, *_TO_SLOT),
    # The ABI makes a call of an undefined weak symbol go on with the next instruction.
    *(
        Rewrite(Shortcut.ABSENT, R[name], _ANY, words(NOP), R["NONE"])
        for name in ("CALL26", "JUMP26", "CONDBR19", "TSTBR14")
    ),
)


def _read_attributes(section: Cursor) -> int:
    """Return BTI, PAC and GCS from "Build Attributes for the Arm 64-bit Architecture". Each tag is its bit's number."""
    features = 0
    if section.remaining and section.bytes(1) != b"A":
        raise section.error("the build attributes have an unknown format version", offset=0)
    while section.remaining:
        start, size = section.offset, section.u32()
        section.bytes(size - 4)
        subsection = Cursor(section.data, section.place, start + 4, start + size)
        name, is_optional, has_strings = subsection.cstring(), subsection.u8(), subsection.u8()
        pairs = []
        while subsection.remaining:
            pairs.append((subsection.uleb(), len(subsection.cstring()) if has_strings else subsection.uleb()))
        if name == b"aeabi_feature_and_bits":
            features |= sum({1 << tag for tag, value in pairs if tag < 3 and value})
        elif not is_optional and any(value for _, value in pairs):  # such as the pointer authentication ABI
            what = f"the object requires the build attributes '{printable(name)}', which are not supported"
            raise section.error(what, "compile without that feature", start)
    return features


LINKING = Linking(
    emulations=("aarch64linux", "aarch64elf"),
    format_name="elf64-littleaarch64",
    triple="aarch64-linux-gnu",
    interpreter="/lib/ld-linux-aarch64.so.1",
    page_size=0x10000,
    image_base=0x400000,
    separate_code=False,
    dynamic=DynamicTypes(
        absolute=257,
        relative=1027,
        indirect=1032,
        got=1025,
        plt=1026,
        copy=1024,
        tls_module=1028,
        dtp_offset=1029,
        tp_offset=1030,
        tls_descriptor=1031,
    ),
    plt=Plt(_jump_through("got", 16, (_PUSH_X16_X30,), 3), _jump_through("slot", 0, (), 0)),
    guarded_plt=Plt(
        _jump_through("got", 16, (_BTI_C, _PUSH_X16_X30), 2),
        _jump_through("slot", 0, (_BTI_C,), 1),
        dynamic_tag=0x70000001,
        pic_entry=_jump_through("slot", 0, (), 0),
    ),
    guard="bti",
    got_base=".got",
    tls_gap=16,
    rewrites=_REWRITES,
    direct_reach=1 << 32,
    slots_take_addends=True,
    thunks=Thunks(
        branches=(R["CALL26"], R["JUMP26"]),
        reach=1 << 27,
        # adrp x16, target; add x16, x16, :lo12:target; br x16
        near=Template(
            words(0x90000010, 0x91000210, 0xD61F0200),
            (Patch(0, R["ADR_PREL_PG_HI21"], "target"), Patch(4, R["ADD_ABS_LO12_NC"], "target")),
        ),
        near_reach=1 << 32,
        # ldr x16, 1f; adr x17, 1f; add x16, x16, x17; br x16; 1: .xword target - .
        far=Template(words(0x58000090, 0x10000071, 0x8B110210, 0xD61F0200, 0, 0), (Patch(16, R["PREL64"], "target"),)),
        landing=Template(words(_BTI_C, _B), (Patch(4, R["JUMP26"], "target"),)),
    ),
    errata=Errata(
        {
            "cortex-a53-843419": Erratum(find_page_accesses, PERIOD),
            "cortex-a53-835769": Erratum(find_accumulations, None),
        },
        Template(words(_B), (Patch(0, R["JUMP26"], "target"),)),
        b"$d",
        b"$x",
    ),
    attributes_type=0x70000003,  # SHT_AARCH64_ATTRIBUTES
    read_attributes=_read_attributes,
    variant_call=(0x80, 0x70000005),
    property_rules={range(0xC0000000, 0xC0000001): "and"},
)
