"""What a section's name means. `.text$b` belongs to the group `.text`, whose sections are sorted by their names."""

import numpy as np

from objsmith.coff import constants as coff
from objsmith.coff.tables import Objects
from objsmith.columns.arrays import Mask

UNWIND_TABLE, THREAD_LOCALS, RESOURCES = b".pdata", b".tls", b".rsrc"
IMPORT_TABLES, EXPORT_TABLE = b".idata", b".edata"

# Debug information, and tables for Control Flow Guard, which the output does not ask for.
UNLOADED = (b".debug", b".zdebug", b".drectve", b".llvm", b".gfids", b".giats", b".gljmp", b".gehcont", b".voltbl")


def in_groups(objects: Objects, *groups: bytes) -> Mask:
    """Flag the sections that belong to one of some groups."""
    names, number = objects.groups
    return np.array([name in groups for name in names], np.bool_).take(number)


def is_loaded(objects: Objects) -> Mask:
    """Flag the sections that belong in memory when the code runs."""
    names, number = objects.groups
    is_loaded_group = np.array([not name.startswith(UNLOADED) for name in names], np.bool_)
    is_for_linker = objects.sections.flags & coff.FOR_LINKER_ONLY != 0
    is_kept: Mask = is_loaded_group.take(number) & ~is_for_linker
    return is_kept
