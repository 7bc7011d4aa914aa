"""Name a place in an object for a message: its section, the function that holds it, and its source line."""

from contextlib import suppress
from itertools import pairwise

import numpy as np

from objsmith.columns.arrays import where
from objsmith.dwarf.line_reader import read_lines
from objsmith.elf import constants as elf
from objsmith.elf.view import File
from objsmith.errors import ObjsmithError, printable
from objsmith.linker.model.tables import Batch
from objsmith.linker.relocs.scan import ScannedBatch

_MAX_LINE_BYTES = 1 << 18  # decoding a larger table would keep the user waiting for the error


def holder_place(batch: ScannedBatch, holder: int, offset: int, demangle: bool) -> str:
    """Return "main.o:(.text+0x1c) in main (main.c:12)" for a relocation, as far as the object tells."""
    objects, symbols, (section, at) = batch.input.objects, batch.input.objects.symbols, batch.in_section(holder, offset)
    rows = where((symbols.section == section) & (symbols.type != elf.STT_SECTION))
    covering = rows[(symbols.value[rows] <= at) & (at < symbols.value[rows] + symbols.size[rows])]
    owner = f" in {objects.label(covering[-1], demangle)}" if len(covering) else ""
    return objects.place(section, at) + owner + source_note(batch.input, section, at)


def source_note(batch: Batch, section: int, offset: int) -> str:
    """Return " (main.c:12)", as far as the object tells."""
    objects = batch.objects
    file = int(objects.sections.file[section])
    source = _line(batch, file, int(batch.header_index[section]), offset)
    if not source:
        first, last = batch.symbol_bounds[file : file + 2].tolist()
        names = objects.symbol_names(first + where(objects.symbols.type[first:last] == elf.STT_FILE)).tolist()
        source = printable(names[0]) if len(names) == 1 else ""
    return f" ({source})" if source and source not in objects.files.name[file] else ""


def _line(batch: Batch, file: int, header_index: int, offset: int) -> str:
    sections = batch.objects.sections
    is_table = np.array([stem == b".debug_line" for stem in batch.objects.stems])[sections.stem]
    if not 0 < sections.size[is_table & (sections.file == file)].sum() <= _MAX_LINE_BYTES:
        return ""
    with suppress(ObjsmithError):  # damaged debug information must not hide the error at hand
        data = batch.buffer.data[batch.file_position[file] :][: batch.file_size[file]].tobytes()
        for row, following in pairwise(read_lines(File.of(data, ""))):
            if not row.is_end and row.section == header_index and row.address <= offset < following.address:
                return f"{printable(row.file)}:{row.line}"
    return ""
