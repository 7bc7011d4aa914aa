"""Linking against the built-in table of glibc, judged by running the output on real releases."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from objsmith import LinkError, ObjectWriter, Ref, Session, UsageError, link
from objsmith.cli.main import main
from objsmith.runtime import glibc
from support.linking import Elf
from support.machines import X86
from support.programs import calling, compiled, constant, hello
from support.systems import RELEASES, run_on, system_root
from support.tools import ROOT, run

PROGRAM = r"""
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
long __isoc23_strtol(const char *, char **, int);
int __isoc23_sscanf(const char *, const char *, ...);
extern char **environ, *program_invocation_short_name;
static void bye(void) { puts("atexit"); }
static void *work(void *text) { puts(text); return 0; }
__attribute__((constructor)) static void early(void) { puts("constructor"); }
__attribute__((destructor)) static void late(void) { puts("destructor"); }
int main(int count) {
  pthread_t thread; struct stat status; timer_t timer; int a, b;
  atexit(bye), pthread_atfork(0, 0, 0);
  pthread_create(&thread, 0, work, "thread"), pthread_join(thread, 0);
  unlink("pipe"), mknodat(AT_FDCWD, "pipe", S_IFIFO | 0600, 0), lstat("pipe", &status);
  __isoc23_sscanf("4 5", "%d %d", &a, &b), setenv("TZ", "AAA-3", 1), tzset(), lgamma(-0.5 * count);
  printf("%o %g %ld %d %d\n", status.st_mode, exp(count), __isoc23_strtol("0x10", 0, 0), a + b, fcntl(1, F_GETFD));
  printf("%d %d\n", !!dlopen("libm.so.6", RTLD_NOW), timer_create(-99, 0, &timer));
  printf("%d %s %s %ld %d\n", !!environ, program_invocation_short_name, tzname[0], timezone, signgam);
  return 0;
}"""
OUTPUT = "constructor\nthread\n10600 2.71828 16 9 0\n1 -1\n1 program AAA -10800 -1\natexit\ndestructor\n"


def from_release(floor):
    return [release for release in RELEASES if release >= floor]


def imports(machine, path):
    """Return the version of each symbol that a file imports."""
    return dict(re.findall(r"UND (\w+)@(\S+)", Elf(machine, path).readelf("--dyn-syms")))


@pytest.mark.parametrize(
    ("floor", "flags"), [("2.17", "-fPIC"), ("2.17", "-fno-pic"), ("2.31", "-fno-pic"), ("2.39", "")]
)
def test_a_program_runs_on_its_floor_and_every_later_release(machine, floor, flags):
    """Without -fPIC, the program holds its own copies of glibc's variables, which glibc must find under its aliases."""
    link([compiled(machine, PROGRAM, f"-D_FILE_OFFSET_BITS=64 {flags}")], "program", glibc=floor)
    for release in from_release(floor):
        assert run_on(machine, release, "program").stdout == OUTPUT, release


@pytest.mark.parametrize("floor", ["2.17", "2.26", "2.28", "2.33", "2.34", "2.39"])
def test_every_symbol_of_the_table_is_found_on_every_later_release(machine, floor):
    libraries = glibc.libraries_at(machine.target, glibc.parse_floor(floor)).values()
    names = sorted({name.decode() for library in libraries for name in library.names.tolist()})
    assert len(names) > 2500
    obj = constant(machine, "main", 0)
    obj.data("all", bytes(8 * len(names)), refs=[(8 * row, Ref.POINTER, name) for row, name in enumerate(names)])
    link([obj], "program", glibc=floor)
    for release in from_release(floor):
        assert not run_on(machine, release, "program").stderr, release


@pytest.mark.parametrize("release", RELEASES)
def test_the_table_has_what_a_real_release_has(machine, release):
    """readelf is the judge: each default version is the one that a link for that floor imports."""
    folder, floor, real = system_root(machine, release) / "lib64", glibc.parse_floor(release), {}
    for file in glibc.library_names(machine.target):
        if file != glibc.LIBGCC and (folder / file).exists():
            listing = run(machine.tool("readelf"), "-W", "--dyn-syms", folder / file).stdout
            for name, version, minor in re.findall(r"\d (\w+)@@(GLIBC_2\.(\d+)\S*)", listing):
                if int(minor) <= floor and not (name.startswith("totalorder") and floor < 31):
                    real.setdefault(name, version)
    for gone in ("malloc_get_state", "malloc_set_state", "pthread_atfork"):
        real.pop(gone, None)
    obj = ObjectWriter(machine.target)
    obj.data("all", bytes(8 * len(real)), refs=[(8 * row, Ref.POINTER, name) for row, name in enumerate(real)])
    link([obj], "library.so", kind="shared", glibc=release)
    ours = imports(machine, "library.so")
    assert {name: ours[name] for name in real if name in ours} == real


def test_versions_and_libraries_follow_the_floor():
    obj = compiled(X86, "void exp(), pthread_create(), *uses[] = {memcpy, exp, pthread_create};")
    seen = {}
    for floor in ("2.17", "2.29", "2.34"):
        link([obj], "library.so", kind="shared", glibc=floor)
        seen[floor] = sorted(imports(X86, "library.so").items()), Elf(X86, "library.so").needed
    old, new = ["libm.so.6", "libpthread.so.0"], ["libm.so.6"]
    assert seen == {
        "2.17": ([("exp", "GLIBC_2.2.5"), ("memcpy", "GLIBC_2.14"), ("pthread_create", "GLIBC_2.2.5")], old),
        "2.29": ([("exp", "GLIBC_2.29"), ("memcpy", "GLIBC_2.14"), ("pthread_create", "GLIBC_2.2.5")], old),
        "2.34": ([("exp", "GLIBC_2.29"), ("memcpy", "GLIBC_2.14"), ("pthread_create", "GLIBC_2.34")], new),
    }


def test_names_that_were_briefly_in_libpthread(machine):
    for floor, expected in (("2.31", ["libpthread.so.0"]), ("2.34", [])):
        link([calling(machine, "f", "sem_clockwait")], "library.so", kind="shared", glibc=floor)
        assert Elf(machine, "library.so").needed == expected


def test_glibcs_libraries_may_be_named(machine):
    names = ["c", "m", "pthread", "libdl.so.2", "rt", "util", "resolv", "mvec", "gcc_s"]
    for floor in ("2.17", "2.39"):
        link([hello(machine)], "program", glibc=floor, libraries=names)
        assert ("libpthread.so.0" in Elf(machine, "program").needed) == (floor == "2.17")
        assert run_on(machine, floor, "program").stdout == "hello\n"


@pytest.mark.parametrize("options", [{}, {"kind": "shared"}, {"kind": "shared", "allow_undefined": True}], ids=str)
@pytest.mark.parametrize(("name", "release"), [("getrandom", "2.25"), ("exp@GLIBC_2.29", "2.29"), ("strlcpy", "2.38")])
def test_a_name_newer_than_the_floor_is_refused(machine, options, name, release):
    calling(machine, "main", name).write("user.o")
    with pytest.raises(
        LinkError, match=rf"{name}, which needs glibc {release}; .* 2.17\n  referenced by user.o"
    ) as caught:
        link(["user.o"], glibc="2.17", **options)
    assert caught.value.diagnostics[0].values["glibc"] == release
    link(["user.o"], glibc=release, **options)


def test_a_function_whose_arguments_changed_needs_the_release_that_changed_them(machine):
    with pytest.raises(LinkError, match=r"totalorder, which needs glibc 2\.31"):
        link([calling(machine, "main", "totalorder")], glibc="2.28")
    link([calling(machine, "main", "totalorder")], glibc="2.31")


def test_the_resolver_has_its_old_names_on_an_old_release(machine):
    link([calling(machine, "main", "res_query")], "program", glibc="2.28")
    assert "__res_query" in imports(machine, "program")


def test_a_weak_reference_is_bound_where_the_name_exists(machine):
    source = "__attribute__((weak)) long getrandom(); int main(void) { return !!getrandom; }"
    link([compiled(machine, source)], "program", glibc="2.17")
    run_on(machine, "2.17", "program", status=0), run_on(machine, "2.28", "program", status=1)


@pytest.mark.parametrize("kind", ["program", "shared"])
def test_a_library_that_needs_a_newer_glibc_is_refused(machine, kind):
    link([calling(machine, "random_bytes", "getrandom")], "libnew.so", kind="shared", glibc="2.28")
    user = calling(machine, "main", "random_bytes")
    with pytest.raises(LinkError, match=r'(?s)libnew.so: .*GLIBC_2.25.*glibc 2.17.*glibc="2.25"'):
        link([user], kind=kind, libraries=["new"], library_paths=["."], glibc="2.17")
    link([user], kind=kind, libraries=["new"], library_paths=["."], glibc="2.25")
    link([calling(machine, "relay", "random_bytes"), "libnew.so"], "librelay.so", kind="shared", glibc="2.28")
    with pytest.raises(LinkError, match=r"libnew.so: .*GLIBC_2.25"):
        link([calling(machine, "main", "relay"), "librelay.so"], kind=kind, glibc="2.17")


def test_a_library_for_an_older_floor_serves_a_newer_program(machine):
    source = "#include <pthread.h>\nvoid *work(void *n) { return n; }"
    source += (
        "int answer(void) { pthread_t t; void *n; pthread_create(&t, 0, work, 42), pthread_join(t, &n); return n; }"
    )
    link([compiled(machine, source)], "libold.so", kind="shared", glibc="2.17")
    link([calling(machine, "main", "answer"), "libold.so"], "program", glibc="2.34")
    run_on(machine, "2.39", "program", status=42)


def test_the_unwinder_and_quad_floats_come_from_libgcc_s(machine):
    source = """#include <unwind.h>
int frames; _Float128 third = 1;
int count(void) { return frames++, 0; }
int main(void) { _Unwind_Backtrace(count, 0); printf("%d %g", frames > 1, (double)(third / 3)); }"""
    link([compiled(machine, source)], "program", glibc="2.17")
    assert run_on(machine, "2.17", "program").stdout == "1 0.333333"


def test_no_file_of_the_host_is_read(machine):
    """The link happens in a process that notes each path that it touches."""
    link([constant(machine, "f", 1)], "libinner.so", kind="shared", glibc="2.17")
    link([calling(machine, "g", "f"), "libinner.so"], "libouter.so", kind="shared", glibc="2.17")
    os.remove("libinner.so")  # so that it is searched for
    Path("main.o").write_bytes(compiled(machine, PROGRAM))
    script = """if True:
        import os, sys, objsmith
        touched, stat = [], os.stat
        os.stat = lambda path, **options: touched.append(path) or stat(path, **options)
        sys.addaudithook(lambda event, values: event in ("open", "os.listdir") and touched.append(values[0]))
        objsmith.link(["main.o", "libouter.so"], libraries=["m"], glibc="2.17")
        print(*touched, sep="\\n")"""
    touched = run(sys.executable, "-c", script).stdout.split()
    assert "main.o" in touched
    allowed = (os.getcwd(), str(ROOT), sys.prefix, sys.base_prefix)
    assert not [path for path in touched if os.path.isabs(path) and not path.startswith(allowed)]
    with pytest.raises(LinkError, match=r"(?s)cannot find the library 'z'.*own folders are not searched"):
        link([hello(machine)], libraries=["z"], glibc="2.17")


def test_a_machine_with_no_c_library_links_for_2_28(machine, monkeypatch):
    obj = calling(machine, "main", "getrandom")
    expected = link([obj], glibc="2.28").to_bytes()
    monkeypatch.setattr(sys, "platform", "darwin")
    assert link([obj]).to_bytes() == expected
    with pytest.raises(LinkError, match=r'glibc="2.36"'):
        link([calling(machine, "main", "arc4random")])


def test_a_sysroot_supplies_the_other_libraries(machine):
    os.makedirs("root/usr/lib")
    shutil.copy(system_root(machine, "2.39") / "lib64/libc.so.6", "root/usr/lib")
    link([constant(machine, "f", 3)], "root/usr/lib/libf.so", kind="shared", glibc="2.17")
    link([calling(machine, "main", "f")], "program", libraries=["f"], sysroot="root", glibc="2.17")
    os.rename("root/usr/lib/libf.so", "libf.so")
    run_on(machine, "2.17", "program", status=3)


def test_a_session_follows_a_change_of_floor(machine):
    session, obj = Session(), compiled(machine, PROGRAM)
    for floor in ("2.17", "2.34", None, "2.17"):
        assert session.link([obj], glibc=floor).to_bytes() == link([obj], glibc=floor).to_bytes()


def test_the_command(machine):
    hello(machine).write("hello.o")
    alias = {"x86_64": "amd64", "aarch64": "arm64"}[machine.name]
    assert main(["link", "hello.o", "--glibc", "2.17", "--target", alias]) == 0
    assert run_on(machine, "2.17", "a.out").stdout == "hello\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(
            ({"glibc": text}, 'pass a string from "2.17" to "2.39"')
            for text in ("2.16", "2.40", "2", "", 2.3, "2.17\n")
        ),
        ({"glibc": "2.17", "static": True}, "a static program holds its own C library"),
        ({"glibc": "2.17", "libc": "musl"}, "the link is for musl"),
    ],
)
def test_bad_floors(options, message):
    with pytest.raises(UsageError, match=message):
        link([hello(X86)], **options)


def test_c23_reads_numbers_on_an_old_release_as_on_a_new_one(machine):
    obj = compiled(machine, Path(__file__).with_name("read_numbers.c").read_text())
    link([obj], "old", glibc="2.17"), link([obj], "new", glibc="2.39")
    assert "__isoc23_sscanf" in imports(machine, "new")
    ours, glibcs = (run_on(machine, *pair).stdout.splitlines() for pair in (("2.17", "old"), ("2.39", "new")))
    assert len(ours) == 6000
    assert [pair for pair in zip(ours, glibcs, strict=True) if pair[0] != pair[1]][:3] == []
