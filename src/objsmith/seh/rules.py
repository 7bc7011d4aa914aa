"""Turn Windows' unwind codes, and the epilogues that its unwinder recognises, back into rules."""

from collections.abc import Iterable
from re import Match
from typing import NamedTuple

from objsmith.binary import Cursor
from objsmith.dwarf import cfi
from objsmith.dwarf.frame_program import Rule, Rules
from objsmith.dwarf.operation import Op
from objsmith.seh import codes
from objsmith.seh.epilogue import EPILOGUE, compiled

ALWAYS = 0  # the offset of a code that holds from the function's start, as those of a chained record's parent do

_RETURN_ADDRESS = Rule("offset", None, -8)
_MACHINE_FRAME_SIZE = 40  # what the processor pushes at an interrupt: ss, rsp, rflags, cs and rip
_VOLATILE = frozenset({"rax", "rcx", "rdx", "r8", "r9", "r10", "r11"})  # a pop into one only frees its slot
_REX_B, _LEAVE = 0x41, b"\xc9"


class Step(NamedTuple):
    """One unwind code."""

    offset: int  # where the instruction that it stands for ends
    operation: int  # PUSH_NONVOL, ALLOC_SMALL for any allocation, SET_FPREG, SAVE_NONVOL for any save, PUSH_MACHFRAME
    register: str
    amount: int  # in bytes


class Info(NamedTuple):
    """An UNWIND_INFO, without what follows its codes."""

    flags: int
    prologue_size: int
    steps: list[Step]  # in the prologue's order


def read_info(cursor: Cursor) -> Info:
    """Read an UNWIND_INFO, and leave the cursor at the handler or the chained entry that may follow it."""
    first, prologue_size, count, frame = cursor.bytes(4)
    if first & 7 not in (1, 2):
        raise cursor.error(f"unwind information of version {first & 7} is not supported", offset=cursor.offset - 4)
    start = cursor.offset
    cursor.bytes(2 * count)
    slots, steps = Cursor(cursor.data, cursor.place, start, cursor.offset), []
    cursor.offset = min(cursor.offset + 2 * (count & 1), cursor.end)
    while slots.remaining:
        offset, code = slots.bytes(2)
        detail, operation = divmod(code, 16)
        name, xmm = codes.REGISTERS[detail], codes.XMM_REGISTERS[detail]
        match operation:
            case codes.PUSH_NONVOL:
                steps.append(Step(offset, operation, name, 8))
            case codes.ALLOC_SMALL:
                steps.append(Step(offset, operation, "", 8 * detail + 8))
            case codes.ALLOC_LARGE:
                steps.append(Step(offset, codes.ALLOC_SMALL, "", slots.u32() if detail else 8 * slots.u16()))
            case codes.SET_FPREG:
                steps.append(Step(offset, operation, codes.REGISTERS[frame & 0xF], frame & 0xF0))
            case codes.SAVE_NONVOL | codes.SAVE_XMM128:
                register, unit = (name, 8) if operation == codes.SAVE_NONVOL else (xmm, 16)
                steps.append(Step(offset, codes.SAVE_NONVOL, register, unit * slots.u16()))
            case codes.SAVE_NONVOL_FAR | codes.SAVE_XMM128_FAR:
                register = name if operation == codes.SAVE_NONVOL_FAR else xmm
                steps.append(Step(offset, codes.SAVE_NONVOL, register, slots.u32()))
            case codes.PUSH_MACHFRAME:
                steps.append(Step(offset, operation, "", 8 * bool(detail)))  # with an error code, or without
            case codes.EPILOG if first & 7 == 2:
                pass  # it says where an epilogue is, which its bytes show too
            case _:
                raise slots.error(f"unwind code {operation} does not exist", offset=slots.offset - 1)
    return Info(first >> 3, prologue_size, steps[::-1])


def rules_of(info: Info, code: bytes, starts: Iterable[int]) -> list[Rules]:
    """Return the rules at offset 0 and wherever they change. `starts` are the offsets of the code's instructions."""
    in_prologue = {step.offset for step in info.steps if step.offset < min(info.prologue_size, len(code))}
    body, table, epilogue_end = _after(info.steps), list[Rules](), 0
    for offset in sorted({0, *in_prologue, *starts, *[info.prologue_size] * (info.prologue_size < len(code))}):
        # Microsoft's compiler puts early exits even within the prologue's bytes.
        if info.steps and (epilogue := _epilogue_at(code, offset, is_under_way=offset < epilogue_end)):
            rules, epilogue_end = _before(epilogue), epilogue.end()
        elif offset < info.prologue_size:
            rules = _after([step for step in info.steps if step.offset <= offset])
        else:
            rules = body
        if not table or table[-1][1:] != rules[1:]:
            table.append(rules._replace(offset=offset))
    return table


def rows_of(table: list[Rules]) -> list[tuple[int, Op]]:
    """Return rows that give these rules."""
    rows = []
    for before, rules in zip([_after([]), *table], table, strict=False):
        if rules.cfa != before.cfa:
            rows.append((rules.offset, cfi.def_cfa(rules.cfa.register or "rsp", rules.cfa.offset)))
        changed = [(name, rule) for name, rule in rules.registers.items() if before.registers.get(name) != rule]
        rows += [(rules.offset, cfi.offset(name, rule.offset)) for name, rule in changed]
        rows += [(rules.offset, cfi.restore(name)) for name in before.registers if name not in rules.registers]
    return rows


def _after(steps: list[Step]) -> Rules:
    """Return the rules once some steps of a prologue have run."""
    depth, cfa, base = 8, None, None
    saved = {"rip": _RETURN_ADDRESS}
    for _, operation, register, amount in steps:
        if operation == codes.PUSH_MACHFRAME:
            depth = _MACHINE_FRAME_SIZE + amount
            saved = {"rip": Rule("offset", None, -_MACHINE_FRAME_SIZE), "rsp": Rule("offset", None, -16)}
        elif operation == codes.SET_FPREG:
            cfa, base = Rule("def_cfa", register, depth - amount), depth
        elif operation != codes.SAVE_NONVOL:
            depth += amount
            if register:
                saved[register] = Rule("offset", None, -depth)
    for _, operation, register, amount in steps:
        if operation == codes.SAVE_NONVOL:
            saved[register] = Rule("offset", None, amount - (depth if base is None else base))
    return Rules(0, cfa or Rule("def_cfa", "rsp", depth), saved)


def _epilogue_at(code: bytes, offset: int, *, is_under_way: bool) -> Match[bytes] | None:
    """Return the rest of the epilogue that the bytes at `offset` are, if they are one."""
    match = compiled(EPILOGUE).match(code, offset)
    if not match or not (jump := match["jump"]):
        return match
    if any(jump[1:]) and 0 < match.end() + _signed(jump[1:]) < len(code):
        return None
    # A jump with nothing before it that takes the frame down leads to another part of the same function.
    return match if match.start("jump") > offset or is_under_way or code[offset - 1 : offset] == _LEAVE else None


def _before(match: Match[bytes]) -> Rules:
    """Return the rules that emulating the rest of an epilogue gives."""
    base, freed = "rsp", 0
    if free := match["free"]:
        freed = _signed(free[3:])
        if free[1] == 0x8D:  # lea
            base = codes.REGISTERS[free[2] & 7 | (free[0] & 1) << 3]
    pops = match["pops"]
    popped = [byte & 7 | (at > 0 and pops[at - 1] == _REX_B) << 3 for at, byte in enumerate(pops) if byte != _REX_B]
    depth = 8 * len(popped) + 8
    saved = {codes.REGISTERS[number]: Rule("offset", None, 8 * slot - depth) for slot, number in enumerate(popped)}
    kept = {name: rule for name, rule in reversed(saved.items()) if name not in _VOLATILE}
    return Rules(0, Rule("def_cfa", base, freed + depth), {"rip": _RETURN_ADDRESS, **kept})


def _signed(field: bytes) -> int:
    return int.from_bytes(field, "little", signed=True)
