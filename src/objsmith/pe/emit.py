"""Make the image as it will lie in memory: copy the sections, relocate them, and fill in the linker's own parts."""

import numpy as np

from objsmith.binary import align_up
from objsmith.coff import constants as coff
from objsmith.coff import image_records as pe
from objsmith.coff.groups import RESOURCES, THREAD_LOCALS, UNWIND_TABLE, in_groups
from objsmith.coff.records import RUNTIME_FUNCTION
from objsmith.coff.tables import Objects, blocks
from objsmith.columns.arrays import NONE, Bytes, Ints, is_among, lookup, mask_of, where
from objsmith.columns.buffers import at_every_byte, copy_ranges
from objsmith.errors import LinkError
from objsmith.linking.relocate import relocate
from objsmith.pe.diagnostics import overflows
from objsmith.pe.externals import IMAGE_BASE_NAMES, START_PREFIX, Kind, bounded_name
from objsmith.pe.headers import PAGE_SIZE, Directories, OutputSection, encode_file, image_base
from objsmith.pe.layout import Layout, put
from objsmith.pe.outputs import READ
from objsmith.pe.plan import COMMONS, Plan
from objsmith.pe.pointers import LOCAL_SLOTS, PATCHES, encode_base_relocations
from objsmith.pe.scan import Uses
from objsmith.pe.settings import Settings
from objsmith.targets.windows_x86_64 import WINDOWS_X86_64
from objsmith.targets.windows_x86_64.relocations import R

_TYPES = WINDOWS_X86_64.reloc_by_number
_BREAKPOINT = 0xCC  # int3, between functions


def target_addresses(objects: Objects, plan: Plan, layout: Layout, base: int) -> Ints:
    """Return each target's address. It is 0 for an absent symbol, and for a DLL's variable, which is added later."""
    symbols, externals, imports, at = objects.symbols, plan.externals, plan.imports, layout.address_of_part
    address_of_section = layout.address_of_section + base
    replaced = plan.uses.take(plan.scanned.replaced)
    address_of_section[replaced.section] = base + imports.slots(layout, replaced.target.tolist())
    address = np.zeros(len(externals.kind), np.int64)
    address[: len(symbols.file)] = lookup(address_of_section, symbols.section, 0) + symbols.value
    address[plan.commons.symbol] = base + at.get(COMMONS, 0) + plan.offset_of_common
    address[imports.functions] = base + imports.thunks(layout)
    address[[*externals.slots]] = base + imports.slots(layout, [*externals.slots])
    address[[*externals.pointers]] = base + at.get(LOCAL_SLOTS, 0) + 8 * np.arange(len(externals.pointers))
    for target, name in externals.landmarks.items():
        start, stop = (0, 0) if name in IMAGE_BASE_NAMES else layout.bounds(bounded_name(name))
        address[target] = base + (start if name.startswith(START_PREFIX) else stop)
    return address


def emit(
    objects: Objects, plan: Plan, layout: Layout, address: Ints, entry: int, tls: int, settings: Settings, is_dll: bool
) -> bytes:
    """Return the file. `entry` and `tls` are the targets of the entry point and of the TLS directory, or NONE."""
    base, uses, scanned = image_base(is_dll), plan.uses, plan.scanned
    pointees = np.array([*plan.externals.pointers.values()], np.int64)
    local_slots = layout.address_of_part.get(LOCAL_SLOTS, 0) + 8 * np.arange(len(pointees))
    rebased = np.concatenate(
        [_places(uses.take(scanned.rebased), layout), local_slots[plan.externals.kind[pointees] != Kind.NUMBER]]
    )
    rebasing, rebasing_at = encode_base_relocations(rebased), align_up(layout.end, PAGE_SIZE)

    memory = np.zeros(rebasing_at + align_up(len(rebasing), PAGE_SIZE), np.uint8)
    _copy_sections(memory, objects, plan.sections, layout)
    _relocate(memory, objects, plan, layout, address, base)
    put(memory, layout.address_of_part.get(LOCAL_SLOTS, 0), address[pointees])
    _write_patches(memory, plan, layout)
    put(memory, rebasing_at, rebasing)
    resources_start, resources_end = layout.bounds(RESOURCES)
    directories = {
        **plan.imports.write(memory, layout),
        **plan.exports.write(memory, layout, address - base),
        **_sort_unwind_table(memory, layout),
        **({} if tls == NONE else _finish_tls_directory(memory, objects, plan.sections, int(address[tls]) - base)),
        pe.Directory.RESOURCE: (resources_start, resources_end - resources_start),
        pe.Directory.BASE_RELOCATION: (rebasing_at, len(rebasing)),
    }
    last = OutputSection(b".reloc", READ | coff.IMAGE_SCN_MEM_DISCARDABLE, rebasing_at, len(rebasing), len(rebasing))
    outputs = [*layout.outputs, last] if len(rebasing) else layout.outputs
    return encode_file(memory, outputs, directories, int(address[entry]) - base, settings, is_dll)


def _copy_sections(memory: Bytes, objects: Objects, sections: Ints, layout: Layout) -> None:
    start, end = layout.bounds(b".text")
    memory[start:end] = _BREAKPOINT
    table = objects.sections
    is_stored = table.start[sections] != NONE
    for section in sections[~is_stored & (table.size[sections] != 0) & objects.is_code(sections)].tolist():
        memory[layout.address_of_section[section] :][: table.size[section]] = 0
    stored = sections[is_stored]
    copy_ranges(memory, layout.address_of_section[stored], objects.data, table.start[stored], table.size[stored])


def _relocate(memory: Bytes, objects: Objects, plan: Plan, layout: Layout, address: Ints, base: int) -> None:
    uses, scanned = plan.uses, plan.scanned
    if len(scanned.replaced):
        uses = uses.take(where(~mask_of(scanned.replaced, len(uses.row))))
    output_starts = base + np.array([output.address for output in layout.outputs])
    failures = []
    for block in map(uses.take, blocks(len(uses.row))):
        operands = address.take(block.target)
        if len(scanned.to_absent):
            # The headers are not executable, so a call to them faults as one to address 0 would.
            operands[is_among(block.row, plan.uses.row[scanned.to_absent])] = base
        if len(rows := where(block.type >= R["SECTION"].number)):
            output = np.maximum(output_starts.searchsorted(operands[rows], "right"), 1) - 1
            is_offset = block.type[rows] == R["SECREL"].number
            operands[rows] = np.where(is_offset, operands[rows] - output_starts[output], output + 1)
        operands += objects.addends(block.row)
        misfits = relocate(memory, base, _TYPES, block.type, _places(block, layout), operands, base)
        failures += [(int(block.row[row]), value) for row, value in misfits]
    if failures:
        raise LinkError(*overflows(objects, failures))


def _places(uses: Uses, layout: Layout) -> Ints:
    """Return the RVAs of some relocations' fields."""
    places: Ints = layout.address_of_section.take(uses.section) + uses.offset
    return places


def _write_patches(memory: Bytes, plan: Plan, layout: Layout) -> None:
    if len(plan.scanned.patched):
        patched, outputs = plan.uses.take(plan.scanned.patched), layout.outputs
        places, slots = _places(patched, layout), plan.imports.slots(layout, patched.target.tolist())
        is_executable = np.array([output.permissions & coff.IMAGE_SCN_MEM_EXECUTE != 0 for output in outputs])
        is_in_code = is_executable[np.searchsorted([output.address for output in outputs], places, "right") - 1]
        put(memory, layout.address_of_part[PATCHES], np.column_stack([places, slots, is_in_code]).astype("<u4"))


def _sort_unwind_table(memory: Bytes, layout: Layout) -> Directories:
    """Windows finds a function's entry by binary search."""
    start, end = layout.bounds(UNWIND_TABLE)
    entries = memory[start:end].view(f"V{RUNTIME_FUNCTION.itemsize}")
    entries[:] = entries[memory[start:end].view(RUNTIME_FUNCTION)["start"].argsort(kind="stable")]
    return {pe.Directory.EXCEPTION: (start, end - start)}


def _finish_tls_directory(memory: Bytes, objects: Objects, sections: Ints, start: int) -> Directories:
    """The directory is the variable `_tls_used`. Only the linker knows the alignment that it must state."""
    align = int(objects.sections.align[sections[in_groups(objects, THREAD_LOCALS)[sections]]].max(initial=0))
    size = pe.TLS_DIRECTORY.itemsize
    if 0 < start <= len(memory) - size:
        at_every_byte(memory, "<u4")[start + size - 4] = align.bit_length() << coff.ALIGN_SHIFT
        return {pe.Directory.TLS: (start, size)}
    return {}
