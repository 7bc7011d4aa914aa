"""Turn machine code into ELF objects, programs, libraries and callables, with no toolchain."""

from importlib import import_module
from typing import TYPE_CHECKING

from objsmith.version import VERSION

__version__ = VERSION

# Names load on first use, so that a command pays only for the layers it needs.
_MODULE_OF_NAME = {
    "AARCH64": "targets.aarch64",
    "Diagnostic": "errors",
    "ELFWriter": "writer.elfwriter",
    "FileError": "errors",
    "FormatError": "errors",
    "Frame": "dwarf.frame_encoder",
    "Line": "dwarf.line_rows",
    "LinkError": "errors",
    "Linked": "linker.linked",
    "LoadError": "errors",
    "Module": "loader.module",
    "ObjectFile": "elf.objectfile",
    "ObjectWriter": "writer.objects",
    "ObjsmithError": "errors",
    "PositionDependentError": "errors",
    "Ref": "targets.model",
    "SectionWriter": "writer.section_writer",
    "Session": "driver.linking",
    "Symbol": "writer.names",
    "Target": "targets.model",
    "UsageError": "errors",
    "X86_64": "targets.x86_64",
    "archive": "writer.archive",
    "cfi": "dwarf.cfi",
    "embed": "writer.embed",
    "encode_frames": "dwarf.frame_encoder",
    "exportdata": "exportdata",
    "link": "driver.linking",
    "load": "loader.loading",
    "read": "elf.read",
    "read_unwind": "dwarf.frame_reader",
}

if TYPE_CHECKING:
    from objsmith import exportdata as exportdata
    from objsmith.driver.linking import Session as Session
    from objsmith.driver.linking import link as link
    from objsmith.dwarf import cfi as cfi
    from objsmith.dwarf.frame_encoder import Frame as Frame
    from objsmith.dwarf.frame_encoder import encode_frames as encode_frames
    from objsmith.dwarf.frame_reader import read_unwind as read_unwind
    from objsmith.dwarf.line_rows import Line as Line
    from objsmith.elf.objectfile import ObjectFile as ObjectFile
    from objsmith.elf.read import read as read
    from objsmith.errors import Diagnostic as Diagnostic
    from objsmith.errors import FileError as FileError
    from objsmith.errors import FormatError as FormatError
    from objsmith.errors import LinkError as LinkError
    from objsmith.errors import LoadError as LoadError
    from objsmith.errors import ObjsmithError as ObjsmithError
    from objsmith.errors import PositionDependentError as PositionDependentError
    from objsmith.errors import UsageError as UsageError
    from objsmith.linker.linked import Linked as Linked
    from objsmith.loader.loading import load as load
    from objsmith.loader.module import Module as Module
    from objsmith.targets.aarch64 import AARCH64 as AARCH64
    from objsmith.targets.model import Ref as Ref
    from objsmith.targets.model import Target as Target
    from objsmith.targets.x86_64 import X86_64 as X86_64
    from objsmith.writer.archive import archive as archive
    from objsmith.writer.elfwriter import ELFWriter as ELFWriter
    from objsmith.writer.embed import embed as embed
    from objsmith.writer.names import Symbol as Symbol
    from objsmith.writer.objects import ObjectWriter as ObjectWriter
    from objsmith.writer.section_writer import SectionWriter as SectionWriter
else:
    __all__ = sorted(_MODULE_OF_NAME)

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = _MODULE_OF_NAME[name]
        module = import_module(f"{__name__}.{home}")
        is_module = home.rpartition(".")[2] == name and not hasattr(module, name)
        value = globals()[name] = module if is_module else getattr(module, name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
