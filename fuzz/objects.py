"""Relocatable objects: whatever `read` takes can be shown, and written back with its meaning kept."""

from objsmith import AARCH64, X86_64, ELFWriter, ObjectFile, ObjectWriter, Ref, cfi, read
from objsmith.elf import constants as elf
from objsmith.elf.notes import parse_properties

_REGENERATED = (elf.SHT_SYMTAB, elf.SHT_STRTAB, elf.SHT_RELA, elf.SHT_GROUP, elf.SHT_SYMTAB_SHNDX)


def seeds() -> list[bytes]:
    """Return objects with groups, notes, tables and every kind of symbol."""
    objects = [ELFWriter().set_bss(8).add_global_object("v", "bss", 0, 8).to_binary()]
    for target in (X86_64, AARCH64):
        obj = ObjectWriter(target, "a.toy", features=target.features, check=False)
        refs = [(0, Ref.ADDRESS, obj.string("text")), (8, Ref.CALL, "g")]
        obj.function("f", bytes(12), refs=refs, unwind=[(4, cfi.def_cfa_offset(16))], comdat=True)
        obj.zeros("t", 4, thread_local=True)
        obj.common("c", 4)
        obj.absolute("n", 7)
        obj.export_data(b"blob")
        objects.append(obj.to_bytes())
    plain = read(objects[-1])
    extension = plain.section(".symtab")._replace(name=".symtab_shndx", type=elf.SHT_SYMTAB_SHNDX, info=0)
    return [*objects, plain.replace(sections=[*plain.sections, extension]).to_bytes()]


def meaning(obj: ObjectFile, section_count: int) -> tuple[object, ...]:
    """Return all that a linker would learn from the object."""
    sections = [
        (one.name, one.type, one.flags, one.align, one.size, one.data, one.link, one.info, one.group)
        for one in obj.sections[:section_count]
        if one.type not in _REGENERATED
    ]
    relocations = sorted(obj.relocations, key=lambda relocation: relocation.section_index)
    return obj.machine, sections, obj.symbols, relocations


def check(data: bytes) -> None:
    """Read `data`, write it, and read that."""
    obj = read(data)
    written = obj.to_bytes()
    assert len(written) <= 40 * len(data) + 1024
    try:
        again = read(written)
    except Exception as error:
        raise AssertionError("what was written cannot be read") from error
    assert meaning(again, len(obj.sections)) == meaning(obj, len(obj.sections))
    for section in obj.sections:
        if section.name == ".note.gnu.property":
            parse_properties(bytes(section.data), section.name)
