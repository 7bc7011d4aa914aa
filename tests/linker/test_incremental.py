"""A patched image equals a cold incremental link, redoes little, and is a program like any other."""

import os
import random
import re
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import objsmith
from objsmith import X86_64, ObjectWriter, ObjsmithError, Ref, Session
from objsmith.cli.ld.words import read_request, recognise
from objsmith.linker.api import link_file, link_image
from objsmith.linker.output import patching
from objsmith.linking.disk import input_files, pages, spare
from objsmith.linking.memo import Memo
from objsmith.linking.size_classes import size_classes
from support.debugging import debug
from support.tools import need, run
from support.wine import linux_only

pytestmark = linux_only("they run Linux programs, and fork")
MODULES = 6
# For each machine: code that takes a reference, and where in it the reference goes.
USES = {
    "x86_64": {
        Ref.CALL: ("e800000000", 1),
        Ref.ADDRESS: ("488d3d00000000", 3),
        Ref.GOT: ("488b0500000000", 3),
        Ref.TLS_INITIAL_EXEC: ("488b0500000000", 3),
    },
    "aarch64": {
        Ref.CALL: ("00000094", 0),
        Ref.ADDRESS: ("01000090 21000091", 0),
        Ref.GOT: ("01000090 210040f9", 0),
        Ref.TLS_INITIAL_EXEC: ("01000090 210040f9", 0),
    },
}
ERRATUM = bytes.fromhex("01000090 e20340f9 200040b9")  # adrp, a load, and a load from the adrp's page
EDITS = ["body"] * 6 + ["size"] * 3 + ["string", "data", "function", "member", "import", "thread-local", "missing"]


def options_of(words):
    return read_request(recognise([*map(str, words), "--incremental"]), []).link_options()


class Project:
    """Objects that refer to each other in many ways. What one holds follows from a seed for each of its parts."""

    def __init__(self, machine, generator):
        self.machine, self.generator = machine, generator
        self.seeds = [dict.fromkeys(EDITS, 0) for _ in range(MODULES)]
        spares = [ObjectWriter(machine.target, check=False) for _ in range(3)]
        for number, member in enumerate(spares):
            member.function(f"spare{number}", machine.target.nop * 40 * (number + 1), unwind=[])
        objsmith.archive(spares, "libspare.a")
        for number in range(MODULES):
            self.write(number)

    def edit(self):
        number, part = self.generator.randrange(MODULES), self.generator.choice(EDITS)
        for seeds in self.seeds:
            if seeds["missing"]:
                number, part = self.seeds.index(seeds), "missing"
        self.seeds[number][part] = (
            0 if part == "missing" and self.seeds[number][part] else self.generator.getrandbits(20)
        )
        self.write(number)

    def write(self, number):
        seeds, target = self.seeds[number], self.machine.target
        obj = ObjectWriter(target, source=f"m{number}.toy", function_sections=number % 2 == 0, check=False)
        functions = [f"f{other}_{each}" for other in range(MODULES) for each in range(3)]
        pick = random.Random(seeds["body"])
        text = obj.string("text " * (seeds["string"] % 70))
        pointers = [(8 * row, Ref.POINTER, pick.choice(functions)) for row in range(1 + seeds["data"] % 40)]
        obj.data(f"table{number}", bytes(8 * len(pointers)), refs=pointers, visibility="hidden")
        obj.zeros(f"local{number}", 8 + seeds["thread-local"] % 64, thread_local=True)
        uses = [(Ref.ADDRESS, text), (Ref.ADDRESS, obj.string("shared")), (Ref.TLS_INITIAL_EXEC, "local0")]
        uses += [(Ref.CALL, f"spare{seeds['member'] % 3}")] * (seeds["member"] % 2)
        uses += [(Ref.CALL, ("puts", "abs", "free")[seeds["import"] % 3]), (Ref.GOT, "environ")] * (seeds["import"] % 2)
        uses += [(Ref.CALL, "missing")] * bool(seeds["missing"])
        for each in range(3 + seeds["function"] % 3):
            own = [(pick.choice([Ref.CALL, Ref.GOT]), pick.choice(functions)) for _ in range(pick.randrange(2, 9))]
            own += [(Ref.ADDRESS, f"table{pick.randrange(MODULES)}"), *(uses if each == 0 else ())]
            code, refs = bytearray(target.nop * (seeds["size"] % 3000 if each == 1 else 0)), []
            for kind, name in own:
                instruction, field = USES[self.machine.name][kind]
                refs.append((len(code) + field, kind, name))
                code += bytes.fromhex(instruction)
            code += ERRATUM * 400 * (each == 2 and target is not X86_64)
            obj.function(f"f{number}_{each}", bytes(code), refs=refs, unwind=[])
        obj.constructor(f"f{number}_{seeds['function'] % 3}")
        obj.write(f"m{number}.o")


@pytest.fixture
def small_scale(monkeypatch):
    """Make small links take the paths of large ones, and trust the times of files that were just written."""
    monkeypatch.setattr(input_files, "BATCH_BYTES", 1 << 13)
    monkeypatch.setattr(spare, "_LARGE_OUTPUT", 0)
    monkeypatch.setattr(input_files, "_FINE_TICK_NS", 0)
    for module in (pages, patching):
        monkeypatch.setattr(module, "PAGE", 64)


@pytest.mark.parametrize(
    "line",
    [
        "-pie --gc-sections",
        "-shared --no-undefined -z pack-relative-relocs --build-id=sha1",
        "-no-pie --section-start=.text=0x30000000 --emit-relocs",
    ],
)
def test_random_edits(shop, small_scale, line):
    project, memo, results = Project(shop.machine, random.Random(line)), Memo(), []
    libc = shop.tool("gcc -print-file-name=libc.so.6").strip()
    words = [*(f"m{number}.o" for number in range(MODULES)), "libspare.a", libc, "-e", "f0_0", *line.split()]
    words = ["--eh-frame-hdr", "--build-id", "-o", "out", *words]
    words += shop.pick([], ["--fix-cortex-a53-843419"])
    for _ in range(40):
        try:
            linked = link_file(options_of(words), memo)
        except ObjsmithError as error:
            assert "undefined symbol: missing" in str(error)
        else:
            results.append(Path("out").read_bytes())
            assert results[-1] == link_image(options_of(words)).to_bytes() == linked.to_bytes()
        project.edit()
    assert len(set(results)) > 25


def returning(number, name="main", padding=0, calls=()):
    obj = ObjectWriter(X86_64, check=False)
    refs = [(1 + 5 * row, Ref.CALL, callee) for row, callee in enumerate(calls)]
    code = b"\xe8\0\0\0\0" * len(calls) + b"\xb8" + number.to_bytes(4, "little") + b"\xc3" + b"\x90" * padding
    obj.function(name, code, refs=refs, unwind=[])
    return obj


@pytest.fixture
def large(folder):
    """A session that has linked main.o and an archive of 3 MB, so that it has a spare file."""
    members = [returning(number, f"f{number}", 100_000) for number in range(30)]
    objsmith.archive(members, "libbig.a")
    objsmith.archive([returning(0, "spare")], "libspare.a")
    session = Session()

    def relink(number, padding=0, more=(), output="out"):
        returning(number, padding=padding, calls=[*(f"f{each}" for each in range(30)), *more]).write("main.o")
        time.sleep(0.03)  # or the session could not trust the files' times
        return session.link(["main.o", "libspare.a", "libbig.a"], output, incremental=True)

    relink(1)
    return relink


def cold():
    return objsmith.link(["main.o", "libspare.a", "libbig.a"], incremental=True).to_bytes()


@pytest.mark.parametrize("more", [[], ["spare"]], ids=["body", "member"])
def test_an_edit_moves_and_writes_little(large, monkeypatch, more):
    before, written, write_ranges = Path("out").read_bytes(), [], spare._write_ranges
    large(1)
    monkeypatch.setattr(spare, "_write_ranges", lambda *given: written.append(given[2]) or write_ranges(*given))
    large(2, padding=100, more=more)
    after = Path("out").read_bytes()
    assert after == cold()
    assert run("./out", status=None).returncode == 2
    common = min(len(before), len(after))
    assert np.count_nonzero(np.frombuffer(before, np.uint8, common) != np.frombuffer(after, np.uint8, common)) < 2000
    assert min(sum(end - start for start, end in ranges) for ranges in written) < len(after) // 20


def test_a_changed_output_does_no_harm(large):
    for number, damage in enumerate(
        [
            lambda: run(need("strip", "binutils"), "out"),
            lambda: os.truncate("out", 100),
            lambda: os.pwrite(os.open("out", os.O_WRONLY), bytes(1 << 20), 1 << 20),
            lambda: os.unlink("out"),
        ]
    ):
        damage()
        large(number)
        assert Path("out").read_bytes() == cold()
    assert sorted(os.listdir()) == ["libbig.a", "libspare.a", "main.o", "out"]


def test_the_old_program_is_left_alone(large):
    earlier, before = large(1), Path("out").read_bytes()
    os.link("out", "old")
    large(2), large(3)
    assert Path("old").read_bytes() == before == earlier.to_bytes()
    assert [run(name, status=None).returncode for name in ("./old", "./out")] == [1, 3]


def test_the_new_file_has_this_moment_and_this_umask(large):
    for umask in (0o077, 0o077, 0o022):
        Path("stamp").touch()
        old = os.umask(umask)
        try:
            large(1)
        finally:
            os.umask(old)
        assert os.stat("out").st_mode & 0o777 == 0o777 & ~umask
        assert os.stat("out").st_mtime_ns >= os.stat("main.o").st_mtime_ns > os.stat("stamp").st_mtime_ns - 1


def test_one_session_may_write_to_several_places(large):
    os.mkdir("elsewhere")
    for number, output in enumerate(["elsewhere/out", None, os.devnull, "out", None, "out"]):
        assert large(number, output=output).to_bytes() == cold()
    assert Path("out").read_bytes() == cold()
    shutil.rmtree("elsewhere")
    with pytest.raises(ObjsmithError, match="elsewhere/out: cannot write"):
        large(7, output="elsewhere/out")
    large(8)
    assert Path("out").read_bytes() == cold()


def test_a_forked_child_has_no_share_in_the_spare(large):
    if not (child := os.fork()):
        try:
            large(5, output="child")
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    large(6)
    assert [run(name, status=None).returncode for name in ("./child", "./out")] == [5, 6]


def test_size_classes_leave_little_room_and_change_seldom():
    sizes = np.arange(1, 1 << 21, 7)
    classes = size_classes(sizes, np.full(len(sizes), 16))
    assert np.all(classes > sizes) and np.all(np.diff(classes) >= 0)
    assert np.all(classes - sizes <= np.maximum(sizes // 16, 16))
    assert len(set(classes.tolist())) < 250


THROWER = """
#include <stdexcept>
static int twice(int x) { int s = 0; for (int i = 0; i < x; i++) if (rand() >= 0) s += 2; else abort(); return s; }
int NEXT(int);
int NAME(int depth) {
    int doubled = twice(depth);
    if (depth > 2) throw std::runtime_error("deep");
    return NEXT(depth + 1) + doubled;
}
"""
CATCHER = 'int a(int); int main() { try { a(1); } catch (...) { puts("caught"); } }'


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [("g++", "-O1 -gdwarf-5"), ("g++", "-O1 -gdwarf-4"), ("clang++", "-O1 -gdwarf-5"), ("clang++", "-O1 -gdwarf-4")],
)
def test_debuggers_and_readers_accept_the_padding(x86, small_scale, compiler, flags):
    # llvm-dwarfdump --all cannot read gcc's location views, whichever linker joined them.
    flags += " -fPIC" + " -gno-variable-location-views" * (compiler == "g++")
    x86.compile("main.cc", CATCHER, flags, compiler)
    for name, next_name in ("ab", "ba"):
        x86.compile(f"{name}.cc", THROWER, f"{flags} -DNAME={name} -DNEXT={next_name}", compiler)
    plain = x86.link("main.o a.o b.o", "plain", "g++")
    padded = x86.link("main.o a.o b.o -Wl,--incremental", "padded", "g++")
    assert padded.run() == "caught\n"
    assert padded.lint() == plain.lint()
    assert padded.contents(".debug_info").count(b"<padding>") >= 3

    def complaints(path):
        readers = [["readelf", "-w"], ["eu-readelf", "-w"], ["llvm-dwarfdump-16", "--all"]]
        found = [run(need(name, "binutils, elfutils, llvm-16"), option, path).stderr for name, option in readers]
        return [text.replace(path.name, "") for text in found]

    assert complaints(padded.path) == complaints(plain.path)
    if compiler == "clang++":  # gcc's output is verified below
        assert verifier_errors(padded.path) == []
    shown = debug(x86.machine, [padded.path], before=["break b.cc:7", "set print entry-values no"], after=["bt"])
    assert [
        word for word in ("b (depth=2) at b.cc:", "in a (depth=1) at a.cc:8", "main.cc:1") if word not in shown
    ] == []


def verifier_errors(path):
    """Return what `llvm-dwarfdump --verify` finds, without the addresses."""
    done = run(need("llvm-dwarfdump-16", "llvm-16"), "--verify", path, status=None)
    errors = re.findall(r"^(?:error|warning): .*", done.stdout + done.stderr, re.MULTILINE)
    assert done.stdout.endswith("Errors detected.\n" if errors else "No errors.\n")
    return sorted(re.sub(r"0x\w+", "", error) for error in errors)


def compile_for_verifier(shop, name, source, flags):
    """Compile with gcc, but give each DW_TAG_call_site the number of DW_TAG_label.

    Up to LLVM 22, the verifier loops for ever on a call site inside a block, even in an object that is not linked.
    Optimising gcc puts them there. Strict DWARF 4 has no call sites.
    """
    Path(name).write_text(source)
    assembly = shop.tool(f"gcc {flags} -S -dA -o - {name}")
    shop.compile(f"{Path(name).stem}.s", re.sub(r"0x48(?=\s+# \(TAG: DW_TAG_call_site\))", "0xa", assembly))


LOOPS = """int rand(void);
static int twice(int x) { int s = 0; for (int i = 0; i < x; i++) { int r = rand(); s += r % 3 ? 2 : r; } return s; }
int NAME(int x) { int y = twice(x); EDIT return y + rand() * x; }
"""


@pytest.mark.parametrize("flags", ["-O0 -g", "-O2 -gdwarf-5", "-O2 -gdwarf-4 -gstrict-dwarf"])
def test_llvm_verifies_gccs_dwarf_after_each_patch(x86, small_scale, flags):
    x86.compile("main.c", "int a(int), b(int); int main(int n, char **w) { return a(n) + b(n); }", "-g")
    compile_for_verifier(x86, "b.c", LOOPS, f"{flags} -DNAME=b -DEDIT=")
    memo = Memo()
    for count in (0, 1, 30):
        compile_for_verifier(x86, "a.c", LOOPS.replace("EDIT", "y += twice(y);" * count), f"{flags} -DNAME=a")
        options = options_of([*x86.line("main.o a.o b.o"), "-o", "out"])
        patched = link_file(options, memo).to_bytes()
        assert patched == link_image(options).to_bytes() and patched.count(b"<padding>") >= 2
        assert verifier_errors("out") == []


def test_llvm_finds_the_same_in_gccs_cxx_as_after_lld(x86, small_scale):
    """Like lld and mold, we put discarded copies of inline functions at address 0, where the verifier sees overlaps."""
    source = "#include <vector>\nint NAME(int x) { std::vector<int> all(x); all.push_back(x); return all.back(); }"
    x86.compile("main.cc", "int a(int), b(int); int main(int n, char **) { return a(n) + b(n); }", "-g", "g++")
    for name in "ab":
        compile_for_verifier(x86, f"{name}.cc", source, f"-O1 -fno-inline -g -DNAME={name}")
    x86.link("main.o a.o b.o -Wl,--incremental", "ours", "g++")
    x86.link("main.o a.o b.o", "theirs", "g++", linker="lld")
    assert verifier_errors("ours") == verifier_errors("theirs")


def test_programs_of_every_kind_run(shop, kind):
    source = """__thread int t = 2; static int c; __attribute__((constructor)) static void f(void) { c = 3; }
    int main(void) { printf("%d %.1f\\n", t + c, 1.5); }"""
    program = shop.program(source, "-Wl,--incremental", "-g", kind)
    assert program.run() == "5 1.5\n"
    assert not subprocess.run([shop.machine.tool("strip"), program.path], capture_output=True).stderr
    assert program.run() == "5 1.5\n"
