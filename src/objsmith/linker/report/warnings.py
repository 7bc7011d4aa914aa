"""The warnings that objects and libraries carry for their users, such as glibc's about `gets`."""

import numpy as np

from objsmith.columns.arrays import NONE, Mask, first_of_group, where
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, printable
from objsmith.linker.input.locate import LibraryUse
from objsmith.linker.input.stems import WARNING_PREFIX
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.tables import UNDEFINED, Batch, Objects
from objsmith.linker.symbols.names import Names
from objsmith.linker.symbols.resolution import Resolution

Carried = list[tuple[str, bytes, bytes]]  # the file, the name that the warning is about (or none), its text


def read_warnings(batch: Batch, is_selected: Mask) -> Carried:
    """Return the warnings of a batch's selected files."""
    objects = batch.objects
    is_warning = [(stem + b".").startswith(WARNING_PREFIX) for stem in objects.stems]
    if not any(is_warning):
        return []
    sections = objects.sections
    rows = where(np.array(is_warning)[sections.stem] & is_selected[sections.file] & (sections.type == elf.SHT_PROGBITS))
    return [
        (
            objects.files.name[sections.file[row]],
            objects.stems[sections.stem[row]][len(WARNING_PREFIX) :],
            batch.buffer.data[batch.position[row] :][: batch.stored_size[row]].tobytes(),
        )
        for row in rows.tolist()
    ]


def due_warnings(
    by_batch: list[Carried],
    libraries: tuple[LibraryUse, ...],
    objects: Objects,
    names: Names,
    resolution: Resolution,
    is_selected: Mask,
    options: LinkOptions,
) -> list[Diagnostic]:
    """Return the warnings about names that a linked object refers to, and those about no name."""
    if options.kind == "relocatable":  # the warnings' sections are kept, for the final link
        return []
    carried = [item for items in by_batch for item in items]
    found = [_warning(file, text) for file, subject, text in carried if not subject]
    about = [(NONE, subject, text) for _, subject, text in carried if subject]
    about += [(number, *item) for number, use in enumerate(libraries) for item in use.library.warnings.items()]
    if not about:
        return found
    numbers = names.find(subject for _, subject, _ in about).tolist()
    texts = {
        name: text
        for name, (library, _, text) in zip(numbers, about, strict=True)
        if name != NONE and library in (NONE, resolution.library[name])
    }
    if texts:
        file = objects.symbols.file[names.symbol]
        references = where((objects.symbols.section[names.symbol] == UNDEFINED) & is_selected[file])
        user = first_of_group(names.of_global[references], file[references], names.count)
        found += [_warning(objects.files.name[user[name]], text) for name, text in texts.items() if user[name] != NONE]
    return found


def _warning(file: str, text: bytes) -> Diagnostic:
    return Diagnostic(file, printable(text.partition(b"\0")[0].strip()), code="library-warning")
