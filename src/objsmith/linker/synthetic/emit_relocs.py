"""--emit-relocs: a `.rela` section for each output section, with the relocations that were applied to it."""

import numpy as np

from objsmith.columns.arrays import NONE, Column, Ints, group_rows, lookup, owners
from objsmith.elf import constants as elf
from objsmith.elf.records import RELA
from objsmith.frozen import Frozen
from objsmith.linker.model.layout import Chunk, Contents, Outputs, Replaced
from objsmith.linker.model.layout_rules import OutputKey, output_key
from objsmith.linker.model.relocation_types import Kinds
from objsmith.linker.model.tables import Symbols
from objsmith.linker.relocs.apply import Targets, rela_records
from objsmith.linker.relocs.scan import Fixups, ScannedBatch
from objsmith.linker.sections.unwind_records import FUNCTION_POINTER


class EmittedRelocations(Frozen):
    """The relocation sections, and the output sections that get a section symbol."""

    outputs: tuple[OutputKey, ...]
    output_of_section: Ints  # by input section: a row of `outputs`, or NONE
    chunks: list[Chunk]

    def fill(
        self, batches: list[ScannedBatch], symbols: Symbols, listed: Ints, targets: Targets, kinds: Kinds
    ) -> Contents:
        """`listed` are the symbols of `.symtab`. Any other becomes its output section's symbol plus an offset."""
        section_of_key = targets.layout.by_key()
        base = np.array([section_of_key[key].address for key in self.outputs], np.int64)
        output_of_symbol = lookup(self.output_of_section, symbols.section, NONE)
        index, bias = output_of_symbol + 1, targets.values.value - lookup(base, output_of_symbol, 0)
        index[listed], bias[listed] = 1 + len(base) + np.arange(len(listed)), 0
        groups: list[tuple[Column, Column]] = []
        for batch in batches:
            address, output = batch.holder_places(targets.layout)[0], _holder_outputs(batch, self.output_of_section)
            for fixups in _abi_fixups(batch, kinds):
                symbol, number = targets.definition[batch.span.symbols][fixups.symbol], kinds.numbers[fixups.kind]
                places, addend = address[fixups.holder] + fixups.offset, fixups.addend + bias[symbol]
                groups.append((output[fixups.holder], rela_records(places, number, index[symbol], addend)))
            frames, fdes = batch.frames, batch.frames.fdes
            holder, function = len(address) - len(frames.cie) + fdes, frames.function[fdes]
            addend = address[function] + frames.function_offset[fdes] - base[output[function]]
            places, number = address[holder] + FUNCTION_POINTER, kinds.numbers[frames.pointer_kind[fdes]]
            groups.append((output[holder], rela_records(places, number, output[function] + 1, addend)))
        owner, records = (np.concatenate(side) for side in zip(*groups, strict=True))
        ordered = (rows[records["offset"][rows].argsort(kind="stable")] for _, rows in group_rows(owner))
        return {chunk.key: records[rows].tobytes() for chunk, rows in zip(self.chunks, ordered, strict=True)}


def plan_emitted_relocations(
    batches: list[ScannedBatch], outputs: Outputs, chunks: list[Chunk], replaced: Replaced, kinds: Kinds
) -> EmittedRelocations:
    """Count the relocations of each output section."""
    number_of_key = {output_key(output.name, output.flags): number for number, output in enumerate(outputs.sections)}
    output = np.full(batches[-1].span.sections.stop, NONE)
    output[outputs.members] = owners(np.diff(outputs.bounds))
    key_of_chunk = {chunk.key: output_key(chunk.section, chunk.flags) for chunk in chunks}
    for rows, chunk_key in replaced:
        output[rows] = number_of_key.setdefault(key_of_chunk[chunk_key], len(number_of_key))
    sizes = np.zeros(len(number_of_key), np.int64)
    for batch in batches:
        holders = [fixups.holder for fixups in _abi_fixups(batch, kinds)]
        holders.append(len(batch.input.position) + batch.frames.fdes)
        sizes += RELA.itemsize * np.bincount(_holder_outputs(batch, output)[np.concatenate(holders)], None, len(sizes))
    flags = elf.SHF_INFO_LINK
    tables = [
        Chunk(f"relocations {number}", b".rela" + key[0], elf.SHT_RELA, flags, 8, size, RELA.itemsize, ".symtab", key)
        for (key, number), size in zip(number_of_key.items(), sizes.tolist(), strict=True)
        if size
    ]
    return EmittedRelocations(tuple(number_of_key), output, tables)


def _holder_outputs(batch: ScannedBatch, output_of_section: Ints) -> Ints:
    own = output_of_section[batch.span.sections]
    return np.concatenate([own, own[batch.frames.section]])


def _abi_fixups(batch: ScannedBatch, kinds: Kinds) -> list[Fixups]:
    """Return the relocations, as relaxation left them, that the ABI has a number for."""
    return [fixups for fixups in batch.scan.fixups if kinds.numbers[fixups.kind] >= 0]
