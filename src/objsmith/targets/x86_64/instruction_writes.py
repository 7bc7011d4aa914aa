"""Which registers each x86-64 instruction writes, and how much memory."""

from objsmith.columns.arrays import NONE
from objsmith.targets.instructions import ANY_SIZE, Action, Effect
from objsmith.targets.x86_64.instruction_heads import GENERAL, RAX, RBX, RCX, RDI, RDX, RSI, VECTOR, Head, take_apart

# The registers that each opcode writes, laid out as the opcode maps in Intel's manual are.
#   r m  the general register in ModRM's reg or rm field     R M  the same, as a byte      v u  as a vector register
#   o O  the one in the opcode      n N  the one in a vector prefix, general or vector     a b c d  rax, rbx, rcx, rdx
#   s t  rsi, rdi       x X  xmm0, xmm0 to xmm15       k  what a system call changes
#   .  none, and a memory operand counts as written       -  none, and it only reads       ?  we do not follow it
# With m, M or u, the result goes to memory if that is the operand.
# A word with slashes gives a choice by ModRM's reg field.
_WRITTEN = {
    0: """
    M m R r a a ? ?                     M m R r a a ? ?
    M m R r a a ? ?                     M m R r a a ? ?
    M m R r a a ? ?                     M m R r a a ? ?
    M m R r a a ? ?                     - - - - . . ? ?
    ? ? ? ? ? ? ? ?                     ? ? ? ? ? ? ? ?
    ? ? ? ? ? ? ? ?                     ? ? ? ? ? ? ? ?
    ? ? ? r ? ? ? ?                     ? r ? r tc tc sc sc
    . . . . . . . .                     . . . . . . . .
    M/M/M/M/M/M/M/- m/m/m/m/m/m/m/- ? m/m/m/m/m/m/m/- - - RM rm             M m R r m r - ?
    ao ao ao ao ao ao ao ao             a d ? . ? ? . a
    a a . . stc stc stc stc             . . tc tc asc asc tc tc
    O O O O O O O O                     o o o o o o o o
    M m ? ? ? ? M/?/?/?/?/?/?/a m/?/?/?/?/?/?/?                             ? ? ? ? . k ? ?
    M m M m ? ? ? a                     - . - . - . - ././././a/././.
    c c c . a a . .                     . . ? . a a . .
    ? . ? ? . . -/-/M/M/a/a/a/a -/-/m/m/ad/ad/ad/ad                         . . . . . . M/M/?/?/?/?/?/? m/m/?/?/?/?/?/?
    """,
    1: """
    m/m/./././././? acd/acd/acd/acd/m/acd/acd/acd r r ? k . ?               . . ? . ? - . -
    v u v . v v v .                     - - - . - - -/m/-/-/-/-/-/- -
    ? ? ? ? ? ? ? ?                     v u v u r r - -
    . ad ad ad ? ? ? ?                  ? ? ? ? ? ? ? ?
    r r r r r r r r                     r r r r r r r r
    r v v v v v v v                     v v v v v v v v
    v v v v v v v v                     v v v v v v v v
    v u u u v v v .                     ? v ? ? v v m u
    . . . . . . . .                     . . . . . . . .
    M M M M M M M M                     M M M M M M M M
    ? ? abcd - m m astcd astcd          ? ? ? m m m m/m/./././././. r
    aM am r m r r r r                   r ? ?/?/?/?/-/m/m/m m r r r r
    RM rm v m v r v ?/ad/?/./././m/m    o o o o o o o o
    v v v v v v u r                     v v v v v v v v
    v v v v v v v u                     v v v v v v v v
    v v v v v v v .                     v v v v v v v ?
    """,
}
# In the other maps all else writes a vector register.
_WRITTEN_IN_LATER_MAPS = {
    2: {
        **dict.fromkeys([0x0E, 0x0F, 0x17], "-"),
        **dict.fromkeys([0x2E, 0x2F, 0x8E, 0x63, 0x8A, 0x8B], "u"),
        **dict.fromkeys([0xF8, *range(0x48, 0x4C), *range(0xA0, 0xA4)], "."),
        **dict.fromkeys(range(0x90, 0x94), "vN"),
        **dict.fromkeys(range(0xE0, 0xF0), "rm"),
        **dict.fromkeys([0xF1, 0xF9, 0xFC], "m"),
        **dict.fromkeys([0xF0, 0xF2, 0xF5, 0xF7], "r"),
        0xF3: "n",
        0xF6: "rn",
    },
    3: {
        **dict.fromkeys([0x14, 0x15, 0x16, 0x17], "m"),
        **dict.fromkeys([0x19, 0x1B, 0x1D, 0x39, 0x3B], "u"),
        0x60: "x",
        0x61: "c",
        0x62: "x",
        0x63: "c",
        0xF0: "r",
    },
    5: {0x11: "u", 0x2C: "r", 0x2D: "r", 0x2E: "-", 0x2F: "-", 0x78: "rv", 0x79: "rv", 0x7E: "m"},
    9: dict.fromkeys(range(0x80), "?"),
    10: dict.fromkeys(range(0x100), "?"),
}
# Where a vector prefix gives an opcode after 0F another meaning: mask registers, shifts and conversions.
_WRITTEN_WITH_VECTOR_PREFIX = {
    **dict.fromkeys([*range(0x41, 0x4C), 0x90, 0x92, 0x98, 0x99], "-"),
    0x91: ".",
    0x71: "N",
    0x72: "N",
    0x73: "N",
    0x78: "v",
    0x7A: "v",
    0x7B: "v",
    0x93: "r",
    0xAE: ".",
}
# By map: the comparisons and tests whose result goes to a mask register if they have an EVEX prefix.
_WRITING_MASKS = {
    1: (0x64, 0x65, 0x66, 0x74, 0x75, 0x76, 0xC2),
    2: (0x26, 0x27, 0x29, 0x37, 0x8F),
    3: (0x1E, 0x1F, 0x3E, 0x3F, 0x66, 0x67, 0xC2),
}
# By opcode, then by ModRM's reg field: the bytes that are stored where no operand has that size.
_STORED_BY_EXTENSION = {
    0xD9: (0, 0, 4, 4, 0, 0, 28, 2),  # x87
    0xDB: (0, 4, 4, 4, 0, 0, 0, 10),
    0xDD: (0, 8, 8, 8, 0, 0, 108, 2),
    0xDF: (0, 2, 2, 2, 0, 0, 10, 8),
    0x0F00: (2, 2, 0, 0, 0, 0, 0, 0),  # sldt, str
    0x0F01: (10, 10, 0, 0, 2, 8, 0, 0),  # sgdt, sidt, smsw, rstorssp
    0x0FAE: (512, 0, 0, 4, ANY_SIZE, 0, ANY_SIZE, 0),  # fxsave, stmxcsr, xsave, xsaveopt
    0x0FC7: (0, 16, 0, 0, ANY_SIZE, ANY_SIZE, 0, 8),  # cmpxchg16b, xsavec, xsaves, vmptrst
}
_STORED = {
    0x8C: 2,
    **dict.fromkeys([0x0F13, 0x0F17, 0x0FD6], 8),
    0x0F3A14: 1,
    **dict.fromkeys([0x0F3A15, 0x0511, 0x057E], 2),
    0x0F3A17: 4,
    **dict.fromkeys([0x0F3A19, 0x0F3A39], 16),
    **dict.fromkeys([0x0F3A1B, 0x0F3A3B], 32),
}
_NARROWING = (2, 4, 8, 2, 4, 2)  # by the opcode's low bits: how much smaller vpmovwb and its kin make a vector
_COMPRESSING = (0x63, 0x8A, 0x8B)
_WORDS_OF_MAP = {number: text.split() for number, text in _WRITTEN.items()}
_FIXED = {
    "a": (RAX,),
    "b": (RBX,),
    "c": (RCX,),
    "d": (RDX,),
    "s": (RSI,),
    "t": (RDI,),
    "k": (RAX, RCX, 11),
    "x": (VECTOR[0],),
    "X": VECTOR[:16],
    ".": (),
    "-": (),
}


def _is_narrowing(head: Head) -> bool:
    """Tell whether an instruction of map 2 is vpmovwb or one of its kin."""
    return head.is_evex and 0xF3 in head.prefixes and 0x10 <= head.opcode < 0x40 and head.opcode & 0xF < 6


def letters_of(head: Head) -> str:
    """Return an instruction's word in the tables of written registers."""
    if head.is_evex and head.opcode in _WRITING_MASKS.get(head.map, ()):
        return "-"
    if head.map == 2:
        if _is_narrowing(head):
            return "u"
        if head.is_evex and head.opcode in (0x90, 0x91, 0x92, 0x93):  # a gather's mask is in a mask register
            return "v"
        if head.opcode == 0xF1 and 0xF2 in head.prefixes:  # crc32
            return "r"
        if head.opcode in (0xF5, 0xF6) and head.vector is None and 0xF3 not in head.prefixes:
            return "r" if head.opcode == 0xF6 and 0x66 in head.prefixes else "m"  # adcx; wrss, wruss
    if head.map > 1:
        return _WRITTEN_IN_LATER_MAPS.get(head.map, {}).get(head.opcode, "v")
    if head.map == 1:
        is_scalar = 0xF2 in head.prefixes or 0xF3 in head.prefixes
        if head.opcode in (0x7E, 0xD6) and is_scalar:  # movq to a vector register
            return "v"
        if head.opcode in (0x2C, 0x2D) and not is_scalar:  # the result goes to an MMX register
            return "-"
        is_restore = head.rm is None and (head.opcode, head.extension) in ((0xAE, 1), (0xAE, 5), (0xC7, 3))
        if is_restore or (head.opcode == 0x77 and head.vector_size > 16):  # fxrstor, xrstor; vzeroall
            return "X"
        if head.vector is not None and head.opcode in (0x78, 0x79) and is_scalar:
            return "r"
        if head.vector is not None and head.opcode in _WRITTEN_WITH_VECTOR_PREFIX:
            return _WRITTEN_WITH_VECTOR_PREFIX[head.opcode]
    choices = _WORDS_OF_MAP[head.map][head.opcode].split("/")
    return choices[head.extension % len(choices)]


def _written(head: Head, letter: str) -> tuple[int, ...]:
    if letter in _FIXED:
        return _FIXED[letter]
    number = head.reg if letter in "rRv" else head.rm if letter in "mMu" else head.in_opcode
    number = head.vector if letter in "nN" else number
    if number is None:
        return ()
    if letter in "vuN":
        high = head.rex & 0x10 if letter == "v" else (head.rex & 2) << 3 if letter == "u" and head.is_evex else 0
        return (VECTOR[number | high],)
    is_high_byte = letter.isupper() and not head.rex  # ah, ch, dh and bh have the numbers of rsp to rdi
    return (GENERAL[number & (3 if is_high_byte else 15)],)


def registers(head: Head, letters: str) -> tuple[int, ...]:
    """Return the registers that an instruction with these letters may change."""
    return tuple([register for letter in letters for register in _written(head, letter)])


def stores(head: Head, letters: str) -> tuple[Effect, ...]:
    """Return what an instruction may store, at its widest, if the address is a register plus a displacement."""
    match head.code:
        case 0x6C | 0x6D | 0xA4 | 0xA5 | 0xAA | 0xAB:  # ins, movs, stos
            count = RCX if 0xF3 in head.prefixes or 0xF2 in head.prefixes else NONE
            size = head.operand_size if head.opcode & 1 else 1
            return (Effect(Action.STORE if count == NONE else Action.FILL, count, RDI, other=size),)
        case 0x0FF7:  # maskmovdqu
            return (Effect(Action.STORE, NONE, RDI, other=16),)
        case 0x0F38F8:  # movdir64b
            return (Effect(Action.STORE, NONE, GENERAL[head.reg], other=64),)
    unit = size = _stored_size(head, letters)
    if head.map == 2 and head.opcode in _COMPRESSING:
        unit = (1 if head.opcode == 0x63 else 4) << head.is_wide
    return head.at_memory(Action.STORE, NONE, size, unit) if size else ()


def _stored_size(head: Head, letters: str) -> int:
    """Return the most bytes that an instruction stores at its memory operand."""
    code = head.code
    if code in _STORED_BY_EXTENSION:
        return _STORED_BY_EXTENSION[code][head.extension]
    if letters != "." and {"m", "M", "u"}.isdisjoint(letters):
        return 0  # its result goes to a register or to the flags
    has_66, has_f2, has_f3 = 0x66 in head.prefixes, 0xF2 in head.prefixes, 0xF3 in head.prefixes
    word = 8 if head.is_wide else 4
    match code:
        case 0x0F11 | 0x0F2B if has_f2 or has_f3:
            return 8 if has_f2 else 4
        case 0x0F7F | 0x0FE7 if not (has_66 or has_f2 or has_f3):  # from an MMX register
            return 8
        case 0x0F91 if head.vector is not None:  # from a mask register
            return (8 if head.is_wide else 2) >> has_66
        case 0x0F7E | 0x0F3A16 | 0x0F38F5 | 0x0F38FC:
            return word
        case _ if code >> 4 == 0x0F38E:
            return word
        case _ if head.map == 2 and _is_narrowing(head):
            return head.vector_size // _NARROWING[code & 7]
        case 0x0F3A1D:
            return head.vector_size // 2
    size = 1 if "M" in letters else head.operand_size if "m" in letters else head.vector_size if "u" in letters else 64
    return _STORED.get(code, size)


def is_idle_with_zero(head: Head) -> bool:
    """Tell whether an instruction is an add, or, sub or xor of an immediate, as stack probes and fences are."""
    return head.map == 0 and head.opcode in (0x80, 0x81, 0x83) and head.extension in (0, 1, 5, 6)


def may_keep_value(code: bytes) -> bool:
    """Tell whether an instruction may leave the register that it writes as it was, whatever that held."""
    head = take_apart(code)
    letters, is_own_source = letters_of(head), head.reg == head.rm
    if not {"v", "u", "N"}.isdisjoint(letters):
        is_zeroing = head.map == 1 and head.opcode in (0x57, 0xEF)
        has_immediate = head.map == 3 or (head.map == 1 and head.opcode in (0x70, 0x71, 0x72, 0x73, 0xC6))
        return has_immediate or (is_own_source and not is_zeroing)
    size = 1 if letters.isupper() else head.operand_size
    if size == 4:  # it clears the upper half
        return False
    match head.code:
        case 0x80 | 0x81 | 0x83:
            immediate = int.from_bytes(code[-min(size, 4) if head.opcode == 0x81 else -1 :], "little", signed=True)
            return immediate == (-1 if head.extension == 4 else 0)
        case 0xC0 | 0xC1 | 0x0FA4 | 0x0FAC | 0x0F3AF0:  # shifts and rotations
            return code[-1] % (8 * size) == 0
        case 0x69 | 0x6B:
            return is_own_source and 1 in code[-4:]
        case opcode if opcode <= 0xFF:  # or, and, xchg, mov
            return is_own_source and opcode >> 2 in (0x08 >> 2, 0x20 >> 2, 0x84 >> 2, 0x88 >> 2)
    return is_own_source and head.map == 1 and (head.opcode >> 4 == 4 or head.opcode in (0xB0, 0xB1))  # cmov, cmpxchg
