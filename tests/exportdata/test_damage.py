"""Bad input ends in an error that names its place, in bounded time and memory."""

import random
import struct
import sys
import tracemalloc
from contextlib import suppress

import pytest

from objsmith import FormatError, ObjsmithError, exportdata
from objsmith.exportdata import Encoder, GoSection, Reference, go
from support.fuzzing import check_mutations, load_target
from support.golang import fixture
from support.modules import SCHEMA, Toy, module, with_element
from support.tools import run

FUZZ = load_target("exportdata")
POINTER, MAP, TYPE_PARAMETER = 2, 6, 11


def test_mutated_files_give_only_our_errors():
    check_mutations("exportdata", 200)


@pytest.mark.parametrize("number", range(len(FUZZ.seeds())))
def test_changed_bytes_give_only_our_errors(number):
    """A file that keeps its size gets past the header, to the elements."""
    seed, chance = FUZZ.seeds()[number], random.Random(number)
    FUZZ.check(seed)
    for _ in range(50):
        data = bytearray(seed)
        for _ in range(chance.choice([1, 1, 3])):
            at = chance.randrange(len(data))
            data[at] = chance.choice([0, 1, 5, 0x7F, 0x80, 0xFF, data[at] ^ 1, chance.randrange(256)])
        with suppress(ObjsmithError):
            FUZZ.check(bytes(data))


def test_every_truncation_is_noticed():
    archive = fixture("base").read_bytes()
    for whole in (archive[: archive.rindex(b"$$\n") + 3], exportdata.read(archive).to_bytes()):
        for size in range(1, len(whole)):
            with pytest.raises(FormatError, match=r"^cut: .*(truncated|not export data)"):
                exportdata.read(whole[:size], name="cut")


def test_a_truncation_names_the_element():
    data = module("m", {"f": ("text", ["g"])})
    with pytest.raises(FormatError, match=r"truncated at offset 0x\w+ of 0x\w+, in Node 0 at \+0x3"):
        exportdata.read(data.to_bytes()[:-9], Toy)


@pytest.mark.parametrize(
    ("element", "message"),
    [
        (b"", r"\+0x0: truncated"),
        (b"\x01\x02\x09", r"\+0x1: the table names Symbol 9; the section has 2 elements"),
        (b"\x01\x63\x00", r"\+0x1: the table names section 99; there are 5"),
        (b"\x01\x02\x80", r"\+0x2: truncated"),
        (b"\x01\x02" + b"\x80" * 11 + b"\0", r"\+0x2: a LEB128 number is longer than 64 bits"),
        (b"\x01\x02" + b"\xff" * 9 + b"\x01", rf"\+0x1: the table names Symbol {2**64 - 1}"),
        (b"\xff\xff\xff\xff\x0f\x02\x00", r"\+0x0: a table of 4294967295 entries cannot fit"),
    ],
)
def test_a_damaged_table_is_explained_alike_by_reader_and_linker(element, message):
    data = exportdata.read(with_element(module("m", {"f": ("", ["g"])}), Toy.Node, 0, element), Toy, name="m.x")
    for use in (
        lambda: data.table(Toy.Node, 0),
        lambda: exportdata.link(module("a", {}), [data], schema=SCHEMA),
    ):
        with pytest.raises(FormatError, match=rf"^m\.x: Node 0 at {message}"):
            use()


@pytest.mark.parametrize(
    ("element", "read", "message"),
    [
        (b"\0", "uint", r"\+0x1: truncated: the element ends"),
        (b"\0" + b"\xff" * 10 + b"\0", "uint", r"\+0x1: a LEB128 number is longer than 64 bits"),
        (b"\0\x02", "bool", r"\+0x1: a flag is 2"),
        (b"\0\x7f\0", "length", r"\+0x1: a list of 127 items cannot fit"),
        (b"\1\2\0\1", "string", r"\+0x3: refers to slot 1 of a table of 1"),
        (b"\1\2\0\0", "string", r"\+0x3: expected a reference to a String, found Symbol 0"),
        (b"\1\0\x09\0", "string", r"\+0x1: the table names String 9"),
        (b"\0\0\x06", "constant", r"\+0x2: unknown kind of constant 6"),
        (b"\1\0\1\0\4\0\0\0\0", "constant", r"\+0x8: a rational constant has the denominator 0"),
        (b"\1\0\0\0\5\0", "constant", r"\+0x5: 'f' is not a hexadecimal float"),
    ],
)
def test_a_damaged_payload_names_its_place(element, read, message):
    data = exportdata.read(with_element(module("m", {"f": ("", ["f"])}), Toy.Node, 0, element), Toy, name="m.x")
    with pytest.raises(FormatError, match=rf"^m\.x: Node 0 at {message}"):
        getattr(data.element(Toy.Node, 0), read)()


def test_the_linker_checks_the_markers_of_tables():
    data = module("m", {"f": ("", ["f"])}, markers=True, frames=0)
    element = data.raw(Toy.Node, 0)
    for at in (0, 1, 2, 3, 5, 6, 7, 8, 10, 11):
        damaged = exportdata.read(with_element(data, Toy.Node, 0, element[:at] + b"\x07" + element[at + 1 :]), Toy)
        for use in (
            lambda data: data.element(Toy.Node, 0),
            lambda data: exportdata.link(data, schema=SCHEMA),
        ):
            with pytest.raises(FormatError, match=r"Node 0 at .*(expected marker|7 frames)"):
                use(damaged)


def test_huge_counts_allocate_nothing():
    archive = bytearray(fixture("base").read_bytes())
    archive[56:66] = b"9999999999"
    tracemalloc.start()
    for data in (struct.pack("<12I", 2, 0, *[2**32 - 1] * 10) + bytes(99), bytes(archive)):
        with pytest.raises(FormatError, match="truncated"):
            exportdata.read(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20


def with_type_of_grid(build):
    """Return shapes with the type of its variable Grid replaced by what `build` writes."""
    data = exportdata.read(fixture("shapes"))
    (grid,) = data.referrers(GoSection.Name, Reference(GoSection.String, data.find_string("Grid")))
    encoder = Encoder.editing(data)
    build(encoder, encoder.rewrite(*data.table(GoSection.Obj, grid)[-1]))
    return encoder.finish("bad.x")


def write_type(writer, code, *parts):
    writer.uint(code)
    for part in parts:
        writer.bool(False)
        writer.ref(part)


def nest(code, fan_out, depth):
    def build(encoder, outer):
        for _ in range(depth):
            inner = encoder.element(GoSection.Type)
            write_type(outer, code, *[inner] * fan_out)
            outer = inner
        write_type(outer, 0)
        outer.uint(2)

    return build


def test_a_type_that_contains_itself():
    data = with_type_of_grid(lambda _, writer: write_type(writer, POINTER, writer))
    package = go.read(data)
    with pytest.raises(FormatError, match=r"^bad\.x: Type (\d+) at \+0x5: Type \1 contains itself"):
        package["Grid"]
    assert package["Sides"].value == 4
    assert go.link(data).counts[GoSection.Obj] == data.counts[GoSection.Obj]  # the linker decodes no type


def test_a_named_type_that_holds_itself():
    data = exportdata.read(fixture("base"))
    named, struct_type = (
        next(index for index in data.indices(GoSection.Type) if data.payload(GoSection.Type, index)[0] == code)
        for code in (1, 8)
    )
    table = data.table(GoSection.Type, struct_type)
    table = [Reference(GoSection.Type, named) if entry.section == GoSection.Type else entry for entry in table]
    encoder = Encoder.editing(data)
    encoder.rewrite(GoSection.Type, struct_type).copy(table, data.payload(GoSection.Type, struct_type))
    with pytest.raises(FormatError, match=r"Obj \d+ at \+0x0: the type example/base\.Tag contains itself"):
        go.api(go.read(encoder.finish()))
    with pytest.raises(FormatError, match="a type contains itself"):
        go.diff(go.read(data), go.read(encoder.finish()))


@pytest.mark.parametrize(
    ("element", "message"),
    [
        (b"\0\2\0", r"\+0x3: truncated"),
        (b"\0\2\2\0", r"\+0x2: a flag is 2"),
        (b"\1\5\0\2\0\1", r"\+0x5: refers to a slot past the end of a table of 1"),
        (b"\1\3\0\2\0\0", r"\+0x5: expected a reference to a Type, found one to section 3"),
        (b"\1\5\xff\x7f\2\0\0", r"\+0x1: the table names Type 16383"),
        (b"\0\x0c", r"\+0x1: unknown kind of type 12"),
    ],
)
def test_a_damaged_go_type_names_its_place(element, message):
    data = exportdata.read(fixture("shapes"))
    (grid,) = data.referrers(GoSection.Name, Reference(GoSection.String, data.find_string("Grid")))
    damaged = with_element(data, *data.table(GoSection.Obj, grid)[-1], element)
    for use in (lambda package: package["Grid"], go.Package.declarations):
        with pytest.raises(FormatError, match=rf"Type \d+ at {message}"):
            use(go.read(damaged))


def test_nesting_is_limited():
    assert f"var Grid {'*' * 63}int" in go.api_source(go.read(with_type_of_grid(nest(POINTER, 1, 63))))
    with pytest.raises(FormatError, match=r"Type \d+ at \+0x\w+: types are nested more than 64 deep"):
        go.read(with_type_of_grid(nest(POINTER, 1, 5000)))["Grid"]


def test_a_type_parameter_outside_a_generic_declaration():
    data = with_type_of_grid(lambda _, writer: (writer.uint(TYPE_PARAMETER), writer.uint(0)))
    with pytest.raises(FormatError, match="type parameter 0, which is not in scope"):
        go.read(data)["Grid"]


@pytest.mark.parametrize("command", [["api"], ["api", "--json"], ["diff", fixture("shapes")]], ids=lambda c: c[0])
def test_a_type_of_exponential_size_is_refused_under_a_cap(command, tmp_path):
    resource = pytest.importorskip("resource")
    (tmp_path / "bomb.x").write_bytes(with_type_of_grid(nest(MAP, 2, 60)).to_bytes())

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (400 << 20, 400 << 20))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    done = run(sys.executable, "-m", "objsmith", "export", *command, tmp_path / "bomb.x", status=None, preexec_fn=cap)
    assert done.stderr.endswith("bomb.x: the declarations expand to over 64 times the file's size\n")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "the file is empty"),
        (b"package main\n", "not export data: starts with b'package '"),
        (b"!<arch>\n" + b"a.o/".ljust(60), "not a Go archive: its first member is b'a.o/'"),
        (fixture("base").read_bytes().replace(b"$$B\nu", b"$$B\ni"), "indexed format of Go 1.19"),
        (struct.pack("<II", 2, 6) + bytes(99), "unknown flags 0x6"),
        (Encoder().to_bytes() + b"\n", "1 stray bytes follow the fingerprint"),
    ],
    ids=range(6),
)
def test_other_files_are_named_for_what_they_are(contents, message, tmp_path):
    (tmp_path / "file").write_bytes(contents)
    with pytest.raises(FormatError, match=message):
        exportdata.read(tmp_path / "file")
