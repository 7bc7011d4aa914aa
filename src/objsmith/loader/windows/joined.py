"""Have the PE linker make one part of inputs among which there is something to choose.

It selects archive members, drops COMDAT copies, and resolves weak externals and common symbols.
"""

import numpy as np

from objsmith.binary import decode_name
from objsmith.coff.groups import UNWIND_TABLE, in_groups
from objsmith.coff.tables import ABSOLUTE, COMMON, group_of
from objsmith.columns.arrays import NONE, Column, Ints, distinct, mask_of, where
from objsmith.elf.constants import STT_OBJECT
from objsmith.errors import LinkError
from objsmith.files import read_bytes
from objsmith.loader.part import CannotPlace, File, Part
from objsmith.loader.windows.binder import WindowsBinder
from objsmith.loader.windows.objects import add_import, add_section, function_rows, made_up_names
from objsmith.pe import options
from objsmith.pe.inputs import Inputs, read_inputs
from objsmith.pe.long_double import check_long_double
from objsmith.pe.names import number_names
from objsmith.pe.resolution import Resolution, resolve, section_of_targets
from objsmith.pe.scan import FAULTS, Uses, find_uses, instructions, miscounted_by_gnu_as
from objsmith.pe.selection import select
from objsmith.targets.windows_x86_64.relocations import R


def join(files: list[File], binder: WindowsBinder) -> Part:
    """Return one part. Its symbols are the linker's targets: the objects' symbols, and then the undefined names."""
    inputs = read_inputs(options.Options(files=[*map(_for_linker, files)]))
    binder.import_lists = [offer.imports for offer in inputs.import_lists]
    objects, names = inputs.objects, number_names(inputs, [])
    selection = select(inputs, names, names.requested([]))
    directives = [found for file, found in inputs.directives.items() if selection.is_selected[file]]
    if faults := [fault for found in directives for fault in found.faults]:
        raise LinkError(*faults)
    binder.wanted_libraries = [name for found in directives for name in found.libraries]
    resolution = resolve(inputs, names, selection)
    uses = find_uses(objects, resolution, resolution.sections)

    part = Part(binder.image.label)
    part.section_count = len(objects.sections.file)
    type_of_section = _add_sections(part, inputs, resolution.sections)
    section = section_of_targets(inputs, names)
    _check_targets(inputs, resolution, uses, section)
    part.symbol_section = np.where(section < 0, part.section_count, section)
    part.symbol_value = np.concatenate([objects.symbols.value, np.zeros(len(names), np.int64)])
    part.symbol_type = type_of_section.take(part.symbol_section).tobytes()
    commons = resolution.commons
    part.add_commons(commons.symbol.tolist(), list(zip(commons.align.tolist(), commons.size.tolist(), strict=True)))

    defined = where(resolution.target_of_name < resolution.first_external)
    targets = resolution.target_of_name[defined].tolist()
    part.definitions = dict(zip(names.texts(defined), targets, strict=True))
    part.hidden = [*made_up_names(part), *(name for found in directives for name in found.hidden)]
    undefined = distinct(uses.target[uses.target >= resolution.first_external]) - resolution.first_external
    for number, name in zip(undefined.tolist(), names.texts(undefined), strict=True):
        add_import(part, resolution.first_external + number, name, not resolution.is_required[number])
    _check_absent(part, inputs, uses, binder)
    check_long_double(objects, resolution.sections, names.texts(undefined))
    if len(uses.row):
        part.relocations = uses.section, uses.offset, uses.type, uses.target, objects.addends(uses.row)
        rows = where(in_groups(objects, UNWIND_TABLE)[uses.section])
        part.unwind = rows[function_rows(None, uses.offset[rows])]
    return part


def _for_linker(file: File) -> options.File:
    contents = file.contents()
    data = read_bytes(file.label) if contents is None else contents.tobytes()
    return options.File(file.label, data, file.label if file.is_path else "")


def _add_sections(part: Part, inputs: Inputs, kept: Ints) -> Column:
    """Add the sections, each group's in the order of their names. Return the type of each one's symbols."""
    objects, sections = inputs.objects, inputs.objects.sections
    types = np.full(part.section_count + 1, STT_OBJECT, np.uint8)
    columns = sections.name, sections.flags, sections.align, sections.size, sections.start
    rows = zip(kept.tolist(), *(column[kept].tolist() for column in columns), strict=True)
    named = [(objects.section_names[name], number, *rest) for number, name, *rest in rows]
    for name, number, flags, alignment, size, start in sorted(named, key=lambda row: (group_of(row[0]), row[0])):
        contents = objects.data[start : start + size if start != NONE else start].data
        types[number] = add_section(part, number, name, flags, alignment, size, contents)
    return types


def _check_targets(inputs: Inputs, resolution: Resolution, uses: Uses, section_of_target: Ints) -> None:
    """Refuse a reference to a symbol that has no address, or whose addend is known to be wrong."""
    for row in miscounted_by_gnu_as(inputs.objects, uses)[:1].tolist():
        place = inputs.objects.place(int(uses.section[row]), int(uses.offset[row]))
        raise CannotPlace.because(place, *FAULTS["gnu-weak-definition"])
    section = section_of_target[uses.target]
    is_kept = mask_of(resolution.sections, len(inputs.objects.sections.file) + 1)
    is_own = uses.target < resolution.first_external
    has_address = is_kept[np.maximum(section, NONE)] | (section == ABSOLUTE) | (section == COMMON)
    for row in where(is_own & ~has_address)[:1].tolist():
        name = decode_name(inputs.objects.symbol_name(int(uses.target[row])))
        place = inputs.objects.place(int(uses.section[row]), int(uses.offset[row]))
        raise CannotPlace.because(place, f"it refers to '{name}', whose section is not loaded")


def _check_absent(part: Part, inputs: Inputs, uses: Uses, binder: WindowsBinder) -> None:
    """A branch to a missing weak function goes to a stub. No other relative field could give the address 0."""
    for target, name, is_weak, is_pointer in part.imports:
        if is_weak and not is_pointer and binder.bind(name) is None:
            own = uses.take(where((uses.target == target) & (uses.type != R["ADDR64"].number)))
            for row in where(~instructions(inputs.objects, own)[0])[:1].tolist():
                place = inputs.objects.place(int(own.section[row]), int(own.offset[row]))
                what = f"'{decode_name(name)}' is weak and undefined, and this reference cannot give the address 0"
                raise CannotPlace.because(place, what, "load its address from a pointer (Ref.GOT), or define it")
