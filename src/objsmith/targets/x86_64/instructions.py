"""What x86-64 instructions do: where control goes, which registers they write, and how they use the stack."""

from typing import NamedTuple

from objsmith.columns.arrays import NONE
from objsmith.targets.instructions import SCRATCH, UNKNOWN, Action, Effect, Flow, Form, InstructionSet
from objsmith.targets.x86_64.instruction_layouts import PLAIN_RSP, LayoutFinder

# DWARF numbers, by the numbers in instructions.
_GENERAL = (0, 2, 1, 3, 7, 6, 4, 5, *range(8, 16))
_VECTOR = (*range(17, 33), *range(67, 83))
_RAX, _RCX, _RDX, _RBX, _RSP, _RBP, _RSI, _RDI = _GENERAL[:8]
_LEGACY_PREFIXES = frozenset(b"\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3")

# The registers that each opcode writes, laid out as the opcode maps in Intel's manual are.
#   r m  the general register in ModRM's reg or rm field     R M  the same, as a byte      v u  as a vector register
#   o O  the one in the opcode      n N  the one in a vector prefix, general or vector     a b c d  rax, rbx, rcx, rdx
#   s t  rsi, rdi    x  xmm0    k  what a system call changes       .  none       ?  we do not follow this instruction
# A word with slashes gives a choice by ModRM's reg field.
_WRITTEN = {
    0: """
    M m R r a a ? ?                     M m R r a a ? ?
    M m R r a a ? ?                     M m R r a a ? ?
    M m R r a a ? ?                     M m R r a a ? ?
    M m R r a a ? ?                     . . . . . . ? ?
    ? ? ? ? ? ? ? ?                     ? ? ? ? ? ? ? ?
    ? ? ? ? ? ? ? ?                     ? ? ? ? ? ? ? ?
    ? ? ? r ? ? ? ?                     ? r ? r tc tc sc sc
    . . . . . . . .                     . . . . . . . .
    M/M/M/M/M/M/M/. m/m/m/m/m/m/m/. ? m/m/m/m/m/m/m/. . . RM rm             M m R r m r . ?
    ao ao ao ao ao ao ao ao             a d ? . ? ? . a
    a a . . stc stc stc stc             . . tc tc asc asc tc tc
    O O O O O O O O                     o o o o o o o o
    M m ? ? ? ? M/?/?/?/?/?/?/a m/?/?/?/?/?/?/?                             ? ? ? ? . k ? ?
    M m M m ? ? ? a                     . . . . . . . ././././a/././.
    c c c . a a . .                     . . ? . a a . .
    ? . ? ? . . ././M/M/a/a/a/a ././m/m/ad/ad/ad/ad                         . . . . . . M/M/?/?/?/?/?/? m/m/?/?/?/?/?/?
    """,
    1: """
    m/m/./././././? acd/acd/acd/acd/m/acd/acd/acd r r ? k . ?               . . ? . ? . . .
    v u v . v v v .                     . . . . . . ./m/./././././. .
    ? ? ? ? ? ? ? ?                     v u v . r r . .
    . ad ad ad ? ? ? ?                  ? ? ? ? ? ? ? ?
    r r r r r r r r                     r r r r r r r r
    r v v v v v v v                     v v v v v v v v
    v v v v v v v v                     v v v v v v v v
    v u u u v v v .                     ? v ? ? v v m u
    . . . . . . . .                     . . . . . . . .
    M M M M M M M M                     M M M M M M M M
    ? ? abcd . m m astcd astcd          ? ? ? m m m m/m/./././././. r
    aM am r m r r r r                   r ? ?/?/?/?/./m/m/m m r r r r
    RM rm v . v r v ?/ad/?/./././m/m    o o o o o o o o
    v v v v v v u r                     v v v v v v v v
    v v v v v v v .                     v v v v v v v v
    v v v v v v v .                     v v v v v v v ?
    """,
}
# In the other maps all else writes a vector register.
_WRITTEN_IN_LATER_MAPS = {
    2: {
        **dict.fromkeys([0x0E, 0x0F, 0x17, 0x2E, 0x2F, 0x8E, 0xF8, 0xF9, 0xFC, *range(0x48, 0x4C)], "."),
        **dict.fromkeys([0xF0, 0xF1, 0xF2, 0xF5, 0xF7], "r"),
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
    5: {0x11: "u", 0x2C: "r", 0x2D: "r", 0x2E: ".", 0x2F: ".", 0x78: "rv", 0x79: "rv", 0x7E: "m"},
    9: dict.fromkeys(range(0x80), "?"),
    10: dict.fromkeys(range(0x100), "?"),
}
# Where a vector prefix gives an opcode after 0F another meaning: mask registers, shifts and conversions.
_WRITTEN_WITH_VECTOR_PREFIX = {
    **dict.fromkeys([*range(0x41, 0x4C), 0x90, 0x91, 0x92, 0x98, 0x99], "."),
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
# By map and opcode, then by ModRM's reg field: the bytes that x87 instructions and stmxcsr store.
_STORED = {
    (0, 0xD9): (0, 0, 4, 4, 0, 0, 28, 2),
    (0, 0xDB): (0, 4, 4, 4, 0, 0, 0, 10),
    (0, 0xDD): (0, 8, 8, 8, 0, 0, 108, 2),
    (0, 0xDF): (0, 2, 2, 2, 0, 0, 10, 8),
    (1, 0xAE): (0, 0, 0, 4, 0, 0, 0, 0),
}
_WORDS_OF_MAP = {number: text.split() for number, text in _WRITTEN.items()}
_FIXED = {
    "a": (_RAX,),
    "b": (_RBX,),
    "c": (_RCX,),
    "d": (_RDX,),
    "s": (_RSI,),
    "t": (_RDI,),
    "k": (_RAX, _RCX, 11),
    "x": (_VECTOR[0],),
    ".": (),
}


class _Head(NamedTuple):
    """An instruction's prefixes, opcode and ModRM, taken apart."""

    map: int  # 0 for one-byte opcodes, 1 after 0F, 2 after 0F 38, and so on
    opcode: int
    prefixes: bytes  # the legacy ones, and the one that a vector prefix stands for
    rex: int  # or the same bits from a vector prefix, with EVEX's high bit of reg as 0x10
    vector: int | None  # the register in a vector prefix
    is_evex: bool
    modrm: int
    sib: int

    @property
    def is_wide(self) -> bool:
        return bool(self.rex & 8)

    @property
    def is_short(self) -> bool:
        return 0x66 in self.prefixes and not self.is_wide

    @property
    def extension(self) -> int:
        """ModRM's reg field, where it is part of the opcode."""
        return self.modrm >> 3 & 7

    @property
    def reg(self) -> int:
        return self.extension | (self.rex & 4) << 1

    @property
    def rm(self) -> int | None:
        """The register in ModRM's rm field, or None if the operand is in memory."""
        return self.modrm & 7 | (self.rex & 1) << 3 if self.modrm >= 0xC0 else None

    @property
    def in_opcode(self) -> int:
        return self.opcode & 7 | (self.rex & 1) << 3

    def at_memory(self, action: Action, register: int, size: int = NONE) -> tuple[Effect, ...]:
        """Return an effect on the memory operand, if its address is a register plus a displacement."""
        mod, low = self.modrm >> 6, self.modrm & 7
        is_indexed = low == 4 and (self.sib != PLAIN_RSP or self.rex & 2)
        if mod == 3 or (mod, low) == (0, 5) or is_indexed or not {0x64, 0x65, 0x67}.isdisjoint(self.prefixes):
            return ()
        return (Effect(action, register, _GENERAL[low | (self.rex & 1) << 3], scale=int(mod > 0), other=size),)


def _take_apart(key: int) -> _Head:
    code = key.to_bytes(8, "little", signed=True) + b"\xff" * 8
    at = rex = number = 0
    while code[at] in _LEGACY_PREFIXES or code[at] >> 4 == 4:
        rex = code[at] if code[at] >> 4 == 4 else 0
        at += 1
    prefixes, first, second, vector = code[:at], code[at], code[at + 1], None
    if first == 0x0F:
        number = {0x38: 2, 0x3A: 3}.get(second, 1)
        at += 1 if number == 1 else 2
    elif first in (0xC4, 0xC5, 0x62) or (first == 0x8F and second & 0x1F >= 8):
        # A vector prefix holds its register numbers inverted. Its two-byte form is short for the other.
        second, third = (second & 0x80 | 0x61, second & 0x7F) if first == 0xC5 else (second, code[at + 2])
        rex, vector, number = 0x40 | third >> 7 << 3 | ~second >> 5 & 7, ~third >> 3 & 15, second & 0x0F
        prefixes += (b"", b"\x66", b"\xf3", b"\xf2")[third & 3]
        if first == 0x62:
            rex, vector = rex | ~second & 0x10, vector | (~code[at + 3] & 8) << 1
        at += {0xC5: 2, 0x62: 4}.get(first, 3)
    return _Head(number, code[at], prefixes, rex, vector, first == 0x62, code[at + 1], code[at + 2])


def _letters(head: _Head) -> str:
    """Return an instruction's word in the tables of written registers."""
    if head.is_evex and head.opcode in _WRITING_MASKS.get(head.map, ()):
        return "."
    if head.map > 1:
        return _WRITTEN_IN_LATER_MAPS.get(head.map, {}).get(head.opcode, "v")
    if head.map == 1:
        is_scalar = 0xF2 in head.prefixes or 0xF3 in head.prefixes
        if head.opcode in (0x7E, 0xD6) and is_scalar:  # movq to a vector register
            return "v"
        if head.opcode in (0x2C, 0x2D) and not is_scalar:  # the result goes to an MMX register
            return "."
        if head.vector is not None and head.opcode in (0x78, 0x79) and is_scalar:
            return "r"
        if head.vector is not None and head.opcode in _WRITTEN_WITH_VECTOR_PREFIX:
            return _WRITTEN_WITH_VECTOR_PREFIX[head.opcode]
    choices = _WORDS_OF_MAP[head.map][head.opcode].split("/")
    return choices[head.extension % len(choices)]


def _written(head: _Head, letter: str) -> tuple[int, ...]:
    if letter in _FIXED:
        return _FIXED[letter]
    number = head.reg if letter in "rRv" else head.rm if letter in "mMu" else head.in_opcode
    number = head.vector if letter in "nN" else number
    if number is None:
        return ()
    if letter in "vuN":
        high = head.rex & 0x10 if letter == "v" else (head.rex & 2) << 3 if letter == "u" and head.is_evex else 0
        return (_VECTOR[number | high],)
    is_high_byte = letter.isupper() and not head.rex  # ah, ch, dh and bh have the numbers of rsp to rdi
    return (_GENERAL[number & (3 if is_high_byte else 15)],)


def _push(register: int = NONE) -> tuple[Effect, ...]:
    return Effect(Action.STORE, register, _RSP, -8, other=8), Effect(Action.ADD, _RSP, _RSP, -8)


def _pop(register: int = SCRATCH) -> tuple[Effect, ...]:
    load, move = Effect(Action.LOAD, register, _RSP), Effect(Action.ADD, _RSP, _RSP, 8)
    return (load,) if register == _RSP else (load, move)


def _control(head: _Head) -> Form | None:
    """Return the form of an instruction that calls, jumps, returns, traps or pads."""
    match head.map, head.opcode:
        case 0, 0xE8:
            return Form("call", Flow.CALL)
        case 0, 0xE9 | 0xEB:
            return Form("jmp", Flow.JUMP)
        case (0, 0x74) | (1, 0x84):
            return Form("je", Flow.BRANCH, (Effect(Action.JUMP_IF_EQUAL),))
        case (0, 0x75) | (1, 0x85):
            return Form("jne", Flow.BRANCH, (Effect(Action.JUMP_IF_UNEQUAL),))
        case number, opcode if (number, opcode >> 4) in ((0, 7), (1, 8)) or (number, opcode) == (0, 0xE3):
            return Form("conditional jump", Flow.BRANCH)
        case 0, 0xE0 | 0xE1 | 0xE2:
            return Form("loop", Flow.BRANCH, overwritten=(_RCX,))
        case 0, 0xC2 | 0xC3:
            return Form("ret", Flow.RETURN)
        case 0, 0xFF if head.extension == 2:
            return Form("call", Flow.INDIRECT_CALL)
        case 0, 0xFF if head.extension == 4:
            return Form("jmp", Flow.INDIRECT_JUMP, uses_slot=head.modrm & 0xC7 == 5)
        case (0, 0xF4) | (1, 0x0B | 0xB9 | 0xFF):
            return Form("ud" if head.map else "hlt", Flow.TRAP)
        case 0, 0xCC:
            return Form("int3", Flow.PADDING)
        case (0, 0x90) | (1, 0x1F) if head.map or not head.rex & 1:
            return Form("nop", Flow.PADDING)
    return None


def _push_or_pop(head: _Head) -> Form | None:
    operand = NONE if head.rm is None else _GENERAL[head.rm]
    match head.opcode:
        case opcode if 0x50 <= opcode < 0x58:
            return Form("push", effects=_push(_GENERAL[head.in_opcode]))
        case opcode if 0x58 <= opcode < 0x60:
            return Form("pop", effects=_pop(_GENERAL[head.in_opcode]))
        case 0x68 | 0x6A | 0x9C as opcode:
            return Form("pushf" if opcode == 0x9C else "push", effects=_push())
        case 0x9D:
            return Form("popf", effects=_pop(), overwritten=(SCRATCH,))
        case 0xFF if head.extension == 6:
            load = head.at_memory(Action.LOAD, SCRATCH)
            return Form("push", effects=load + _push(SCRATCH if load else operand), overwritten=(SCRATCH,))
        case 0x8F if head.extension == 0:
            store = head.at_memory(Action.STORE, SCRATCH, 8)
            return Form("pop", effects=_pop(SCRATCH if operand == NONE else operand) + store, overwritten=(SCRATCH,))
        case 0xC9:
            return Form("leave", effects=(Effect(Action.ADD, _RSP, _RBP), *_pop(_RBP)))
        case 0xC8:
            reserve = Effect(Action.ADD, _RSP, _RSP, scale=-1, mask=0xFFFF)
            # A nesting level above 0 pushes more. Scaled so, it moves the stack pointer too far to be tracked.
            nest = Effect(Action.ADD, _RSP, _RSP, scale=-1 << 32, mask=0xFF0000)
            return Form("enter", effects=(*_push(_RBP), Effect(Action.ADD, _RBP, _RSP), reserve, nest))
    return None


def _between_registers(head: _Head, reg: int, rm: int) -> tuple[str, tuple[Effect, ...]]:
    """Return the name and effects of a 64-bit instruction without a memory operand."""
    first, second = (reg, rm) if head.opcode & 2 else (rm, reg)
    match head.opcode, head.extension:
        case 0x89 | 0x8B, _:
            return "mov", (Effect(Action.ADD, first, second),)
        case 0x01 | 0x03, _:
            return "add", (Effect(Action.ADD_REGISTER, first, first, other=second),)
        case 0x29 | 0x2B, _:
            return "sub", (Effect(Action.SUBTRACT_REGISTER, first, first, other=second),)
        case 0x39 | 0x3B, _ if _RSP in (reg, rm):
            return "cmp", (Effect(Action.COMPARE, _RSP, reg if rm == _RSP else rm),)
        case 0x87, _:
            return "xchg", tuple(Effect(Action.ADD, *pair) for pair in ((SCRATCH, reg), (reg, rm), (rm, SCRATCH)))
        case 0x81 | 0x83, 0:
            return "add", (Effect(Action.ADD, rm, rm, scale=1),)
        case 0x81 | 0x83, 5:
            return "sub", (Effect(Action.ADD, rm, rm, scale=-1),)
        case 0x81 | 0x83, 4:
            return "and", ()
        case 0xC7, 0:
            return "mov", (Effect(Action.CONSTANT, rm, scale=1),)
    return "", ()


def _move(head: _Head) -> tuple[str, tuple[Effect, ...]]:
    """Return the name and effects of an instruction that may move a saved register or an address on the stack."""
    reg, size = _GENERAL[head.reg], 8 if head.is_wide else 2 if head.is_short else 4
    match head.map, head.opcode:
        case 0, opcode if 0xB8 <= opcode < 0xC0 and size == 4:
            return "mov", (Effect(Action.CONSTANT, _GENERAL[head.in_opcode], scale=1, mask=0xFFFFFFFF),)
        case 0, 0x05 | 0x2D if head.is_wide:
            is_add = head.opcode == 0x05
            return "add" if is_add else "sub", (Effect(Action.ADD, _RAX, _RAX, scale=1 if is_add else -1),)
        case 0, _ if head.is_wide and head.rm is not None:
            return _between_registers(head, reg, _GENERAL[head.rm])
        case 0, 0x89 | 0xC7:
            return "mov", head.at_memory(Action.STORE, reg if head.opcode == 0x89 and size == 8 else NONE, size)
        case 0, 0x8B:
            return "mov", head.at_memory(Action.LOAD, reg) if head.is_wide else ()
        case 0, 0x8D:
            return "lea", head.at_memory(Action.ADD, reg) if head.is_wide else ()
        case 1, 0x10 | 0x11 | 0x28 | 0x29 | 0x6F | 0x7F if not head.is_evex:
            is_integer, has_f3 = head.opcode >= 0x6F, 0xF3 in head.prefixes
            is_whole = (has_f3 or 0x66 in head.prefixes) if is_integer else not (has_f3 or 0xF2 in head.prefixes)
            action = Action.STORE if head.opcode in (0x11, 0x29, 0x7F) else Action.LOAD
            return "vector move", head.at_memory(action, _VECTOR[head.reg], 16) if is_whole else ()
    return "", ()


def _other_store(head: _Head, letters: str) -> tuple[Effect, ...]:
    """Return the effect of an instruction whose result may go to memory, with the least size that it can have."""
    if (sizes := _STORED.get((head.map, head.opcode))) and sizes[head.extension]:
        return head.at_memory(Action.STORE, NONE, sizes[head.extension])
    # Probes and fences "or" or add zero to the top of the stack, and so change nothing.
    is_idle = head.map == 0 and head.opcode in (0x80, 0x81, 0x83) and (head.extension == 1 or 0xF0 in head.prefixes)
    if is_idle or head.is_evex or not {"m", "M", "u"}.intersection(letters):
        return ()
    is_general = head.map == 0 and "m" in letters and head.opcode != 0x8C
    size = (8 if head.is_wide else 2 if head.is_short else 4) if is_general else 4 if "u" in letters else 1
    is_double = head.map == 1 and (head.opcode in (0x13, 0x17, 0xD6) or (head.opcode == 0x11 and 0xF2 in head.prefixes))
    return head.at_memory(Action.STORE, NONE, 8 if is_double else size)


def form_of_key(key: int) -> Form:
    """Return what the instructions with this head do."""
    head = _take_apart(key)
    if head.vector is None:
        if form := _control(head):
            return form
        if head.map == 0 and (form := _push_or_pop(head)):
            return UNKNOWN if head.is_short else form
    elif head.map == 0:
        return UNKNOWN
    letters = _letters(head)
    if letters == "?":
        return UNKNOWN
    name, effects = _move(head)
    if effects:
        return Form(name, effects=effects, overwritten=(SCRATCH,) if name == "xchg" else ())
    overwritten = tuple(register for letter in letters for register in _written(head, letter))
    return Form(name, effects=_other_store(head, letters), overwritten=overwritten)


_FINDER = LayoutFinder()
INSTRUCTIONS = InstructionSet(
    layouts=_FINDER.layouts,
    find_layouts=_FINDER,
    form_of_key=form_of_key,
    fixed_size=None,
    general_registers=range(16),
    stack_pointer=_RSP,
    frame_pointer=_RBP,
    return_address_size=8,
)
