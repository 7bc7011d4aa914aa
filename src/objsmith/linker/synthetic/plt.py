"""The procedure linkage table, its slots in `.got.plt` and their relocations in `.rela.plt`."""

import numpy as np

from objsmith.columns.arrays import Ints, is_among, where
from objsmith.elf import constants as elf
from objsmith.elf.records import RELA
from objsmith.errors import Diagnostic, LinkError
from objsmith.frozen import Table, replace
from objsmith.linker.model.layout import CODE, READ_ONLY, WRITABLE, Chunk, Contents, Layout
from objsmith.linker.relocs.apply import Targets, rela_records
from objsmith.linker.relocs.classify import Mode
from objsmith.linker.relocs.slots import Slots
from objsmith.linking.relocate import fill_template
from objsmith.targets.linker_abi import DynamicTypes, Linking, Plt

_RESERVED_SLOTS = 3  # the dynamic section's address, and two for the dynamic linker


class PltPlan(Table):
    """Imports come first: lazy binding uses an entry's number as the index of its relocation in `.rela.plt`."""

    form: Plt
    is_guarded: bool
    symbols: Ints
    ifuncs: slice  # of `symbols`; the imports come before them, and symbols at absolute addresses after
    canonical: Ints  # positions of the imports whose entry is their address in the whole process
    chunks: tuple[Chunk, ...]


def plan_plt(slots: Slots, is_guarded: bool, mode: Mode, linking: Linking) -> PltPlan:
    """Size the three sections. `is_guarded`: indirect branches must land on a pad (IBT, BTI)."""
    form, is_dynamic = linking.guarded_plt if is_guarded else linking.plt, mode.is_dynamic
    if form.pic_entry and mode.is_pic and not len(slots.canonical):
        form = replace(form, entry=form.pic_entry)
    symbols = np.concatenate([slots.plt_imports, slots.plt_ifuncs, slots.plt_bound])
    count, relocated = len(symbols), len(slots.plt_imports) + len(slots.plt_ifuncs)
    slot_count = _RESERVED_SLOTS + count if count or (is_dynamic and linking.got_base == ".got.plt") else 0
    chunks = [Chunk.whole(".got.plt", elf.SHT_PROGBITS, WRITABLE, 8, 8 * slot_count, entsize=8)]
    if count:
        size = len(form.header.code) + count * len(form.entry.code)
        chunks.append(Chunk.whole(".plt", elf.SHT_PROGBITS, CODE, 16, size))
        if form.call:
            chunks.append(Chunk.whole(".plt.sec", elf.SHT_PROGBITS, CODE, 16, count * len(form.call.code)))
    if relocated:
        flags, size, table = READ_ONLY | elf.SHF_INFO_LINK, RELA.itemsize, ".dynsym" if is_dynamic else ".symtab"
        chunks.append(Chunk.whole(".rela.plt", elf.SHT_RELA, flags, 8, relocated * size, size, table, ".got.plt"))
    canonical = where(is_among(slots.plt_imports, slots.canonical)) if len(slots.canonical) else slots.canonical
    return PltPlan(form, is_guarded, symbols, slice(len(slots.plt_imports), relocated), canonical, tuple(chunks))


def entry_addresses(plan: PltPlan, layout: Layout) -> Ints:
    """Return the address that callers use for each symbol."""
    if not len(plan.symbols):
        return plan.symbols
    table, step = layout.chunks[".plt.sec" if plan.form.call else ".plt"], len((plan.form.call or plan.form.entry).code)
    return table.address + np.arange(table.size - step * len(plan.symbols), table.size, step)


def fill_plt(plan: PltPlan, targets: Targets, types: DynamicTypes) -> Contents:
    """Write the three sections."""
    layout, got, count = targets.layout, targets.layout.chunks[".got.plt"], len(plan.symbols)
    words = np.zeros(got.size // 8, "<i8")
    words[:1] = layout.chunks[".dynamic"].address if ".dynamic" in layout.chunks else 0
    if not count:
        return {".got.plt": words.tobytes()}
    start, number = layout.chunks[".plt"].address, np.arange(count)
    entries = start + len(plan.form.header.code) + len(plan.form.entry.code) * number
    slots = got.address + 8 * (_RESERVED_SLOTS + number)
    header, header_misses = fill_template(plan.form.header, np.array([start]), got=got.address)
    code, misses = fill_template(plan.form.entry, entries, slot=slots, index=number, header=start)
    contents: Contents = {".plt": np.concatenate([header, code])}
    if plan.form.call:
        contents[".plt.sec"], misses = fill_template(plan.form.call, entry_addresses(plan, layout), slot=slots)
    if np.count_nonzero(header_misses) or np.count_nonzero(misses):
        what = f".plt at {start:#x} cannot reach .got.plt at {got.address:#x}"
        hint = "make the code and read-only data smaller, or move the sections closer"
        raise LinkError(Diagnostic("", what, hint, code="out-of-reach"))
    imports, relocated = plan.ifuncs.start, plan.ifuncs.stop
    values = targets.values.value[plan.symbols]
    values[:imports] = start if plan.form.lazy_offset is None else entries[:imports] + plan.form.lazy_offset
    words[_RESERVED_SLOTS:] = values
    contents[".got.plt"] = words.tobytes()
    if relocated:
        lazy = rela_records(slots[:imports], types.plt, targets.dynamic_index(plan.symbols[:imports]), 0)
        indirect = rela_records(slots[plan.ifuncs], types.indirect, 0, values[plan.ifuncs])
        contents[".rela.plt"] = lazy.tobytes() + indirect.tobytes()
    return contents
