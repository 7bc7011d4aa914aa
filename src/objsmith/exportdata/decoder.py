"""An opened file, with a reader for each element."""

from objsmith.exportdata.container import Container
from objsmith.exportdata.reader import ElementReader, MarkedReader
from objsmith.exportdata.wire_format import PRIVATE_ROOT, PUBLIC_ROOT, RelIndex, Section


class ExportData(Container):
    """One file of export data. Opening reads the header alone; an element is checked when it is asked for."""

    def element(self, section: Section, index: RelIndex, marker: int | None = None) -> ElementReader:
        """Start reading an element's payload, first checking `marker` if one is given."""
        return (MarkedReader if self.markers else ElementReader)(self, section, index, marker)

    def public_root(self, marker: int | None = None) -> ElementReader:
        """Start reading Meta 0, from which importers start."""
        return self.element(*self.root(PUBLIC_ROOT), marker)

    def private_root(self, marker: int | None = None) -> ElementReader:
        """Start reading Meta 1, which only the compiler reads."""
        return self.element(*self.root(PRIVATE_ROOT), marker)
