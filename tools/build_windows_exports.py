"""Write the table of names that a Windows link can import with no library at hand.

Usage: python tools/build_windows_exports.py PYTHON_FOLDER LIBKERNEL32

PYTHON_FOLDER is the newest CPython for Windows, with Microsoft's ucrtbase.dll beside it, as this gives:
    micromamba create -p PYTHON_FOLDER -c conda-forge --platform win-64 python
LIBKERNEL32 is MinGW-w64's import library, in Debian /usr/x86_64-w64-mingw32/lib/libkernel32.a. It lists what
Windows' own kernel32.dll exports; wine's has names of its own.
"""

import sys
import textwrap
from pathlib import Path

from objsmith.coff.image import read_image
from objsmith.coff.import_libraries import import_table_files, read_gnu_imports
from objsmith.coff.read import read_objects
from objsmith.elf.archive import read_archive
from objsmith.pe.system import TABLE_PATH

Exports = dict[bytes, bool]  # whether each name is a variable


def exports_of_dll(path: Path) -> Exports:
    """Read a DLL. A name that it forwards is of the kind that the other DLL, in the same folder, gives it."""
    exports = [entry.export for entry in read_image(path.read_bytes(), str(path)).exports()[1] if entry.export.name]
    forwards = {export.name: export.forward.rpartition(b".") for export in exports if export.forward}
    dlls = {dll for dll, _, _ in forwards.values()}
    others = {dll: exports_of_dll(path.with_name(f"{dll.decode()}.dll")) for dll in dlls}
    own = {export.name: export.is_data for export in exports if not export.forward}
    return own | {name: others[dll][other] for name, (dll, _, other) in forwards.items() if other in others[dll]}


def exports_of_import_library(path: Path, dll: bytes) -> Exports:
    """Read what a GNU import library says of one DLL."""
    data = path.read_bytes()
    archive = read_archive(data, str(path))
    members = zip(archive.names, archive.starts, archive.sizes, strict=True)
    objects = read_objects([(name, data[start : start + size]) for name, start, size in members])
    sources = [source for _, _, source in read_gnu_imports(objects, import_table_files(objects))]
    return {source.name: source.is_data for source in sources if source.dll.lower() == dll}


def table(python_folder: Path, kernel32: Path) -> str:
    """Return the table's text. A link takes a name from the first DLL that has it."""
    dlls = {
        "ucrtbase.dll": exports_of_dll(python_folder / "ucrtbase.dll"),
        "kernel32.dll": exports_of_import_library(kernel32, b"kernel32.dll"),
        "python3.dll": exports_of_dll(python_folder / "python3.dll"),
    }
    paragraphs = ["Written by tools/build_windows_exports.py."]
    for dll, exports in dlls.items():
        for kind in ("functions", "variables"):
            names = sorted(name.decode() for name, is_data in exports.items() if is_data == (kind == "variables"))
            paragraphs.append(f"[{dll} {kind}]\n" + textwrap.fill(" ".join(names), 120, break_long_words=False))
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    Path(TABLE_PATH).write_bytes(table(*map(Path, sys.argv[1:])).encode())
