"""Other systems than a developer's: runtime files only, an old glibc, and musl."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from objsmith import LinkError, link
from objsmith.runtime.search import gcc_folder
from support.linking import Elf
from support.machines import ARM, X86
from support.programs import calling, compiled, constant, hello
from support.systems import run_on, system_root
from support.tools import SCRIPTS, need, need_file, run

# No header is used, as in a compiler's own output.
PORTABLE = r"""
double cbrt(double);
static void bye(void) { puts("atexit"); }
static void *work(void *text) { puts(text); return 0; }
__attribute__((constructor)) static void early(void) { puts("constructor"); }
__attribute__((destructor)) static void late(void) { puts("destructor"); }
int main(int count) {
    long thread, status[32];
    atexit(bye), pthread_atfork(0, 0, 0);
    pthread_create(&thread, 0, work, "thread"), pthread_join(thread, 0);
    printf("%g %d %d ", cbrt(27 * count), stat(".", status), fstatat(-100, "absent", status, 0));
    printf("%d\n", mknod("", 0, 0L));
    return 0;
}"""
PORTABLE_OUTPUT = "constructor\nthread\n3 0 -1 -1\natexit\ndestructor\n"
EXTENSION = r"""
#include <Python.h>
static PyObject *check(PyObject *module, PyObject *text) {
    unsigned long crc32(unsigned long, const char *, unsigned);
    if (!PyBytes_Check(text)) return PyErr_Format(PyExc_TypeError, "bytes, please");
    return PyLong_FromUnsignedLong(crc32(0, PyBytes_AsString(text), PyBytes_Size(text)));
}
static PyMethodDef methods[] = {{"check", check, METH_O}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "sums", 0, -1, methods};
PyMODINIT_FUNC PyInit_sums(void) { return PyModule_Create(&definition); }"""


def run_in(machine, root, program):
    """Run a program with the loader and libraries of another root."""
    loader = Path(root, "lib", os.path.basename(machine.target.linking.interpreter))
    return machine.run(loader, "--library-path", f"{loader.parent}:.", program).stdout


@pytest.fixture
def slim_root(machine, tmp_path):
    """A root with the runtime files of a slim container, and nothing else."""
    source = machine.sysroot / "lib" if machine.sysroot else Path(f"/lib/{machine.name}-linux-gnu")
    folder = tmp_path / "root/lib"
    folder.mkdir(parents=True)
    loader = os.path.basename(machine.target.linking.interpreter)
    for name in ("libc.so.6", "libm.so.6", "libgcc_s.so.1", loader, *["libz.so.1"] * machine.is_host):
        shutil.copy(source / name, folder)
    return folder.parent


def test_runtime_files_are_enough(machine, slim_root):
    library = link([hello(machine, name="greet")], "libgreet.so", kind="shared", sysroot=slim_root)
    program = link([compiled(machine, PORTABLE)], "program", libraries=["m", "pthread"], sysroot=slim_root)
    link([compiled(machine, "int main(void) { greet(); }"), "libgreet.so"], "greeter", sysroot=slim_root)
    assert all(path.startswith(str(slim_root)) for path in (*library.dependencies, *program.dependencies))
    assert run_in(machine, slim_root, "./program") == PORTABLE_OUTPUT
    assert run_in(machine, slim_root, "./greeter") == "hello\n"


@pytest.mark.parametrize("machine", [X86])
def test_extension_with_no_tool_and_no_development_file(machine, slim_root):
    Path("sums.o").write_bytes(compiled(machine, EXTENSION, f"-fPIC -I{sysconfig.get_path('include')}"))
    words = ["link", "sums.o", "--shared", "-lz", "--sysroot", slim_root, "-o", "sums.so"]
    run(SCRIPTS / "objsmith", *words, env={"PATH": "/nowhere"})
    assert "[libz.so.1]" in Elf(machine, "sums.so").readelf("-d")
    run(sys.executable, "-c", "import sums, zlib; assert sums.check(b'abc') == zlib.crc32(b'abc')")


@pytest.mark.parametrize("options", [{}, {"pie": False}], ids=str)
def test_glibc_2_17(machine, options):
    link([compiled(machine, PORTABLE)], "program", sysroot=system_root(machine, "2.17"), **options)
    assert run_on(machine, "2.17", "program").stdout == PORTABLE_OUTPUT
    assert machine.run("./program").stdout == PORTABLE_OUTPUT


@pytest.mark.parametrize("static", [False, True])
def test_musl(static):
    need("musl-gcc", "musl-tools")
    link([compiled(X86, PORTABLE)], "program", libc="musl", libraries=["m"], static=static)
    assert run("./program").stdout == PORTABLE_OUTPUT
    assert ("ld-musl" in Elf(X86, "program").readelf("-l")) != static
    assert b"GLIBC" not in Path("program").read_bytes()


def test_a_root_with_only_musl_and_absolute_links(tmp_path):
    (tmp_path / "root/real").mkdir(parents=True)
    (tmp_path / "root/opt").mkdir()
    os.symlink("/real", "root/lib")
    os.symlink("/lib/libc.so.6", "root/real/libc.so.6")  # a cycle
    shutil.copy(need_file("/lib/ld-musl-x86_64.so.1", "musl-tools"), "root/opt/libc.so")
    os.symlink("/opt/libc.so", "root/real/ld-musl-x86_64.so.1")
    link([hello(X86)], "program", sysroot="root")
    assert run("./program").stdout == "hello\n"


def test_library_search_order(machine, build):
    os.mkdir("foreign")
    other = ARM if machine is X86 else X86
    link([constant(other, "version", 99)], "foreign/libv.so", kind="shared", sysroot=other.sysroot)
    main = compiled(machine, "int main(void) { return version(); }")
    for value, name in enumerate(["libv.so.2", "libv.so.10.1", "libv.so.10", "libv.so"], 1):
        build([constant(machine, "version", value)], name, kind="shared")
        program = build([main], libraries=["v"], library_paths=["foreign", "."])
        program.run(status=value)
        assert f"[{name}]" in program.readelf("-d")
    for spelling in ("libv.so.2", ":libv.so.2", "./libv.so.2"):
        build([main], libraries=[spelling], library_paths=["."]).run(status=1)


def test_failed_searches_say_where_they_looked(machine, slim_root, tmp_path):
    with pytest.raises(LinkError, match=rf"(?s)'absent'.*libabsent.so.N.*searched mine\n.*searched {slim_root}/lib\n"):
        link([hello(machine)], libraries=["absent"], library_paths=["mine"], sysroot=slim_root)
    with pytest.raises(LinkError, match=r"no libc\.a"):
        link([hello(machine)], sysroot=slim_root, static=True)
    with pytest.raises(LinkError, match="cannot find musl"):
        link([hello(machine)], sysroot=slim_root, libc="musl")
    for obj in (hello(machine), constant(machine, "main", 0)):
        with pytest.raises(LinkError, match=rf"(?s)cannot find a C library.*searched {tmp_path}/lib\n.*sysroot"):
            link([obj], sysroot=tmp_path)


def test_a_dependency_in_a_folder_that_only_ld_so_conf_names(machine, slim_root):
    for folder in ("etc/ld.so.conf.d", "opt/inner"):
        (slim_root / folder).mkdir(parents=True)
    (slim_root / "etc/ld.so.conf").write_text("include /etc/ld.so.conf.d/*.conf\n")
    (slim_root / "etc/ld.so.conf.d/inner.conf").write_text("# ours\n/opt/inner\n")
    shared = {"kind": "shared", "sysroot": slim_root, "allow_undefined": True}
    link([calling(machine, "inner", "hook")], "root/opt/inner/libinner.so", soname="libinner.so", **shared)
    link([calling(machine, "outer", "inner"), "root/opt/inner/libinner.so"], "root/lib/libouter.so", **shared)
    inputs = [calling(machine, "main", "outer"), constant(machine, "hook", 0)]
    link(inputs, "program", libraries=["outer"], sysroot=slim_root)
    assert "hook" in Elf(machine, "program").exports


def test_a_static_link_takes_libgcc_only_from_a_gcc_for_linux(tmp_path):
    for triple, version in [
        ("linux-gnu", 9),
        ("linux-gnu", 12),
        ("w64-mingw32", 13),
        ("linux-android", 14),
        ("elf", 15),
    ]:
        (folder := tmp_path / f"usr/lib/gcc/x86_64-{triple}/{version}").mkdir(parents=True)
        (folder / "libgcc.a").touch()
    assert str(Path(gcc_folder(X86.target, str(tmp_path)))) == str(tmp_path / "usr/lib/gcc/x86_64-linux-gnu/12")
    assert gcc_folder(ARM.target, str(tmp_path)) is None


@pytest.mark.parametrize("options", [{}, {"static": True}, {"glibc": "2.22"}], ids=str)
def test_vector_maths(options):
    source = """#include <math.h>
double values[64];
int main(int count) { for (int i = 0; i < 64; i++) values[i] = sin(i * count); printf("%.4f", values[63]); }"""
    obj = compiled(X86, source, "-O3 -ffast-math")
    assert b"_ZGVbN2v_sin" in obj
    link([obj], "program", libraries=["m"], **options)
    assert run("./program").stdout == "0.1674"


def test_a_long_lived_process_sees_a_c_library_come_and_go(machine, slim_root, monkeypatch):
    monkeypatch.setattr("objsmith.linker.input.search_path.default_folders", lambda *_: [str(slim_root / "lib")])
    assert str(slim_root / "lib/libc.so.6") in link([hello(machine)]).dependencies
    shutil.rmtree(slim_root)
    assert link([hello(machine)]).to_bytes() == link([hello(machine)], glibc="2.28").to_bytes()


def test_what_only_gcc_has_is_taken_when_it_is_named():
    obj = compiled(X86, "_Decimal64 a = 1.5dd; int main(void) { return a * 4; }")
    with pytest.raises(LinkError, match=r'libraries=\["gcc"\]'):
        link([obj])
    link([obj], "program", libraries=["gcc"])
    run("./program", status=6)


def test_a_name_that_is_newer_than_the_sysroot_says_so(machine):
    with pytest.raises(LinkError, match=r"getrandom, which needs glibc 2\.25; the system's libraries lack it"):
        link([calling(machine, "main", "getrandom")], sysroot=system_root(machine, "2.17"))
