"""Sort the input files into objects, archives and lists of imports, and read all the objects as one set of tables."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from objsmith.binary import encode_name
from objsmith.coff import identify
from objsmith.coff.definitions import Definitions, read_definitions
from objsmith.coff.directives import Directives, read_directives
from objsmith.coff.image import read_image
from objsmith.coff.import_libraries import import_table_files, read_gnu_imports, read_import_member
from objsmith.coff.linkage import Export, Import, imports_of
from objsmith.coff.read import read_objects
from objsmith.coff.tables import Objects
from objsmith.columns.arrays import Mask
from objsmith.elf import constants as elf
from objsmith.elf.archive import is_archive, read_archive
from objsmith.elf.identify import is_foreign_code, known_other_kind
from objsmith.errors import Diagnostic, FormatError, LinkError
from objsmith.files import read_bytes
from objsmith.frozen import Frozen
from objsmith.linking.selection import Step
from objsmith.pe.options import File, Options
from objsmith.pe.system import system_import

_RESOURCES_MAGIC = bytes.fromhex("00000000 20000000 ffff")
_DEFINITIONS_START = re.compile(rb"\s*(LIBRARY|EXPORTS)\s")  # for one that is passed as bytes
_HEAD = 64


class ImportList(NamedTuple):
    """The names that a DLL, an import library or a .def file offers."""

    label: str
    position: int  # how many objects and archive members come before it
    imports: dict[bytes, Import]
    is_text: bool = False  # it is a .def file


class Inputs(Frozen):
    """Everything that was read. A "file" from here on is an object or an archive member."""

    objects: Objects
    steps: list[Step]  # the objects and the archives, in order
    first_runtime_file: int
    is_import_piece: Mask  # by file: it only describes an import, which `import_lists` has
    import_lists: list[ImportList]
    directives: dict[int, Directives]  # by file
    definitions: list[Definitions]  # the .def files that describe the output itself
    paths: list[str]

    def find_import(self, name: bytes) -> Import | None:
        """Return the first of the inputs' offers of a name."""
        return next((offer.imports[name] for offer in self.import_lists if name in offer.imports), None)


def read_inputs(options: Options) -> Inputs:
    """Read the files of a link."""
    pieces: list[tuple[str, bytes | memoryview]] = []
    steps: list[Step] = []
    import_lists, archives, definitions = [], [], []
    paths = [file.path for file in options.files if file.path]
    for file in options.files:
        first, start = len(pieces), bytes(file.data[:_HEAD])
        if is_archive(start):
            imports: dict[bytes, Import] = {}
            for label, data in _members(file, paths):
                if identify.is_import_member(head := bytes(data[:_HEAD])):
                    imports.setdefault(*read_import_member(data, label))
                elif identify.is_object(head):
                    pieces.append((label, data))
                elif head.startswith(elf.MAGIC) or is_foreign_code(head):
                    raise _not_for_windows(label, head)
            steps.append(Step(range(first, len(pieces)), True))
            import_lists.append(ImportList(file.label, len(pieces), imports))
            archives.append((steps[-1].files, imports))
        elif identify.is_object(start):
            pieces.append((file.label, file.data))
            first = steps.pop().files.start if steps and not steps[-1].is_lazy else first
            steps.append(Step(range(first, len(pieces)), False))
        elif identify.is_definition_file(file.label) or _DEFINITIONS_START.match(start):
            parsed = read_definitions(bytes(file.data), file.label)
            if _describes_output(parsed, options):
                definitions.append(parsed)
            else:
                import_lists.append(ImportList(file.label, first, imports_of(parsed.module, parsed.exports), True))
        elif identify.is_image(start):
            import_lists.append(ImportList(file.label, first, _imports_of_image(file)))
        else:
            raise _not_for_windows(file.label, start)
    steps.append(Step(range(len(pieces), len(pieces) + len(options.runtime)), True))

    objects = read_objects([*pieces, *options.runtime])
    is_piece = import_table_files(objects)
    if is_piece.any():
        imports_of_file = {file: imports for files, imports in archives for file in files}
        if loose := [file for file in is_piece.nonzero()[0].tolist() if file not in imports_of_file]:
            what = "the object holds part of an import table (.idata)"
            raise LinkError(Diagnostic(objects.labels[loose[0]], what, "pass the whole import library, or the DLL"))
        for member, symbol, source in read_gnu_imports(objects, is_piece):
            imports_of_file[member].setdefault(symbol, source)
    import_lists = [offer for offer in import_lists if offer.imports]
    return Inputs(objects, steps, len(pieces), is_piece, import_lists, read_directives(objects), definitions, paths)


def _members(file: File, paths: list[str]) -> Iterator[tuple[str, bytes | memoryview]]:
    """Yield the label and contents of each member of an archive. Add the files of a thin one to `paths`."""
    archive, data = read_archive(file.data, file.label), memoryview(file.data)
    for name, start, size in zip(archive.names, archive.starts, archive.sizes, strict=True):
        if archive.is_thin:
            paths.append(os.path.join(os.path.dirname(file.path), name))
            data = memoryview(read_bytes(paths[-1]))
        yield f"{file.label}({name})", data if archive.is_thin and not start else data[start : start + size]


def _describes_output(definitions: Definitions, options: Options) -> bool:
    """A .def file lists the output's exports, unless it names another module. The suffix may be .pyd for .dll."""
    own, named = (name.lower().rpartition(b".")[0] or name.lower() for name in (options.name, definitions.module))
    return not named or (named == own and options.is_dll != definitions.module.lower().endswith(b".exe"))


def _imports_of_image(file: File) -> dict[bytes, Import]:
    name, exports = read_image(bytes(file.data), file.label).exports()
    if not exports:
        raise LinkError(Diagnostic(file.label, "the file exports nothing", "pass a DLL with exports, or leave it out"))
    if not name and not file.path:
        what = "a DLL in memory has no name, so the output could not ask for it"
        raise LinkError(Diagnostic(file.label, what, "link the DLL with soname=, or pass its path"))
    return imports_of(name or encode_name(os.path.basename(file.path)), [_with_kind(entry.export) for entry in exports])


def _with_kind(export: Export) -> Export:
    """A DLL does not say whether what it forwards is a variable. python3.dll forwards everything, but is known."""
    known = system_import(export.forward.rpartition(b".")[2]) if export.forward else None
    return export._replace(is_data=known.is_data) if known else export


def _not_for_windows(label: str, head: bytes) -> FormatError:
    hint = "compile for x86_64-pc-windows-msvc"
    if head.startswith(elf.MAGIC):
        hint += '; llvmlite on Windows emits COFF with create_target_machine(codemodel="small")'
        return FormatError(Diagnostic(label, "the file is ELF, but the link is for Windows", hint))
    if head.startswith(_RESOURCES_MAGIC):
        hint = "turn it into an object with windres or cvtres"
        return FormatError(Diagnostic(label, "the file holds compiled resources (.res), and is no object", hint))
    if is_foreign_code(head):
        what = "the file is LLVM bitcode, or code for another system"
        return FormatError(Diagnostic(label, what, f"{hint}, without -flto"))
    if other := known_other_kind(label, head):
        return FormatError(other)
    what = "not a COFF object, an archive, a DLL or a .def file"
    if re.fullmatch(rb"[\s -~]+", head):
        return FormatError(Diagnostic(label, f"{what}, but text", "check the path; source code must be compiled first"))
    return FormatError(Diagnostic(label, f"{what}: it starts with {head[:8].hex(' ')}", "check the path"))
