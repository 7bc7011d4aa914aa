"""Number the forms that a target's instructions take, as they are met, and sum each up in a few bits."""

import os
from functools import lru_cache
from threading import Lock
from typing import NamedTuple

import numpy as np

from objsmith.columns.arrays import NONE, Ints, where
from objsmith.targets.instructions import ANY_SIZE, UNKNOWN, Action, Effect, Flow, Form, InstructionSet
from objsmith.targets.model import Target

# An instruction's traits. Those of a stretch of code are the union of its instructions'.
IS_CODE = 1  # neither padding nor data
CALLS = 2
RETURNS = 4
JUMPS_INDIRECTLY = 8
LEAVES = 16  # it jumps or branches out of its function
IS_UNUSUAL = 32  # an outline of the function would not do it justice
STOPS = 64  # control does not go on to the next instruction
IS_EVENT = 128  # it builds or takes down the frame
RELOADS = 256  # it loads a preserved register through the frame pointer, which is an event only near that pointer
STORES = 512  # it has a `Store`
SETS_FRAME_POINTER = 1024  # from the stack pointer
OVERWRITES_SCRATCH = 2048  # it may overwrite any register that need not be preserved
_FIRST_REGISTER_BIT, _LAST_BIT = 12, 30  # one for each preserved register that it overwrites
OVERWRITES_PRESERVED = -1 << _FIRST_REGISTER_BIT  # all of those bits
OVERWRITES = OVERWRITES_SCRATCH | OVERWRITES_PRESERVED

_TRAITS_OF_FLOW = {
    Flow.NEXT: IS_CODE,
    Flow.PADDING: 0,
    Flow.CALL: IS_CODE | CALLS | OVERWRITES_SCRATCH,
    Flow.INDIRECT_CALL: IS_CODE | CALLS | OVERWRITES_SCRATCH,
    Flow.BRANCH: IS_CODE,
    Flow.JUMP: IS_CODE | STOPS,
    Flow.INDIRECT_JUMP: IS_CODE | STOPS | JUMPS_INDIRECTLY,
    Flow.RETURN: IS_CODE | STOPS | RETURNS,
    Flow.TRAP: IS_CODE | STOPS,
    Flow.UNKNOWN: IS_CODE | STOPS | IS_UNUSUAL,
    Flow.DATA: STOPS | IS_UNUSUAL,
}
PLAIN_FORM, UNKNOWN_FORM, DATA_FORM, PUSH_FORM = range(4)

_READING = (Action.STORE, Action.FILL, Action.COMPARE)  # these leave their register alone
_CACHE_BITS = range(14, 19)  # it grows with the number of keys, to stay nearly empty
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_FEW_KEYS = 100  # up to here, a dictionary is faster than the fixed cost of the cache
_MAX_KEYS = 1 << 19
_LEARNING = Lock()
if hasattr(os, "register_at_fork"):  # a child must not inherit tables that another thread is in the middle of changing
    os.register_at_fork(before=_LEARNING.acquire, after_in_parent=_LEARNING.release, after_in_child=_LEARNING.release)


class Store(NamedTuple):
    """Where an instruction stores: `size` bytes at `base + offset + (operand & mask) * scale`.

    One that takes an address on the stack counts as storing a byte there. Setting the frame pointer has a negative
    size, and so hits nothing; it places later stores where the outline has lost that pointer's value.
    """

    base: int
    offset: int
    scale: int
    mask: int
    size: int
    pointer: int = NONE  # the register that gets the address


class Forms:
    """One target's forms. Get them from `forms_of`, which shares what they have learnt."""

    def __init__(self, target: Target) -> None:
        assert target.instructions
        self.target = target
        self.machine: InstructionSet = target.instructions()
        self.return_address = target.unwinding.return_column
        # The registers whose values the caller gets back, the return address among them.
        self.preserved = (*sorted(target.convention.callee_saved if target.convention else ()), self.return_address)
        # Sharing the last bit makes an outline less exact, and never wrong.
        bits = enumerate((self.return_address, *self.preserved[:-1]), _FIRST_REGISTER_BIT)
        self.bit_of_register = {register: 1 << min(bit, _LAST_BIT) for bit, register in bits}
        self.all: list[Form] = []
        self.flow = np.zeros(256, np.uint8)  # by number, with room to grow
        self.traits = np.zeros(256, np.int32)
        self.store = np.zeros((256, len(Store._fields)), np.int32)
        self._number_of_form: dict[Form, int] = {}
        self._number_of_key: dict[int, int] = {}
        stack, size = self.machine.stack_pointer, self.machine.return_address_size
        push = Effect(Action.STORE, NONE, stack, -size, other=size), Effect(Action.ADD, stack, stack, -size)
        for form in (Form(), UNKNOWN, Form("data", Flow.DATA), Form("call", effects=push)):
            self._add(form)
        self._cache = np.zeros((0, 2), np.int64)  # a key and its form's number in each row, by the key's hash

    def numbers(self, keys: Ints) -> Ints:
        """Return the number of each key's form."""
        with _LEARNING:
            if len(keys) <= _FEW_KEYS:
                return self._look_up(keys)
            bits = min(max(len(self._number_of_key).bit_length() + 4, _CACHE_BITS[0]), _CACHE_BITS[-1])
            if len(self._cache) != 1 << bits:  # a key of all ones is no instruction
                self._cache = np.tile(np.array([-1, UNKNOWN_FORM]), (1 << bits, 1))
            slot = keys.view(np.uint64) * _MULTIPLIER
            slot >>= np.uint64(64 - bits)
            cached = self._cache.take(slot.view(np.int64), axis=0)
            numbers = cached[:, 1].astype(np.int32)
            missed = where(cached[:, 0] != keys)
            if len(missed):
                numbers[missed] = self._look_up(keys[missed])
                self._cache[slot[missed]] = np.column_stack([keys[missed], numbers[missed]])
            return numbers

    def _look_up(self, keys: Ints) -> Ints:
        known, wanted = self._number_of_key, keys.tolist()
        if len(known) > _MAX_KEYS:
            known.clear()
        for key in set(wanted).difference(known):
            form = self.machine.form_of_key(key)
            number = self._number_of_form.get(form)
            known[key] = self._add(form) if number is None else number
        return np.fromiter(map(known.__getitem__, wanted), np.int32, len(wanted))

    def _add(self, form: Form) -> int:
        number = self._number_of_form[form] = len(self.all)
        if number == len(self.flow):
            self.flow, self.traits = np.tile(self.flow, 2), np.tile(self.traits, 2)
            self.store = np.tile(self.store, (2, 1))
        self.flow[number], self.traits[number] = form.flow, self._traits(form)
        traits = self.traits[number]
        if (traits & SETS_FRAME_POINTER or not traits & IS_EVENT) and (store := self._store(form)):
            self.store[number] = store._replace(size=-ANY_SIZE) if traits & IS_EVENT else store
            self.traits[number] |= STORES
        self.all.append(form)
        return number

    def _store(self, form: Form) -> Store | None:
        size = sum(effect.other for effect in form.effects if effect.action is Action.STORE)
        for action, register, source, offset, scale, mask, _ in form.effects:
            if action is Action.STORE or action is Action.FILL:
                return Store(source, offset, scale, mask, size or ANY_SIZE)
            if action is Action.ADD and source in (self.machine.stack_pointer, self.machine.frame_pointer):
                return Store(source, offset, scale, mask, 1, register)
        return None

    def _traits(self, form: Form) -> int:
        traits, machine = _TRAITS_OF_FLOW[form.flow], self.machine
        if form.uses_slot:
            return traits ^ JUMPS_INDIRECTLY | LEAVES
        written = written_registers(form)
        if traits & CALLS and not machine.return_address_size:
            written.append(self.return_address)
        if (Action.ADD, machine.frame_pointer, machine.stack_pointer) in [effect[:3] for effect in form.effects]:
            return traits | IS_EVENT | SETS_FRAME_POINTER
        if machine.stack_pointer in written:
            return traits | IS_EVENT
        for action, register, source, *_ in form.effects:
            if action is Action.LOAD or action is Action.STORE:
                # Where calls push, so do prologues, and a move to or from the stack is nearly always a spill.
                is_on_stack = source == machine.stack_pointer and not machine.return_address_size
                is_event = is_on_stack and register in self.bit_of_register
                if action is Action.LOAD and source == machine.frame_pointer and register in self.bit_of_register:
                    traits |= RELOADS
            else:
                is_event = action is Action.SIGN or action is Action.AUTHENTICATE
            if is_event:
                return traits | IS_EVENT
        for register in written:
            traits |= self.bit_of_register.get(register, 0)
        return traits


def written_registers(form: Form) -> list[int]:
    """Return the registers that an instruction may change."""
    changed = [effect.register for effect in form.effects if effect.register != NONE and effect.action not in _READING]
    return [*changed, *form.overwritten]


@lru_cache(maxsize=8)
def forms_of(target: Target) -> Forms:
    """Return the forms of a target that has instruction tables."""
    return Forms(target)
