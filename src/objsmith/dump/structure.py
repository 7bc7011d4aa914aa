"""Facts about an ELF file's structure: its header, sections, segments, dynamic entries and notes."""

from bisect import bisect_left

import numpy as np

from objsmith import targets
from objsmith.dump import names
from objsmith.dump.table import Facts, Table, all_printable
from objsmith.elf import constants as elf
from objsmith.elf.notes import parse_notes, parse_properties
from objsmith.elf.records import Segment
from objsmith.elf.view import File, Section
from objsmith.errors import printable

MAX_SEGMENTS = 256  # each lists its sections
_MAX_TEXT = 4096  # of a string in a dynamic entry, since entries may share one
_STRING_TAGS = {
    elf.DT_NEEDED, elf.DT_SONAME, elf.DT_RPATH, elf.DT_RUNPATH,
    elf.DT_AUDIT, elf.DT_DEPAUDIT, elf.DT_AUXILIARY, elf.DT_FILTER,
}  # fmt: skip
_GNU_NOTES = {
    1: "ABI_TAG",
    elf.NT_GNU_BUILD_ID: "BUILD_ID",
    4: "GOLD_VERSION",
    elf.NT_GNU_PROPERTY_TYPE_0: "PROPERTY",
}


def header(file: File) -> Facts:
    """Return what kind of file this is."""
    target, fields = targets.by_machine(file.machine), file.header
    interpreter = _interpreter(file)
    return {
        "format": "ELF",
        "type": names.FILE_TYPES[fields["type"]],
        "machine": target.name if target else f"{file.machine:#x}",
        "osabi": fields["osabi"],
        "flags": fields["flags"],
        "entry": fields["entry"],
        "interpreter": printable(interpreter) or None,
        "size": file.size,
    }


def sections(file: File) -> Table:
    """Return the section headers."""
    if not file.sections:
        return Table.of_rows("index", [])
    name, kind, flags, *numbers = zip(*file.sections, strict=True)
    return Table(
        {
            "index": range(len(name)),
            "name": all_printable(name),
            "type": names.SECTION_TYPES.each(kind),
            "flags": names.SECTION_FLAGS.each(flags),
            **dict(zip(Section._fields[3:], numbers, strict=True)),
        }
    )


def groups(file: File) -> Table:
    """Return the section groups."""
    rows = []
    for index in file.typed(elf.SHT_GROUP):
        section, contents = file.sections[index], file.contents(index)
        symbols = file.linked_symbols(index)
        if section.info >= len(symbols) or not contents or len(contents) % 4:
            raise file.error(f"the group in section {index} has no signature or a size of {len(contents)}")
        flags, *members = np.frombuffer(contents, "<u4").tolist()
        signature = printable(file.view.symbols.name[symbols[section.info]])
        rows.append((index, signature, bool(flags & elf.GRP_COMDAT), members))
    return Table.of_rows("index signature is_comdat sections", rows)


def segments(file: File) -> Table:
    """Return the program headers, each with the sections that it holds."""
    if len(file.segments) > MAX_SEGMENTS and file.sections:
        raise file.error(f"{len(file.segments)} segments are more than the limit of {MAX_SEGMENTS}")
    loaded = [section for section in file.sections if section.flags & elf.SHF_ALLOC] if file.segments else []
    loaded.sort(key=lambda section: section.address)
    rows = [
        (
            names.SEGMENT_TYPES[segment.type],
            names.SEGMENT_FLAGS[segment.flags],
            *segment[2:],
            _sections_in(segment, loaded),
        )
        for segment in file.segments
    ]
    return Table.of_rows("type flags offset address physical_address file_size memory_size align sections", rows)


def _sections_in(segment: Segment, loaded: list[Section]) -> list[str]:
    end = segment.address + segment.memory_size
    first, last = (bisect_left(loaded, edge, key=lambda section: section.address) for edge in (segment.address, end))

    def belongs(section: Section) -> bool:
        # .tbss has an address but takes no room there.
        if section.flags & elf.SHF_TLS:
            return segment.type == elf.PT_TLS or section.type != elf.SHT_NOBITS
        return segment.type != elf.PT_TLS

    return [printable(s.name) for s in loaded[first:last] if s.address + s.size <= end and belongs(s)]


def dynamic(file: File) -> Table:
    """Return the dynamic entries, as the loader finds them."""
    entries = file.dynamic_entries or []
    value_of_tag = dict(entries)
    strings = b""
    if not _STRING_TAGS.isdisjoint(value_of_tag):
        strings = file.loaded_from(value_of_tag.get(elf.DT_STRTAB, 0), "the dynamic string table")

    def text(tag: int, value: int) -> str | None:
        if tag in _STRING_TAGS:
            if value >= min(len(strings), value_of_tag.get(elf.DT_STRSZ, 0)):
                raise file.error(f"the name of DT_{names.DYNAMIC_TAGS[tag]}, at {value:#x}, is outside its table")
            return printable(strings[value : value + _MAX_TEXT].partition(b"\0")[0])
        if tag == elf.DT_PLTREL:
            return names.DYNAMIC_TAGS[value]
        return names.DYNAMIC_FLAGS[tag][value] if tag in names.DYNAMIC_FLAGS else None

    return Table.of_rows("tag value text", [(names.DYNAMIC_TAGS[t], value, text(t, value)) for t, value in entries])


def notes(file: File) -> Table:
    """Return the notes. Of GNU's properties, the machine's features are spelt out."""
    rows = []
    for index in file.typed(elf.SHT_NOTE):
        section, contents, where = file.sections[index], file.contents(index), file.where(index)
        features = _features(file, contents, where) if section.name == ".note.gnu.property" else None
        for note in parse_notes(contents, where, 8 if section.align == 8 else 4):
            kind = (note.name == b"GNU" and _GNU_NOTES.get(note.type)) or f"{note.type:#x}"
            text = features if kind == "PROPERTY" else None
            rows.append((printable(section.name), printable(note.name), kind, note.description.hex(), text))
    return Table.of_rows("section owner type bytes text", rows)


def _features(file: File, section: bytes, where: str) -> str | None:
    target = targets.by_machine(file.machine)
    if target is None or target.feature_property is None:
        return None
    bits = parse_properties(section, where).get(target.feature_property, 0)
    return " ".join(name for name, bit in target.features.items() if bits & bit) or None


def _interpreter(file: File) -> bytes:
    for segment in file.segments:
        if segment.type == elf.PT_INTERP and segment.file_size:
            return file.bytes_at(segment.offset, segment.file_size, "the interpreter's name").partition(b"\0")[0]
    return b""
