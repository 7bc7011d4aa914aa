import random
from pathlib import Path

import pytest

from objsmith.errors import FormatError, LinkError
from objsmith.linker.input.scripts.evaluate import Value, evaluate
from objsmith.linker.input.scripts.parse import parse_defsym, parse_script
from objsmith.linker.input.scripts.versions import check_nodes, parse_dynamic_list, parse_version_script
from support.fuzzing import check_mutations
from support.machines import X86
from support.tools import run

EVERYTHING = """\
/* A comment
   of two lines. */
OUTPUT_FORMAT("elf64-x86-64", "big", "little") OUTPUT_ARCH(i386:x86-64)
SEARCH_DIR("=/usr/lib"); SEARCH_DIR(/opt/lib) # to the end of the line
INPUT(a.o, "my café.o" -lm/* no space */) GROUP ( libstdc++.a AS_NEEDED ( b.so -l:c.so.1 ) "-ld" )
ENTRY(go) EXTERN(x y, z)
INCLUDE more.ld
VERSION { V1 { global: f; }; }
plain = 1, "odd name" = plain;
PROVIDE(p = 2); HIDDEN(h = 3) PROVIDE_HIDDEN(ph = 4);
"""


def look_up(function, name):
    if function == "symbol":
        return {"text": Value(0x1004, ".text"), "data": Value(0x3000, ".data"), "five": Value(5)}[name]
    if function == "CONSTANT":
        return Value({"MAXPAGESIZE": 0x10000, "COMMONPAGESIZE": 0x1000}[name])
    defined = Value(int(name == "five"))
    return {"ADDR": Value(0x1000, name), "SIZEOF": Value(0x20), "ALIGNOF": Value(16), "DEFINED": defined}[function]


def value_of(text):
    return evaluate(parse_defsym(f"x={text}").value, look_up, "here")


def statements(text):
    return [item.statement for item in parse_script(text.encode(), "s.ld").inputs if item.statement]


def test_every_command():
    script = parse_script(EVERYTHING.encode(), "s.ld")
    assert [(item.name, item.is_library, item.as_needed) for item in script.inputs if item.name] == [
        ("a.o", False, False),
        ("my café.o", False, False),
        ("m", True, False),
        ("libstdc++.a", False, False),
        ("b.so", False, True),
        (":c.so.1", True, True),
        ("-ld", False, False),
        ("more.ld", False, False),
    ]
    assert (script.output_format, script.entry, statements(EVERYTHING)[:3]) == ("elf64-x86-64", "go", ["x", "y", "z"])
    assert script.search_dirs == ["=/usr/lib", "/opt/lib"]
    assert [(node.name, node.exported[0].where) for node in script.versions] == [("V1", "s.ld:8")]
    assert [(item.name, item.where, item.is_provided, item.is_hidden) for item in statements(EVERYTHING)[3:]] == [
        ("plain", "s.ld:9", False, False),
        ("odd name", "s.ld:9", False, False),
        ("p", "s.ld:10", True, False),
        ("h", "s.ld:10", False, True),
        ("ph", "s.ld:10", True, True),
    ]


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8-sig", "\n"), ("utf-8", "\r\n"), ("utf-8", "\r")])
def test_line_ends_and_byte_order_mark_change_nothing(encoding, line_end):
    saved = EVERYTHING.replace("\n", line_end).encode(encoding)
    assert repr(vars(parse_script(saved, "s.ld"))) == repr(vars(parse_script(EVERYTHING.encode(), "s.ld")))


def test_the_c_library_s_script(machine):
    path = run(machine.tool("gcc"), "-print-file-name=libc.so").stdout.strip()
    script = parse_script(Path(path).read_bytes(), path)
    assert script.output_format == machine.target.linking.format_name
    assert [(Path(item.name).name[:7], item.as_needed) for item in script.inputs] == [
        ("libc.so", False),
        ("libc_no", False),
        ("ld-linu", True),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ENTRY(a)\nSECTIONS { }", r"(?s)s.ld:2: SECTIONS is not supported.*--section-start"),
        ("MEMORY{ }", "MEMORY is not supported"),
        ("PHDRS { }", "PHDRS is not supported"),
        ('ASSERT(1, "a")', "ASSERT is not supported"),
        ("OUTPUT(a.out)", "pass -o FILE"),
        (
            "#include <a.h>\nint main() {}",
            "s.ld:2: the file is not an object, archive, library or linker script",
        ),
        ("<html>", "not an object.*found '<html>'"),
        ("V1 { global: f; };", "pass it with --version-script"),
        ("ENTRY(a) INPUTS(b)", "s.ld:1: unknown command 'INPUTS'"),
        ("INPUT(a.o\n", r"s.ld:1: expected a file name or '\)', found the end"),
        ("\n/* open", "s.ld:2: a comment is not closed"),
        ('INPUT("a.o)\nINPUT("b")', "a quote is not closed"),
        ("INPUT(\u201ca.o\u201d)", r"holds U\+201C"),
        ("ENTRY(a b)", r"expected '\)'"),
        ("a = 1", "expected ';'"),
        ("a = . + 1;", "location counter"),
        (". = 1;", "location counter"),
        ("a = ALIGN(8);", r"ALIGN\(value, alignment\)"),
        ("a = ORIGIN(ram);", "the function ORIGIN is not supported"),
        ("a = MAX(1);", "MAX takes 2 operands"),
        ("a = CONSTANT(PAGE);", "unknown constant"),
        ("a = 09;", "not a number in base 8"),
        ("a = 0x10000000000000000;", "does not fit"),
        pytest.param("a = " + "9" * 5000 + ";", "does not fit", id="digits"),
        pytest.param("a = " + "(" * 100_000, "more than 256 operands", id="brackets"),
        pytest.param("a = " + "1+" * 100_000, "more than 256 operands", id="sum"),
        pytest.param("INPUT(" + "AS_NEEDED(" * 20_000, "found the end", id="nesting"),
        ("a\0b", "holds a NUL byte"),
    ],
)
def test_faults_are_named(text, message):
    with pytest.raises(FormatError, match=message):
        parse_script(text.encode(), "s.ld")


def test_utf_16_is_named():
    with pytest.raises(FormatError, match="UTF-16"):
        parse_script("INPUT(a.o)".encode("utf-16"), "s.ld")


@pytest.mark.parametrize("text", ["(" * 255 + "1" + ")" * 255, "!" * 255 + "0", "1" + "*1" * 255])
def test_expressions_at_the_limit(text):
    assert value_of(text).number == 1
    assert parse_defsym(f"x={text}").value.symbols() == []


def random_expression(generator, depth):
    if not depth:
        return generator.choice(["0", "1", "7", "017", "0x1F", "3K", "2M", "1fh", "101b", "17o", "19d", "-9"])
    a, b, c = (random_expression(generator, generator.randrange(depth)) for _ in range(3))
    operator = generator.choice(["+", "-", "*", "&", "|", "==", "!=", "<", "<=", ">", ">=", "&&", "||"])
    small = generator.choice([1, 3, 8, 63])
    return generator.choice(
        [f"{a} {operator} {b}"] * 8
        + [f"{a} / {small}", f"{a} % -{small}", f"({a} << {small})", f"({a} >> {small})", f"{a} ? {b} : {c}"]
        + [f"({a})", f"~ {a}", f"! {a}", f"MAX({a}, {b})", f"MIN({a}, {b})", f"LOG2CEIL({a})"]
        + [f"ALIGN(({a}) & 0xffff, {small})"]
    )


def test_arithmetic_agrees_with_gnu_ld(tmp_path):
    generator = random.Random(1)
    text = "".join(f"s{number} = {random_expression(generator, 4)};\n" for number in range(1500))
    (tmp_path / "s.ld").write_text(text)
    run(X86.tool("as"), "-o", "a.o", input="nop\n", cwd=tmp_path)
    run(X86.tool("ld"), "a.o", "s.ld", cwd=tmp_path)
    rows = map(str.split, run(X86.tool("nm"), "--defined-only", tmp_path / "a.out").stdout.splitlines())
    theirs = {name: int(value, 16) for value, _, name in rows}
    for assignment, line in zip(statements(text), text.splitlines(), strict=True):
        assert evaluate(assignment.value, look_up, "here") == (theirs[assignment.name], None), line


@pytest.mark.parametrize(
    ("text", "number", "anchor"),
    [
        ("text+4", 0x1008, ".text"),
        ("five + text - 1", 0x1008, ".text"),
        ("data-text", 0x1FFC, None),
        ("0 - text", 2**64 - 0x1004, None),
        ("ABSOLUTE(text)", 0x1004, None),
        ("ALIGN(text, 16)", 0x1010, ".text"),
        ("(text + 15) & ~15", 0x1010, ".text"),
        ("text & 15", 4, None),
        ("text * 1", 0x1004, None),
        ("five ^ 1", 4, None),
        ("MAX(text, data)", 0x3000, ".data"),
        ("MIN(text, five)", 5, None),
        ("DEFINED(nothing) ? nothing : text", 0x1004, ".text"),
        ("LOADADDR(.a-b) + SIZEOF(.a-b) + ALIGNOF(.a-b)", 0x1030, ".a-b"),
        ("CONSTANT(MAXPAGESIZE) + CONSTANT(COMMONPAGESIZE)", 0x11000, None),
    ],
)
def test_anchors(text, number, anchor):
    assert value_of(text) == (number, anchor)


def test_symbols_in():
    assert parse_defsym('x = DEFINED(a) ? b + "1 c" : MAX(b, SIZEOF(d))').value.symbols() == ["b", "1 c", "b"]
    (assignment,) = statements("five <<= 2;")
    assert evaluate(assignment.value, look_up, "here").number == 20


def test_defsym_faults():
    with pytest.raises(LinkError, match="here: division by zero"):
        value_of("1 % (five - 5)")
    with pytest.raises(FormatError, match="--defsym=a: expected '='"):
        parse_defsym("a")
    with pytest.raises(FormatError, match="expected an operator, found 'c'"):
        parse_defsym("a=b c")


def test_version_script():
    text = rb"""
        V_1.0 { plain; global; a\*; global: "b*"; c[0-9]; # a comment
          extern "C++" { ns::*; "f(int, char)"; extern "C" { inner }; after }
          local:*;
        };
        V2 {} V_1.0; V3 { local: extern; } V2 V_1.0;"""
    first, second, third = nodes = parse_version_script(text, "v.map")
    check_nodes(nodes, "v.map")
    assert [(item.text, item.is_glob, item.is_demangled) for item in first.exported] == [
        ("plain", False, False),
        ("global", False, False),
        ("a*", False, False),
        ("b*", False, False),
        ("c[0-9]", True, False),
        ("ns::*", True, True),
        ("f(int, char)", False, True),
        ("inner", False, False),
        ("after", False, True),
    ]
    assert (first.name, first.local[0].text, first.local[0].where) == ("V_1.0", "*", "v.map:4")
    assert (second.parents, third.parents, third.local[0].text) == (("V_1.0",), ("V2", "V_1.0"), "extern")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected a version"),
        ("{ a b; };", "expected ';' after 'a'"),
        ("{ a; }", "expected ';', found the end"),
        ("{ a;\u00a0b; };", r"U\+00A0"),
        ('{ extern "C++" { f(int); }; };', "in quotes"),
        ('{ extern "Java" { a; }; };', "not supported"),
        pytest.param("{ " + "[" * 100_000 + "; };", "the limit is 1024", id="long glob"),
        ("{ a; }; V { b; };", "without a name"),
        ("V { a; }; V { b; };", "defined twice"),
        ("V { a; } W;", "depends on 'W'"),
    ],
)
def test_version_script_faults(text, message):
    with pytest.raises(FormatError, match=message):
        check_nodes(parse_version_script(text.encode(), "v.map"), "v.map")


def test_dynamic_list():
    patterns = parse_dynamic_list(b'{ a; extern "C++" { b*; }; }; { global: \xff; };', "list")
    assert [pattern.text for pattern in patterns] == ["a", "b*", "\udcff"]
    with pytest.raises(FormatError, match="list:2: a dynamic list cannot make symbols local"):
        parse_dynamic_list(b"{ a;\nlocal: *; };", "list")


def test_mutations():
    check_mutations("scripts", 4000)


def test_the_machine_comes_from_the_files_that_a_script_names(arm):
    arm.start()
    Path("list").write_text("INPUT(start.o)")
    arm.ld("list").run()
    arm.refuse("-m elf_x86_64 list", "skipped start.o, which is for another machine", driver=None)
