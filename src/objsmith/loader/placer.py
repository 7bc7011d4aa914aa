"""Place objects in this process: lay out their sections, bind their imports, relocate, protect.

A module is up to three blocks of an arena:

    code        a stub for each import, then the sections of code
    constants   GOT slots and read-only sections, unwind records among them
    data        writable sections

An import may be at any distance. Calls reach it through its stub, which jumps to the address that it ends with.
"""

import ctypes
from typing import NamedTuple

import numpy as np

from objsmith.binary import decode_name, encode_name
from objsmith.columns.arrays import Column, Ints, distinct, where
from objsmith.errors import Diagnostic
from objsmith.linking.relocate import relocate
from objsmith.loader.arena import Arena
from objsmith.loader.binding import Binder
from objsmith.loader.image import Exports
from objsmith.loader.machines import ADDRESS, GOT, SLOT, STUB_SIZE, VALUE_COUNT, Machine
from objsmith.loader.part import CODE, CONSTANTS, DATA, Calls, CannotPlace, NameClash, Part, Relocations

UNDEFINED_HINT = "define it, or pass it in symbols=, modules= or libraries="
_POINTER = 8


class Placed(NamedTuple):
    """A module that is ready to run."""

    exports: Exports
    section_addresses: list[list[int]]  # by part and section number; 0 if it was not placed
    constructors: Calls  # with addresses in place of section numbers
    destructors: Calls


class _Plan(NamedTuple):
    """Where a part's pieces go, as offsets in the module's blocks."""

    part: Part
    offsets: list[int]  # in step with `part.sections`
    stubs: int
    slots: int
    slot_symbols: Column | None
    value_of_relocation: Column | None


def place(parts: list[Part], binder: Binder, machine: Machine) -> Placed:
    """Place a module, whose memory then belongs to the binder's image. The binder may add parts of its own."""
    _bind(parts, binder, machine)
    sizes, alignments = [0, 0, 0], [STUB_SIZE, _POINTER, 1]
    plans = [_lay_out(part, machine, sizes, alignments) for part in parts]
    sizes[CODE] += 1  # so that even an empty function at the end lies inside the block
    memory, starts = binder.image.memory, [0, 0, 0]
    arena = binder.arena_type.with_room(sizes, alignments)
    try:
        for region in CODE, CONSTANTS, DATA:
            if sizes[region]:
                starts[region] = arena.allocate(memory, region, sizes[region], alignments[region])
        return _write(plans, starts, sizes, binder, machine, arena)
    finally:
        try:
            for region in CONSTANTS, CODE:
                if starts[region]:
                    arena.seal(starts[region], sizes[region], region)
            arena.publish_unwind()
        finally:
            arena.busy.release()


def _bind(parts: list[Part], binder: Binder, machine: Machine) -> None:
    """Have the binder find every name that no part defines, or supply a part that does."""
    own: dict[bytes, int] = {}
    added, parts[:] = parts.copy(), []
    while added:
        for part in added:
            if own and not own.keys().isdisjoint(part.definitions):
                raise NameClash.because(part.label, "it defines a name that another object defines too")
            own = own | part.definitions if own else part.definitions
        parts += added
        missing = [
            name
            for part in added
            for _, name, _, _ in part.imports
            if name not in own and name != machine.origin_name and binder.bind(name) is None
        ]
        if not missing:
            return
        added = [part for part in binder.supply(missing) if own.keys().isdisjoint(part.definitions)]
        for part in added:
            part.hidden = list(part.definitions)
        if not added:
            break
    undefined = {
        name: part.label
        for part in reversed(parts)
        for _, name, is_weak, _ in part.imports
        if not is_weak and name not in own and name != machine.origin_name and binder.bind(name) is None
    }
    if undefined:
        raise CannotPlace(*(_undefined(decode_name(name), label) for name, label in sorted(undefined.items())[:20]))


def _undefined(name: str, label: str) -> Diagnostic:
    notes = (f"referenced by {label}",)
    return Diagnostic(
        "", f"undefined symbol: {name}", UNDEFINED_HINT, notes, "undefined-symbol", {"symbol": encode_name(name)}
    )


def _lay_out(part: Part, machine: Machine, sizes: list[int], alignments: list[int]) -> _Plan:
    """Add a part to the end of the module's blocks, whose sizes and alignments grow."""
    stubs = sizes[CODE] + -sizes[CODE] % STUB_SIZE
    sizes[CODE] = stubs + STUB_SIZE * len(part.imports)
    slots = sizes[CONSTANTS] + -sizes[CONSTANTS] % _POINTER
    slot_symbols = values = None
    if relocations := part.relocations:
        values = machine.value_of_type.take(relocations.type, mode="clip")
        if SLOT in values.tobytes():
            rows = where(values == SLOT)
            linking = machine.target.linking
            if linking and linking.slots_take_addends and np.count_nonzero(relocations.addend[rows]):
                raise CannotPlace.because(part.label, "a GOT slot holds an address plus an addend")
            slot_symbols = distinct(relocations.symbol[rows])
            sizes[CONSTANTS] = slots + _POINTER * len(slot_symbols)
    offsets = []
    for _, region, alignment, size, _ in part.sections:
        offset = sizes[region]
        if alignment:
            # A gap keeps an empty function from sharing its address, and so its unwind entry, with the next section.
            offset += region == CODE
            offset += -offset % alignment
        offsets.append(offset)
        sizes[region] = offset + size
        if alignment > alignments[region]:
            alignments[region] = alignment
    return _Plan(part, offsets, stubs, slots, slot_symbols, values)


def _write(
    plans: list[_Plan], starts: list[int], sizes: list[int], binder: Binder, machine: Machine, arena: Arena
) -> Placed:
    # A region with nothing but empty sections has no block, but their symbols must still be within reach.
    starts = [starts[CODE], starts[CONSTANTS] or starts[CODE], starts[DATA] or starts[CODE]]
    section_addresses, symbol_addresses, sections = [], [], []
    for plan in plans:
        part = plan.part
        addresses, section_sizes = _copy_sections(plan, starts, arena)
        columns = np.array([addresses, section_sizes])
        section_addresses.append(addresses)
        sections.append(columns)
        symbol_addresses.append(columns[0].take(part.symbol_section, mode="clip") + part.symbol_value)

    own = _definitions(plans, symbol_addresses)
    got = starts[CONSTANTS] if machine.target.linking else arena.base
    unwind = []
    for plan, addresses_of_symbols, columns in zip(plans, symbol_addresses, sections):  # noqa: B905
        part = plan.part
        values = np.empty((VALUE_COUNT, len(addresses_of_symbols)), np.int64)
        values[:GOT] = addresses_of_symbols
        values[GOT] = got
        if part.imports:
            _write_stubs(part, starts[CODE] + plan.stubs, values, own, binder, machine, arena)
        if relocations := part.relocations:
            targets, offsets = _relocate(plan, relocations, columns, values, got, machine, arena)
            if part.unwind is not None and len(part.unwind):
                unwind.append((targets[part.unwind], offsets[part.unwind]))

    code = range(starts[CODE], starts[CODE] + sizes[CODE])
    binder.check_code(arena, code)
    if unwind:
        targets, offsets = unwind[0] if len(unwind) == 1 else map(np.concatenate, zip(*unwind, strict=True))
        arena.add_unwind(binder.image.memory, code, targets, offsets)
    constructors: Calls = []
    destructors: Calls = []
    for plan, addresses in zip(plans, section_addresses):  # noqa: B905
        for rank, section, size in plan.part.constructors:
            constructors.append((rank, addresses[section], size))
        for rank, section, size in plan.part.destructors:
            destructors.append((rank, addresses[section], size))
        for name in plan.part.hidden:
            own.row_of_name.pop(name, None)
    return Placed(own, section_addresses, constructors, destructors)


def _copy_sections(plan: _Plan, starts: list[int], arena: Arena) -> tuple[list[int], list[int]]:
    """Return the address and the size of each section, and a last 0 for the symbols that are in none."""
    addresses = [0] * (plan.part.section_count + 1)
    sizes = addresses.copy()
    memory, base = arena.bytes, arena.base
    for (number, region, _, size, contents), offset in zip(plan.part.sections, plan.offsets):  # noqa: B905
        addresses[number] = address = starts[region] + offset
        sizes[number] = size
        if contents:
            memory[address - base : address - base + size] = contents
    return addresses, sizes


def _definitions(plans: list[_Plan], symbol_addresses: list[Ints]) -> Exports:
    """Return the global names of all the parts, the hidden ones too."""
    if len(plans) == 1:
        return Exports(plans[0].part.definitions, symbol_addresses[0], plans[0].part.symbol_type)
    row_of_name: dict[bytes, int] = {}
    first = 0
    for plan in plans:
        row_of_name.update({name: first + row for name, row in plan.part.definitions.items()})
        first += len(plan.part.symbol_type)
    return Exports(row_of_name, np.concatenate(symbol_addresses), b"".join(plan.part.symbol_type for plan in plans))


def _write_stubs(
    part: Part, stub: int, values: Ints, own: Exports, binder: Binder, machine: Machine, arena: Arena
) -> None:
    """Give each undefined symbol of a part its stub, from the address `stub` on, and its values."""
    start = stub - arena.base
    stubs: list[bytes] = []
    for symbol, name, _, is_pointer in part.imports:
        if name in own.row_of_name:
            address = nearby = callee = int(own.addresses[own.row_of_name[name]])
        elif name == machine.origin_name:
            address = nearby = callee = values.item(GOT, 0)
        else:
            address, callee = binder.bound[name] or 0, stub
            nearby = binder.nearby(address, stub)
        is_skipped = not address and machine.skips_missing_callee
        stubs += machine.do_nothing if is_skipped else machine.jump, address.to_bytes(_POINTER, "little")
        stub += STUB_SIZE
        if is_pointer:
            address = nearby = callee = stub - _POINTER
        values[:SLOT, symbol] = address, nearby, callee
    arena.bytes[start : stub - arena.base] = b"".join(stubs)


def _relocate(
    plan: _Plan, relocations: Relocations, sections: Ints, values: Ints, got: int, machine: Machine, arena: Arena
) -> tuple[Ints, Ints]:
    """Fill a part's GOT slots and apply its relocations. Return their targets, and their offsets in the arena."""
    section, offset, kind, symbol, addend = relocations
    address, room = sections.take(section, 1)
    room -= machine.field_size_of_type.take(kind, mode="clip")
    if np.count_nonzero(is_bad := offset > room):
        row = int(is_bad.argmax())
        raise _failure(plan.part, relocations, row, machine, "is not supported, or lies outside its section")
    try:
        if plan.slot_symbols is not None:
            slots = np.arange(len(plan.slot_symbols)) * _POINTER + (got + plan.slots)
            values[SLOT, plan.slot_symbols] = slots
            contents = values[ADDRESS].take(plan.slot_symbols).tobytes()
            start = got + plan.slots - arena.base
            arena.bytes[start : start + len(contents)] = contents
        targets = values[plan.value_of_relocation, symbol]
    except IndexError:
        raise CannotPlace.because(plan.part.label, "a relocation names a symbol that does not exist") from None
    targets += addend
    address -= arena.base
    offsets = np.add(address, offset, out=address, dtype=np.int64, casting="unsafe")
    for row, _ in relocate(arena.array, arena.base, machine.target.reloc_by_number, kind, offsets, targets, got):
        raise _failure(plan.part, relocations, row, machine, "cannot reach")
    return targets, offsets


def _failure(part: Part, relocations: Relocations, row: int, machine: Machine, problem: str) -> CannotPlace:
    number, symbol = int(relocations.type[row]), int(relocations.symbol[row])
    reloc = machine.target.reloc_by_number.get(number)
    what = f"{reloc.name if reloc else f'relocation type {number}'} {problem}"
    where = f"{part.label}: section {relocations.section[row]}+{int(relocations.offset[row]):#x}"
    for name in (name for imported, name, _, _ in part.imports if imported == symbol and problem == "cannot reach"):
        hint = "it may be at any distance: use Ref.GOT or Ref.POINTER; in C or LLVM, declare it dllimport"
        return CannotPlace.because(where, f"{what} '{decode_name(name)}'", hint)
    return CannotPlace.because(where, what + " its target" * (problem == "cannot reach"))


def functions_in(arrays: Calls) -> list[int]:
    """Return the constructors or destructors in some arrays, each a rank, an address and a size as in `Part`."""
    functions = []
    for _, address, size in sorted(arrays, key=lambda array: array[0]) if arrays else ():
        functions += (ctypes.c_int64 * (size // _POINTER)).from_address(address)[:] if size else [address]
    return functions and [function for function in functions if function > 0]
