"""The linker as a process: behind real compilers, and when things go wrong around it."""

import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from support.linking import HELLO, LINKER, Elf
from support.tools import need, run

resource = pytest.importorskip("resource")  # Windows has none


def test_behind_gcc_and_clang(shop):
    tools = shop.linker_folder()
    shop.compile("main.c", HELLO)
    clang = need("clang", "clang"), f"--target={shop.machine.name}-linux-gnu"
    for compiler in ((shop.machine.tool("gcc"),), clang):
        done = run(*compiler, "-B", tools, "main.o", "-o", "out", "-Wl,-v")
        assert "objsmith" in done.stdout and Elf(shop.machine, "out").run() == "hello\n"
    failed = run(shop.machine.tool("gcc"), "-B", tools, "main.o", "main.o", status=1)
    assert "duplicate symbol: main" in failed.stderr and "Traceback" not in failed.stderr


def test_rust_catches_a_panic(x86):
    Path("main.rs").write_text(
        """fn main() {
            let caught = std::thread::spawn(|| std::panic::catch_unwind(|| panic!("boom")).is_err());
            println!("{}", caught.join().unwrap());
        }"""
    )
    # Newer compilers ask gcc for their own lld; the last -fuse-ld wins.
    tools = x86.linker_folder()
    (tools / "ld.bfd").symlink_to(LINKER)
    arguments = f"-Clink-args=-B{tools} -fuse-ld=bfd -Wl,--trace,-Map=map"
    run(need("rustc", "rustc"), "-g", arguments, "main.rs")
    assert "<linker>" in Path("map").read_text()
    done = run("./main", env={"RUST_BACKTRACE": "1"})
    assert done.stdout == "true\n" and "main.rs:2" in done.stderr and "main::main" in done.stderr


@pytest.mark.parametrize("options", ["-static", "-static -Wl,--gc-sections", "-pie"])
def test_musl(x86, options):
    source = """#include <pthread.h>
    __thread int v = 4; static void *work(void *p) { printf("%d %.1f", v, 1.5); return p; }
    int main(void) { pthread_t t; v++; pthread_create(&t, 0, work, 0); return pthread_join(t, 0); }"""
    x86.compile("main.c", source, compiler="musl-gcc")
    assert x86.link(f"main.o {options}", driver="musl-gcc").run() == "4 1.5"


def test_output_is_reproducible(shop):
    Path("script").write_text("V1 { a*; }; V2 { b*; main; } V1;")
    shop.compile("main.cc", '#include <stdexcept>\nint a, b; int main() { throw std::range_error(""); }', "-g")
    line = shop.line("main.o -static-libstdc++ -rdynamic -Wl,--version-script=script,--gc-sections", "g++")
    images = {shop.ld(line).path.read_bytes()}
    for seed in ("1", "2"):
        run(LINKER, *line, "-o", "out", env={**os.environ, "PYTHONHASHSEED": seed})
        images.add(Path("out").read_bytes())
    assert len(images) == 1


def test_a_running_program_can_be_relinked(x86):
    x86.program("int main(void) { getchar(); return 1; }")
    with subprocess.Popen("./out", stdin=subprocess.PIPE) as old:
        x86.program("int main(void) { return 2; }").run(status=2)
    assert old.returncode == 1


def test_special_files_are_written_in_place(x86):
    x86.start()
    image = x86.ld("start.o").path.read_bytes()
    os.mkfifo("pipe")
    with subprocess.Popen(["cat", "pipe"], stdout=subprocess.PIPE) as reader:
        assert x86.attempt("start.o", "pipe")[0] == 0
        assert reader.stdout.read() == image
    assert stat.S_ISFIFO(os.stat("pipe").st_mode)
    os.symlink(os.devnull, "null")
    assert x86.attempt("start.o --build-id", "null")[0] == 0 and os.readlink("null") == os.devnull


def test_modes_follow_the_umask(x86):
    x86.start()
    old = os.umask(0o027)
    try:
        modes = [stat.S_IMODE(x86.ld(f"start.o {option}").path.stat().st_mode) for option in ("", "-r", "-shared")]
    finally:
        os.umask(old)
    assert modes == [0o750, 0o640, 0o750]


@pytest.fixture
def old_output(x86):
    """Check afterwards that the old output is whole, and that nothing was left beside it."""
    x86.start(rest=".data\n.fill 100000, 1, 1")
    Path("out").write_text("old")
    before = set(os.listdir())
    yield
    assert Path("out").read_text() == "old" and set(os.listdir()) == before


def test_a_failed_link_keeps_the_old_output(x86, old_output):
    assert x86.attempt("start.o start.o", "out")[0] == 1


def test_a_write_that_runs_out_of_room(old_output):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50000, 50000))

    stderr = run(LINKER, "start.o", "-o", "out", preexec_fn=limit, status=1).stderr
    assert "out: cannot write: File too large" in stderr and "Traceback" not in stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_just_before_the_rename(old_output, number):
    script = f"""if True:
        import os, sys
        from objsmith.cli.main import ld_main
        def interrupt(event, words):
            if event == "os.link":
                os.kill(os.getpid(), {number})
        sys.addaudithook(interrupt)
        sys.exit(ld_main(["start.o", "-o", "out"]))"""
    done = run(sys.executable, "-c", script, status=None)
    assert done.returncode in (128 + number, -number) and not done.stderr


def test_more_inputs_than_file_descriptors(x86):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    x86.start()
    x86.compile("part.s", ".data\n.byte 1")
    x86.tool("ar rc part.a part.o")
    names = [f"{number}.{'oa'[number % 2]}" for number in range(400)]
    for name in names:
        Path(name).write_bytes(Path(f"part{name[-2:]}").read_bytes())
    run(LINKER, "start.o", "--whole-archive", *names, "-o", "out", preexec_fn=limit)
    assert Elf(x86.machine, "out").contents(".data") == b"\1" * 400


def test_options_that_other_distributions_pass(arm):
    options = "-mfix-cortex-a53-835769 -Wl,--no-warn-backrefs,--no-call-graph-profile-sort"
    assert arm.program(HELLO, options).run() == "hello\n"


@pytest.mark.parametrize(("words", "status"), [("--version", 1), ("-M start.o", 1), ("start.o", 0)])
def test_closed_standard_output(x86, words, status):
    x86.start()
    done = run("sh", "-c", f"'{LINKER}' {words} -o out >&-", status=status)
    assert "Traceback" not in done.stderr and ("error: standard output" in done.stderr) == bool(status)
    assert Path("out").exists() == (not status)


def test_an_input_that_is_too_large_to_map(x86):
    x86.start()
    os.truncate("start.o", 8 << 30)
    done = run("sh", "-c", f"ulimit -v 4000000 && '{LINKER}' start.o", status=1)
    assert "error: start.o: cannot map" in done.stderr
