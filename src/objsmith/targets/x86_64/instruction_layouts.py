"""The size and fields of x86-64 instructions, found by a state machine that reads them a byte at a time.

An instruction is prefixes, an opcode, perhaps a ModRM and a SIB byte (together its *head*), then a displacement
and an immediate (its *tail*). The head decides the tail. The machine starts at every byte of the code at once,
since where instructions start is not known until their sizes are.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from objsmith.columns.arrays import Bytes, Column, Ints, where
from objsmith.targets.instructions import Field, Layout, Layouts

_MAX_SIZE = 15
_DENSE_STEPS = 4  # nearly all heads end within this many bytes
_PLAIN_SIBS = (0x24, 0x25, 0x64, 0x65, 0xA4, 0xA5, 0xE4, 0xE5)  # those of rsp or rbp, without an index

# What follows each opcode, laid out as the opcode maps in Intel's manual are.
#   .  nothing      m  ModRM         b w d  an immediate of 1, 2 or 4 bytes       z  of 2 or 4      v  of 2, 4 or 8
#   j  rel8         J  rel32         o  an absolute address     e  as `enter`     t  the immediate is `test`'s alone
#   p  a prefix or an escape         x  no instruction that we know
_ONE_BYTE = """
    m  m  m  m  b  z  x  x  m  m  m  m  b  z  x  p
    m  m  m  m  b  z  x  x  m  m  m  m  b  z  x  x
    m  m  m  m  b  z  p  x  m  m  m  m  b  z  p  x
    m  m  m  m  b  z  p  x  m  m  m  m  b  z  p  x
    p  p  p  p  p  p  p  p  p  p  p  p  p  p  p  p
    .  .  .  .  .  .  .  .  .  .  .  .  .  .  .  .
    x  x  p  m  p  p  p  p  z  mz b  mb .  .  .  .
    j  j  j  j  j  j  j  j  j  j  j  j  j  j  j  j
    mb mz x  mb m  m  m  m  m  m  m  m  m  m  m  p
    .  .  .  .  .  .  .  .  .  .  x  .  .  .  .  .
    o  o  o  o  .  .  .  .  b  z  .  .  .  .  .  .
    b  b  b  b  b  b  b  b  v  v  v  v  v  v  v  v
    mb mb w  .  p  p  mb mz e  .  w  .  .  b  x  .
    m  m  m  m  x  x  x  .  m  m  m  m  m  m  m  m
    j  j  j  j  b  b  b  b  J  J  x  j  .  .  .  .
    p  .  p  p  .  .  tb tz .  .  .  .  .  .  m  m
"""
_AFTER_0F = """
    m  m  m  m  x  .  .  .  .  .  x  .  x  m  .  mb
    m  m  m  m  m  m  m  m  m  m  m  m  m  m  m  m
    x  x  x  x  x  x  x  x  m  m  m  m  m  m  m  m
    .  .  .  .  .  .  x  .  p  x  p  x  x  x  x  x
    m  m  m  m  m  m  m  m  m  m  m  m  m  m  m  m
    m  m  m  m  m  m  m  m  m  m  m  m  m  m  m  m
    m  m  m  m  m  m  m  m  m  m  m  m  m  m  m  m
    mb mb mb mb m  m  m  .  x  m  x  x  m  m  m  m
    J  J  J  J  J  J  J  J  J  J  J  J  J  J  J  J
    m  m  m  m  m  m  m  m  m  m  m  m  m  m  m  m
    .  .  .  m  mb m  m  m  .  .  .  m  mb m  m  m
    m  m  m  m  m  m  m  m  m  m  mb m  m  m  m  m
    m  m  mb m  mb mb mb m  .  .  .  .  .  .  .  .
    m  m  m  m  m  m  m  m  m  m  m  m  m  m  m  m
    m  m  m  m  m  m  m  m  m  m  m  m  m  m  m  m
    m  m  m  m  m  m  m  m  m  m  m  m  m  m  m  m
"""
_OPERANDS_OF_MAP = {
    "one byte": _ONE_BYTE.split(),
    "0f": _AFTER_0F.split(),
    "vector 0f": [text if text == "mb" or code == 0x77 else "m" for code, text in enumerate(_AFTER_0F.split())],
    "all m": ["m"] * 256,
    "all mb": ["mb"] * 256,
    "all md": ["md"] * 256,
}
# By the map's number in a VEX or EVEX prefix, and in AMD's XOP prefix.
_VECTOR_MAPS = {1: "vector 0f", 2: "all m", 3: "all mb", 5: "all m", 6: "all m"}
_XOP_MAPS = {8: "all mb", 9: "all m", 10: "all md"}


class _Tail(NamedTuple):
    """A last state: what follows a whole head."""

    field: Field = Field.NONE
    field_size: int = 0
    immediate_size: int = 0
    ignored: int = 0  # bytes at the head's end that are left out of the key: a SIB byte not in _PLAIN_SIBS


_INVALID = _Tail(ignored=_MAX_SIZE)


class _State(NamedTuple):
    """What the next byte is, and what the bytes so far say about the rest."""

    expects: str
    map: str = "one byte"
    skips: int = 0  # bytes of a vector prefix that are still to come
    is_short: bool = False  # there was an operand-size prefix
    is_wide: bool = False  # there was REX.W
    has_short_address: bool = False
    immediate_size: int = 0
    mod: int = 0


def _after_opcode(state: _State, byte: int) -> _State | _Tail:
    operands = _OPERANDS_OF_MAP[state.map][byte]
    if operands == "p":
        return _after_prefix(state, byte)
    usual = 2 if state.is_short and not state.is_wide else 4
    size = {"b": 1, "w": 2, "e": 3, "d": 4, "z": usual, "v": 8 if state.is_wide else usual}.get(operands[-1], 0)
    if operands[0] in "mt":
        return _State("modrm" if operands[0] == "m" else "modrm of test", immediate_size=size)
    if operands == "x" or (operands == "J" and usual == 2):  # Intel and AMD read a short rel32 differently
        return _INVALID
    if operands in "jJ":
        return _Tail(Field.BRANCH, 1 if operands == "j" else 4)
    if operands == "o":
        return _Tail(Field.DISPLACEMENT, 4 if state.has_short_address else 8)
    return _with_immediate(Field.NONE, 0, size)


def _after_prefix(state: _State, byte: int) -> _State:
    if state.map == "0f":
        return _State("opcode", "all m" if byte == 0x38 else "all mb")
    if byte == 0x0F:
        return _State("opcode", "0f", is_short=state.is_short and not state.is_wide)
    if byte == 0xC5:
        return _State("prefix", "vector 0f")
    if byte in (0xC4, 0x62, 0x8F):
        return _State("map or modrm" if byte == 0x8F else "map", skips=int(byte == 0x62))
    is_short, has_short_address = state.is_short or byte == 0x66, state.has_short_address or byte == 0x67
    return _State("opcode", is_short=is_short, is_wide=0x48 <= byte <= 0x4F, has_short_address=has_short_address)


def _after_modrm(byte: int, immediate_size: int) -> _State | _Tail:
    mod, rm = byte >> 6, byte & 7
    if mod < 3 and rm == 4:
        return _State("sib", immediate_size=immediate_size, mod=mod)
    if mod == 0 and rm == 5:
        return _Tail(Field.PC_RELATIVE, 4, immediate_size)
    return _with_immediate(Field.DISPLACEMENT, (0, 1, 4, 0)[mod], immediate_size)


def _with_immediate(field: Field, size: int, immediate_size: int, ignored: int = 0) -> _Tail:
    if size:
        return _Tail(field, size, immediate_size, ignored)
    return _Tail(Field.IMMEDIATE if immediate_size else Field.NONE, immediate_size, 0, ignored)


def _after(state: _State, byte: int) -> _State | _Tail:
    """Return the state that a byte leads to."""
    match state.expects:
        case "opcode":
            return _after_opcode(state, byte)
        case "prefix":
            return _State("prefix" if state.skips else "opcode", state.map)
        case "map":
            name = _VECTOR_MAPS.get(byte & (0x0F if state.skips else 0x1F))
            return _State("prefix", name, state.skips) if name else _INVALID
        case "map or modrm" if byte & 0x1F in _XOP_MAPS:
            return _State("prefix", _XOP_MAPS[byte & 0x1F])
        case "sib":
            size = (4 if byte & 7 == 5 else 0, 1, 4)[state.mod]
            return _with_immediate(Field.DISPLACEMENT, size, state.immediate_size, int(byte not in _PLAIN_SIBS))
        case "modrm of test" if byte & 0x30:
            return _after_modrm(byte, 0)
    return _after_modrm(byte, state.immediate_size)


@cache
def _representatives(expects: str, opcode_map: str) -> list[int]:
    """Return for each byte the first that leads to the same state, which saves most of the work of making the table."""
    if expects == "opcode":
        operands = _OPERANDS_OF_MAP[opcode_map]
        return [byte if text == "p" else operands.index(text) for byte, text in enumerate(operands)]
    if expects == "sib":
        return [byte if byte in _PLAIN_SIBS else 5 * (byte & 7 == 5) for byte in range(256)]
    bits = {"prefix": 0, "map": 0x1F, "modrm": 0xC7}.get(expects, 0xFF)
    return [byte & bits for byte in range(256)]


def _layout(head: int, tail: _Tail) -> Layout:
    size, key_size = head + tail.field_size + tail.immediate_size, head - tail.ignored
    if key_size <= 0 or size > _MAX_SIZE:
        return Layout(1, 0)  # a key of all ones is no instruction
    key_bits = -1 if key_size >= 8 else (1 << 8 * key_size) - 1
    return Layout(size, key_bits, max(key_size - 8, 0), tail.field, head, 0, 8 * tail.field_size, tail.immediate_size)


class LayoutFinder:
    """The state machine, as tables. A last state is the number of a layout: of a tail and the size of its head."""

    def __init__(self) -> None:
        states, tails = [_State("opcode")], [_INVALID]
        number_of: dict[_State | _Tail, int] = {states[0]: 0, _INVALID: ~0}
        rows = []
        for state in states:  # the list grows as states are found
            representatives = _representatives(state.expects, state.map)
            following = {byte: _after(state, byte) for byte in dict.fromkeys(representatives)}
            for new in dict.fromkeys(following.values()):
                if new in number_of:
                    continue
                if isinstance(new, _Tail):
                    number_of[new] = ~len(tails)
                    tails.append(new)
                else:
                    number_of[new] = len(states)
                    states.append(new)
            numbers = {byte: number_of[new] for byte, new in following.items()}
            rows.append([numbers[byte] for byte in representatives])
        self._transitions = np.array(rows, np.int16)  # by state and byte; a tail's number is inverted
        self._first_layout, self._tail_count = len(states), len(tails)
        layouts = [_layout(head, tail) for head in range(1, _MAX_SIZE + 1) for tail in tails]
        self.layouts = Layouts.of([Layout(1, 0)] * len(states) + layouts)
        self._dense = [self._dense_table(step) for step in range(_DENSE_STEPS)]
        self._after_two_bytes = self._dense[1][self._dense[0][:256] + np.arange(256)[:, None]].ravel()

    def _states(self, step: int, transitions: Ints) -> Ints:
        """Return the states that some transitions lead to, if they read the byte at offset `step`."""
        return np.where(transitions < 0, self._first_layout + step * self._tail_count + ~transitions, transitions)

    def _dense_table(self, step: int) -> Column:
        """Return what follows at `state * 256 + byte`, times 256 too. A head that has ended stays as it is."""
        ended = np.arange(self._first_layout, self._first_layout + step * self._tail_count).repeat(256)
        return np.concatenate([self._states(step, self._transitions).ravel(), ended]).astype(np.uint16) << 8

    def __call__(self, code: Bytes, size: int) -> Ints:
        """Return the layout of an instruction that starts at each byte."""
        state = self._after_two_bytes.take(np.ndarray((size,), "<u2", code, 0, (1,)), mode="wrap")
        for step in range(2, _DENSE_STEPS):
            state += code[step : step + size]
            state = self._dense[step].take(state, mode="wrap")
        state >>= 8
        unfinished = where(state < self._first_layout)
        for step in range(_DENSE_STEPS, _MAX_SIZE):
            if not len(unfinished):
                break
            following = self._states(step, self._transitions[state[unfinished], code[step:][unfinished]])
            state[unfinished] = following
            unfinished = unfinished[following < self._first_layout]
        layouts: Ints = state.view(np.int16)
        return layouts
