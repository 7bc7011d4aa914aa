"""Turn data files into an object."""

import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack

import numpy as np

from objsmith import targets
from objsmith.elf import constants as elf
from objsmith.elf.notes import PROPERTY_ALIGN, encode_properties
from objsmith.elf.objectfile import NO_RELOCATIONS, NULL_SECTION, Buffer, ObjectFile, Section
from objsmith.errors import Diagnostic, FileError, UsageError
from objsmith.files import StrPath, claim_blocks, refuse_overwriting, replacing, reporting
from objsmith.frozen import replace
from objsmith.sources import as_list
from objsmith.targets.model import Target
from objsmith.writer.arguments import Refusal, check_align
from objsmith.writer.assembled import Assembled
from objsmith.writer.elf_finisher import finish_elf
from objsmith.writer.names import NULL_ID

Data = StrPath | bytes | bytearray | memoryview

_NAME = "<embedded data>"
_CHUNK = 1 << 18  # stays in the processor's cache between the read and the write
_LARGE = 1 << 30  # from here on, data goes where it pushes nothing else out of 32-bit reach
_IDENTIFIER = re.compile("[A-Za-z_][A-Za-z0-9_]*")
_HEADER = """\
/* Written by objsmith embed. A NUL follows each file's last byte, and its size does not count it. */
#pragma once
#include <stddef.h>

#ifdef __cplusplus
extern "C" {{
#endif

{}
#ifdef __cplusplus
}}
#endif
"""
_DECLARATIONS = "extern const unsigned char {0}_start[], {0}_end[];\nextern const size_t {0}_size;\n"


class _Contents:
    """One file's bytes and a NUL. A file is read only as the object is written."""

    def __init__(self, source: Data) -> None:
        self.path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        if self.path is not None:
            self.data, self.size = b"", _size_of(self.path)
        elif isinstance(source, bytes | bytearray | memoryview):
            self.data = bytes(source)
            self.size = len(self.data)
        else:
            raise Refusal(f"a {type(source).__name__} is no data", "pass a path or bytes")

    def chunks(self) -> Iterator[Buffer]:
        """Yield the bytes in order."""
        yield from [self.data] if self.path is None else self._read(self.path)
        yield b"\0"

    def _read(self, path: str) -> Iterator[Buffer]:
        left = self.size
        with reporting(path, "read"), open(path, "rb", buffering=0) as file:
            while (chunk := file.read(_CHUNK)) and len(chunk) <= left:
                left -= len(chunk)
                yield chunk
        if left or chunk:
            what = f"the file no longer has the {self.size} bytes that it had"
            raise FileError(Diagnostic(path, what, "embed it again once it is complete"))


def embed(
    files: Iterable[StrPath] | Mapping[str, Data],
    output: StrPath | None = None,
    *,
    target: Target | str | None = None,
    align: int = 16,
    header: StrPath | None = None,
) -> ObjectFile:
    """Make an object of read-only data, write it to `output` if there is one, and return it.

    "art/logo.png" becomes `logo_png_start` and `logo_png_end`, around its bytes, and `logo_png_size`,
    a 64-bit constant. A mapping chooses the names, and may hold bytes. A NUL follows the end, so
    that text is a C string. `header` is the path for C declarations. `target` is this machine by default.
    """
    machine = targets.host_target() if target is None else targets.target_named(target)
    try:
        align = check_align(align)
        contents = {name: _Contents(source) for name, source in _named(files).items()}
        _check_outputs([path for path in (output, header) if path is not None], contents.values())
    except Refusal as refusal:
        raise UsageError(Diagnostic("embed", *refusal.args)) from None
    obj = _object(contents, machine, align)
    with ExitStack() as stack:  # if either file fails, both stay as they were
        if header is not None:
            text = _HEADER.format("".join(map(_DECLARATIONS.format, contents)))
            file = stack.enter_context(replacing(header))
            file.write(text.encode())
            file.flush()  # a full disk must show before the object is replaced
        if output is not None:
            file = stack.enter_context(replacing(output))
            claim_blocks(file, sum(item.size for item in contents.values()))
            file.writelines(obj.pieces())
    return obj


def _name_of(path: StrPath) -> str:
    """Return the C name for a file."""
    name = re.sub("[^A-Za-z0-9_]", "_", os.path.basename(path))
    return name if _IDENTIFIER.fullmatch(name) else f"_{name}"


def _named(files: Iterable[StrPath] | Mapping[str, Data]) -> Mapping[str, Data]:
    named: dict[str, Data] = dict(files) if isinstance(files, Mapping) else {}
    for path in () if isinstance(files, Mapping) else as_list(files, "files"):
        if not isinstance(path, str | os.PathLike):
            raise Refusal(f"a {type(path).__name__} has no name", "pass a mapping from names to data")
        if (name := _name_of(path)) in named:
            what = f"{named[name]!s} and {path} would both be named {name}"
            raise Refusal(what, "choose the names with a mapping (--name)")
        named[name] = path
    for name in named:
        if not isinstance(name, str) or not _IDENTIFIER.fullmatch(name):
            raise Refusal(f"{name!r} is not a C name", "use letters, digits and _, and start with no digit")
    if not named:
        raise Refusal("no files", "name at least one")
    return named


def _size_of(path: str) -> int:
    with reporting(path, "read"):
        status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise FileError(Diagnostic(path, "cannot embed a folder, pipe or device", "name regular files"))
    return status.st_size


def _check_outputs(outputs: list[StrPath], contents: Collection[_Contents]) -> None:
    for path in outputs:
        refuse_overwriting(path, [item.path for item in contents if item.path])
    if len(set(map(os.path.realpath, outputs))) < len(outputs):
        raise Refusal(f"{outputs[0]} is both the object and the header", "give each its own name")


def _object(contents: Mapping[str, _Contents], target: Target, align: int) -> ObjectFile:
    """Each file has its own sections, so that --gc-sections can drop it."""
    is_large = sum(item.size for item in contents.values()) >= _LARGE
    large_flag = target.linking.large_flag if is_large and target.linking else 0
    stem, flags = ".lrodata" if large_flag else ".rodata", elf.SHF_ALLOC | large_flag
    sections, names, rows = [NULL_SECTION], [""], [(0, 0, 0)]
    for name, item in contents.items():
        index, size = len(sections), item.size.to_bytes(8, "little")
        sections.append(Section(f"{stem}.{name}", elf.SHT_PROGBITS, flags, align, item.size + 1, stream=item))
        sections.append(Section(f".rodata.{name}.size", elf.SHT_PROGBITS, elf.SHF_ALLOC, 8, 8, size))
        names += [f"{name}_{suffix}" for suffix in ("start", "end", "size")]
        rows += [(index, 0, item.size + 1), (index, item.size, 1), (index + 1, 0, 8)]
    if target.feature_property is not None:
        # Data suits every protection, and without this note it would turn them off for the whole program.
        note = encode_properties({target.feature_property: sum(target.features.values())})
        sections.append(Section(".note.gnu.property", elf.SHT_NOTE, elf.SHF_ALLOC, PROPERTY_ALIGN, len(note), note))
    section, value, size_of_symbol = np.array(rows, np.int64).T
    attributes = (section > 0) * (elf.STB_GLOBAL << 4 | elf.STT_OBJECT)
    columns = names, section, value, size_of_symbol, attributes, np.arange(1, len(names))
    obj = Assembled(target, sections, [NULL_ID], *columns, [], NO_RELOCATIONS, {}, finish_elf)
    if target.platform.format == "elf":
        return replace(finish_elf(obj), name=_NAME)
    return _for_windows(obj)


def _for_windows(obj: Assembled) -> ObjectFile:
    from objsmith.coff.encode import encode
    from objsmith.reading.coff_object import CoffFile
    from objsmith.writer import windows
    from objsmith.writer.coff_finisher import finish_coff
    from objsmith.writer.coff_limits import refuse_unsupported_sections

    refuse_unsupported_sections(obj.sections)
    obj = obj._replace(sections=windows.renamed(obj.sections), separate_sections=range(1, len(obj.sections)))
    finished, symbols = finish_coff(obj), finish_elf(obj).symbol_table
    return CoffFile(obj.target.machine, obj.sections, symbols, name=_NAME, chunks=lambda: encode(finished))
