"""Archives: whatever is read must lie inside the file, and survive being written again."""

from objsmith.elf.archive import Member, encode_archive, read_archive


def _header(name: bytes, size: int) -> bytes:
    return b"%-48s%-10d`\n" % (name, size)


def seeds() -> list[bytes]:
    """Return a GNU, a BSD and a thin archive, and one with a 64-bit index."""
    members = [Member("a.o", b"odd", [b"a", b"b"]), Member("a_rather_long_name.o", b"even", [b"c"])]
    return [
        encode_archive(members),
        b"!<arch>\n" + _header(b"#1/12", 12) + b"__.SYMDEF\0\0\0" + _header(b"#1/4", 6) + b"b.o\0hi",
        b"!<thin>\n" + _header(b"//", 14) + b"d/a.o/\nn/b.a/\n" + _header(b"/0", 9) + _header(b"/7:8", 5),
        b"!<arch>\n" + _header(b"/SYM64/", 8) + bytes(8) + _header(b"c.o/", 2) + b"hi",
    ]


def check(data: bytes) -> None:
    """Read `data` as an archive."""
    archive = read_archive(data, "fuzz.a")
    if archive.is_thin:
        return
    rows = list(zip(archive.names, archive.starts, archive.sizes, strict=True))
    assert all(0 < start <= start + size <= len(data) for _, start, size in rows)
    again = read_archive(encode_archive([Member(name, data[at : at + size]) for name, at, size in rows]), "b.a")
    assert (again.names, again.sizes) == (archive.names, archive.sizes)
