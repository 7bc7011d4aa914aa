"""The example compiler, from sources to running code on both machines."""

import ctypes
import os
import random
import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import objsmith
from examples.toy import CompileError, compile_module
from examples.toy.interface import Exporter, Interface, Toy
from examples.toy.parser import Parser
from examples.toy.scanner import scan
from support import wine
from support.debugging import debug
from support.machines import HOST
from support.tools import ROOT, run

MODULES = ["units", "shapes", "main"]
SOURCES = [f"{name}.toy" for name in MODULES]
OUTPUT = """\
1 m: area 10000, diagonal 141 cm
2 m: area 40000, diagonal 282 cm (even)
3 m: area 90000, diagonal 424 cm
"""


@pytest.fixture(autouse=True)
def in_a_copy_of_the_demo(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples/toy/demo", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def toy(*arguments, status=0):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))}
    return run(sys.executable, "-m", "examples.toy", *arguments, status=status, env=environment)


def compile_all(machine, names=MODULES, **texts):
    objects = []
    for name in texts or names:
        if texts:
            Path(f"{name}.toy").write_text(texts[name], "utf-8")
        objects.append(compile_module(f"{name}.toy", machine.target, objects))
    return objects


def output_of(machine, objects):
    objsmith.link(objects, "program", sysroot=machine.sysroot)
    return machine.run("./program").stdout


def undefined_names(machine, obj):
    obj.write("listed.o")
    names = run(machine.tool("nm"), "--undefined-only", "--just-symbols", "listed.o").stdout.split()
    return {name for name in names if ".version." not in name}


def test_separate_compilation(machine):
    target = ["--target", machine.name]
    for files in (["units.toy"], ["units.o", "shapes.toy"], ["shapes.o", "main.toy"]):
        toy(*target, "-c", *files)
        os.remove(files[-1])
    objects = [f"{name}.o" for name in MODULES]
    toy(*target, *objects, "-o", "ours", *(["--sysroot", machine.sysroot] if machine.sysroot else []))
    run(machine.tool("gcc"), *objects, "-Wl,--fatal-warnings", "-o", "theirs")
    assert machine.run("./ours").stdout == machine.run("./theirs").stdout == OUTPUT


def test_the_command_runs_a_program_in_its_own_process():
    assert toy(*SOURCES).stdout == OUTPUT
    Path("seven up.toy").write_text("fn main() { return 7; }")
    toy("seven up.toy", status=7)


def test_python_calls_loaded_functions():
    with objsmith.load(compile_all(SimpleNamespace(target=objsmith.host_target()))) as module:
        assert module.function("shapes.diagonal", ctypes.c_int64, ctypes.c_int64)(5) == 707
        assert module.function("shapes.unit", ctypes.c_char_p)() == b"cm"


def test_inlining_through_a_stub(machine):
    units, shapes = compile_all(machine, MODULES[:2])
    parser = Parser(Path("shapes.toy"), {"units": Interface(objsmith.read(units))})
    parser.parse()
    with pytest.raises(objsmith.LinkError, match=r"units\.square"):
        Exporter("shapes").export(parser.declarations.values(), imports=[])

    linked = Interface(objsmith.read(shapes)).data
    elements = [linked.element(Toy.Declaration, index) for index in linked.indices(Toy.Declaration)]
    is_stub = {f"{one.string()}.{one.string()}": one.bool() for one in elements}
    expected = ["shapes.unit", "shapes.area", "shapes.diagonal", "units.NAME", "units.PER_METRE", "units.square"]
    assert is_stub == dict.fromkeys(expected, False)

    main = compile_module("main.toy", machine.target, [shapes])
    assert undefined_names(machine, main) == {"printf", "shapes.diagonal"}
    assert output_of(machine, [main, shapes, units]) == OUTPUT


def test_what_an_inlined_function_calls_stays_a_call(machine):
    objects = compile_all(
        machine,
        base="extern long labs(x); fn odd(n) { return n && !odd(n - 1); }",
        middle="import base; fn is_odd(n) { return base.odd(base.labs(n)); }",
        main='import middle; extern int printf(f, ...); fn main() { printf("%ld", middle.is_odd(-7)); }',
    )
    assert undefined_names(machine, objects[-1]) == {"base.odd", "labs", "printf"}
    assert output_of(machine, objects) == "1"


def test_a_stale_object_does_not_link():
    _, shapes, main = compile_all(HOST)
    text = Path("units.toy").read_text()
    same_interface = compile_all(HOST, units=text.replace("guess", "attempt"))
    assert output_of(HOST, [*same_interface, shapes, main]) == OUTPUT
    with pytest.raises(objsmith.LinkError, match=r"undefined symbol: units\.version\."):
        output_of(HOST, [*compile_all(HOST, units=text.replace("100", "1000")), shapes, main])


def test_calls_into_libc(machine):
    text = r"""
        extern int printf(format, ...); extern int atoi(text); extern long strlen(text); extern int puts(text);
        fn main() {
            printf("%ld %ld %ld %s%c", atoi("-5"), strlen("größe\t"), strlen(""), "\"\\", 10);
            0 && puts("never"); 1 || puts("never"); 0 || puts("once");
        }
    """
    assert output_of(machine, compile_all(machine, main=text)) == '-5 8 0 "\\\nonce\n'


def test_libc_unwinds_through_the_frames(machine):
    text = """
        extern int printf(format, ...); extern long malloc(size); extern int backtrace(buffer, size);
        fn depth(n) { if n { return depth(n - 1); } return backtrace(malloc(800), 100); }
        fn main() { printf("%ld", depth(9) - depth(0)); }
    """
    assert output_of(machine, compile_all(machine, main=text)) == "9"


def test_gdb_shows_lines_from_every_instruction(machine, tmp_path):
    objects = compile_all(machine)
    objsmith.link(objects, "program", sysroot=machine.sysroot)
    square = objsmith.read(objects[0]).symbol("units.square")
    listing = run(machine.tool("objdump"), "--disassemble=units.square", "--no-show-raw-insn", "program").stdout
    count = len(re.findall(r"^ +\w+:\t", listing, re.M)) - 1  # the result for a missing `return` is jumped over
    assert 10 < count < square.size
    commands = ["backtrace", "delete", "break *'units.square'", "continue", *["backtrace", "stepi"] * count]
    output = debug(machine, [tmp_path / "program"], before=["break units.toy:7"], after=commands)
    frames = re.findall(r"^#\d+ +(?:0x\w+ in )?(\S+) \(\) at (?:\./)?(\S+)$", output, re.M)
    callers = [("shapes.diagonal", "shapes.toy:10"), ("main", "main.toy:8")]
    in_square = [("units.square", "units.toy:4"), ("units.root", "units.toy:8"), *callers]
    assert frames == [("units.root", "units.toy:7"), *callers, *in_square * count], output


def test_unwind_rules_follow_the_prologue_and_the_epilogue(machine):
    """gdb guesses its way through a `ret`, so its backtraces do not vouch for the last row."""
    (obj,) = compile_all(machine, main="fn main() {}")
    obj.write("main.o")
    size = objsmith.read(obj).symbol("main").size
    table = run(machine.tool("readelf"), "--debug-dump=frames-interp", "main.o").stdout.partition("FDE")[2]
    rows = {int(at, 16): " ".join(rules.split()) for at, rules in re.findall(r"^(\w{16}) (.*)", table, re.M)}
    expected = {
        "x86_64": {0: "rsp+8 u c-8", 1: "rsp+16 c-16 c-8", 4: "rbp+16 c-16 c-8", size - 1: "rsp+8 u c-8"},
        "aarch64": {0: "sp+0 u u", 4: "sp+16 c-16 c-8", 8: "x29+16 c-16 c-8", size - 4: "sp+0 u u"},
    }
    assert rows == expected[machine.name]


def test_the_largest_frame(machine):
    def program(count):
        variables = "".join(f"let v{n} = {n};" for n in range(count))
        return f'extern int printf(f, ...); fn main() {{ {variables} printf("%ld %ld", v1, v{count - 1}); }}'

    assert output_of(machine, compile_all(machine, main=program(497))) == "1 496"
    with pytest.raises(CompileError, match="more than 500 values"):
        compile_all(machine, main=program(498))


def wrap(value):
    return (value + 2**63) % 2**64 - 2**63


def divide(a, b):
    return b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


class RandomProgram:
    """Writes each piece twice: as Toy, and as Python."""

    NUMBERS = (0, 1, -1, 2, 7, -13, 0xFFFF, 1 << 16, 1 << 31, -(1 << 32), 2**63 - 1, 0x123456789ABCDEF)
    LEVELS = ("||", "&&", "== != < <= > >=", "+ -", "* / %")

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.arities = {}  # by module and name; None for a constant
        self.toy, self.python = {}, []

    def expression(self, names, depth, level=0):
        """Leave out the parentheses that precedence makes needless."""
        pick = self.random.random()
        if depth and pick < 0.6:
            own = self.random.choice([0, 1, 2, 3, 3, 3, 4, 4, 4])
            operator = self.random.choice(self.LEVELS[own].split())
            (left, a), (right, b) = (self.expression(names, depth - 1, own + side) for side in (0, 1))
            python = {"||": "{0} or {1}", "&&": "{0} and {1}", "/": "divide({0}, {1})", "%": "rest({0}, {1})"}
            text = f"{left} {operator} {right}"
            return (
                f"({text})" if own < level else text,
                f"wrap({python.get(operator, f'{{}} {operator} {{}}').format(a, b)})",
            )
        if depth and pick < 0.67:
            operand, a = self.expression(names, depth - 1, len(self.LEVELS))
            return self.random.choice([(f"-{operand}", f"wrap(-{a})"), (f"!{operand}", f"int(not {a})")])
        if depth and self.arities and pick < 0.9:
            return self.use(*self.random.choice(list(self.arities)), names, depth - 1)
        leaf = self.random.choice(names) if names and self.random.random() < 0.6 else self.random.choice(self.NUMBERS)
        return str(leaf), str(leaf)

    def use(self, module, name, names, depth):
        toy, arity = name if module == self.module else f"{module}.{name}", self.arities[module, name]
        if arity is None:
            return toy, f"{module}_{name}"
        arguments = [self.expression(names, depth) for _ in range(arity)]
        return f"{toy}({', '.join(a for a, _ in arguments)})", f"{module}_{name}({', '.join(a for _, a in arguments)})"

    def add(self, toy, python, indent=0):
        self.toy[self.module] += f"{toy}\n"
        self.python.append(" " * indent + python)

    def block(self, names, indent):
        for _ in range(self.random.randint(1, 3)):
            (toy, python), pick, new = self.expression(names, 2), self.random.random(), f"v{len(self.python)}"
            variables = [name for name in names if name[0] != "i"]  # loops must end
            if pick < 0.2 and indent < 3:
                self.add(f"if {toy} {{", f"if {python}:", indent)
                self.block(names, indent + 1)
                self.add("} else {", "else:", indent)
                self.block(names, indent + 1)
                self.add("}", "")
            elif pick < 0.35 and indent < 2:
                self.add(f"let i{new} = 0; while i{new} < 2 {{ i{new} = i{new} + 1;", f"for i{new} in 1, 2:", indent)
                self.block([*names, f"i{new}"], indent + 1)
                self.add("}", "")
            elif pick < 0.45 and indent > 1:
                self.add(f"return {toy};", f"return {python}", indent)
            elif pick < 0.75 and variables:
                target = self.random.choice(variables)
                self.add(f"{target} = {toy};", f"{target} = {python}", indent)
            else:
                self.add(f"let {new} = {toy};", f"{new} = {python}", indent)
                names = [*names, new]
        return names

    def start(self, module):
        self.toy[module] = "".join(f"import {earlier};\n" for earlier in self.toy)
        self.module = module

    def library(self, module):
        self.start(module)
        value = self.random.choice(self.NUMBERS)
        self.add(f"const K = {value};", f"{module}_K = {value}")
        self.arities[module, "K"] = None
        for number in range(6):
            parameters = names = [f"p{n}" for n in range(self.random.randint(0, 6))]
            self.add(f"fn f{number}({', '.join(names)}) {{", f"def {module}_f{number}({', '.join(names)}):")
            if number % 3 == 2:
                names = self.block(names, 1)
            toy, python = self.expression(names, 2)
            self.add(f"return {toy}; }}", f"return {python}", 1)
            self.arities[module, f"f{number}"] = len(parameters)

    def main(self):
        self.start("main")
        self.add("extern int printf(format, ...); fn main() {", "")
        for module, name in list(self.arities) * 3:
            toy, python = self.use(module, name, [], 1)
            self.add(f'printf("%ld\\n", {toy});', f"results.append({python})")
        self.add("}", "")


def random_program(seed):
    """Return a program, and what Python says that it prints."""
    program, results = RandomProgram(seed), []
    for module in "abc":
        program.library(module)
    program.main()
    helpers = {"wrap": wrap, "divide": divide, "rest": lambda a, b: a - divide(a, b) * b, "results": results}
    exec("\n".join(program.python), helpers)
    return program, list(map(str, results))


@pytest.mark.parametrize("seed", range(8))
def test_random_programs_agree_with_python(machine, seed):
    program, results = random_program(seed)
    assert output_of(machine, compile_all(machine, **program.toy)).split() == results


def test_division_never_traps(machine):
    values = {"-9223372036854775807 - 1": -(2**63), **{str(n): n for n in (-7, -2, -1, 0, 1, 2, 7)}}
    calls = "".join(f'printf("%ld %ld ", ({a}) / ({b}), ({a}) % ({b}));' for a in values for b in values)
    output = output_of(machine, compile_all(machine, main=f"extern int printf(f, ...); fn main() {{ {calls} }}"))
    pairs = [(wrap(divide(a, b)), a - divide(a, b) * b) for a in values.values() for b in values.values()]
    assert output == "".join(f"{quotient} {rest} " for quotient, rest in pairs)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("import shapes;\nfn f() { shapes.area(1, 2); }", "2:10: 'shapes.area' takes 1 argument, not 2"),
        ("import shapes;\nfn f() { shapes.volume(1); }", "2:17: module 'shapes' has no 'volume'"),
        ("import shapes;\nfn f() { units.square(1); }", "2:10: 'units' is not declared"),
        ("import units;\nfn f() { units.NAME(); }", "2:10: only a function can be called"),
        ("import colours;", "1:8: cannot find module 'colours'"),
        ("extern int printf(f, ...); fn f() { printf(); }", "1:37: 'printf' takes at least 1 argument, not 0"),
        ("extern int f(..., a);", "1:8: '...' must be the last parameter of 'f'"),
        ("extern void f();", "1:8: expected 'int' or 'long', found 'void'"),
        ("fn f(a, b, c, d, e, g, h) {}", "1:24: a function takes at most 6 arguments"),
        ("fn f(a, a) {}", "1:9: 'a' is already declared"),
        ("fn f() {} fn f() {}", "1:14: 'f' is already declared"),
        ("fn f() { let x = x; }", "1:18: 'x' is not declared"),
        ("fn f() { if 1 { let x = 1; } return x; }", "1:37: 'x' is not declared"),
        ("const K = 1; fn f() { K = 2; }", "1:23: only a variable can be assigned to"),
        ("const K = (1 + 2);", "1:11: a constant must be a number or a string"),
        ("fn main(a) {}", "1:4: 'main' takes no parameters"),
        ("fn f() { return 1 }", "1:19: expected ';', found '}'"),
        ("fn f() { return; }", "1:16: expected an expression, found ';'"),
        ("fn f() {\n", "2:1: expected '}', found the end of the file"),
        ("fn f() { 1 \x1b 2; }", r"1:12: stray '\x1b'"),
        ('const K = "a\nb";', "1:11: the string does not end on its line"),
        (r'const K = "\q";', r"1:11: the string has an unknown escape, \q"),
        ("const K = 9223372036854775808;", "1:11: 9223372036854775808 is not a decimal number below 2**63"),
        ("const K = 0x10;", "1:11: 0x10 is not a decimal number below 2**63"),
        ('\nconst K = "caf\udce9";', "2:15: this is not UTF-8 text"),
        pytest.param(f"fn f() {{ 1; return {'1 + ' * 5000}1; }}", "1:4: the function is nested too deeply", id="long"),
    ],
)
def test_errors_name_their_place(text, message):
    Path("bad.toy").write_text(text, "utf-8", "surrogateescape")
    with pytest.raises(CompileError) as caught:
        compile_module("bad.toy", HOST.target, compile_all(HOST, MODULES[:2]))
    assert str(caught.value).splitlines()[0] == f"bad.toy:{message}"


def test_damaged_sources_compile_or_are_refused():
    choose, imports, refused = random.Random(1), compile_all(HOST, MODULES[:2]), 0
    words = [token.text for token in scan(Path("main.toy"))]
    for _ in range(150):
        changed = list(words)
        changed[choose.randrange(len(words))] = choose.choice([*words, *["(" * 2000] * 3])
        Path("bad.toy").write_text(" ".join(changed))
        try:
            compile_module("bad.toy", HOST.target, imports)
        except CompileError as error:
            assert re.match(r"bad\.toy:1:\d+: ", str(error))
            refused += 1
    assert 0 < refused < 150


def test_the_command_reports_mistakes_without_a_traceback():
    compile_all(HOST, ["units"])[0].write("units.o")
    Path("damaged.o").write_bytes(Path("units.o").read_bytes().replace(b"PER_METRE", b"PER_METER"))
    for arguments, status, message in [
        (["absent.toy"], 1, "absent.toy: cannot read it"),
        (["units.o", "units.toy"], 1, "units.toy: there is already a module 'units'"),
        (["damaged.o", "shapes.toy"], 1, "damaged.o: its export data is damaged"),
        (["units.toy", "-o", "./units.toy"], 2, "is also an input"),
    ]:
        errors = toy(*arguments, status=status).stderr
        assert message in errors and "Traceback" not in errors


def test_a_bom_and_crlf_change_nothing():
    clean = [obj.to_bytes() for obj in compile_all(HOST)]
    for path in map(Path, SOURCES):
        path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert [obj.to_bytes() for obj in compile_all(HOST)] == clean


def test_only_public_names_are_imported():
    text = "".join(path.read_text() for path in (ROOT / "examples/toy").glob("*.py"))
    assert set(re.findall(r"^(?:from|import) (objsmith\S*)", text, re.M)) == {"objsmith", "objsmith.exportdata"}


@pytest.mark.parametrize("seed", range(2))
def test_random_programs_agree_with_python_under_windows(seed):
    program, results = random_program(seed)
    objects = []
    for name, text in program.toy.items():
        Path(f"{name}.toy").write_text(text.replace("%ld", "%lld"), "utf-8")
        objects.append(compile_module(f"{name}.toy", objsmith.WINDOWS_X86_64, objects))
    objsmith.link(objects, "program.exe")
    assert wine.run("program.exe").stdout.split() == results


def test_the_examples_run_in_windows_python():
    assert wine.python("-m", "examples.toy", *SOURCES).stdout == OUTPUT
    assert re.search(r"(?s)\nhello\n.*unwind table.*rsp\+48", wine.python(ROOT / "examples/hello.py").stdout)
    text = "x + abs(7 - x * 5000000000)"
    assert wine.python(ROOT / "examples/jit.py", text).stdout.endswith(f"{[eval(text, {'x': x}) for x in range(5)]}\n")
