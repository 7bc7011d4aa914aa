import mmap
import random
import struct

import pytest

import objsmith
from objsmith import read
from objsmith.elf import archive as ar
from objsmith.elf.archive import Member, encode_archive, is_archive, read_archive
from objsmith.errors import FormatError, UsageError
from support.fuzzing import check_mutations
from support.machines import ARM, X86
from support.tools import need, run

FILES = {
    "a.o": b"odd",
    "exactly_15_by.o": b"",
    "exactly_16_byt.o": b"even",
    "with a space, and a long café.o": b"x" * 1001,
}


def contents(data):
    archive = read_archive(data, "lib.a")
    rows = zip(archive.names, archive.starts, archive.sizes, strict=True)
    return [(name, bytes(data[start : start + size])) for name, start, size in rows]


def header(name, size):
    return b"%-48s%-10s`\n" % (name, size)


@pytest.fixture
def files(tmp_path):
    for name, data in FILES.items():
        (tmp_path / name).write_bytes(data)
    return tmp_path


def compile_c(machine, path, source, *flags):
    run(machine.tool("gcc"), "-c", "-xc", "-", "-o", path, *flags, input=source)
    return path


@pytest.mark.parametrize("command", ["ar rc", "ar rcS", "llvm-ar rc --format=gnu", "llvm-ar rc --format=bsd"])
def test_reads_what_archivers_write(files, command):
    program, *flags = command.split()
    obj = compile_c(X86, files / "code.o", "int f;")
    run(need(program, "llvm"), *flags, "lib.a", *FILES, "code.o", cwd=files)
    assert contents((files / "lib.a").read_bytes()) == [*FILES.items(), ("code.o", obj.read_bytes())]


def test_reads_any_buffer(files):
    run(need("ar", "binutils"), "rc", "lib.a", *FILES, cwd=files)
    with open(files / "lib.a", "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        assert contents(mapped) == contents(memoryview(file.read())) == list(FILES.items())


def test_thin_members_are_paths_and_offsets(files):
    (files / "out").mkdir()
    run(need("ar", "binutils"), "rc", "inner.a", "exactly_16_byt.o", "a.o", cwd=files)
    run(need("ar", "binutils"), "rcT", "out/thin.a", *FILES, "inner.a", cwd=files)
    thin = read_archive((files / "out/thin.a").read_bytes(), "thin.a")
    assert thin.is_thin
    assert thin.names == [f"../{name}" for name in (*FILES, "inner.a", "inner.a")]
    rows = zip(thin.names, thin.starts, thin.sizes, strict=True)
    found = [(files / "out" / name).read_bytes()[start : start + size] for name, start, size in rows]
    assert found == [*FILES.values(), b"even", b"odd"]


def test_empty_archive_and_missing_last_padding():
    assert is_archive(b"!<thin>\nmore") and not is_archive(b"!<arch>")
    assert contents(encode_archive([])) == []
    assert contents(ar.MAGIC + header(b"a/", b"1") + b"x") == [("a", b"x")]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"a.o/   ", r"lib.a\+0x8: a member header is cut off after 7 bytes"),
        (header(b"a/", b"9999999999"), "9999999999 bytes passes the file's end at 0x44"),
        (header(b"a/", b"-60"), "no member header"),
        (header(b"a/", b"0")[:-2] + b"\r\n", "no member header"),
        (header(b"/0", b"0"), "the name table has no name"),
        (header(b"//", b"5000") + b"x" * 4998 + b"/\n" + header(b"/0", b"0"), "up to 4096 bytes"),
        (header(b"#1/9", b"2") + b"ab", "a member of 2 bytes has a name of '9' bytes"),
    ],
    ids=range(7),
)
def test_damage_is_named(body, message):
    with pytest.raises(FormatError, match=message):
        read_archive(ar.MAGIC + body, "lib.a")


def test_round_trip():
    generator = random.Random(1)
    for _ in range(100):
        names = ["".join(generator.choices("a é\udcff#1.", k=generator.randint(1, 20))) for _ in range(5)]
        members = [(name, generator.randbytes(generator.randrange(5))) for name in names]
        assert contents(encode_archive([Member(*member, [b"f"]) for member in members])) == members


def test_mutations():
    check_mutations("archives", 4000)


SOURCES = {
    "first.o": "int helper(void); static int hidden = 2; int answer(void) { return helper() * hidden; }",
    "a_member_with_a_long_name.o": "int shared; __attribute__((weak)) int helper(void) { return 21; }",
    "unused.o": "int missing(void); int unused(void) { return missing(); }",
}


@pytest.mark.parametrize("is_wide", [False, True])
def test_gnu_tools_take_our_archive(machine, tmp_path, monkeypatch, is_wide):
    objects = [compile_c(machine, tmp_path / name, source, "-fcommon") for name, source in SOURCES.items()]
    if is_wide:
        monkeypatch.setattr(ar, "_MAX_NARROW_OFFSET", 100)
    objsmith.archive(objects, tmp_path / "ours.a")
    run(machine.tool("ar"), "rcD", tmp_path / "theirs.a", *objects)
    ours = (tmp_path / "ours.a").read_bytes()
    assert ours[8:].startswith(b"/SYM64/") if is_wide else ours == (tmp_path / "theirs.a").read_bytes()
    main = "int answer(void); int main(void) { return answer(); }"
    run(machine.tool("gcc"), "-xc", "-", "-xnone", "ours.a", "-o", "main", input=main, cwd=tmp_path)
    machine.run(tmp_path / "main", status=42)


def test_archive_takes_every_kind_of_input(tmp_path):
    path = compile_c(X86, tmp_path / "f.o", "int f;")
    data, output = path.read_bytes(), tmp_path / "lib.a"
    objsmith.archive(iter([path, str(path), data, read(path), read(data)]), output)
    assert read_archive(output.read_bytes(), "").names == ["f.o", "f.o", "member3.o", "f.o", "member5.o"]
    assert struct.unpack_from(">I", output.read_bytes(), 68) == (5,)
    objsmith.archive({"chosen.o": data}, output)
    assert contents(output.read_bytes()) == [("chosen.o", data)]


def test_archive_refuses_mistakes(tmp_path):
    obj = compile_c(X86, tmp_path / "f.o", "int f;")
    output = tmp_path / "lib.a"
    for inputs, message in [
        (obj, "expected a list"),
        ([7], "type int is no file"),
        ([b"int f;"], "member1.o: not an ELF file"),
        ({"d/f.o": obj}, "cannot be named 'd/f.o'"),
        ([obj, compile_c(ARM, tmp_path / "arm.o", "int g;")], "one archive for each machine"),
        ([compile_c(X86, tmp_path / "lto.o", "int g;", "-flto")], "without -flto"),
        ([need("ar", "binutils")], "not a relocatable object"),
    ]:
        with pytest.raises(objsmith.ObjsmithError, match=message):
            objsmith.archive(inputs, output)
    assert not output.exists()
    with pytest.raises(UsageError, match="both an input and the output"):
        objsmith.archive([obj], obj)


def test_microsofts_archives():
    def member(name, data):
        return b"%-48s%-10d`\n%s" % (name, len(data), data) + b"\n" * (len(data) % 2)

    names = b"x64\\Release\\first.obj\0x64\\Release\\second.obj\0"
    parts = [(b"/", bytes(4)), (b"/", bytes(8)), (b"//", names), (b"/0", b"1"), (b"/22", b"22"), (b"c.obj/", b"")]
    archive = read_archive(b"!<arch>\n" + b"".join(member(*part) for part in parts), "a.lib")
    assert archive.names == ["x64\\Release\\first.obj", "x64\\Release\\second.obj", "c.obj"]
    assert archive.sizes == [1, 2, 0]
