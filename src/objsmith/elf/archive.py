"""Static libraries: the `ar` format, in its GNU, BSD and thin forms.

After eight bytes of magic, each member is a 60-byte header of text, then its bytes, padded to an even
length. Members whose names start with a slash are the archive's own: "/" and "/SYM64/" index the
symbols, and "//" holds the names that are too long for a header.
"""

from collections.abc import Sequence
from itertools import accumulate
from struct import Struct, pack
from typing import TYPE_CHECKING

from objsmith.binary import decode_name, decode_path, encode_name
from objsmith.errors import Diagnostic, FormatError, UsageError
from objsmith.frozen import Frozen

if TYPE_CHECKING:
    from mmap import mmap

MAGIC, THIN_MAGIC = b"!<arch>\n", b"!<thin>\n"
MAX_NAME_SIZE = 4096
MAX_MEMBER_SIZE = 10**10 - 1  # ten decimal digits

_HEADER = Struct("16s32x10s2s")  # name, size, end mark; the date, owner and mode mean nothing to a link
_HEADER_SIZE = _HEADER.size
_END_MARK = b"`\n"
_SLASH = ord("/")
_MAX_SHORT_NAME_SIZE = 15
_MAX_NARROW_OFFSET = 0xFFFF_FFFF
_OWN_MEMBERS = frozenset({b"/", b"//", b"/SYM64/", b"/<ECSYMBOLS>/", b"/<XFGHASHMAP>/", b"/<HYBRIDMAP>/"})
_BSD_LONG_NAME = b"#1/"
_BSD_INDEX = b"__.SYMDEF"


class Archive(Frozen):
    """An archive's members, in order, without its index and name table.

    A thin archive holds no contents. Each name is then a path, from the archive's folder, and the start is
    an offset in that file: 0, unless the file is itself an archive.
    """

    is_thin: bool
    names: list[str]
    starts: list[int]
    sizes: list[int]
    header_ends: list[int]  # only of a thin archive: what `read_index` lists its members by


class Member(Frozen):
    """One file for `encode_archive`."""

    name: str
    data: bytes
    symbols: Sequence[bytes] = ()  # the global names that it defines


def is_archive(head: bytes) -> bool:
    """Tell from a file's first bytes whether it is an archive."""
    return head.startswith((MAGIC, THIN_MAGIC))


def read_archive(data: "bytes | mmap | memoryview", name: str, limit: int | None = None) -> Archive:
    """List the members of the archive `data`, which messages call `name`; with a `limit`, only the first ones."""
    magic = bytes(data[: len(MAGIC)])
    if not is_archive(magic):
        raise FormatError(Diagnostic(name, f"not an archive: it starts with {magic!r}", "check the path"))
    is_thin = magic == THIN_MAGIC
    names: list[str] = []
    starts, sizes, header_ends = [], [], []
    long_names = b""
    decode = decode_path if is_thin else decode_name
    read_header, offset, end = _HEADER.unpack_from, len(MAGIC), len(data)
    try:
        while offset + _HEADER_SIZE <= end and len(names) != limit:
            field, digits, end_mark = read_header(data, offset)
            digits = digits.strip()
            if end_mark != _END_MARK or not digits.isdigit():
                raise _Damage(f"no member header: its size and end mark are {digits!r} and {end_mark!r}")
            start, size, field = offset + _HEADER_SIZE, int(digits), field.rstrip()
            is_own = field in _OWN_MEMBERS
            following = start if is_thin and not is_own else start + size
            if following > end:
                raise _Damage(f"a member of {size} bytes passes the file's end at {end:#x}")
            if field == b"//":
                long_names = bytes(data[start:following]).replace(b"\0", b"\n")  # Microsoft's end with a NUL
            elif not is_own:
                if is_thin:
                    header_ends.append(start)
                    field, start = _thin_member(field, long_names)
                elif field and field[0] == _SLASH:
                    field = _long_name(field[1:], long_names)
                elif field and field[-1] == _SLASH:
                    field = field[:-1]
                else:
                    field, name_size = _bsd_name(field, data, start, size)
                    start, size, is_own = start + name_size, size - name_size, field.startswith(_BSD_INDEX)
                if not is_own:
                    names.append(decode(field))
                    starts.append(start)
                    sizes.append(size)
            offset = following + (following & 1)
        if len(names) != limit and bytes(data[offset:]).strip(b"\n"):
            raise _Damage(f"a member header is cut off after {end - offset} bytes")
    except _Damage as damage:
        hint = "the archive is damaged: rebuild it"
        raise FormatError(Diagnostic(f"{name}+{offset:#x}", str(damage), hint)) from None
    return Archive(is_thin=is_thin, names=names, starts=starts, sizes=sizes, header_ends=header_ends)


def read_index(data: "bytes | mmap | memoryview") -> dict[int, list[bytes]]:
    """Return the names that a GNU index gives for each member, by its start. `read_archive` must have taken `data`."""
    start = len(MAGIC) + _HEADER_SIZE
    field, digits, _ = _HEADER.unpack_from(data, len(MAGIC)) if len(data) >= start else (b"", b"0", b"")
    width = {b"/": 4, b"/SYM64/": 8}.get(field.rstrip())
    if not width:
        return {}
    index = bytes(data[start : start + int(digits)])
    names_start = min(width * (int.from_bytes(index[:width], "big") + 1), len(index))
    names_of_member: dict[int, list[bytes]] = {}
    for place, name in zip(range(width, names_start, width), index[names_start:].split(b"\0"), strict=False):
        names_of_member.setdefault(int.from_bytes(index[place : place + width], "big") + _HEADER_SIZE, []).append(name)
    return names_of_member


class _Damage(Exception):
    """What is wrong with the member being read."""


def _long_name(digits: bytes, long_names: bytes) -> bytes:
    start = int(digits) if digits.isdigit() else len(long_names)
    end = long_names.find(b"\n", start, start + MAX_NAME_SIZE + len(b"/\n"))
    if end < 0:
        raise _Damage(f"the name table has no name of up to {MAX_NAME_SIZE} bytes at '{decode_name(digits)}'")
    return long_names[start:end].removesuffix(b"/")


def _thin_member(field: bytes, long_names: bytes) -> tuple[bytes, int]:
    """Return a path and an offset. "/12:345" means the member at offset 345 of the archive with name 12."""
    if not field.startswith(b"/"):
        return field.removesuffix(b"/"), 0
    digits, _, header = field.strip(b"/ ").partition(b":")
    if header and not header.isdigit():
        raise _Damage(f"the offset in a nested archive is {header!r}")
    return _long_name(digits, long_names), int(header) + _HEADER_SIZE if header else 0


def _bsd_name(field: bytes, data: "bytes | mmap | memoryview", start: int, size: int) -> tuple[bytes, int]:
    """Return a name, and how many of the member's bytes it takes. "#1/20" means the first 20."""
    if not field.startswith(_BSD_LONG_NAME):
        return field, 0
    digits = field.removeprefix(_BSD_LONG_NAME)
    if not digits.isdigit() or int(digits) > size:
        raise _Damage(f"a member of {size} bytes has a name of '{decode_name(digits)}' bytes")
    return bytes(data[start : start + int(digits)]).rstrip(b"\0"), int(digits)


def encode_archive(members: Sequence[Member]) -> bytes:
    """Return a GNU archive with a symbol index. It holds no date or owner, so it is reproducible."""
    long_names = bytearray()
    headers = []
    for member in members:
        name = _checked_name(member)
        field = name + b"/"
        if len(name) > _MAX_SHORT_NAME_SIZE:
            field = b"/%d" % len(long_names)
            long_names += name + b"/\n"
        headers.append(_header(field, len(member.data), mode=b"644"))
    long_names += _padding(long_names)
    name_table = _header(b"//", len(long_names), owner=b"", mode=b"") + long_names if long_names else b""
    parts = [MAGIC, _index(members, len(name_table)), name_table]
    for header, member in zip(headers, members, strict=True):
        parts += [header, member.data, _padding(member.data)]
    return b"".join(parts)


def _checked_name(member: Member) -> bytes:
    name = encode_name(member.name)
    if not 0 < len(name) <= MAX_NAME_SIZE or not set(name).isdisjoint(b"/\n\0"):
        hint = f"use a file name of 1 to {MAX_NAME_SIZE} bytes, with no folder, line break or NUL"
        raise UsageError(Diagnostic("", f"an archive member cannot be named '{member.name}'", hint))
    if len(member.data) > MAX_MEMBER_SIZE:
        what = f"{len(member.data)} bytes are more than an archive member holds ({MAX_MEMBER_SIZE})"
        raise UsageError(Diagnostic(member.name, what, "link the object directly"))
    return name


def _index(members: Sequence[Member], name_table_size: int) -> bytes:
    """Return the member that lists a count, the header offset for each symbol, and the symbols' names."""
    if not members:
        return b""
    count = sum(len(member.symbols) for member in members)
    names = b"".join(b"\0".join([*member.symbols, b""]) for member in members)
    names += bytes(len(names) % 2)
    strides = [_HEADER_SIZE + len(member.data) + len(member.data) % 2 for member in members]
    before = len(MAGIC) + _HEADER_SIZE + len(names) + name_table_size
    is_wide = before + 4 * (count + 1) + sum(strides[:-1]) > _MAX_NARROW_OFFSET
    field, width, code = (b"/SYM64/", 8, ">Q") if is_wide else (b"/", 4, ">I")
    offsets = accumulate(strides, initial=before + width * (count + 1))
    rows = [pack(code, offset) * len(member.symbols) for member, offset in zip(members, offsets, strict=False)]
    body = b"".join([pack(code, count), *rows, names])
    return _header(field, len(body)) + body


def _header(field: bytes, size: int, owner: bytes = b"0", mode: bytes = b"0") -> bytes:
    date = group = owner
    return b"%-16s%-12s%-6s%-6s%-8s%-10d%s" % (field, date, owner, group, mode, size, _END_MARK)


def _padding(data: bytes | bytearray) -> bytes:
    return b"\n" * (len(data) % 2)
