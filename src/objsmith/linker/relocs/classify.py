"""Sort symbols into the few classes that decide what a relocation against them needs."""

from typing import NamedTuple

import numpy as np

from objsmith.binary import as_signed
from objsmith.columns.arrays import Column, Ints, Mask, lookup, where
from objsmith.elf import constants as elf
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.tables import LARGE_COMMON, NO_CONTENT, Objects
from objsmith.linker.sections.comdat import Kept
from objsmith.linker.symbols.exports import Exports
from objsmith.linker.symbols.names import Matches
from objsmith.linker.symbols.resolution import Origin, Resolution


class SymbolClass:
    """What is known at link time about a symbol's address."""

    ABSOLUTE = 0  # a constant, which does not move with the image
    LOCAL = 1  # in this image
    FAR = 2  # in this image, but perhaps beyond the reach of short instructions
    MERGED = 3  # the symbol of a merged section, whose addend picks the piece
    LOCAL_TLS = 4
    DISCARDED = 5
    BOUND = 6  # an absolute address that code may call, such as one that load() gives
    IFUNC = 7  # in this image, and chosen at load time; its PLT entry is its address
    ABSENT = 8  # undefined, so its address is 0; this is an error unless it is weak
    # From here on, the dynamic linker looks the symbol up.
    UNRESOLVED = 9  # undefined, and left to the dynamic linker
    IMPORTED_DATA = 10  # in a library, or in this library but preemptible: another module's definition may override it
    IMPORTED_CODE = 11
    IMPORTED_TLS = 12
    OWN_CODE = 13  # in this library and called directly, but a program's PLT entry may be its address


class Mode(NamedTuple):
    """The traits of the output that decide what relocations need."""

    is_pic: bool  # it may load at any address
    is_shared: bool  # it is a library
    is_dynamic: bool  # it has a dynamic section
    has_loader: bool  # and a dynamic linker loads it, unlike a static PIE, which relocates itself
    relax: bool
    copy_relocations: bool
    text_relocations: bool


def modes_to_try(options: LinkOptions, has_libraries: bool) -> list[Mode]:
    """With `prefer_pie`, try a PIE first, then a fixed-address program. Symbol resolution is the same for both."""
    is_dynamic = has_libraries or options.kind != "program"
    has_loader = is_dynamic and (has_libraries or options.kind == "shared" or options.interpreter != "")
    # Without a dynamic linker, start-up code and thread-local accesses only work once relaxed.
    traits = is_dynamic, has_loader, options.relax or not has_loader, options.copy_relocations, options.text_relocations
    mode = Mode(options.kind != "program", options.kind == "shared", *traits)
    return [mode._replace(is_pic=True), mode] if options.prefer_pie and is_dynamic and not mode.is_pic else [mode]


def estimate_reach(objects: Objects, commons: Ints, is_live: Mask, mode: Mode, options: LinkOptions) -> tuple[int, int]:
    """Return the class of the output's code and of its data: LOCAL if it is sure to be within reach, or else FAR.

    Relaxation comes before layout, so this goes by the sizes of the inputs and the addresses that options fix.
    """
    size = (objects.sections.size * (is_live & (objects.sections.flags & elf.SHF_ALLOC != 0))).sum(dtype=np.float64)
    size += objects.symbols.size[commons].sum()
    starts = [as_signed(start) for start in options.section_starts.values()]
    if starts and (mode.is_pic or ".text" not in options.section_starts or options.image_base):
        starts.append(as_signed(options.image_base or (0 if mode.is_pic else options.linking.image_base)))
    reach = options.linking.direct_reach * 3 // 4  # the rest is for padding and generated sections
    if max(starts, default=0) - min(starts, default=0) > reach - min(size, reach):
        return SymbolClass.FAR, SymbolClass.FAR
    return SymbolClass.LOCAL, SymbolClass.LOCAL if size <= reach else SymbolClass.FAR


def own_functions(resolution: Resolution, exports: Exports, matches: Matches, options: LinkOptions) -> Ints:
    """Return the names that a library calls directly, but whose addresses it leaves to the dynamic linker.

    A name that another library of the link has too is not among them: the dynamic linker might find that one.
    """
    if options.symbolic != "direct" or options.kind != "shared":
        return np.zeros(0, np.int64)
    is_own = exports.is_exported & ~exports.is_preemptible & (resolution.visibility == elf.STV_DEFAULT)
    is_own[matches.defined] = False
    return where(is_own & (resolution.type == elf.STT_FUNC))


def classify(
    objects: Objects,
    resolution: Resolution,
    exports: Exports,
    kept: Kept,
    is_live: Mask,
    is_merged: Mask,
    absolute_names: Ints,
    own_code: Ints,
    reach: tuple[int, int],
    mode: Mode,
    options: LinkOptions,
) -> Column:
    """Return the class of each symbol, which for a global one is that of its definition."""
    symbols, flags, (code, near) = objects.symbols, objects.sections.flags, reach
    of_section = np.where(flags & elf.SHF_EXECINSTR, np.uint8(code), np.uint8(near))
    of_section[flags & options.linking.large_flag != 0] = SymbolClass.FAR
    of_section[flags & elf.SHF_TLS != 0] = SymbolClass.LOCAL_TLS
    of_section[flags & elf.SHF_ALLOC == 0] = SymbolClass.ABSOLUTE
    of_section[~is_live] = SymbolClass.DISCARDED
    of_section[kept.lost_twin] = SymbolClass.ABSOLUTE
    classes = lookup(of_section, symbols.section, SymbolClass.ABSOLUTE)
    classes[symbols.section == NO_CONTENT] = SymbolClass.DISCARDED
    if np.count_nonzero(is_merged):
        rows = where(symbols.type == elf.STT_SECTION)
        of_section[is_merged] = SymbolClass.MERGED
        classes[rows] = lookup(of_section, symbols.section[rows], SymbolClass.DISCARDED)
    rows = where(symbols.type == elf.STT_GNU_IFUNC)
    classes[rows[(classes[rows] == SymbolClass.LOCAL) | (classes[rows] == SymbolClass.FAR)]] = SymbolClass.IFUNC

    origin = resolution.origin
    names = where(((origin != Origin.OBJECT) & (origin != Origin.UNUSED)) | exports.is_preemptible)
    rows = resolution.symbol[names]
    classes[rows] = _classes_of_names(resolution, exports, names, near, mode, options)
    classes[rows[(symbols.section[rows] == LARGE_COMMON) & (classes[rows] == SymbolClass.LOCAL)]] = SymbolClass.FAR
    rows = resolution.symbol[own_code]
    classes[rows[classes[rows] == SymbolClass.LOCAL]] = SymbolClass.OWN_CODE
    absolute_names = absolute_names[~exports.is_preemptible[absolute_names]]
    classes[resolution.symbol[absolute_names]] = SymbolClass.ABSOLUTE
    if mode.is_pic:  # a call of a global absolute symbol goes through the PLT, since the distance is unknown
        rows = resolution.symbol[origin <= Origin.ASSIGNED]
        classes[rows[classes[rows] == SymbolClass.ABSOLUTE]] = SymbolClass.BOUND
    return classes.take(resolution.definition)


def _classes_of_names(
    resolution: Resolution, exports: Exports, names: Ints, near: int, mode: Mode, options: LinkOptions
) -> Column:
    origin, types = resolution.origin[names], resolution.type[names]
    by_type = np.array([[near], [SymbolClass.IMPORTED_DATA]], np.uint8).repeat(16, axis=1)
    by_type[:, elf.STT_TLS] = SymbolClass.LOCAL_TLS, SymbolClass.IMPORTED_TLS
    by_type[:, elf.STT_GNU_IFUNC] = SymbolClass.IFUNC, SymbolClass.IMPORTED_CODE
    by_type[1, elf.STT_FUNC] = SymbolClass.IMPORTED_CODE
    is_imported = (origin == Origin.LIBRARY) | exports.is_preemptible[names]
    classes: Column = by_type[is_imported.view(np.uint8), types]
    classes[origin == Origin.BOUND] = SymbolClass.BOUND
    undefined = where(origin == Origin.UNDEFINED)
    is_open = (resolution.visibility[names[undefined]] == elf.STV_DEFAULT) & mode.has_loader
    if not options.dynamic_undefined_weak:
        is_open &= resolution.binding[names[undefined]] != elf.STB_WEAK
    classes[undefined] = np.where(is_open, SymbolClass.UNRESOLVED, SymbolClass.ABSENT)
    return classes
