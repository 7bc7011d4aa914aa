"""What the passes up to symbol resolution hand on."""

from objsmith.columns.arrays import Ints
from objsmith.frozen import Frozen
from objsmith.pe.inputs import Inputs
from objsmith.pe.names import Names
from objsmith.pe.resolution import Resolution
from objsmith.pe.selection import Selection
from objsmith.pe.settings import Settings


class Resolved(Frozen):
    """The files that are linked, and the meaning of each name."""

    inputs: Inputs
    names: Names
    selection: Selection
    resolution: Resolution
    settings: Settings
    roots: Ints  # the names that must be defined: the entry point, and those that options and directives list
    missing_libraries: list[str]  # objects ask for them, but they were not found
