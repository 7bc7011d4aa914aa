"""Turn machine code into objects, programs, libraries and callables, with no toolchain."""

from objsmith.lazy import loader as _loader
from objsmith.version import VERSION

__version__ = VERSION

TYPE_CHECKING = False  # type checkers take it as true; importing `typing` costs more than a small relink

if TYPE_CHECKING:
    from objsmith import exportdata as exportdata
    from objsmith.driver.link import Session as Session
    from objsmith.driver.link import link as link
    from objsmith.dwarf import cfi as cfi
    from objsmith.dwarf.frame_encoder import Frame as Frame
    from objsmith.dwarf.frame_encoder import encode_frames as encode_frames
    from objsmith.dwarf.line_rows import Line as Line
    from objsmith.dwarf.unwind_table import UnwindTable as UnwindTable
    from objsmith.elf.objectfile import ObjectFile as ObjectFile
    from objsmith.elf.objectfile import RelocationEntry as RelocationEntry
    from objsmith.elf.objectfile import Section as Section
    from objsmith.elf.objectfile import SymbolEntry as SymbolEntry
    from objsmith.errors import Diagnostic as Diagnostic
    from objsmith.errors import FileError as FileError
    from objsmith.errors import FormatError as FormatError
    from objsmith.errors import LinkError as LinkError
    from objsmith.errors import LoadError as LoadError
    from objsmith.errors import ObjsmithError as ObjsmithError
    from objsmith.errors import PositionDependentError as PositionDependentError
    from objsmith.errors import UsageError as UsageError
    from objsmith.linking.linked import Linked as Linked
    from objsmith.loader.loading import load as load
    from objsmith.loader.module import Module as Module
    from objsmith.reading.files import read as read
    from objsmith.reading.files import read_unwind as read_unwind
    from objsmith.sources import Linkable as Linkable
    from objsmith.sources import Writer as Writer
    from objsmith.targets import host_target as host_target
    from objsmith.targets import target_named as target_named
    from objsmith.targets.aarch64 import AARCH64 as AARCH64
    from objsmith.targets.model import Target as Target
    from objsmith.targets.references import Ref as Ref
    from objsmith.targets.windows_x86_64 import WINDOWS_X86_64 as WINDOWS_X86_64
    from objsmith.targets.x86_64 import X86_64 as X86_64
    from objsmith.writer.archive import archive as archive
    from objsmith.writer.arguments import Binding as Binding
    from objsmith.writer.arguments import Visibility as Visibility
    from objsmith.writer.code import Code as Code
    from objsmith.writer.draft import Reference as Reference
    from objsmith.writer.draft import UnwindRow as UnwindRow
    from objsmith.writer.elfwriter import ELFWriter as ELFWriter
    from objsmith.writer.embed import embed as embed
    from objsmith.writer.names import Label as Label
    from objsmith.writer.names import Symbol as Symbol
    from objsmith.writer.objects import ObjectWriter as ObjectWriter
    from objsmith.writer.section_writer import SectionWriter as SectionWriter
else:
    __all__, __getattr__ = _loader(
        __name__,
        {
            "driver.link": "Session link",
            "dwarf.cfi": "cfi",
            "dwarf.frame_encoder": "Frame encode_frames",
            "dwarf.line_rows": "Line",
            "dwarf.unwind_table": "UnwindTable",
            "elf.objectfile": "ObjectFile RelocationEntry Section SymbolEntry",
            "errors": "Diagnostic FileError FormatError LinkError LoadError ObjsmithError"
            " PositionDependentError UsageError",
            "exportdata": "exportdata",
            "linking.linked": "Linked",
            "loader.loading": "load",
            "loader.module": "Module",
            "reading.files": "read read_unwind",
            "sources": "Linkable Writer",
            "targets": "host_target target_named",
            "targets.aarch64": "AARCH64",
            "targets.model": "Target",
            "targets.references": "Ref",
            "targets.windows_x86_64": "WINDOWS_X86_64",
            "targets.x86_64": "X86_64",
            "writer.archive": "archive",
            "writer.arguments": "Binding Visibility",
            "writer.code": "Code",
            "writer.draft": "Reference UnwindRow",
            "writer.elfwriter": "ELFWriter",
            "writer.embed": "embed",
            "writer.names": "Label Symbol",
            "writer.objects": "ObjectWriter",
            "writer.section_writer": "SectionWriter",
        },
    )

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
