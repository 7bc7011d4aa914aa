"""What x86-64 instructions do: where control goes, and how they use the stack."""

from objsmith.columns.arrays import NONE
from objsmith.targets.instructions import SCRATCH, UNKNOWN, Action, Effect, Flow, Form, InstructionSet
from objsmith.targets.x86_64 import instruction_writes as writes
from objsmith.targets.x86_64.instruction_heads import GENERAL, RAX, RBP, RCX, RSP, VECTOR, Head, take_apart
from objsmith.targets.x86_64.instruction_layouts import LayoutFinder


def _push(register: int = NONE) -> tuple[Effect, ...]:
    return Effect(Action.STORE, register, RSP, -8, other=8), Effect(Action.ADD, RSP, RSP, -8)


def _pop(register: int = SCRATCH) -> tuple[Effect, ...]:
    load, move = Effect(Action.LOAD, register, RSP), Effect(Action.ADD, RSP, RSP, 8)
    return (load,) if register == RSP else (load, move)


def _control(head: Head) -> Form | None:
    """Return the form of an instruction that calls, jumps, returns, traps or pads."""
    match head.code:
        case 0xE8:
            return Form("call", Flow.CALL)
        case 0xE9 | 0xEB:
            return Form("jmp", Flow.JUMP)
        case 0x74 | 0x0F84:
            return Form("je", Flow.BRANCH, (Effect(Action.JUMP_IF_EQUAL),))
        case 0x75 | 0x0F85:
            return Form("jne", Flow.BRANCH, (Effect(Action.JUMP_IF_UNEQUAL),))
        case code if code >> 4 in (0x7, 0x0F8) or code == 0xE3:
            return Form("conditional jump", Flow.BRANCH)
        case 0xE0 | 0xE1 | 0xE2:
            return Form("loop", Flow.BRANCH, overwritten=(RCX,))
        case 0xC2 | 0xC3:
            return Form("ret", Flow.RETURN)
        case 0xFF if head.extension == 2:
            return Form("call", Flow.INDIRECT_CALL)
        case 0xFF if head.extension == 4:
            return Form("jmp", Flow.INDIRECT_JUMP, uses_slot=head.modrm & 0xC7 == 5)
        case 0xF4 | 0x0F0B | 0x0FB9 | 0x0FFF:
            return Form("ud" if head.map else "hlt", Flow.TRAP)
        case 0xCC:
            return Form("int3", Flow.PADDING)
        case 0x90 | 0x0F1F if head.map or not head.rex & 1:
            return Form("nop", Flow.PADDING)
    return None


def _push_or_pop(head: Head) -> Form | None:
    operand = NONE if head.rm is None else GENERAL[head.rm]
    match head.opcode:
        case opcode if 0x50 <= opcode < 0x58:
            return Form("push", effects=_push(GENERAL[head.in_opcode]))
        case opcode if 0x58 <= opcode < 0x60:
            return Form("pop", effects=_pop(GENERAL[head.in_opcode]))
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
            return Form("leave", effects=(Effect(Action.ADD, RSP, RBP), *_pop(RBP)))
        case 0xC8:
            reserve = Effect(Action.ADD, RSP, RSP, scale=-1, mask=0xFFFF)
            # A nesting level above 0 pushes more. Scaled so, it moves the stack pointer too far to be tracked.
            nest = Effect(Action.ADD, RSP, RSP, scale=-1 << 32, mask=0xFF0000)
            return Form("enter", effects=(*_push(RBP), Effect(Action.ADD, RBP, RSP), reserve, nest))
    return None


def _between_registers(head: Head, reg: int, rm: int) -> tuple[str, tuple[Effect, ...]]:
    """Return the name and effects of a 64-bit instruction without a memory operand."""
    first, second = (reg, rm) if head.opcode & 2 else (rm, reg)
    match head.opcode, head.extension:
        case 0x89 | 0x8B, _:
            return "mov", (Effect(Action.ADD, first, second),)
        case 0x01 | 0x03, _:
            return "add", (Effect(Action.ADD_REGISTER, first, first, other=second),)
        case 0x29 | 0x2B, _:
            return "sub", (Effect(Action.SUBTRACT_REGISTER, first, first, other=second),)
        case 0x39 | 0x3B, _ if RSP in (reg, rm):
            return "cmp", (Effect(Action.COMPARE, RSP, reg if rm == RSP else rm),)
        case 0x87, _:
            return "xchg", tuple(Effect(Action.ADD, *pair) for pair in ((SCRATCH, reg), (reg, rm), (rm, SCRATCH)))
        case 0x81 | 0x83, 0:
            return "add", (Effect(Action.ADD, rm, rm, scale=1),)
        case 0x81 | 0x83, 5:
            return "sub", (Effect(Action.ADD, rm, rm, scale=-1),)
        case 0x81 | 0x83, 4:
            return "and", (Effect(Action.LOWER, RSP, RSP),) if rm == RSP else ()
        case 0xC7, 0:
            return "mov", (Effect(Action.CONSTANT, rm, scale=1),)
    return "", ()


def _move(head: Head) -> tuple[str, tuple[Effect, ...]]:
    """Return the name and effects of an instruction that may move a saved register or an address on the stack."""
    match head.code:
        case code if 0xB8 <= code < 0xC0 and head.operand_size == 4:
            return "mov", (Effect(Action.CONSTANT, GENERAL[head.in_opcode], scale=1, mask=0xFFFFFFFF),)
        case 0x05 | 0x2D if head.is_wide:
            is_add = head.opcode == 0x05
            return "add" if is_add else "sub", (Effect(Action.ADD, RAX, RAX, scale=1 if is_add else -1),)
        case code if code <= 0xFF and head.is_wide and head.rm is not None:
            return _between_registers(head, GENERAL[head.reg], GENERAL[head.rm])
        case 0x89 | 0xC7:
            register = GENERAL[head.reg] if head.opcode == 0x89 and head.is_wide else NONE
            return "mov", head.at_memory(Action.STORE, register, head.operand_size)
        case 0x8B:
            return "mov", head.at_memory(Action.LOAD, GENERAL[head.reg]) if head.is_wide else ()
        case 0x8D:
            return "lea", head.at_memory(Action.ADD, GENERAL[head.reg]) if head.is_wide else ()
        case 0x0F10 | 0x0F11 | 0x0F28 | 0x0F29 | 0x0F6F | 0x0F7F if not head.is_evex:
            is_integer, has_f3 = head.opcode >= 0x6F, 0xF3 in head.prefixes
            is_whole = (has_f3 or 0x66 in head.prefixes) if is_integer else not (has_f3 or 0xF2 in head.prefixes)
            action = Action.STORE if head.opcode in (0x11, 0x29, 0x7F) else Action.LOAD
            return "vector move", head.at_memory(action, VECTOR[head.reg], head.vector_size) if is_whole else ()
    return "", ()


def form_of_key(key: int) -> Form:
    """Return what the instructions with this head do."""
    head = take_apart(key.to_bytes(8, "little", signed=True))
    if head.vector is None:
        if form := _control(head):
            return form
        if head.map == 0 and (form := _push_or_pop(head)):
            return UNKNOWN if head.is_short else form
    elif head.map == 0:
        return UNKNOWN
    letters = writes.letters_of(head)
    if letters == "?":
        return UNKNOWN
    name, effects = _move(head)
    if effects:
        return Form(name, effects=effects, overwritten=(SCRATCH,) if name == "xchg" else ())
    effects, overwritten = writes.stores(head, letters), writes.registers(head, letters)
    return Form(
        name, Flow.NEXT, effects, overwritten, is_idle_with_zero=bool(effects) and writes.is_idle_with_zero(head)
    )


_FINDER = LayoutFinder()
INSTRUCTIONS = InstructionSet(
    layouts=_FINDER.layouts,
    find_layouts=_FINDER,
    form_of_key=form_of_key,
    may_keep_value=writes.may_keep_value,
    fixed_size=None,
    general_registers=range(16),
    stack_pointer=RSP,
    frame_pointer=RBP,
    return_address_size=8,
    saved_vector_size=16,
)
