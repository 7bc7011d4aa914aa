"""What the passes up to symbol resolution hand on."""

from objsmith.columns.arrays import NONE, Ints
from objsmith.frozen import Frozen
from objsmith.pe.inputs import Inputs
from objsmith.pe.names import Names
from objsmith.pe.resolution import Resolution
from objsmith.pe.selection import Selection
from objsmith.pe.settings import TLS_DIRECTORY, Settings


class Resolved(Frozen):
    """The files that are linked, and the meaning of each name."""

    inputs: Inputs
    names: Names
    selection: Selection
    resolution: Resolution
    settings: Settings
    roots: Ints  # the names that must be defined: the entry point, and those that options and directives list
    missing_libraries: list[str]  # objects ask for them, but they were not found

    @property
    def tls_directory(self) -> int:
        """The target of `_tls_used`, which tells Windows of the thread-locals; NONE if no object defines it."""
        return self.target_of(TLS_DIRECTORY) if self.defines(TLS_DIRECTORY) else NONE

    def defines(self, name: bytes) -> bool:
        """Tell whether an object defines a name that is in `Names.of_request`."""
        return self.target_of(name) < self.resolution.first_external

    def target_of(self, name: bytes) -> int:
        """Return the target of a name that is in `Names.of_request`."""
        return int(self.resolution.target_of_name[self.names.of_request[name]])
