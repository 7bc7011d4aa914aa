"""What AArch64 instructions do: where control goes, which registers they write, and how they use the stack.

Patterns give an instruction's bits from the highest, as Arm's manual does; a dot is either value.
"""

from collections.abc import Callable

import numpy as np

from objsmith.columns.arrays import NONE, Bytes, Ints
from objsmith.targets.aarch64 import instruction_transfers as transfers
from objsmith.targets.aarch64.instruction_fields import (
    FP,
    LR,
    SP,
    bits,
    general,
    writes_general,
    writes_general_or_sp,
    writes_vector,
    writing,
)
from objsmith.targets.instructions import (
    UNKNOWN,
    Action,
    Effect,
    Field,
    Flow,
    Form,
    InstructionSet,
    Key,
    Layout,
    Layouts,
)

_CLASS_BITS = 11  # the highest bits, which decide an instruction's layout
_WHOLE = 0xFFFFFFFF


def _conditional_branch(word: int) -> Form:
    condition = bits(word, 0, 4)
    if condition < 2:
        action = Action.JUMP_IF_UNEQUAL if condition else Action.JUMP_IF_EQUAL
        return Form("b.ne" if condition else "b.eq", Flow.BRANCH, (Effect(action),))
    return Form("b.cond", Flow.BRANCH if condition < 14 else Flow.JUMP)


def _signing(authenticates: int, has_b_key: int, suffix: str = "") -> Form:
    name = ("auti" if authenticates else "paci") + ("b" if has_b_key else "a") + suffix
    action = Action.AUTHENTICATE if authenticates else Action.SIGN
    return Form(name, effects=(Effect(action, other=Key.B if has_b_key else Key.A),))


def _hint(word: int) -> Form:
    match bits(word, 5, 7):
        case 0:
            return Form("nop", Flow.PADDING)
        case 32 | 34 | 36 | 38:
            return Form("bti")
        case 7:
            return writing(LR, name="xpaclri")
        case 8 | 10 | 12 | 14:
            return writing(17)
        case 25 | 27 | 29 | 31 as number:
            return _signing(number & 4, number & 2, "sp")
        case 24 | 26 | 28 | 30 | 39:  # unwinders know no modifier but the stack pointer
            return UNKNOWN
    return Form()


def _add_immediate(word: int) -> Form:
    name, sign = ("sub", -1) if word >> 30 & 1 else ("add", 1)
    register = general(word, 0) if word >> 29 & 1 else bits(word, 0, 5)
    if not word >> 31 or register == NONE:
        return writing(register, name=name)
    scale = sign << 12 * bits(word, 22, 1)
    return Form(name, effects=(Effect(Action.ADD, register, bits(word, 5, 5), scale=scale, mask=0xFFF),))


def _add_register(word: int) -> Form:
    """The form with an extended register, which alone can name sp."""
    sets_flags, is_subtraction = word >> 29 & 1, word >> 30 & 1
    register, source = general(word, 0) if sets_flags else bits(word, 0, 5), bits(word, 5, 5)
    other, is_plain = general(word, 16), bits(word, 10, 5) == 0b11000
    if is_plain and other != NONE and register != NONE:
        action = Action.SUBTRACT_REGISTER if is_subtraction else Action.ADD_REGISTER
        return Form("sub" if is_subtraction else "add", effects=(Effect(action, register, source, other=other),))
    if is_plain and other != NONE and is_subtraction and source == SP:
        return Form("cmp", effects=(Effect(Action.COMPARE, SP, other),))
    return writing(register)


def _logical_immediate(word: int) -> Form:
    operation, register, source = bits(word, 29, 2), bits(word, 0, 5), general(word, 5)
    width = 64 if word >> 31 else 32
    ones, rotation = bits(word, 10, 6) + 1, bits(word, 16, 6)
    if operation == 1 and source == NONE and bits(word, 22, 1) == word >> 31 and max(ones, rotation) < width:
        run = (1 << ones) - 1
        value = (run >> rotation | run << width - rotation) & (1 << width) - 1
        return Form("mov", effects=(Effect(Action.CONSTANT, register, offset=value - (value >> 63 << 64)),))
    return writing(general(word, 0) if operation == 3 else register, name=("and", "orr", "eor", "ands")[operation])


def _move_wide(word: int) -> Form:
    operation, register, shift = bits(word, 29, 2), general(word, 0), 16 * bits(word, 21, 2)
    if register == NONE or (operation == 0 and not word >> 31):
        return writing(register, name="mov")
    if operation == 3:
        effect = Effect(Action.INSERT, register, register, scale=1, mask=0xFFFF, other=shift)
        return Form("movk", effects=(effect,)) if word >> 31 else writing(register, name="movk")
    offset, scale = (0, 1 << shift) if operation else (-1, -1 << shift)
    return Form("mov", effects=(Effect(Action.CONSTANT, register, NONE, offset, scale, 0xFFFF),))


def _move_register(word: int) -> Form:
    register, source = general(word, 0), general(word, 16)
    if NONE in (register, source):
        return writing(register, name="mov")
    return Form("mov", effects=(Effect(Action.ADD, register, source),))


# The first pattern that matches gives the form.
_FORMS: dict[str, Form | Callable[[int], Form]] = {
    "0000000000000000": Form("udf", Flow.TRAP),
    # Branches and system instructions.
    "000101": Form("b", Flow.JUMP),
    "100101": Form("bl", Flow.CALL),
    "01010100": _conditional_branch,
    ".011010": Form("cbz or cbnz", Flow.BRANCH),
    ".011011": Form("tbz or tbnz", Flow.BRANCH),
    "11010110010111110000001111000000": Form("ret", Flow.RETURN),
    "11010110010111110000101111111111": Form("retaa", Flow.RETURN),
    "11010110010111110000111111111111": Form("retab", Flow.RETURN),
    "1101011001011111000000": Form("ret", Flow.INDIRECT_JUMP),
    "1101011.000111110000": Form("br", Flow.INDIRECT_JUMP),
    "1101011.001111110000": Form("blr", Flow.INDIRECT_CALL),
    "11010100000................00001": writing(0, 1, name="svc"),
    "11010100001111100000000000000000": Form("brk"),  # a debugger's breakpoint, after which the program goes on
    "11010100001": Form("brk", Flow.TRAP),
    "11010100010": Form("hlt", Flow.TRAP),
    "11010101000000110010.......11111": _hint,
    "110101010000101101110100001": transfers.zeroing_block,
    "110101010000101101110100100": transfers.zeroing_block,
    "11010101000": Form(),
    "11010101001": writes_general,
    # Arithmetic with an immediate.
    "0..10000": lambda word: writing(general(word, 0), name="adr"),
    "1..10000": lambda word: writing(general(word, 0), name="adrp"),
    "...100010": _add_immediate,
    "1.01000110": writes_general_or_sp,
    "...100100": _logical_immediate,
    "...100101": _move_wide,
    "...100": writes_general,
    # Loads and stores.
    "..101.0": transfers.pair,
    "..111.01": transfers.single,
    "..111.00..0": transfers.single,
    "..111.00..1.........10": transfers.single,
    "..111000..1.........00": transfers.atomic,
    "11111000..1.........01": writes_general,  # ldraa
    "11011000": Form("prfm"),
    "..011000": lambda word: writing(general(word, 0), name="ldr"),
    "..011100": writes_vector,
    "..001000": transfers.exclusive,
    "0.00110": transfers.structures,
    "..011001000.........00": transfers.store_release,
    "..011001..0.........00": writes_general,  # ldapur
    "11011001.11.........00": writes_general,  # ldg
    "11011001..1.........10": transfers.tag,
    "11011001..1..........1": transfers.tag,
    # Arithmetic on registers.
    "10101010000.....00000011111": _move_register,
    "1101101011000001000.0.1111111110": lambda word: _signing(word >> 12 & 1, word >> 10 & 1),  # x30 with sp
    "1..01011001": _add_register,
    "0.001011001": writes_general_or_sp,
    "..111010010": Form(),  # conditional comparisons
    "...11010000.....000000": writes_general,
    "..111010000": Form(),  # rmif, setf
    "10011010110.....000100": writes_general_or_sp,  # irg
    "....101": writes_general,
    # Floating point and vectors: few write a general register, or only the flags.
    ".0011110..1..01.000000": writes_vector,
    ".0011110..1..111000000": writes_vector,
    ".0011110..1.....000000": writes_general,
    ".0011110..0..00": writes_general,
    "00011110..1.....001000": Form(),
    "00011110..1.........01": Form(),
    "0.001110000.....001.11": writes_general,
    "....111": writes_vector,
    # Scalable vectors.
    "000001000.1.....01010": writes_general_or_sp,  # addvl, addpl
    "00000100101.....01010": writes_general,  # rdvl
    "00000100..1.....111": writes_general,  # counts of elements
    "00000101..1.000.101": writes_general,  # lasta, clasta
    "00100101..100...10": writes_general,  # cntp
    "00100101..1011..10001": writes_general,  # incp
    "00100101..1010..10001": writes_general,
    "00100101..1.....11": writes_vector,
    "0010010": Form(),  # the result is a predicate
    "1110010110......0.0": transfers.scalable_spill,
    "1110010.........111": transfers.contiguous_store,
    "1110010": Form(),  # the other stores have an index
    "1010010.........110": transfers.scalable_structures,
    "1010010....0....111": transfers.scalable_structures,
    "...0010": writes_vector,
}

# By pattern: the bits that decide the form, and the field with its lowest bit and its width. The first match counts.
_LAYOUTS: dict[str, tuple[int, Field, int, int]] = {
    ".00101": (0xFC000000, Field.BRANCH, 0, 26),
    "01010100": (0xFF00000F, Field.BRANCH, 5, 19),
    ".011010": (0x7E000000, Field.BRANCH, 5, 19),
    ".011011": (0x7E000000, Field.BRANCH, 5, 14),
    "0..10000": (0x9F00001F, Field.PC_RELATIVE, 5, 19),
    "1..10000": (0x9F00001F, Field.NONE, 0, 0),
    "..011.00": (0xFF00001F, Field.PC_RELATIVE, 5, 19),
    "...100010": (0xFFC003FF, Field.IMMEDIATE, 10, 12),
    "...100101": (0xFFE0001F, Field.IMMEDIATE, 5, 16),
    "...10011": (0xFF80001F, Field.NONE, 0, 0),
    "..101.0": (0xFFC07FFF, Field.DISPLACEMENT, 15, 7),
    "..111.01": (0xFFC003FF, Field.DISPLACEMENT, 10, 12),
    "..111.00..0": (0xFFE00FFF, Field.DISPLACEMENT, 12, 9),
    "..111.00..1": (0xFFE0FFFF, Field.NONE, 0, 0),
    "10101010000": (_WHOLE, Field.NONE, 0, 0),
    "1..01011001": (_WHOLE, Field.NONE, 0, 0),
    "11011010110": (_WHOLE, Field.NONE, 0, 0),
    "...11010..0": (0xFFE0FC1F, Field.NONE, 0, 0),
    "....101": (0xFFE0001F, Field.NONE, 0, 0),
    ".0011110": (0xFFE7FC1F, Field.NONE, 0, 0),
    "0.001110000": (0xFFE0FC1F, Field.NONE, 0, 0),
    "....111": (0xFF00001F, Field.NONE, 0, 0),
    "": (_WHOLE, Field.NONE, 0, 0),
}


def _mask_and_value(pattern: str) -> tuple[int, int]:
    text = pattern.ljust(32, ".")
    return int(text.replace("0", "1").replace(".", "0"), 2), int(text.replace(".", "0"), 2)


def _layouts() -> Layouts:
    masks, values = np.array([_mask_and_value(pattern) for pattern in _LAYOUTS]).T
    words = np.arange(1 << _CLASS_BITS)[:, None] << 32 - _CLASS_BITS
    rows = [Layout(4, key_bits, 0, field, 0, low, width) for key_bits, field, low, width in _LAYOUTS.values()]
    return Layouts.of(rows, (words & masks == values).argmax(axis=1))


def _find_layouts(code: Bytes, size: int) -> Ints:
    layouts: Ints = (code[:size].view("<u4") >> 32 - _CLASS_BITS).view(np.int32)
    return layouts


# Only the patterns that agree with an instruction's bits 25 to 28 need be tried.
_PATTERNS = [(*_mask_and_value(pattern), form) for pattern, form in _FORMS.items()]
_PATTERNS_OF_GROUP = [[row for row in _PATTERNS if not (row[1] >> 25 ^ n) & row[0] >> 25 & 15] for n in range(16)]


def form_of_key(key: int) -> Form:
    """Return what the instructions with these bits do."""
    word = key & _WHOLE
    for mask, value, form in _PATTERNS_OF_GROUP[bits(word, 25, 4)]:
        if word & mask == value:
            return form if isinstance(form, Form) else form(word)
    return UNKNOWN


def _may_keep_value(code: bytes) -> bool:
    word = int.from_bytes(code, "little")
    own, first, second, third = (bits(word, low, 5) for low in (0, 5, 16, 10))
    group, is_wide = bits(word, 25, 4), word >> 31
    if group & 7 == 0b101:  # arithmetic on registers, as in `orr x19, x19, xzr` and `madd x19, xzr, x0, x19`
        is_product = bits(word, 24, 5) == 0b11011
        is_same = third == own and 31 in (first, second) if is_product else {first, second} - {31} == {own}
        return bool(is_wide) and is_same
    if bits(word, 24, 5) == 0b10011:  # shifts and bit fields
        return bool(is_wide) and first == own
    is_vector = group in (0b0111, 0b0010) and bits(word, 19, 10) != 0b0111100000  # and not `movi`
    # Only a vector register's low half is preserved, and many instructions can write the high half alone.
    is_lane = bits(word, 24, 8) == 0b01001101 or word >> 10 == 0x9EAF0000 >> 10
    return is_lane or (is_vector and not (word >> 30 == 0 and first != own)) or (group == 0b1111 and first == own)


INSTRUCTIONS = InstructionSet(
    layouts=_layouts(),
    find_layouts=_find_layouts,
    form_of_key=form_of_key,
    may_keep_value=_may_keep_value,
    fixed_size=4,
    general_registers=range(31),
    stack_pointer=SP,
    frame_pointer=FP,
    return_address_size=0,
    saved_vector_size=8,
)
