"""Which unwind rows a target accepts, and the instruction that each operation becomes."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from operator import index
from typing import Any

import numpy as np

from objsmith.binary import Cursor, is_power_of_two, sleb128, uleb128
from objsmith.columns.arrays import Ints, Mask, bounds_of, distinct, is_among, where
from objsmith.dwarf import cfi
from objsmith.dwarf import opcodes as dw
from objsmith.dwarf.operation import Kind, Op, Register, register_code, unpack
from objsmith.errors import Diagnostic, UsageError
from objsmith.targets.model import Target

MAX_FUNCTION_SIZE = (1 << 31) - 1
_MAX_KNOWN = 1 << 16
_REMEMBER, _RESTORE = cfi.remember_state(), cfi.restore_state()
_RELATIVE = (Kind.ADJUST_CFA_OFFSET, Kind.REL_OFFSET)
_FOREIGN = "no cfi function in this process made this operation"
_ROW_SHAPE = "a row is (offset, operation), as in (1, cfi.def_cfa_offset(16))"


class _Refusal(Exception):
    """What is wrong with an operation, and the way out. The caller knows where."""


class FrameRules:
    """One target's rules. Get them from `rules_of`, which shares what they have learnt."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._unwinding = unwinding = target.unwinding
        if not is_power_of_two(unwinding.code_factor) or not unwinding.data_factor:
            factors = f"code factor {unwinding.code_factor} and data factor {unwinding.data_factor}"
            raise UsageError(Diagnostic(target.name, f"{factors} must be a power of two and not zero"))
        entry = Cursor(unwinding.entry_state, f"{target.name}'s entry state")
        self._entry_offset = (entry.uleb(), entry.uleb())[1] if entry.remaining and entry.u8() == dw.DEF_CFA else None
        self._misaligned = unwinding.code_factor - 1
        # Operations that are known to be good wherever they stand.
        self._instruction_of_op: dict[int, bytes] = {}
        for name in unwinding.registers:
            register_code(name)  # so that a column from another process finds its names

    def check_rows(self, rows: Iterable[tuple[int, int]], size: int, name: str) -> list[int]:
        """Check one function's rows. Return them for the encoder, flat: offset, operation, offset, ..."""
        flat: list[int] = []
        known, misaligned = self._instruction_of_op, self._misaligned
        previous = depth = 0
        is_relative = False
        row: Any = rows
        try:
            for row in rows:
                offset, op = row
                if offset & misaligned or offset < previous or offset > size:
                    raise self._misplaced(offset, previous, size)
                if op not in known:
                    if op == _REMEMBER:
                        depth += 1
                    elif op == _RESTORE:
                        depth -= 1
                        if depth < 0:
                            raise _Refusal("nothing is remembered", "put cfi.remember_state() before it")
                    elif _role_of(op)[0] in ("adjust", "relative"):
                        is_relative = True
                    else:
                        self.instruction(op)
                previous = offset
                flat.append(offset)
                flat.append(op)
        except _Refusal as refusal:
            raise _row_error(name, offset, op, refusal) from None
        except (TypeError, ValueError):
            raise UsageError(Diagnostic(_place(name), f"{row!r} is no unwind row", _ROW_SHAPE)) from None
        if size > MAX_FUNCTION_SIZE:
            raise UsageError(Diagnostic(_place(name), f"{size} bytes are more than a record covers: 2 GiB"))
        if is_relative:
            self._make_absolute(flat, name)
        return flat

    def check_columns(self, size: Ints, row_count: Ints, offset: Ints, op: Ints, name_of: Callable[[int], str]) -> Ints:
        """Check many functions' rows, which lie end to end. Return the operations for the encoder.

        Functions that look wrong, or use operations relative to the CFA, go through `check_rows`.
        """
        bounds = bounds_of(row_count)
        suspects = where(size > MAX_FUNCTION_SIZE)
        if len(op):
            rows = where(self._flag_rows(size, bounds, offset, op))
            suspects = distinct(np.concatenate([suspects, bounds.searchsorted(rows, "right") - 1]))
        if len(suspects):
            op = op.copy()
        for function in suspects.tolist():
            part = slice(bounds[function], bounds[function + 1])
            pairs = zip(offset[part].tolist(), op[part].tolist(), strict=True)
            op[part] = self.check_rows(pairs, int(size[function]), name_of(function))[1::2]
        return op

    def instruction(self, op: int) -> bytes:
        """Return the bytes of an operation that a check has returned."""
        encoded = self._instruction_of_op.get(op)
        if encoded is None:
            encoded = self._encode(op)
            if len(self._instruction_of_op) >= _MAX_KNOWN:
                self._instruction_of_op.clear()
            if op not in (_REMEMBER, _RESTORE):
                self._instruction_of_op[op] = encoded
        return encoded

    def _flag_rows(self, size: Ints, bounds: Ints, offset: Ints, op: Ints) -> Mask:
        has_rows = bounds[1:] > bounds[:-1]
        first, last = bounds[:-1][has_rows], bounds[1:][has_rows] - 1
        is_suspect = np.empty(len(offset), np.bool_)
        np.less(offset[1:], offset[:-1], out=is_suspect[1:])
        is_suspect[first] = offset[first] < 0
        is_suspect[last] |= offset[last] > size[has_rows]
        if int(np.bitwise_or.reduce(offset)) & self._misaligned:
            is_suspect |= offset & self._misaligned != 0
        values = distinct(op).tolist()
        if unusable := [value for value in values if not self._is_encodable(value)]:
            is_suspect |= is_among(op, np.array(unusable))
        if _RESTORE in values:
            stack_rows = where((op == _REMEMBER) | (op == _RESTORE))
            depth = bounds_of(np.where(op[stack_rows] == _REMEMBER, 1, -1))
            function_start = bounds[bounds.searchsorted(stack_rows, "right") - 1]
            is_suspect[stack_rows] |= depth[1:] < depth[stack_rows.searchsorted(function_start)]
        return is_suspect

    def _is_encodable(self, op: int) -> bool:
        try:
            self.instruction(op)
        except _Refusal:
            return False
        return True

    def _misplaced(self, offset: int, previous: int, size: int) -> _Refusal:
        if not 0 <= offset <= size:
            return _Refusal(f"the function has {size} bytes", "count offsets from the function's start")
        if offset < previous:
            return _Refusal(f"it follows a row at offset {previous}", "give rows by rising offset")
        return _Refusal(f"{self.target.name} instructions start at multiples of {self._misaligned + 1}")

    def _make_absolute(self, flat: list[int], name: str) -> None:
        """Replace the operations that count from the CFA's present offset, as an assembler does."""
        cfa_offset, remembered = self._entry_offset, []
        for position in range(1, len(flat), 2):
            op = flat[position]
            role, register, number = _role_of(op)
            if role == "set":
                cfa_offset = number
            elif role == "push":
                remembered.append(cfa_offset)
            elif role == "pop":
                cfa_offset = remembered.pop()
            elif role:
                try:
                    if cfa_offset is None:
                        raise _Refusal("the CFA is an expression here", "put cfi.def_cfa() before it")
                    if role == "adjust":
                        cfa_offset += number
                        flat[position] = cfi.def_cfa_offset(cfa_offset)
                    else:
                        flat[position] = cfi.offset(register, number - cfa_offset)
                    self.instruction(flat[position])
                except _Refusal as refusal:
                    raise _row_error(name, flat[position - 1], op, refusal) from None

    def _encode(self, op: int) -> bytes:
        match unpack(index(op)):
            case Kind.DEF_CFA, (register, offset):
                return self._with_cfa_offset(dw.DEF_CFA, dw.DEF_CFA_SF, self._operand(register), offset)
            case Kind.DEF_CFA_OFFSET, (offset,):
                return self._with_cfa_offset(dw.DEF_CFA_OFFSET, dw.DEF_CFA_OFFSET_SF, b"", offset)
            case Kind.OFFSET, (register, offset):
                slot = self._factored(offset)
                if slot < 0:
                    return b"%c" % dw.OFFSET_EXTENDED_SF + self._operand(register) + sleb128(slot)
                return self._shortest(dw.OFFSET, dw.OFFSET_EXTENDED, register) + uleb128(slot)
            case Kind.VAL_OFFSET, (register, offset):
                slot = self._factored(offset)
                opcode, encode = (dw.VAL_OFFSET_SF, sleb128) if slot < 0 else (dw.VAL_OFFSET, uleb128)
                return b"%c" % opcode + self._operand(register) + encode(slot)
            case Kind.RESTORE, (register,):
                return self._shortest(dw.RESTORE, dw.RESTORE_EXTENDED, register)
            case Kind.NEGATE_RA_STATE | Kind.B_KEY_FRAME, _ if not self._unwinding.signs_return_address:
                raise _Refusal(f"{self.target.name} does not sign return addresses")
            case Kind.B_KEY_FRAME, _:
                return b""  # the CIE says it
            case Kind.GNU_ARGS_SIZE, (size,):
                if size < 0:
                    raise _Refusal("a size cannot be negative")
                return b"%c" % dw.GNU_ARGS_SIZE + uleb128(size)
            case kind, arguments if kind not in _RELATIVE:
                return b"%c" % getattr(dw, kind.name) + b"".join(map(self._operand, arguments))
        raise _Refusal(_FOREIGN, _ROW_SHAPE)

    def _with_cfa_offset(self, opcode: int, signed_opcode: int, register: bytes, offset: int) -> bytes:
        if offset < 0:
            return b"%c" % signed_opcode + register + sleb128(self._factored(offset))
        return b"%c" % opcode + register + uleb128(offset)

    def _shortest(self, opcode: int, extended_opcode: int, register: Register) -> bytes:
        number = self._number(register)
        if number <= dw.INLINE_MASK:
            return b"%c" % (opcode | number)
        return b"%c" % extended_opcode + uleb128(number)

    def _operand(self, argument: Register | bytes) -> bytes:
        if isinstance(argument, bytes):
            return uleb128(len(argument)) + argument
        return uleb128(self._number(argument))

    def _factored(self, offset: int) -> int:
        slot, rest = divmod(offset, self._unwinding.data_factor)
        if rest:
            raise _Refusal(f"{offset} from the CFA is no multiple of {abs(self._unwinding.data_factor)}")
        return slot

    def _number(self, register: Register) -> int:
        names = self._unwinding.register_names
        number = self._unwinding.registers.get(register) if isinstance(register, str) else register
        if number is None or number not in names:
            some = ", ".join(list(names.values())[:8])
            raise _Refusal(f"{self.target.name} has no register {register!r}", f"its registers are {some}, ...")
        return number


@lru_cache(maxsize=8)
def rules_of(target: Target) -> FrameRules:
    """Return a target's rules."""
    return FrameRules(target)


@lru_cache(maxsize=4096)
def _role_of(op: int) -> tuple[str, Any, Any]:
    """Return what an operation does with the CFA's offset, if anything, its register and its number."""
    match unpack(index(op)):
        case Kind.DEF_CFA | Kind.DEF_CFA_OFFSET, arguments:
            return "set", None, arguments[-1]
        case Kind.DEF_CFA_EXPRESSION, _:
            return "set", None, None
        case Kind.REMEMBER_STATE | Kind.RESTORE_STATE as kind, _:
            return "push" if kind is Kind.REMEMBER_STATE else "pop", None, None
        case Kind.ADJUST_CFA_OFFSET, (change,):
            return "adjust", None, change
        case Kind.REL_OFFSET, (register, distance):
            return "relative", register, distance
        case None:
            raise _Refusal(_FOREIGN, _ROW_SHAPE)
    return "", None, None


def _place(name: str) -> str:
    return f"function '{name}'"


def _row_error(name: str, offset: int, op: Any, refusal: _Refusal) -> UsageError:
    what, *hint = refusal.args
    shown = Op(op) if hasattr(op, "__index__") and unpack(index(op)) else op
    return UsageError(Diagnostic(_place(name), f"unwind row ({offset}, {shown!r}): {what}", "".join(hint)))
