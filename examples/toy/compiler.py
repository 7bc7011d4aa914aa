"""From one source file to one object."""

import os
from collections.abc import Iterable
from pathlib import Path

import objsmith
from objsmith import AARCH64, WINDOWS_X86_64, X86_64, Diagnostic, Linkable, ObjectWriter, Ref, Target
from objsmith.exportdata import ExportData

from .aarch64 import AArch64Assembler
from .assembler import Assembler
from .generator import Generator
from .interface import Exporter, Interface
from .parser import Parser
from .tree import CompileError
from .x86_64 import WindowsAssembler, X86Assembler

ASSEMBLERS: dict[Target, type[Assembler]] = {
    X86_64: X86Assembler,
    AARCH64: AArch64Assembler,
    WINDOWS_X86_64: WindowsAssembler,
}


def compile_module(source: str | Path, target: Target, objects: Iterable[Linkable] = ()) -> ObjectWriter:
    """Compile a module, which is named after its file. It may import the modules in `objects`."""
    path = Path(source)
    interfaces = [Interface(file) for file in map(objsmith.read, objects) if file.export_data]  # C's objects have none
    available = {one.module: one for one in interfaces}
    if path.stem in available:
        raise CompileError(Diagnostic(str(path), f"there is already a module {path.stem!r}", "rename one of the files"))
    parser = Parser(path, available)
    parser.parse()

    obj = ObjectWriter(target, source=path, directory=os.getcwd())
    for definition in parser.definitions:
        Generator(definition, ASSEMBLERS[target](target), obj).generate()

    exported = Exporter(parser.module).export(parser.declarations.values(), parser.imports.values())
    obj.export_data(exported)

    # What we checked and inlined holds for one version of each import. So a module defines a symbol for its
    # version and points at those of its imports, and a stale object fails to link.
    needed = [version_symbol(one.module, one.data) for one in parser.imports.values()]
    pointers = [(8 * position, Ref.POINTER, name) for position, name in enumerate(needed)]
    obj.rodata(version_symbol(parser.module, exported), bytes(8 * len(needed) or 1), refs=pointers)
    return obj


def version_symbol(module: str, exported: ExportData) -> str:
    """Return a name that changes whenever the module's export data does."""
    return f"{module}.version.{exported.fingerprint.hex()}"
