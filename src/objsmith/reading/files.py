"""Tell a file's format by its first bytes, and read it."""

from objsmith import targets
from objsmith.coff.identify import is_image, is_object
from objsmith.dwarf.frame_reader import read_records
from objsmith.dwarf.unwind_table import Places, UnwindTable
from objsmith.elf.identify import kind_of
from objsmith.elf.objectfile import ObjectFile
from objsmith.elf.read import read_object
from objsmith.elf.view import File
from objsmith.errors import Diagnostic, FormatError
from objsmith.sources import Linkable, contents_of, name_of


def read(source: Linkable) -> ObjectFile:
    """Read a relocatable object, ELF or COFF, from a path, from bytes, or from a writer."""
    return read_any_object(contents_of(source, "read"), name_of(source))


def read_any_object(data: bytes, name: str) -> ObjectFile:
    """Read a file that must be a relocatable object."""
    if is_image(data):
        what = "the file is a Windows program or DLL, not a relocatable object"
        raise FormatError(Diagnostic(name, what, "pass a .obj file"))
    if not is_object(data):
        target = targets.by_machine(kind_of(data)[1])
        return read_object(data, name, target.field_sizes) if target else read_object(data, name)
    from objsmith.reading.coff_object import read_coff

    return read_coff(data, name)


def read_unwind(source: Linkable) -> UnwindTable:
    """Read the unwind table of an object, program or library, for Linux or Windows: a path, its bytes or a writer."""
    data, name = contents_of(source, "read_unwind"), name_of(source)
    if is_object(data) or is_image(data):
        from objsmith.reading.function_table import read_function_table

        return read_function_table(data, name)
    file = File.of(data, name)
    return UnwindTable(name, read_records(file), file.section_name if file.is_object else None, lambda: _places(file))


def _places(file: File) -> Places:
    return ((file.view.symbols.name[row], file.place_of(row)) for row in file.named_symbols())
