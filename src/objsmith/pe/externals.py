"""Bind the names that no object defines: to a DLL, to something that the linker makes, or to nothing."""

from enum import IntEnum

import numpy as np

from objsmith.coff.groups import in_groups
from objsmith.coff.linkage import SLOT_PREFIX, Import
from objsmith.coff.tables import ABSOLUTE, COMMON, Objects
from objsmith.columns.arrays import NONE, Column, Ints, distinct
from objsmith.frozen import Frozen
from objsmith.pe.inputs import Inputs
from objsmith.pe.names import Names
from objsmith.pe.resolution import Resolution, section_of_targets
from objsmith.pe.selection import find_import

IMAGE_BASE_NAMES = (b"__ImageBase", b"__image_base__")
START_PREFIX, STOP_PREFIX = b"__start_", b"__stop_"


class Kind(IntEnum):
    """What a target is."""

    PLACED = 0  # it is in the image: in a section, a common symbol, or made by the linker
    NUMBER = 1  # an absolute symbol
    ABSENT = 2  # only weak references name it, so its address is 0
    FUNCTION = 3  # a DLL's, reached through a thunk: a stub that jumps through the import's slot
    VARIABLE = 4  # a DLL's, whose address is known only when the image is loaded
    DROPPED = 5  # its section is not in the image
    UNDEFINED = 6


class Externals(Frozen):
    """What each target that is in use stands for. The dictionaries are by target."""

    kind: Column  # by target
    imports: dict[int, Import]  # the targets that are a FUNCTION or a VARIABLE
    slots: dict[int, Import]  # `__imp_X`, where a DLL has X
    pointers: dict[int, int]  # any other `__imp_X`: the target of X, to which the linker makes a pointer
    landmarks: dict[int, bytes]  # the names of the image's base and of the bounds of sections


def bind_externals(
    inputs: Inputs, names: Names, resolution: Resolution, sections: Ints, used: Ints, roots: Ints
) -> Externals:
    """Classify the targets, given the sections in the image and the targets of their relocations and the roots."""
    first_external, objects = resolution.first_external, inputs.objects
    # By section; the codes below 0 count from the end.
    kind_of_section = np.full(len(objects.sections.file) - COMMON, Kind.DROPPED, np.uint8)
    kind_of_section[sections] = kind_of_section[COMMON] = Kind.PLACED
    kind_of_section[ABSOLUTE] = Kind.NUMBER
    kind = kind_of_section[section_of_targets(inputs, names)]
    externals = Externals(kind, {}, {}, {}, {})

    pending = distinct(np.concatenate([targets[targets >= first_external] for targets in (used, roots)]))
    for target, text in zip(pending.tolist(), names.texts(pending - first_external), strict=True):
        name = target - first_external
        is_slot = names.pointee[name] != NONE
        source = find_import(inputs, text.removeprefix(SLOT_PREFIX) if is_slot else text)
        kind[target] = Kind.PLACED
        if _is_landmark(text, objects, sections):
            externals.landmarks[target] = text
        elif source and is_slot:
            externals.slots[target] = source
        elif source:
            externals.imports[target] = source
            kind[target] = Kind.VARIABLE if source.is_data else Kind.FUNCTION
        elif is_slot and (pointee := int(resolution.target_of_name[names.pointee[name]])) < first_external:
            externals.pointers[target] = pointee
        else:
            kind[target] = Kind.UNDEFINED if resolution.is_required[name] else Kind.ABSENT
    return externals


def _is_landmark(name: bytes, objects: Objects, sections: Ints) -> bool:
    if not name.startswith((START_PREFIX, STOP_PREFIX)):
        return name in IMAGE_BASE_NAMES
    # The start-up code's lists, whose names begin with a dot, have bounds even if they are empty.
    group = bounded_name(name)
    return group.startswith(b".") or bool(in_groups(objects, group)[sections].any())


def bounded_name(landmark: bytes) -> bytes:
    """Return the section's name in `__start_NAME` or `__stop_NAME`."""
    return landmark.removeprefix(START_PREFIX if landmark.startswith(START_PREFIX) else STOP_PREFIX)
