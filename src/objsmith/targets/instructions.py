"""What a machine tells of its instructions: their sizes and fields, and what they do to the stack.

An instruction is decoded in two steps. Its *layout* gives its size and its field; tables find that for all
instructions at once. Its *key* is the instruction without that field, and stands for a *form*, which says what
it does. A program has few distinct keys, so plain Python works out the form of each, once.
"""

from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from objsmith.columns.arrays import NONE, Bytes, Ints
from objsmith.frozen import Frozen

SCRATCH = 127  # no register has this DWARF number: it holds a value between two effects of one instruction
ANY_SIZE = 1 << 30  # of a store whose size depends on the processor


class Flow(IntEnum):
    """Where control goes after an instruction."""

    NEXT = 0
    PADDING = 1  # as NEXT, for what assemblers fill gaps with
    CALL = 2
    INDIRECT_CALL = 3
    BRANCH = 4  # a conditional jump
    JUMP = 5
    INDIRECT_JUMP = 6
    RETURN = 7
    TRAP = 8
    UNKNOWN = 9  # not in the tables, or cut short
    DATA = 10  # a jump table between instructions


class Field(IntEnum):
    """What an instruction's first field holds."""

    NONE = 0
    IMMEDIATE = 1
    DISPLACEMENT = 2  # part of a memory address
    PC_RELATIVE = 3  # the distance to an address that is computed, read or written
    BRANCH = 4  # the distance to where a call or jump goes


class Action(IntEnum):
    """The few operations that can move a stack pointer, or save and restore a register."""

    ADD = 0  # register = source + amount
    CONSTANT = 1  # register = amount
    INSERT = 2  # the 16 bits of register from bit `other` on = amount
    ADD_REGISTER = 3  # register = source + the register `other`
    SUBTRACT_REGISTER = 4  # register = source - the register `other`
    STORE = 5  # `other` bytes at source + amount = register; NONE stores some other value
    LOAD = 6  # register = what is at source + amount
    COMPARE = 7  # the flags say whether register = source
    JUMP_IF_EQUAL = 8
    JUMP_IF_UNEQUAL = 9
    SIGN = 10  # the return address gets a signature, with the `Key` in `other`
    AUTHENTICATE = 11  # and loses it
    FILL = 12  # stores `other` bytes at source, and after those, as many times as register says
    LOWER = 13  # register = at most what it was, as when it is aligned


class Key(IntEnum):
    """What a return address is signed with."""

    UNSIGNED = 0
    A = 1
    B = 2


class Effect(NamedTuple):
    """One action of an instruction. Its amount is `offset + (field & mask) * scale`; registers are DWARF numbers."""

    action: Action
    register: int = NONE
    source: int = NONE
    offset: int = 0
    scale: int = 0
    mask: int = -1
    other: int = NONE


class Form(NamedTuple):
    """What the instructions with one key do."""

    name: str = ""  # for messages; most forms that leave the stack alone have none
    flow: Flow = Flow.NEXT
    effects: tuple[Effect, ...] = ()
    overwritten: tuple[int, ...] = ()  # the registers that then hold a value which no effect describes
    uses_slot: bool = False  # it jumps through a pointer at a fixed place, as a tail call does and no jump table
    is_idle_with_zero: bool = False  # it changes nothing if its immediate is zero, as `or [rsp], 0` does


UNKNOWN = Form(flow=Flow.UNKNOWN)


class Layout(NamedTuple):
    """Where an instruction's parts lie. Offsets count from its first byte."""

    size: int
    key_bits: int  # a mask over the 8 bytes at `key_offset`; the key has ones in place of the other bits
    key_offset: int = 0
    field: Field = Field.NONE
    field_offset: int = 0
    field_low: int = 0  # the field's lowest bit, in the 4 bytes at `field_offset`
    field_bits: int = 0
    immediate_size: int = 0  # of a second field, which follows a displacement


class Layouts(Frozen):
    """All layouts of a machine, as columns."""

    size: Bytes
    key_offset: Ints
    key_filler: Ints
    field: Bytes
    field_offset: Ints
    field_size: Ints
    immediate_size: Ints
    left_shift: Ints  # shifting 32 bits left and then right by these two leaves the field, with its sign
    right_shift: Ints

    @classmethod
    def of(cls, layouts: Iterable[Layout], choice: Ints | slice = slice(None)) -> "Layouts":
        """Return the columns of `layouts`, or of those that `choice` picks."""
        rows = np.array(list(layouts), np.int64)[choice]
        size, key_bits, key_offset, field, field_offset, low, bits, immediate_size = rows.T.copy()
        left, right = np.maximum(32 - low - bits, 0).astype(np.int32), np.maximum(32 - bits, 0).astype(np.int32)
        size, field = size.astype(np.uint8), field.astype(np.uint8)
        return cls(size, key_offset, ~key_bits, field, field_offset, bits // 8, immediate_size, left, right)


class InstructionSet(Frozen):
    """A machine's tables. Registers are DWARF numbers."""

    layouts: Layouts
    # Given code that has 32 more bytes after it, and its size: the layout at each place where an instruction can start.
    find_layouts: Callable[[Bytes, int], Ints]
    form_of_key: Callable[[int], Form]
    # Given a whole instruction: whether it may leave the register that it writes as it was, as `rol rbx, 64` does.
    may_keep_value: Callable[[bytes], bool]
    fixed_size: int | None  # if all instructions have one size, distances count in that unit and from their start
    general_registers: range
    stack_pointer: int
    frame_pointer: int
    return_address_size: int  # the bytes that a call pushes; 0 if it writes the return address to a register
    saved_vector_size: int  # how many bytes of a callee-saved vector register are preserved
    call_alignment: int = 16  # of the stack pointer, before a call
