"""The dynamic section (`.dynamic`), and the path of the dynamic linker (`.interp`)."""

from collections.abc import Collection

import numpy as np

from objsmith.binary import encode_name
from objsmith.columns.arrays import NONE
from objsmith.elf import constants as elf
from objsmith.elf.records import DYNAMIC, RELA, SYMBOL
from objsmith.frozen import Frozen
from objsmith.linker.input.locate import LibraryUse
from objsmith.linker.model.layout import READ_ONLY, WRITABLE, Chunk, Layout, Outputs, OutputSection, SymbolValues
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.relocs.slots import Slots
from objsmith.linker.symbols.names import Names
from objsmith.linker.symbols.resolution import Origin, Resolution
from objsmith.linker.synthetic.dynsym import DynamicSymbols
from objsmith.linker.synthetic.plt import PltPlan
from objsmith.linker.synthetic.rela_dyn import RelaDyn
from objsmith.targets.relocations import Operand

_Entries = list[tuple[int, int]]  # tags and values

# For a section that is not empty: the tags for its address and its size, and constant entries that go with them.
_TAGS_OF_SECTION: dict[bytes, tuple[tuple[int, ...], _Entries]] = {
    b".preinit_array": ((elf.DT_PREINIT_ARRAY, elf.DT_PREINIT_ARRAYSZ), []),
    b".init_array": ((elf.DT_INIT_ARRAY, elf.DT_INIT_ARRAYSZ), []),
    b".fini_array": ((elf.DT_FINI_ARRAY, elf.DT_FINI_ARRAYSZ), []),
    b".gnu.hash": ((elf.DT_GNU_HASH,), []),
    b".hash": ((elf.DT_HASH,), []),
    b".dynstr": ((elf.DT_STRTAB, elf.DT_STRSZ), []),
    b".dynsym": ((elf.DT_SYMTAB,), [(elf.DT_SYMENT, SYMBOL.itemsize)]),
    b".got.plt": ((elf.DT_PLTGOT,), []),
    b".rela.plt": ((elf.DT_JMPREL, elf.DT_PLTRELSZ), [(elf.DT_PLTREL, elf.DT_RELA)]),
    b".rela.dyn": ((elf.DT_RELA, elf.DT_RELASZ), [(elf.DT_RELAENT, RELA.itemsize)]),
    b".relr.dyn": ((elf.DT_RELR, elf.DT_RELRSZ), [(elf.DT_RELRENT, 8)]),
    b".gnu.version": ((elf.DT_VERSYM,), []),
    b".gnu.version_d": ((elf.DT_VERDEF,), []),
    b".gnu.version_r": ((elf.DT_VERNEED,), []),
}


class Dynamic(Frozen):
    """The entries, but for those of `_TAGS_OF_SECTION`, which come between the hooks and the numbers."""

    texts: _Entries  # offsets in `.dynstr`
    hooks: _Entries  # DT_INIT and DT_FINI, each with its symbol's row
    numbers: _Entries

    def chunk(self, sections: list[OutputSection], chunks: list[Chunk]) -> Chunk:
        """Size the section, given all others."""
        present = {item.name for item in sections if item.size} | {chunk.section for chunk in chunks if chunk.size}
        count = len(self.texts) + len(self.hooks) + len(self.numbers)
        count += sum(len(tags) + len(fixed) for name, (tags, fixed) in _TAGS_OF_SECTION.items() if name in present)
        size = DYNAMIC.itemsize
        return Chunk.whole(".dynamic", elf.SHT_DYNAMIC, WRITABLE, 8, count * size, size, link=".dynstr")


def text_entries(needed: Collection[LibraryUse], options: LinkOptions) -> tuple[tuple[int, bytes], ...]:
    """Return the entries whose values are strings."""
    joined = {
        elf.DT_SONAME: [options.soname] if options.soname else [],
        elf.DT_RUNPATH if options.new_dtags else elf.DT_RPATH: options.rpath,
        elf.DT_AUDIT: options.audit,
        elf.DT_DEPAUDIT: [*options.depaudit, *(path for use in needed for path in use.library.auditors)],
    }
    return (
        *((elf.DT_NEEDED, encode_name(name)) for name in options.needed),
        *((elf.DT_NEEDED, use.needed_name) for use in needed),
        *((tag, encode_name(":".join(dict.fromkeys(texts)))) for tag, texts in joined.items() if texts),
        *((elf.DT_FILTER, encode_name(name)) for name in options.filters),
        *((elf.DT_AUXILIARY, encode_name(name)) for name in options.auxiliaries),
    )


def plan_dynamic(
    names: Names,
    resolution: Resolution,
    has_text_relocations: bool,
    slots: Slots,
    dynsym: DynamicSymbols,
    plt: PltPlan,
    rela_dyn: RelaDyn,
    options: LinkOptions,
) -> Dynamic:
    """List the entries that do not depend on layout."""
    is_shared, is_pie = options.kind == "shared", options.kind == "pie"
    hooks = [
        (tag, int(resolution.symbol[name]))
        for tag, name in zip((elf.DT_INIT, elf.DT_FINI), names.find((options.init, options.fini)), strict=True)
        if name != NONE and resolution.origin[name] <= Origin.ASSIGNED
    ]
    flags = options.dynamic_flags | elf.DF_BIND_NOW * options.bind_now | elf.DF_TEXTREL * has_text_relocations
    if is_shared:
        flags |= elf.DF_STATIC_TLS * any(run.operand == Operand.TP_OFFSET_SLOT for run in slots.got)
        # DF_SYMBOLIC binds every name within the library, so it would defeat a list of names that may be preempted.
        flags |= elf.DF_SYMBOLIC * (options.symbolic == "all" and not options.has_dynamic_list and not options.exported)
    counts = {chunk.key: chunk.info for chunk in dynsym.symbols.chunks if isinstance(chunk.info, int)}
    numbers = {
        elf.DT_VERDEFNUM: counts.get(".gnu.version_d"),
        elf.DT_VERNEEDNUM: counts.get(".gnu.version_r"),
        elf.DT_RELACOUNT: rela_dyn.relative_count,
        elf.DT_FLAGS: flags,
        elf.DT_FLAGS_1: options.dynamic_flags_1 | elf.DF_1_NOW * options.bind_now | elf.DF_1_PIE * is_pie,
    }
    # These say all by being there.
    marks = [elf.DT_DEBUG] * (not is_shared) + [elf.DT_TEXTREL] * bool(flags & elf.DF_TEXTREL)
    marks += [plt.form.dynamic_tag] if plt.form.dynamic_tag and len(plt.symbols) else []
    if options.linking.variant_call:
        bit, tag = options.linking.variant_call
        marks += [tag] * bool((dynsym.symbols.records["other"][dynsym.indices(slots.plt_imports)] & bit).any())
    marks += [elf.DT_NULL] * (1 + options.spare_dynamic_tags)
    given = [(tag, value) for tag, value in numbers.items() if value]
    return Dynamic(dynsym.text_entries, hooks, [*given, *((tag, 0) for tag in marks)])


def fill_dynamic(dynamic: Dynamic, layout: Layout, values: SymbolValues) -> bytes:
    """Return the section."""
    entries = [*dynamic.texts, *((tag, int(values.address[row])) for tag, row in dynamic.hooks)]
    present = {section.name: section for section in reversed(layout.sections) if section.size}
    for name, (tags, fixed) in _TAGS_OF_SECTION.items():
        if name in present:
            table = layout.chunks.get(name.decode()) or present[name]
            entries += [*zip(tags, (table.address, table.size), strict=False), *fixed]
    return np.array([(tag, value % 2**64) for tag, value in entries + dynamic.numbers], DYNAMIC).tobytes()


def interpreter_chunks(outputs: Outputs, options: LinkOptions) -> list[Chunk]:
    """Return `.interp`, if a dynamic output is a program that has a dynamic linker and no object names one."""
    path = options.linking.interpreter if options.interpreter is None else options.interpreter
    if not path or options.kind == "shared" or any(output.name == b".interp" for output in outputs.sections):
        return []
    return [Chunk.whole(".interp", elf.SHT_PROGBITS, READ_ONLY, 1, encode_name(path) + b"\0")]
