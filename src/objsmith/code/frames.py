"""What is known of the registers and the stack before an instruction, and how an instruction changes that.

A value is known only as an offset from a base: from the CFA, say, or as what a register held on entry. Nothing
else is tracked, so most instructions change nothing. Functions build their frames in few ways, so equal frames
are one object, and each change to one is worked out once.
"""

from collections import defaultdict
from functools import lru_cache, reduce
from operator import or_
from weakref import WeakValueDictionary

from objsmith.code.forms import CALLS, OVERWRITES, OVERWRITES_SCRATCH, Forms, written_registers
from objsmith.columns.arrays import NONE
from objsmith.dwarf.frame_program import RegisterNames
from objsmith.targets.instructions import Action, Form, Key

# A value is its base plus an offset. Constants have the base 0.
_BASE_BITS = 48
CFA = 1 << _BASE_BITS  # the caller's stack pointer, before the call
MOVED = 2 << _BASE_BITS  # the stack pointer after it moved by an unknown amount, as in alloca or a realignment
_FIRST_ENTRY_VALUE = 3 << _BASE_BITS
_MAX_CONSTANT = 1 << 32
_NEAR_CFA = range(CFA - 2 * _MAX_CONSTANT, CFA + 2 * _MAX_CONSTANT)  # a quick test for that base
_SLOT_SIZE = 8
_MAX_SLOTS = 64  # keeps a frame small, whatever the code does
CACHE_SIZE = 1 << 16

# A member of an enum is slow to look up.
_ADD, _STORE, _FILL, _LOAD = Action.ADD, Action.STORE, Action.FILL, Action.LOAD


def entry_value(register: int) -> int:
    """Return the value that stands for what a register held on entry."""
    return _FIRST_ENTRY_VALUE + (register << _BASE_BITS)


def base_of(value: int | None) -> int | None:
    """Return a value without its offset."""
    return None if value is None else (value + (CFA >> 1)) >> _BASE_BITS << _BASE_BITS


class Frame:
    """What is known at one place. It never changes."""

    values: dict[int, int]  # by register
    slots: dict[int, int]  # by address
    saved: dict[int, int]  # by preserved register: the slot that it went to, until it is loaded from there
    key: int | None  # the `Key` that the return address is signed with; None if no rule can say
    compared: int  # the register that the stack pointer has just been compared with, or NONE
    ceiling: int  # the most that the stack pointer can be once it is realigned or paths differ in depth; 0 after alloca
    # Worked out from those.
    depth: int  # how far the stack pointer is below the CFA, or NONE
    has_frame_pointer: bool  # that register points at its own saved value, or the stack pointer has no depth
    fault: str  # why no unwind rules can describe this frame, if they cannot
    is_as_on_entry: bool  # the function could return now
    changed_saves: int  # a bit for each saved register that has since been changed
    exposed: int  # the traits of the code that would change this frame
    idle_saves: int  # the traits that overwrite the saved registers which have not been changed yet

    def registers_from(self, base: int) -> list[int]:
        """Return the registers whose values count from a base."""
        low, high = base - 2 * _MAX_CONSTANT, base + 2 * _MAX_CONSTANT
        return sorted([register for register, value in self.values.items() if low <= value < high])

    def slots_with_cfa(self) -> list[int]:
        """Return the slots from which the CFA can be worked out."""
        return sorted(address for address, value in self.slots.items() if base_of(value) == CFA)

    def copies_of(self, register: int, stack_pointer: int) -> tuple[list[int], list[int]]:
        """Return the slots that are safe from signals, and the registers, that hold a register's entry value."""
        value, top = entry_value(register), self.values.get(stack_pointer)
        slots = [
            address
            for address, held in self.slots.items()
            if held == value and (top is None or address >= top or base_of(address) != base_of(top))
        ]
        return sorted(slots), sorted(holder for holder, held in self.values.items() if held == value)


class Interpreter:
    """Makes one target's frames."""

    def __init__(self, forms: Forms) -> None:
        self.forms = forms
        self.stack_pointer = forms.machine.stack_pointer
        self.names = RegisterNames(forms.target.unwinding.register_names)
        self._entry_top = CFA - forms.machine.return_address_size
        self._red_zone = forms.target.convention.red_zone if forms.target.convention else 0
        self.entry_values = [(register, entry_value(register)) for register in forms.preserved]
        vectors = set(forms.preserved).difference(forms.machine.general_registers, [forms.return_address])
        self._vectors = set(map(entry_value, vectors))
        self._traits_that_overwrite = defaultdict(lambda: OVERWRITES_SCRATCH, forms.bit_of_register)
        self._traits_that_overwrite[self.stack_pointer] = 0
        self._frames: WeakValueDictionary[object, Frame] = WeakValueDictionary()
        self.is_idle = lru_cache(CACHE_SIZE)(self._is_idle)
        self.after = lru_cache(CACHE_SIZE)(self._after)
        self.overwritten = lru_cache(CACHE_SIZE)(self._overwritten)
        self.meet = lru_cache(CACHE_SIZE)(self._meet)
        self.in_body = lru_cache(CACHE_SIZE)(self._in_body)
        self.restorations = lru_cache(CACHE_SIZE >> 4)(self._restorations)
        self.entry = self.entry_with(())

    def entry_with(self, others: tuple[int, ...]) -> Frame:
        """Return the frame on entry. It tracks the values of the preserved registers, and those of `others`."""
        values = {register: entry_value(register) for register in (*self.forms.preserved, *others)}
        values[self.stack_pointer] = self._entry_top
        slots, saved = {}, {}
        if self.forms.machine.return_address_size:
            slots[self._entry_top] = values.pop(self.forms.return_address)
            saved[self.forms.return_address] = self._entry_top
        return self._frame(values, slots, saved, Key.UNSIGNED)

    def _is_idle(self, frame: Frame, number: int) -> bool:
        """Tell whether a form uses no register that is known, and so leaves a frame as it is."""
        form = self.forms.all[number]
        registers = {*written_registers(form), *[effect.source for effect in form.effects]}
        compares = frame.compared != NONE or any(effect.action is Action.COMPARE for effect in form.effects)
        return not compares and registers.isdisjoint([NONE, self.stack_pointer, *frame.values])

    def _restorations(self, forms: frozenset[int]) -> tuple[int, tuple[int, ...]]:
        """Return the preserved registers that some forms load, as bits, and those they set the stack pointer from."""
        effects = [effect for form in forms for effect in self.forms.all[form].effects]
        loaded = frozenset(effect.register for effect in effects if effect.action is _LOAD)
        sources = {
            effect.source for effect in effects if effect.register == self.stack_pointer and effect.action is _ADD
        }
        preserved, frame_pointer = self.forms.preserved, self.forms.machine.frame_pointer
        bases = sorted(sources.intersection(preserved), key=lambda register: (register != frame_pointer, register))
        return sum(1 << register for register in loaded.intersection(preserved)), tuple(bases)

    def _after(self, frame: Frame, number: int, operand: int) -> Frame:
        """Return the frame after an instruction. For a jump on equality, that is where the two were equal."""
        form, stack_pointer = self.forms.all[number], self.stack_pointer
        values, slots, saved = frame.values.copy(), frame.slots.copy(), frame.saved.copy()
        key, compared, ceiling, stored = frame.key, NONE, 0, []
        for action, register, source, offset, scale, mask, other in form.effects:
            amount, value = offset + (operand & mask) * scale, values.get(source)
            if action is _FILL:
                count = values[register] if base_of(values.get(register)) == 0 else 1
                action, register, other = _STORE, NONE, other * count
            if action is _STORE:
                if base_of(value) in (CFA, MOVED):
                    stored.append(values[source] + amount)
                    self._store(slots, saved, stored[-1], other, values.get(register))
                # A probe may stand between a comparison and its jump. Moves have names, and leave the flags alone.
                compared = frame.compared if form.name else NONE
                continue
            if action is _LOAD:
                address = NONE if value is None else value + amount
                value = slots.get(address)
                if saved.get(register) == address:
                    del saved[register]
            elif action is _ADD:
                value = _sum(value, amount)
            elif action is Action.LOWER:
                ceiling, value = values[source] if frame.depth != NONE else 0, None
            elif action is Action.CONSTANT:
                value = _sum(0, amount)
            elif action is Action.INSERT:
                value = _sum(0, values[source] & ~(0xFFFF << other) | amount << other) if base_of(value) == 0 else None
            elif action is Action.ADD_REGISTER or action is Action.SUBTRACT_REGISTER:
                sign = 1 if action is Action.ADD_REGISTER else -1
                value = _sum(value, sign * values[other]) if base_of(values.get(other)) == 0 else None
            else:
                if action is Action.COMPARE:
                    compared = source
                elif action is Action.SIGN or action is Action.AUTHENTICATE:
                    key = self._sign(frame, action is Action.SIGN, other, values, slots, saved)
                elif base_of(values.get(frame.compared)) == CFA:  # the end of a loop that probes a large frame
                    values[stack_pointer] = values[frame.compared]
                continue
            if value is None:
                values.pop(register, None)
            else:
                values[register] = value
        for register in form.overwritten:
            values.pop(register, None)
        if stack_pointer in written_registers(form):
            compared = NONE
            self._settle_stack_pointer(frame.values.get(stack_pointer), values, slots, saved)
            if values.get(stack_pointer, 0) not in range(CFA - frame.depth, CFA + 1):
                # The frame grows over slots that a signal handler may have overwritten meanwhile.
                for slot in [slot for slot in slots if slot in _NEAR_CFA and not self.is_safe(frame, slot)]:
                    if slot not in stored:
                        self._store(slots, saved, slot, _SLOT_SIZE, None)
        if frame.ceiling:
            ceiling = self._move_ceiling(frame.ceiling, form, operand, slots, saved)
        has_depth = values.get(stack_pointer, 0) in _NEAR_CFA
        return self._frame(values, slots, saved, key, compared, 0 if has_depth else ceiling)

    def _move_ceiling(
        self, ceiling: int, form: Form, operand: int, slots: dict[int, int], saved: dict[int, int]
    ) -> int:
        """Return the ceiling after an instruction, and drop the slots that a stack pointer below it may reach."""
        for action, register, source, offset, scale, mask, other in form.effects:
            address = _sum(ceiling, offset + (operand & mask) * scale) if source == self.stack_pointer else None
            if action is _STORE and address:
                self._forget_below(address + other, slots, saved)
            elif register == self.stack_pointer and action is not _STORE and action is not Action.COMPARE:
                if action is not _ADD or not address:
                    return 0
                ceiling = address
                self._forget_below(ceiling, slots, saved)
        return 0 if self.stack_pointer in form.overwritten else ceiling

    def _sign(
        self, frame: Frame, signs: bool, key: int, values: dict[int, int], slots: dict[int, int], saved: dict[int, int]
    ) -> int | None:
        """Add a signature to the return address or take it off, which outdates its copies. Return its key then."""
        register = self.forms.return_address
        value = entry_value(register)
        # An unwinder checks the signature against the CFA.
        if values.get(register) != value or frame.key != (Key.UNSIGNED if signs else key) or (signs and frame.depth):
            return None
        for places in (values, slots):
            # The copies stay known, as some other value, so that a rule which names one is proven wrong.
            places.update({place: value + 1 for place, held in places.items() if held == value})
        saved.pop(register, None)
        values[register] = value
        return key if signs else Key.UNSIGNED

    def size_of(self, value: int) -> int:
        """Return the bytes that a value takes in its slot."""
        return self.forms.machine.saved_vector_size if value in self._vectors else _SLOT_SIZE

    def _store(self, slots: dict[int, int], saved: dict[int, int], address: int, size: int, value: int | None) -> None:
        for slot in [slot for slot in slots if address - self.size_of(slots[slot]) < slot < address + size]:
            held = slots.pop(slot)
            if saved.get(_register_of(held)) == slot:
                del saved[_register_of(held)]
        if value is None or len(slots) >= _MAX_SLOTS:
            return
        if value >= _FIRST_ENTRY_VALUE:
            slots[address] = value
            if _register_of(value) in self.forms.bit_of_register:
                saved.setdefault(_register_of(value), address)
        elif base_of(value) == CFA and base_of(address) == MOVED:  # the way back from a realigned stack
            slots[address] = value

    def _forget_below(self, address: int, slots: dict[int, int], saved: dict[int, int]) -> None:
        """Drop the slots below an address, where a stack pointer that we have lost track of may overwrite them."""
        self._store(slots, saved, address - _MAX_CONSTANT, _MAX_CONSTANT, None)

    def _settle_stack_pointer(
        self, before: int | None, values: dict[int, int], slots: dict[int, int], saved: dict[int, int]
    ) -> None:
        top = values.get(self.stack_pointer)
        if top is None or base_of(top) not in (CFA, MOVED):
            values.pop(self.stack_pointer, None)
            if before is not None and before in _NEAR_CFA:
                self._forget_below(before, slots, saved)
            if all(base_of(value) != MOVED for value in (*values.values(), *slots)):
                values[self.stack_pointer] = MOVED
        elif before is not None and before < top and base_of(before) == base_of(top):
            # A register that was pushed only to make room is not saved once the room is given up.
            for register, slot in list(saved.items()):
                if before <= slot < top and entry_value(register) in values.values():
                    del saved[register]

    def _overwritten(self, frame: Frame, traits: int) -> Frame:
        """Return the frame that holds throughout code with these traits."""
        top, bits = frame.values.get(self.stack_pointer), self._traits_that_overwrite
        values = {register: value for register, value in frame.values.items() if not traits & bits[register]}
        slots, saved = frame.slots, frame.saved
        if traits & frame.exposed & CALLS and top is not None:
            slots = {slot: value for slot, value in slots.items() if slot >= top or base_of(slot) != base_of(top)}
            saved = {register: slot for register, slot in saved.items() if slot in slots}
        if len(values) == len(frame.values) and slots is frame.slots and frame.compared == NONE:
            return frame
        return self._frame(values, slots, saved, frame.key, NONE, frame.ceiling)

    def _meet(self, first: Frame, second: Frame) -> Frame:
        """Return what holds on both of two paths: `first` itself, if the other path takes nothing from it."""
        values = dict(first.values.items() & second.values.items())
        slots = dict(first.slots.items() & second.slots.items())
        saved = dict(first.saved.items() & second.saved.items())
        ceiling = first.ceiling
        if (first.depth, first.ceiling) != (second.depth, second.ceiling):
            tops = [frame.ceiling if frame.depth == NONE else CFA - frame.depth for frame in (first, second)]
            ceiling = min(max(tops), CFA)  # a loop that pops must not raise it for ever
            self._forget_below(ceiling, slots, saved)
            ceiling *= all(tops)
        key = first.key if first.key == second.key else None
        compared = first.compared if first.compared == second.compared else NONE
        facts = values, slots, saved, key, compared, ceiling
        is_unchanged = facts == (first.values, first.slots, first.saved, first.key, first.compared, first.ceiling)
        return first if is_unchanged else self._frame(*facts)

    def _in_body(self, frame: Frame, bases: tuple[int, ...]) -> Frame:
        """Return a frame's shape alone: saved registers count as overwritten, unless they are among `bases`."""
        values = {
            register: value
            for register, value in frame.values.items()
            if (register in self.forms.bit_of_register and register not in frame.saved)
            or register == self.stack_pointer
            or (register in bases and base_of(value) in (CFA, MOVED))
        }
        in_use = {*frame.saved.values(), *frame.slots_with_cfa()}
        slots = {slot: value for slot, value in frame.slots.items() if slot in in_use}
        return self._frame(values, slots, frame.saved, frame.key, NONE, frame.ceiling)

    def at_landing_pad(self, call: Frame, arguments: int) -> Frame:
        """Return the frame after an exception, for which the unwinder pops some bytes of arguments."""
        frame = self.overwritten(call, OVERWRITES_SCRATCH)
        if not arguments or self.stack_pointer not in frame.values:
            return frame
        values = frame.values | {self.stack_pointer: frame.values[self.stack_pointer] + arguments}
        return self._frame(values, frame.slots, frame.saved, frame.key)

    def _frame(
        self,
        values: dict[int, int],
        slots: dict[int, int],
        saved: dict[int, int],
        key: int | None,
        compared: int = NONE,
        ceiling: int = 0,
    ) -> Frame:
        facts = frozenset(values.items()), frozenset(slots.items()), frozenset(saved.values()), key, compared, ceiling
        frame = self._frames.get(facts)
        if frame is not None:
            return frame
        machine, return_address, frame = self.forms.machine, self.forms.return_address, Frame()
        frame.values, frame.slots, frame.saved = values, slots, saved
        frame.key, frame.compared, frame.ceiling = key, compared, ceiling
        top = values.get(self.stack_pointer, 0)
        frame.depth = CFA - top if top in _NEAR_CFA else NONE
        is_linked = values.get(machine.frame_pointer, 0) == saved.get(machine.frame_pointer)
        frame.has_frame_pointer = is_linked or frame.depth == NONE
        changed = [register for register, value in self.entry_values if values.get(register) != value]
        frame.fault = self._fault(frame, changed)
        frame.changed_saves = sum([1 << register for register in changed if register in saved])
        bits = self._traits_that_overwrite
        frame.idle_saves = reduce(or_, [bits[register] for register in saved if register not in changed], 0)
        exposed = CALLS if top and min(slots, default=top) < top else 0
        for register in values:
            exposed |= bits[register]
        frame.exposed = exposed if compared == NONE else exposed | OVERWRITES
        if machine.return_address_size and slots.get(top) == entry_value(return_address):
            changed.remove(return_address)
        frame.is_as_on_entry = top == self._entry_top and not changed
        return self._frames.setdefault(facts, frame)

    def is_safe(self, frame: Frame, slot: int | None) -> bool:
        """Tell whether a slot lies at a fixed distance from the CFA, where no signal handler overwrites it."""
        return (
            slot is not None
            and slot in _NEAR_CFA
            and (frame.depth == NONE or CFA - slot <= frame.depth + self._red_zone)
        )

    def _fault(self, frame: Frame, changed: list[int]) -> str:
        if frame.values.get(self.stack_pointer, 0) in range(self._entry_top + 1, CFA + _MAX_CONSTANT):
            return "it pops what it never pushed"
        if frame.depth == NONE and not (
            frame.registers_from(CFA) or (frame.registers_from(MOVED) and frame.slots_with_cfa())
        ):
            return "the stack pointer has no fixed distance from the caller's, and there is no frame pointer"
        for register in changed:
            if self.is_safe(frame, frame.saved.get(register)):
                continue
            slots, holders = frame.copies_of(register, self.stack_pointer)
            if not holders and not any(base_of(slot) == CFA or frame.registers_from(MOVED) for slot in slots):
                name = "the return address" if register == self.forms.return_address else self.names[register]
                return f"{name} is overwritten, and no saved copy of it is left"
        return "the return address is signed on only some paths, or as no unwinder expects" if frame.key is None else ""


def _sum(value: int | None, amount: int) -> int | None:
    if value is None or not amount:
        return value
    if abs(amount) >= _MAX_CONSTANT:
        return None
    value += amount
    base = base_of(value)
    return value if base in (0, CFA, MOVED) and abs(value - (base or 0)) < _MAX_CONSTANT else None


def _register_of(value: int) -> int:
    """Return the register whose entry value this is; for another value, a negative number."""
    return (value - _FIRST_ENTRY_VALUE) >> _BASE_BITS


@lru_cache(maxsize=8)
def interpreter_of(forms: Forms) -> Interpreter:
    """Return the interpreter for a target's forms."""
    return Interpreter(forms)
