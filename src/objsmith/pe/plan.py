"""Decide all that the image holds, before anything has an address."""

from objsmith.coff.groups import EXPORT_TABLE, RESOURCES, UNWIND_TABLE, in_groups
from objsmith.coff.records import RUNTIME_FUNCTION
from objsmith.coff.tables import Objects
from objsmith.columns.arrays import Ints, aligned_starts, distinct, mask_of, where
from objsmith.errors import Diagnostic, LinkError
from objsmith.frozen import Frozen
from objsmith.pe.export_table import ExportTable
from objsmith.pe.externals import Externals, Kind
from objsmith.pe.import_table import ImportTable, plan_imports
from objsmith.pe.layout import Part
from objsmith.pe.outputs import READ, READ_WRITE
from objsmith.pe.pointers import LOCAL_SLOTS, PATCH_SIZE, PATCHES
from objsmith.pe.resolution import Commons
from objsmith.pe.scan import Scanned, Uses

COMMONS = b".bss$objsmith.commons"


class Plan(Frozen):
    """The contents of the image."""

    sections: Ints  # the input sections, in the order of their files
    uses: Uses
    scanned: Scanned
    externals: Externals
    imports: ImportTable
    exports: ExportTable
    commons: Commons
    offset_of_common: Ints
    parts: list[Part]

    @property
    def has_rebasing(self) -> bool:
        """Whether the image needs base relocations."""
        pointees = self.externals.pointers.values()
        return len(self.scanned.rebased) > 0 or any(self.externals.kind[target] != Kind.NUMBER for target in pointees)


def plan_image(
    objects: Objects,
    sections: Ints,
    uses: Uses,
    scanned: Scanned,
    externals: Externals,
    exports: ExportTable,
    commons: Commons,
) -> Plan:
    """Size the linker's own parts."""
    _check_tables(objects, sections)
    if len(scanned.replaced):
        sections = sections[~mask_of(uses.section[scanned.replaced], len(objects.sections.file))[sections]]
    imports = plan_imports(externals)
    offsets = aligned_starts(commons.size, commons.align) if len(commons.size) else commons.size
    own = [
        Part(COMMONS, READ_WRITE, int((offsets + commons.size).max(initial=0)), int(commons.align.max(initial=1))),
        Part(LOCAL_SLOTS, READ, 8 * len(externals.pointers), 8),
        Part(PATCHES, READ, PATCH_SIZE * len(scanned.patched), 4),
    ]
    parts = [*imports.parts(), *exports.parts(), *(part for part in own if part.size)]
    return Plan(sections, uses, scanned, externals, imports, exports, commons, offsets, parts)


def _check_tables(objects: Objects, sections: Ints) -> None:
    """Refuse the tables that Windows would misread once they are joined."""
    size = objects.sections.size[sections]
    for row in where(in_groups(objects, UNWIND_TABLE)[sections] & (size % RUNTIME_FUNCTION.itemsize != 0))[:1].tolist():
        what = f"its {size[row]} bytes are no whole number of unwind entries"
        raise LinkError(Diagnostic(objects.place(sections[row]), what, "the object is damaged: rebuild it"))
    for section in sections[in_groups(objects, EXPORT_TABLE)[sections] & (size != 0)][:1].tolist():
        what = "the object holds a finished export table, as an .exp file does"
        raise LinkError(Diagnostic(objects.place(section), what, "pass the .def file in its place"))
    files = distinct(objects.sections.file[sections[in_groups(objects, RESOURCES)[sections] & (size != 0)]])
    if len(files) > 1:
        what = f"it holds resources, and so does {objects.labels[files[0]]}"
        raise LinkError(Diagnostic(objects.labels[files[1]], what, "compile all resource scripts into one object"))
