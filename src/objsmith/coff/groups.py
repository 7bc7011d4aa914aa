"""What a section's name means. `.text$b` belongs to the group `.text`, whose sections are sorted by their names."""

import re

import numpy as np

from objsmith.coff import constants as coff
from objsmith.coff.tables import Objects
from objsmith.columns.arrays import Mask

UNWIND_TABLE, THREAD_LOCALS, RESOURCES, IMPORT_TABLES = b".pdata", b".tls", b".rsrc", b".idata"

_GROUP = re.compile(rb".?[^$.]*", re.DOTALL)
# Debug information, and tables for Control Flow Guard, which the output does not ask for.
UNLOADED = (b".debug", b".zdebug", b".drectve", b".llvm", b".gfids$", b".giats$", b".gljmp$", b".gehcont$", b".voltbl")


def group_of(name: bytes) -> bytes:
    """Return a name up to its `$` or its second dot: `.text$f` and `.text.startup` are both `.text`."""
    match = _GROUP.match(name)
    assert match
    return match[0]


def in_groups(objects: Objects, *groups: bytes) -> Mask:
    """Flag the sections that belong to one of some groups."""
    is_member = [name.startswith(groups) and group_of(name) in groups for name in objects.section_names]
    return np.array(is_member, np.bool_)[objects.sections.name]


def is_loaded(objects: Objects) -> Mask:
    """Flag the sections that belong in memory when the code runs."""
    is_loaded_name = np.array([not name.startswith(UNLOADED) for name in objects.section_names], np.bool_)
    is_for_linker = objects.sections.flags & (coff.IMAGE_SCN_LNK_REMOVE | coff.IMAGE_SCN_LNK_INFO) != 0
    is_kept: Mask = is_loaded_name[objects.sections.name] & ~is_for_linker
    return is_kept
