import hashlib
import random
import struct
import sys
from enum import IntEnum
from fractions import Fraction

import pytest

from objsmith import FormatError, ObjsmithError, UsageError, exportdata
from objsmith.exportdata import BigFloat, Complex, Encoder, GoSection, Reference, Section
from support.modules import Toy, module, with_element
from support.tools import need_module, run

FORMS = [{"version": version, "markers": markers} for version in (0, 1, 2, 5) for markers in (False, True)]
CONSTANTS = [
    *(True, False, "", "π\udcff", 0, -1, 2**63 - 1, -(2**63), 2**63, -(2**63) - 1, -(7**4000)),
    *(Fraction(-1, 3), Fraction(5), BigFloat(0, 0), BigFloat(-5, 10**9), BigFloat(2**511 + 1, -7000)),
    *(Complex(0, 1), Complex(Fraction(1, 2), BigFloat(3, 9000))),
]


def test_the_bytes_of_a_small_file():
    encoder = Encoder(Toy)
    node = encoder.element(Toy.Node)
    node.string("hi")
    node.int(-65)
    node.string("hi")
    encoder.public_root.ref(node)
    encoder.public_root.bool(True)
    elements = b"hi" + bytes([1, 4, 0, 0, 1]) + bytes([0]) + bytes([1, 0, 0, 0, 0x81, 1, 0])
    contents = struct.pack("<11I", 2, 0, 1, 3, 3, 3, 4, 2, 7, 8, 15) + elements
    assert encoder.to_bytes() == contents + hashlib.sha256(contents).digest()[:8]


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_random_values_read_back(form):
    chance = random.Random(3)
    encoder = Encoder(Toy, **form)
    writers = [encoder.element(chance.choice([Toy.Symbol, Toy.Node])) for _ in range(200)]
    makers = {
        "bool": lambda: chance.random() < 0.5,
        "uint": lambda: chance.choice([2**64 - 1, chance.getrandbits(chance.randint(1, 64))]),
        "int": lambda: chance.choice([-(2**63), 2**63 - 1, chance.randint(-300, 300)]),
        "string": lambda: f"ü{chance.randrange(300)}\udc80",
        "constant": lambda: chance.choice(CONSTANTS),
        "ref": lambda: chance.choice(writers).reference,
    }
    written = {writer: [] for writer in writers}
    for _ in range(2000):
        writer, kind = chance.choice(writers), chance.choice(list(makers))
        written[writer].append((kind, value := makers[kind]()))
        getattr(writer, kind)(value)
    data = exportdata.read(encoder.to_bytes(), Toy)
    assert (data.version, data.markers) == (form["version"], form["markers"])
    for writer, values in written.items():
        reader = data.element(*writer.reference)
        for kind, value in values:
            found = reader.reference() if kind == "ref" else getattr(reader, kind)()
            assert (found, type(found)) == (value, type(value))
        assert reader.remaining == 0
        table = data.table(*writer.reference)
        assert len(table) == len(set(table))
    assert len(set(data.raw_elements(Toy.String))) == data.counts[Toy.String]


def test_floats_are_stored_exactly():
    encoder = Encoder()
    for value in (0.1, 5e-324, 1.5 - 2j, b"\xff"):
        encoder.public_root.constant(value)
    reader = encoder.finish().public_root()
    assert [reader.constant() for _ in range(4)] == [0.1, 5e-324, Complex(Fraction(3, 2), -2), "\udcff"]
    assert str(BigFloat(0xE7B6, 6644 - 16)) == "0x.e7b6p+6644"


@pytest.mark.parametrize(
    ("options", "hash"),
    [
        ({"version": 0}, "md5"),
        ({"version": 1}, "md5"),
        ({"version": 1, "hash": "sha256"}, "sha256"),
        ({}, "sha256"),
    ],
)
def test_fingerprints(options, hash):
    data = module("m", {"f": ("text", [])}, **options)
    assert data.fingerprint == hashlib.new(hash, data.to_bytes()[:-8]).digest()[:8]
    assert data.hash == hash
    assert exportdata.read(data.to_bytes().replace(b"text", b"edit"), Toy).hash is None


@pytest.mark.parametrize(("index", "first_cost"), [(0, 3), (127, 3), (128, 4), (16383, 4), (16384, 5)])
def test_a_first_reference_costs_3_or_4_bytes_and_a_repeat_1(index, first_cost):
    encoder = Encoder(Toy)
    target = [encoder.element(Toy.Node) for _ in range(index + 1)][index]
    sizes = []
    for _ in range(3):
        sizes.append(len(encoder.to_bytes()))
        encoder.public_root.ref(target)
    assert (sizes[1] - sizes[0], sizes[2] - sizes[1]) == (first_cost, 1)


def test_forward_and_cyclic_references():
    encoder = Encoder(Toy)
    first = encoder.element(Toy.Node)
    first.ref(Reference(Toy.Node, 1))
    with pytest.raises(UsageError, match="Node 0: refers to Node 1, which was never made"):
        encoder.to_bytes()
    encoder.element(Toy.Node).ref(first)
    reader = encoder.finish().element(Toy.Node, 0)
    assert [(reader := reader.follow(Toy.Node)).index for _ in range(3)] == [1, 0, 1]


def test_opening_and_tables_leave_payloads_alone():
    data = module("m", {"f": ("text", ["g"])})
    data = exportdata.read(with_element(data, Toy.Body, 0, b"\x01\x04\x00" + b"\xff" * 30), Toy)
    data = exportdata.read(with_element(data, Toy.Node, 0, b"\xff"), Toy)
    assert data.table(Toy.Body, 0) == [Reference(Toy.Node, 0)]
    assert data.element(Toy.Symbol, 0).string() == "f"


def test_absolute_and_relative_indices():
    data = module("m", {"f": ("text", ["g", "h"])})
    elements = [Reference(section, index) for section in Toy for index in data.indices(section)]
    assert [data.absolute(*element) for element in elements] == list(range(len(elements)))
    assert [data.relative(number) for number in range(len(elements))] == elements


def test_mypy_tells_the_two_kinds_of_index_apart(tmp_path):
    need_module("mypy")
    (tmp_path / "user.py").write_text(
        "from objsmith.exportdata import ExportData, GoSection, RelIndex\n"
        "def use(data: ExportData) -> None:\n"
        "    number = data.absolute(GoSection.Obj, RelIndex(0))\n"
        "    data.element(*data.relative(number))\n"
        "    data.element(GoSection.Obj, number)\n"
    )
    report = run(sys.executable, "-m", "mypy", "--follow-imports=silent", "user.py", cwd=tmp_path, status=1).stdout
    assert 'user.py:5: error: Argument 2 to "element" of "ExportData" has incompatible type "AbsIndex"' in report
    assert "Found 1 error" in report


@pytest.mark.parametrize("markers", [False, True])
def test_searches_equal_a_plain_loop(markers):
    chance = random.Random(5)
    words = list(dict.fromkeys("".join(chance.choices("ab\0", k=chance.randrange(7))) for _ in range(600)))
    definitions = {word: (chance.choice(words), []) for word in words}
    data = module("m", definitions, markers=markers, frames=0)
    for index in data.indices(Toy.String):
        assert data.find_string(data.string(index)) == index
    for index in range(0, len(words), 20):
        target = Reference(Toy.String, index)
        users = [body for body in data.indices(Toy.Body) if target in data.table(Toy.Body, body)]
        assert list(data.referrers(Toy.Body, target)) == users
    assert data.find_string("abababab") is None


def test_a_mismatch_shows_both_markers_and_both_places():
    class Mark(IntEnum):
        Name = 11
        Size = 12

    def the_writer(encoder):
        encoder.public_root.sync(Mark.Name)
        encoder.public_root.uint(7)

    def the_reader(data):
        data.public_root(Mark.Name).bool()

    the_writer(encoder := Encoder(Toy, markers=True))
    with pytest.raises(FormatError) as caught:
        the_reader(encoder.finish("m.x"))
    headline, *notes = str(caught.value).splitlines()
    assert headline.startswith("m.x: Meta 0 at +0x")
    assert headline.endswith("expected marker Bool (2), found Uint (4)")
    assert notes[0] == f"  written at {__file__}:{the_writer.__code__.co_firstlineno + 2}: the_writer"
    assert notes[3] == f"  read at {__file__}:{the_reader.__code__.co_firstlineno + 1}: the_reader"
    with pytest.raises(FormatError, match=r"expected marker Size \(12\), found Name \(11\)"):
        encoder.finish().public_root(Mark.Size)


@pytest.mark.parametrize("version", [6, 77])
def test_a_later_version_is_refused_by_number(version):
    blob = struct.pack("<I", version) + Encoder().to_bytes()[4:]
    with pytest.raises(FormatError, match=rf"version {version} is not supported\n.*Go 1\.20 to 1\.27"):
        exportdata.read(blob)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda e: Encoder(version=6), "cannot write version 6"),
        (lambda e: Encoder(Section("Gaps", {"A": 0, "B": 2})), r"numbered \[0, 2\]"),
        (lambda e: e.element(GoSection.Type), "not a member of Toy"),
        (lambda e: e.element(Toy.String), "use intern"),
        (lambda e: e.public_root.uint(-1), "-0x1 is not from 0x0"),
        (lambda e: e.public_root.int(2**63), "use constant"),
        (lambda e: e.public_root.uint(1.5), "1.5 is not an integer"),
        (lambda e: e.public_root.string(None), "None is neither"),
        (lambda e: e.public_root.ref(3), "cannot refer to 3"),
        (lambda e: e.public_root.ref(Encoder(Toy).public_root), "another encoder"),
        (lambda e: e.public_root.constant(float("nan")), "nan is not a constant"),
        (lambda e: e.public_root.constant(1 << 200_000), "200001 bits; the limit is 131072"),
        (lambda e: e.finish().element(Toy.Node, 0), "there is no Node 0"),
        (lambda e: e.finish().element(Toy.Meta, -1), "there is no Meta -1"),
        (lambda e: exportdata.read(7), "from a int"),
        (lambda e: exportdata.read("no such file"), "no such file: cannot read"),
        (
            lambda e: exportdata.read(module("m", {"f": ("", [])}).to_bytes()),
            "its sections are not the 10 that were expected",
        ),
    ],
)
def test_mistakes_are_named(misuse, message):
    with pytest.raises(ObjsmithError, match=message):
        misuse(Encoder(Toy))


def test_reading_needs_no_numpy():
    script = (
        "import sys; from objsmith.exportdata import go; from support.golang import fixture;"
        "go.api_source(go.read(fixture('shapes'))); assert 'numpy' not in sys.modules"
    )
    run(sys.executable, "-c", script, cwd=__file__.rpartition("exportdata")[0])


def test_zero_keeps_its_sign():
    encoder = Encoder(Toy)
    for value in (-0.0, 0.0, complex(1, -0.0)):
        encoder.public_root.constant(value)
    root = encoder.finish().public_root()
    assert [str(float(value)) for value in (root.constant(), root.constant(), root.constant().imag)] == [
        "-0.0",
        "0.0",
        "-0.0",
    ]
