"""Place objects in this process: lay out their sections, bind their imports, relocate, protect.

A module is up to three blocks of an arena:

    code        a stub for each import of each part, then the sections of code
    constants   GOT slots and read-only sections, unwind records among them
    data        writable sections

An import may be at any distance. Calls reach it through its stub, which jumps to the address that it ends with.
"""

import ctypes
from operator import itemgetter

import numpy as np

from objsmith.columns.arrays import Column, Ints, distinct, first_set, where
from objsmith.linking.relocate import relocate
from objsmith.loader.arena import Arena
from objsmith.loader.binding import Binder
from objsmith.loader.explain import out_of_reach, unusable_relocation
from objsmith.loader.image import Exports
from objsmith.loader.imports import bind_imports
from objsmith.loader.machines import CALLEE, NEARBY, ORIGIN, SLOT, STUB_SIZE, UNSUPPORTED, VALUE_COUNT, Machine
from objsmith.loader.part import CODE, CONSTANTS, Calls, CannotPlace, Part, Relocations

_POINTER = 8
_VALUE_COUNT = np.array(VALUE_COUNT)  # as an array, it widens the column that it multiplies


def place(parts: list[Part], binder: Binder, machine: Machine) -> "list[PlacedPart]":
    """Place a module as the binder's image. The binder may add parts of its own."""
    bind_imports(parts, binder, machine.origin_name)
    stub_bytes = 0
    for part in parts:
        stub_bytes += STUB_SIZE * len(part.imports)
    sizes, alignments = [stub_bytes, 0, 0], [STUB_SIZE, _POINTER, 1]
    placed = [PlacedPart(part, machine, sizes, alignments) for part in parts]
    sizes[CODE] += 1  # so that even an empty function at the end lies inside the block
    image, arena = binder.image, binder.arena_for(sizes, alignments)
    try:
        starts = arena.allocate(image.memory, sizes, alignments)
        for one in placed:
            one.copy(arena, starts)
        exports = placed[0].exports if len(placed) == 1 else Exports.joined([one.exports for one in placed])
        origin, stub, functions = starts[CONSTANTS] if machine.has_got else arena.base, starts[CODE], []
        for one in placed:
            if columns := one.link(arena, stub, starts[CONSTANTS], origin, exports, binder):
                functions.append(columns)
            stub += STUB_SIZE * len(one.part.imports)
        code = range(starts[CODE], starts[CODE] + sizes[CODE])
        binder.check_code(arena, code)
        if stub_bytes:
            arena.add_stubs(starts[CODE], stub_bytes)
        if functions:
            joined = functions[0] if len(functions) == 1 else map(np.concatenate, zip(*functions, strict=True))
            arena.add_unwind(image.memory, code, *joined)
    finally:
        arena.finish()
    for source in parts:
        for name in source.hidden:
            exports.row_of_name.pop(name, None)
    image.exports = exports
    return placed


def arrays_of(placed: "list[PlacedPart]") -> tuple[Calls, Calls]:
    """Return a placed module's arrays of constructors and destructors, with addresses in place of section numbers."""
    constructors, destructors = [], []
    for one in placed:
        for rank, section, size in one.part.constructors:
            constructors.append((rank, one.addresses[section], size))
        for rank, section, size in one.part.destructors:
            destructors.append((rank, one.addresses[section], size))
    return constructors, destructors


def functions_in(arrays: Calls) -> list[int]:
    """Return the functions that such arrays list, by the arrays' rank. A list may have empty entries."""
    functions: list[int] = []
    for _, address, size in sorted(arrays, key=itemgetter(0)):
        functions += (ctypes.c_int64 * (size // _POINTER)).from_address(address)[:] if size else [address]
    return [function for function in functions if function > 0]


class PlacedPart:
    """One part on its way into memory. It is laid out when it is made, then copied, then linked."""

    addresses: list[int]  # by section; 0 if it is not placed, and a last 0 for the symbols that are in none
    exports: Exports  # with the hidden names
    _slot_symbols: Column | None = None

    def __init__(self, part: Part, machine: Machine, sizes: list[int], alignments: list[int]) -> None:
        """Add a part to the end of the module's blocks, whose sizes and alignments grow."""
        self.part, self._machine = part, machine
        if part.relocations:
            self._wanted = machine.value_of_type.take(part.relocations[2], mode="clip")  # which of its symbol's values
            self._all_wanted = self._wanted.tobytes()
            if UNSUPPORTED in self._all_wanted:
                raise unusable_relocation(part, first_set(self._wanted == UNSUPPORTED), machine)
            if SLOT in self._all_wanted:
                self._lay_out_slots(part.relocations, sizes)
        self._offsets: list[int] = []
        for _, region, alignment, size, _ in part.sections:
            offset = sizes[region]
            if alignment:
                # A gap keeps an empty function from sharing its address, and so its unwind entry, with the next one.
                offset += region == CODE
                offset += -offset % alignment
                if alignment > alignments[region]:
                    alignments[region] = alignment
            self._offsets.append(offset)
            sizes[region] = offset + size

    def copy(self, arena: Arena, starts: list[int]) -> None:
        """Copy the sections into the blocks at `starts`, and give the symbols their addresses."""
        part, memory, base = self.part, arena.bytes, arena.base
        self.addresses = addresses = [0] * (part.section_count + 1)
        for (number, region, _, size, contents), offset in zip(part.sections, self._offsets):  # noqa: B905
            addresses[number] = address = starts[region] + offset
            if contents:
                memory[address - base : address - base + size] = contents
        self._address_of_section = np.array(addresses)
        self._address_of_symbol = self._address_of_section.take(part.symbol_section, mode="clip") + part.symbol_value
        self.exports = Exports(part.definitions, self._address_of_symbol, part.symbol_type)

    def link(
        self, arena: Arena, stub: int, constants: int, origin: int, own: Exports, binder: Binder
    ) -> tuple[Ints, Ints] | None:
        """Write the stubs and slots, and relocate. Return the targets and offsets of the relocations in `unwind`."""
        part, machine = self.part, self._machine
        if not part.relocations:
            return None
        values = self._address_of_symbol.repeat(VALUE_COUNT)
        if part.imports:
            self._write_stubs(arena, stub, values.data, origin, own, binder)
        if ORIGIN in self._all_wanted:
            values[ORIGIN::VALUE_COUNT] = origin
        if self._slot_symbols is not None:
            self._write_slots(arena, constants + self._slots, self._slot_symbols, values)
        section, offset, types, symbol, addend = part.relocations
        # The columns are changed in place, since fresh memory costs more than the arithmetic.
        rows = symbol * _VALUE_COUNT
        rows += self._wanted
        targets, offsets = values[rows], (self._address_of_section - arena.base)[section]
        targets += addend
        offsets += offset
        forms = machine.form_of_type[types]
        for row, _ in relocate(arena.array, arena.base, machine.relocations, forms, offsets, targets, origin):
            raise out_of_reach(part, row, machine)
        unwind = part.unwind
        return (targets[unwind], offsets[unwind]) if unwind is not None and len(unwind) else None

    def _lay_out_slots(self, relocations: Relocations, sizes: list[int]) -> None:
        _, _, _, symbol, addend = relocations
        rows, linking = where(self._wanted == SLOT), self._machine.target.linking
        if linking and linking.slots_take_addends and np.count_nonzero(addend[rows]):
            raise CannotPlace.because(self.part.label, "a GOT slot holds an address plus an addend")
        self._slot_symbols = distinct(symbol[rows])
        self._slots = sizes[CONSTANTS] + -sizes[CONSTANTS] % _POINTER
        sizes[CONSTANTS] = self._slots + _POINTER * len(self._slot_symbols)

    def _write_slots(self, arena: Arena, start: int, symbols: Column, values: Ints) -> None:
        rows = symbols * _VALUE_COUNT
        contents = values.take(rows).tobytes()
        arena.bytes[start - arena.base : start - arena.base + len(contents)] = contents
        values[rows + SLOT] = np.arange(start, start + len(contents), _POINTER)

    def _write_stubs(
        self, arena: Arena, stub: int, values: memoryview, origin: int, own: Exports, binder: Binder
    ) -> None:
        """Give each undefined symbol its stub, from the address `stub` on, and its values."""
        machine, start = self._machine, stub - arena.base
        stubs: list[bytes] = []
        for symbol, name, _, is_pointer in self.part.imports:
            if name in own.row_of_name:
                address = nearby = callee = int(own.addresses[own.row_of_name[name]])
            elif name == machine.origin_name:
                address = nearby = callee = origin
            else:
                address, callee = binder.bound[name] or 0, stub
                nearby = binder.nearby(address, stub)
            is_skipped = not address and machine.skips_missing_callee
            stubs += machine.do_nothing if is_skipped else machine.jump, address.to_bytes(_POINTER, "little")
            stub += STUB_SIZE
            if is_pointer:
                address = nearby = callee = stub - _POINTER
            row = symbol * VALUE_COUNT
            values[row], values[row + NEARBY], values[row + CALLEE] = address, nearby, callee
        arena.bytes[start : stub - arena.base] = b"".join(stubs)
