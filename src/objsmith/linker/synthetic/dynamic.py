"""The dynamic section."""

from collections.abc import Callable, Collection, Mapping
from itertools import compress

import numpy as np

from objsmith.binary import encode_name
from objsmith.columns.arrays import NONE
from objsmith.elf import constants as elf
from objsmith.elf.records import DYNAMIC, RELA, SYMBOL
from objsmith.linker.layout.place import Layout
from objsmith.linker.layout.values import Values
from objsmith.linker.model.parts import Part
from objsmith.linker.stages.results import Analysed, Resolved
from objsmith.linker.symbols.resolution import Origin
from objsmith.linker.synthetic.dynsym import DynamicSymbols
from objsmith.linker.synthetic.plt import PltPlan

Entry = tuple[int, int | Callable[[Layout, Values], int]]

# The tags for a section's address and size, and a fixed entry that goes with them.
_TAGS_OF_SECTION: dict[bytes, tuple[int, int | None, tuple[int, int] | None]] = {
    b".preinit_array": (elf.DT_PREINIT_ARRAY, elf.DT_PREINIT_ARRAYSZ, None),
    b".init_array": (elf.DT_INIT_ARRAY, elf.DT_INIT_ARRAYSZ, None),
    b".fini_array": (elf.DT_FINI_ARRAY, elf.DT_FINI_ARRAYSZ, None),
    b".gnu.hash": (elf.DT_GNU_HASH, None, None),
    b".hash": (elf.DT_HASH, None, None),
    b".dynstr": (elf.DT_STRTAB, elf.DT_STRSZ, None),
    b".dynsym": (elf.DT_SYMTAB, None, (elf.DT_SYMENT, SYMBOL.itemsize)),
    b".got.plt": (elf.DT_PLTGOT, None, None),
    b".rela.plt": (elf.DT_JMPREL, elf.DT_PLTRELSZ, (elf.DT_PLTREL, elf.DT_RELA)),
    b".rela.dyn": (elf.DT_RELA, elf.DT_RELASZ, (elf.DT_RELAENT, RELA.itemsize)),
    b".relr.dyn": (elf.DT_RELR, elf.DT_RELRSZ, (elf.DT_RELRENT, 8)),
    b".gnu.version": (elf.DT_VERSYM, None, None),
    b".gnu.version_d": (elf.DT_VERDEF, None, None),
    b".gnu.version_r": (elf.DT_VERNEED, None, None),
}
_COUNT_TAG_OF_PART = {".gnu.version_d": elf.DT_VERDEFNUM, ".gnu.version_r": elf.DT_VERNEEDNUM}


def text_entries(link: Resolved) -> list[tuple[int, bytes]]:
    """Return the entries whose values are strings."""
    options = link.options
    needed = list(compress(link.located.libraries, link.selection.is_needed))
    joined = {
        elf.DT_SONAME: [options.soname] if options.soname else [],
        elf.DT_RUNPATH if options.new_dtags else elf.DT_RPATH: options.rpath,
        elf.DT_AUDIT: options.audit,
        elf.DT_DEPAUDIT: [*options.depaudit, *(path for use in needed for path in use.library.auditors)],
    }
    return [
        *((elf.DT_NEEDED, use.needed_name) for use in needed),
        *((tag, encode_name(":".join(dict.fromkeys(texts)))) for tag, texts in joined.items() if texts),
        *((elf.DT_FILTER, encode_name(name)) for name in options.filters),
        *((elf.DT_AUXILIARY, encode_name(name)) for name in options.auxiliaries),
    ]


def plan_entries(
    link: Resolved,
    analysed: Analysed,
    symbols: DynamicSymbols,
    plt: PltPlan,
    present: Collection[bytes],
    relative_count: int,
) -> list[Entry]:
    """List the entries. `present` are the names of the sections that are not empty."""
    entries: list[Entry] = [(tag, symbols.offset_of_text[text]) for tag, text in text_entries(link)]
    resolution, options = link.resolution, link.options
    for tag, name in zip(
        (elf.DT_INIT, elf.DT_FINI), link.names.find((options.init, options.fini)).tolist(), strict=True
    ):
        if name != NONE and resolution.origin[name] <= Origin.ASSIGNED:
            entries.append((tag, lambda _, values, row=resolution.symbol[name]: int(values.address[row])))  # type: ignore[misc]
    for name, (address_tag, size_tag, fixed) in _TAGS_OF_SECTION.items():
        if name in present:
            entries.append((address_tag, _field_of(name, "address")))
            entries += [(size_tag, _field_of(name, "size"))] if size_tag else []
            entries += [fixed] if fixed else []
    entries += [
        (_COUNT_TAG_OF_PART[part.key], part.info)
        for part in symbols.parts
        if part.key in _COUNT_TAG_OF_PART and isinstance(part.info, int)
    ]
    numbers = {elf.DT_RELACOUNT: relative_count, **_flags(link, analysed)}
    entries += [(tag, value) for tag, value in numbers.items() if value]
    return [*entries, *((tag, 0) for tag in _marks(link, symbols, plt, numbers)), (elf.DT_NULL, 0)]


def dynamic_part(entries: list[Entry]) -> Part:
    """Size the section."""
    size, flags = len(entries) * DYNAMIC.itemsize, elf.SHF_ALLOC | elf.SHF_WRITE
    return Part(".dynamic", b".dynamic", elf.SHT_DYNAMIC, flags, 8, size, DYNAMIC.itemsize, link=".dynstr")


def fill_dynamic(entries: list[Entry], layout: Layout, values: Values) -> bytes:
    """Return the section."""
    return np.array(
        [(tag, value if isinstance(value, int) else value(layout, values) % 2**64) for tag, value in entries], DYNAMIC
    ).tobytes()


def _field_of(name: bytes, field: str) -> Callable[[Layout, Values], int]:
    def read(layout: Layout, _: Values) -> int:
        return int(getattr(layout.parts.get(name.decode()) or layout.named(name), field))

    return read


def _flags(link: Resolved, analysed: Analysed) -> dict[int, int]:
    options = link.options
    flags = options.dynamic_flags | elf.DF_BIND_NOW * options.bind_now
    flags |= elf.DF_TEXTREL * any(unit.scanned.changes_read_only for unit in analysed.units)
    if link.mode.is_shared:
        flags |= elf.DF_STATIC_TLS * bool(len(analysed.slots.tp_offset))
        # The flag would have the loader bind even the listed symbols within the library.
        flags |= elf.DF_SYMBOLIC * (options.symbolic == "all" and not options.has_dynamic_list and not options.exported)
    flags_1 = options.dynamic_flags_1 | elf.DF_1_NOW * options.bind_now | elf.DF_1_PIE * (options.kind == "pie")
    return {elf.DT_FLAGS: flags, elf.DT_FLAGS_1: flags_1}


def _marks(link: Resolved, symbols: DynamicSymbols, plt: PltPlan, numbers: Mapping[int, int]) -> list[int]:
    """Return the tags whose presence is all that they say."""
    tags = [] if link.mode.is_shared else [elf.DT_DEBUG]
    tags += [elf.DT_TEXTREL] if numbers[elf.DT_FLAGS] & elf.DF_TEXTREL else []
    tags += [plt.form.dynamic_tag] if plt.form.dynamic_tag and len(plt.symbols) else []
    if link.linking.variant_call:
        bit, tag = link.linking.variant_call
        others = symbols.symbols.records["other"][symbols.indices(plt.symbols[: plt.import_count])]
        tags += [tag] if np.count_nonzero(others & bit) else []
    return tags
