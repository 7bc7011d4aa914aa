"""Objects whose tables can be edited field by field, and what `read`, `link` and `load` then say."""

import numpy as np

from objsmith import FormatError, ObjsmithError, read
from objsmith.elf import constants as elf
from objsmith.elf.records import FILE_HEADER, RELA, SECTION_HEADER, SYMBOL

_RECORD_OF_TYPE = {
    elf.SHT_SYMTAB: SYMBOL,
    elf.SHT_RELA: RELA,
    elf.SHT_GROUP: np.dtype([("word", "<u4")]),
    elf.SHT_STRTAB: np.dtype([("byte", "u1")]),
}


class Editable:
    """An object's bytes, with its records as arrays that write through to them."""

    def __init__(self, seed):
        self.data, self.obj = bytearray(seed), read(seed)
        self.header = np.frombuffer(self.data, FILE_HEADER, 1)
        self.sections = np.frombuffer(self.data, SECTION_HEADER, len(self.obj.sections), self.header["shoff"][0])

    def section(self, name):
        index = [section.name for section in self.obj.sections].index(name)
        return self.sections[index : index + 1]

    def table(self, name, record):
        section = self.obj.section(name)
        return np.frombuffer(self.data, record, section.size // np.dtype(record).itemsize, section.file_offset)

    def tables(self):
        """Return the header and all tables; the section headers several times, as they have the most to go wrong."""
        own = [one for one in self.obj.sections if one.type in _RECORD_OF_TYPE and one.size]
        return [self.header, *[self.sections] * 6, *(self.table(one.name, _RECORD_OF_TYPE[one.type]) for one in own)]


def mutate_fields(tables, rng, spared=()):
    """Set a few fields of some tables to values that are likely to lie just inside or outside a limit."""
    for _ in range(rng.randint(1, 3)):
        table = rng.choice(tables)
        column = table[rng.choice([name for name in table.dtype.names if name not in spared])]
        row = rng.randrange(len(column))
        near = int(column[row]) + rng.choice([-24, -4, -1, 1, 4, 24]), int(rng.choice(column))
        value = rng.choice(
            [0, 1, rng.randrange(20), rng.randrange(20), 24, 0xFFF1, 0xFFF2, 1 << 40, 1 << 63, -1, *near]
        )
        column[row] = np.uint64(value % 2**64).astype(column.dtype)


def damage_found(use, data):
    """Return what `use` says is wrong with a file's format, or None if it takes the file or has another complaint."""
    try:
        use(data)
    except FormatError as error:
        return error.diagnostics[0].what
    except ObjsmithError:
        pass
    return None
