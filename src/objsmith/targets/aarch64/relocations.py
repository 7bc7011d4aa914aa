"""The relocation types of "ELF for the Arm 64-bit Architecture"."""

from objsmith.targets.relocations import (
    DOUBLE_WORD,
    HALF,
    NO_FIELD,
    WORD,
    Base,
    Bits,
    Field,
    Operand,
    RelocType,
    either_sign,
    signed,
    unsigned,
    word32,
)

# Where a value goes in an instruction, the values that fit, and their alignment.
_Form = tuple[Field, range | None, int]


def _branch(bits: int, to: int) -> _Form:
    return word32(Bits(2, bits, to)), signed(bits + 2), 4


def _low12(access_size: int, *, checked: bool = False) -> _Form:
    scale = access_size.bit_length() - 1
    return word32(Bits(scale, 12 - scale, 10)), unsigned(12) if checked else None, access_size


def _movk(group: int, *, checked: bool = False) -> _Form:
    return word32(Bits(16 * group, 16, 5)), unsigned(16 * group + 16) if checked else None, 1


def _movnz(group: int) -> _Form:
    return word32(Bits(16 * group, 16, 5), positive_bit=30), signed(16 * group + 17) if group < 3 else None, 1


_MARKER: _Form = NO_FIELD, None, 1
_DATA64: _Form = DOUBLE_WORD, None, 1
_SIGNED32: _Form = WORD, signed(32), 1
_ADR: _Form = word32(Bits(0, 2, 29), Bits(2, 19, 5)), signed(21), 1
_ADRP: _Form = word32(Bits(12, 2, 29), Bits(14, 19, 5)), signed(33), 1
_LITERAL = _branch(19, 5)
_HIGH12: _Form = word32(Bits(12, 12, 10)), unsigned(24), 1
_LOW15: _Form = word32(Bits(3, 12, 10)), unsigned(15), 8

# By ABI name, without the prefix.
R: dict[str, RelocType] = {}


def _add(operand: Operand, base: Base, *rows: tuple[int, str, _Form]) -> None:
    for number, name, (field, fits, align) in rows:
        R[name] = RelocType(number, f"R_AARCH64_{name}", operand, base, field, fits, align)


def _wide_moves(first: int, stem: str) -> list[tuple[int, str, _Form]]:
    """G0, G0_NC, G1, G1_NC, G2, G2_NC, G3."""
    return [
        (first + n, f"{stem}_G{n // 2}_NC", _movk(n // 2))
        if n % 2
        else (first + n, f"{stem}_G{n // 2}", _movnz(n // 2))
        for n in range(7)
    ]


def _tls_offsets(first: int, first128: int, model: str, offset: str) -> list[tuple[int, str, _Form]]:
    forms = [
        (f"MOVW_{offset}_G2", _movnz(2)),
        (f"MOVW_{offset}_G1", _movnz(1)),
        (f"MOVW_{offset}_G1_NC", _movk(1)),
        (f"MOVW_{offset}_G0", _movnz(0)),
        (f"MOVW_{offset}_G0_NC", _movk(0)),
        (f"ADD_{offset}_HI12", _HIGH12),
    ]
    for instruction, size in (
        ("ADD", 1),
        ("LDST8", 1),
        ("LDST16", 2),
        ("LDST32", 4),
        ("LDST64", 8),
        ("LDST128", 16),
    ):
        forms.append((f"{instruction}_{offset}_LO12", _low12(size, checked=True)))
        forms.append((f"{instruction}_{offset}_LO12_NC", _low12(size)))
    numbers = [*range(first, first + 16), first128, first128 + 1]
    return [(number, f"{model}_{name}", form) for number, (name, form) in zip(numbers, forms, strict=True)]


_add(Operand.NONE, Base.ZERO, (0, "NONE", _MARKER), (256, "NULL", _MARKER))  # the ABI reads both as "none"
_add(
    Operand.SYMBOL,
    Base.ZERO,
    (257, "ABS64", _DATA64),
    (258, "ABS32", (WORD, either_sign(32), 1)),
    (259, "ABS16", (HALF, either_sign(16), 1)),
    *((263 + 2 * group, f"MOVW_UABS_G{group}", _movk(group, checked=group < 3)) for group in range(4)),
    *((264 + 2 * group, f"MOVW_UABS_G{group}_NC", _movk(group)) for group in range(3)),
    *((270 + group, f"MOVW_SABS_G{group}", _movnz(group)) for group in range(3)),
)
_add(
    Operand.SYMBOL,
    Base.PLACE,
    (260, "PREL64", _DATA64),
    (261, "PREL32", _SIGNED32),
    (262, "PREL16", (HALF, signed(16), 1)),
    (273, "LD_PREL_LO19", _LITERAL),
    (274, "ADR_PREL_LO21", _ADR),
    *_wide_moves(287, "MOVW_PREL"),
)
_add(
    Operand.SYMBOL,
    Base.PAGE,
    (275, "ADR_PREL_PG_HI21", _ADRP),
    (276, "ADR_PREL_PG_HI21_NC", (_ADRP[0], None, 1)),
)
_add(
    Operand.SYMBOL,
    Base.WITHIN_PAGE,
    (277, "ADD_ABS_LO12_NC", _low12(1)),
    (278, "LDST8_ABS_LO12_NC", _low12(1)),
    (284, "LDST16_ABS_LO12_NC", _low12(2)),
    (285, "LDST32_ABS_LO12_NC", _low12(4)),
    (286, "LDST64_ABS_LO12_NC", _low12(8)),
    (299, "LDST128_ABS_LO12_NC", _low12(16)),
)
_add(Operand.SYMBOL, Base.GOT, (307, "GOTREL64", _DATA64), (308, "GOTREL32", _SIGNED32))
_add(
    Operand.CALLEE,
    Base.PLACE,
    (279, "TSTBR14", _branch(14, 5)),
    (280, "CONDBR19", _branch(19, 5)),
    (282, "JUMP26", _branch(26, 0)),
    (283, "CALL26", _branch(26, 0)),
    (314, "PLT32", _SIGNED32),
)
_add(Operand.GOT_SLOT, Base.GOT, *_wide_moves(300, "MOVW_GOTOFF"), (310, "LD64_GOTOFF_LO15", _LOW15))
_add(Operand.GOT_SLOT, Base.PLACE, (309, "GOT_LD_PREL19", _LITERAL), (315, "GOTPCREL32", _SIGNED32))
_add(Operand.GOT_SLOT, Base.PAGE, (311, "ADR_GOT_PAGE", _ADRP))
_add(Operand.GOT_SLOT, Base.WITHIN_PAGE, (312, "LD64_GOT_LO12_NC", _low12(8)))
_add(Operand.GOT_SLOT, Base.GOT_PAGE, (313, "LD64_GOTPAGE_LO15", _LOW15))

for _operand, _first, _model in (
    (Operand.TLS_INDEX_SLOT, 512, "TLSGD"),
    (Operand.TLS_MODULE_SLOT, 517, "TLSLD"),
):
    _add(_operand, Base.PLACE, (_first, f"{_model}_ADR_PREL21", _ADR))
    _add(_operand, Base.PAGE, (_first + 1, f"{_model}_ADR_PAGE21", _ADRP))
    _add(_operand, Base.WITHIN_PAGE, (_first + 2, f"{_model}_ADD_LO12_NC", _low12(1)))
    _add(
        _operand,
        Base.GOT,
        (_first + 3, f"{_model}_MOVW_G1", _movnz(1)),
        (_first + 4, f"{_model}_MOVW_G0_NC", _movk(0)),
    )
_add(Operand.TLS_MODULE_SLOT, Base.PLACE, (522, "TLSLD_LD_PREL19", _LITERAL))
_add(Operand.DTP_OFFSET, Base.ZERO, *_tls_offsets(523, 572, "TLSLD", "DTPREL"), (1029, "TLS_DTPREL", _DATA64))
_add(Operand.TP_OFFSET, Base.ZERO, *_tls_offsets(544, 570, "TLSLE", "TPREL"))
_add(
    Operand.TP_OFFSET_SLOT,
    Base.GOT,
    (539, "TLSIE_MOVW_GOTTPREL_G1", _movnz(1)),
    (540, "TLSIE_MOVW_GOTTPREL_G0_NC", _movk(0)),
)
_add(Operand.TP_OFFSET_SLOT, Base.PAGE, (541, "TLSIE_ADR_GOTTPREL_PAGE21", _ADRP))
_add(Operand.TP_OFFSET_SLOT, Base.WITHIN_PAGE, (542, "TLSIE_LD64_GOTTPREL_LO12_NC", _low12(8)))
_add(Operand.TP_OFFSET_SLOT, Base.PLACE, (543, "TLSIE_LD_GOTTPREL_PREL19", _LITERAL))
_add(
    Operand.TLS_DESCRIPTOR_SLOT,
    Base.PLACE,
    (560, "TLSDESC_LD_PREL19", _LITERAL),
    (561, "TLSDESC_ADR_PREL21", _ADR),
)
_add(Operand.TLS_DESCRIPTOR_SLOT, Base.PAGE, (562, "TLSDESC_ADR_PAGE21", _ADRP))
_add(
    Operand.TLS_DESCRIPTOR_SLOT,
    Base.WITHIN_PAGE,
    (563, "TLSDESC_LD64_LO12", _low12(8)),
    (564, "TLSDESC_ADD_LO12", _low12(1)),
)
_add(
    Operand.TLS_DESCRIPTOR_SLOT,
    Base.GOT,
    (565, "TLSDESC_OFF_G1", _movnz(1)),
    (566, "TLSDESC_OFF_G0_NC", _movk(0)),
)
_add(
    Operand.TLS_DESCRIPTOR_SLOT,
    Base.ZERO,
    (567, "TLSDESC_LDR", _MARKER),
    (568, "TLSDESC_ADD", _MARKER),
    (569, "TLSDESC_CALL", _MARKER),
)
_add(
    Operand.LOADER_ONLY,
    Base.ZERO,
    (1024, "COPY", _MARKER),
    (1025, "GLOB_DAT", _DATA64),
    (1026, "JUMP_SLOT", _DATA64),
    (1027, "RELATIVE", _DATA64),
    (1028, "TLS_DTPMOD", _DATA64),
    (1030, "TLS_TPREL", _DATA64),
    (1031, "TLSDESC", _DATA64),
    (1032, "IRELATIVE", _DATA64),
)
