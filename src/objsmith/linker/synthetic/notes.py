"""What describes the output: the merged GNU properties, the build id, the package note, and `.comment`."""

from collections import Counter

import numpy as np

from objsmith.binary import Cursor, encode_name
from objsmith.columns.arrays import Ints, Mask, where
from objsmith.elf import constants as elf
from objsmith.elf.notes import encode_note, encode_properties, parse_properties
from objsmith.errors import Diagnostic, UsageError
from objsmith.linker.input.stems import PROPERTY_NOTE, STACK_NOTE
from objsmith.linker.model.layout import READ_ONLY, Block, Chunk, Layout
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.tables import Batch, Objects, Sections
from objsmith.targets.linker_abi import Linking
from objsmith.targets.model import Target
from objsmith.version import VERSION

BUILD_ID = ".note.gnu.build-id"
_SIGNATURE = f"Linker: objsmith {VERSION}\0".encode()
COMMENT = Chunk.whole(".comment", elf.SHT_PROGBITS, elf.SHF_MERGE | elf.SHF_STRINGS, 1, _SIGNATURE, entsize=1)
_GENERIC_RULES = {range(0xB0000000, 0xB0008000): "and", range(0xB0008000, 0xB0010000): "or"}
_NT_FDO_PACKAGING_METADATA = 0xCAFE1A7E
_SIZE_OF_BUILD_ID = {"fast": 20, "md5": 16, "sha1": 20, "sha256": 32, "uuid": 16}

FileProperties = dict[int, dict[int, int]]  # by file, for those that have any


def read_properties(batch: Batch, is_selected: Mask, target: Target, linking: Linking) -> FileProperties:
    """Parse the property notes and build attributes of a batch's selected files."""
    sections = batch.objects.sections
    is_wanted = (sections.stem == PROPERTY_NOTE) & (sections.type == elf.SHT_NOTE)
    rows = where(is_wanted | (sections.type == linking.attributes_type) if linking.attributes_type else is_wanted)
    rows = rows[is_selected[sections.file[rows]]]
    found: FileProperties = {}
    parsed: dict[bytes, dict[int, int]] = {}
    for row, file in zip(rows.tolist(), sections.file[rows].tolist(), strict=True):
        if (data := batch.contents(row)) not in parsed:
            if is_wanted[row]:
                parsed[data] = parse_properties(data, batch.objects.place(row))
            elif linking.read_attributes and target.feature_property:
                features = linking.read_attributes(Cursor(data, batch.objects.place(row)))
                parsed[data] = {target.feature_property: features}
        merged = found.setdefault(file, {})
        for number, value in parsed.get(data, {}).items():
            merged[number] = merged.get(number, 0) | value
    return found


def files_with_sections(objects: Objects, is_selected: Mask) -> Mask:
    """Flag the selected files that have sections. The object that the linker makes for the options has none."""
    return is_selected & (np.diff(objects.section_bounds()) > 0)


def stack_executors(sections: Sections, is_selected: Mask) -> Ints:
    """Return the selected files that ask for an executable stack."""
    notes = where(sections.stem == STACK_NOTE)
    files: Ints = sections.file[notes[sections.flags[notes] & elf.SHF_EXECINSTR != 0]]
    return files[is_selected[files]]


def is_guarded(properties: dict[int, int], options: LinkOptions, target: Target) -> bool:
    """Tell whether indirect branches must land on a pad: under IBT or BTI."""
    features = properties.get(target.feature_property or 0, 0)
    return options.guarded_plt or bool(features & target.features.get(options.linking.guard, 0))


def merge_properties(stated: FileProperties, is_counted: Mask, options: LinkOptions, target: Target) -> dict[int, int]:
    """Combine the properties of the files in `is_counted`, and add those that options ask for."""
    rules, linking = {**_GENERIC_RULES, **options.linking.property_rules}, options.linking
    uses = Counter(item for values in stated.values() for item in values.items())
    merged = {}
    for number in sorted({number for number, _ in uses}):
        rule = next((rule for numbers, rule in rules.items() if number in numbers), None)
        values = [value for other, value in uses if other == number]
        is_everywhere = sum(uses[number, value] for value in values) == np.count_nonzero(is_counted)
        if rule == "or" or (rule and is_everywhere):
            merged[number] = int((np.bitwise_and if rule == "and" else np.bitwise_or).reduce(values))
    for forced, known, asked in (
        (target.feature_property, target.features, options.features),
        (linking.isa_property, linking.isa_levels, options.isa_levels),
    ):
        for name in asked:
            if forced is None or name not in known:
                what = f"{target.name} has no feature or level '{name}'"
                raise UsageError(Diagnostic("", what, "leave the option out", code="unknown-feature"))
            merged[forced] = merged.get(forced, 0) | known[name]
    if target.feature_property in merged:
        merged[target.feature_property] &= ~sum({target.features.get(name, 0) for name in options.cleared_features})
    return {number: value for number, value in sorted(merged.items()) if value}


def note_chunks(properties: dict[int, int], options: LinkOptions, style: str | bytes | None) -> list[Chunk]:
    """Return the notes. `style` is the build id itself, or the name of a hash, for which zeros hold the place."""
    chunks = []
    if properties:
        chunks.append(Chunk.whole(".note.gnu.property", elf.SHT_NOTE, READ_ONLY, 8, encode_properties(properties)))
    if style:
        identifier = bytes(_SIZE_OF_BUILD_ID[style]) if isinstance(style, str) else style
        note = encode_note(b"GNU", elf.NT_GNU_BUILD_ID, identifier)
        chunks.append(Chunk.whole(BUILD_ID, elf.SHT_NOTE, READ_ONLY, 4, note))
    if options.package_metadata is not None:
        note = encode_note(b"FDO", _NT_FDO_PACKAGING_METADATA, encode_name(options.package_metadata) + b"\0")
        chunks.append(Chunk.whole(".note.package", elf.SHT_NOTE, READ_ONLY, 4, note))
    return chunks


def build_id_block(layout: Layout, hashed: bytes | memoryview, style: str) -> Block:
    """Hash the finished image. The result goes at the end of the note."""
    identifier, note = build_id(hashed, style), layout.chunks[BUILD_ID]
    return note.offset + note.size - len(identifier), identifier


def build_id(image: bytes | memoryview, style: str) -> bytes:
    """Return the build id of an image whose note still holds zeros."""
    if style == "uuid":
        import uuid

        return uuid.uuid4().bytes
    if style == "fast":
        import xxhash

        # The size fills it up to the 20 bytes of GNU ld's default.
        return xxhash.xxh3_128_digest(image) + (len(image) % 2**32).to_bytes(4, "big")
    import hashlib

    return hashlib.new(style, image, usedforsecurity=False).digest()
