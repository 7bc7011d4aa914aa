"""A relink equals a cold link, whatever came before it."""

import gc
import os
import random
import time
import tracemalloc
from pathlib import Path

import pytest

import objsmith
from objsmith import X86_64, ObjectWriter, ObjsmithError, Ref, Session
from objsmith.cli.ld.words import read_request, recognise
from objsmith.linker import pipeline
from objsmith.linker.api import link_image
from objsmith.linker.sections import gc as collector
from objsmith.linking.disk import input_files
from objsmith.linking.memo import Memo
from support.linking import Workshop
from support.tools import run

MODULE = r"""
int f0(int), f1(int), f2(int), f3(int), spare(int), missing(int);
extern char **environ;
__thread int COUNTER = 1;
int SHARED __attribute__((common));
static const char *words[] = {"one", "two", EDIT == 2 ? "three" : "one"};
int NAME(int x) {
    for (int i = 0; i < EDIT * 3; i++) x = x * 7 + COUNTER;
#if EDIT == 3
    x += spare(x) + !environ;
#elif EDIT == 4
    x += missing(x);
#elif EDIT == 5
    printf("%f\n", x * 1.5);
#endif
    return x > 100 ? puts(words[x & 1]) + SHARED : NEXT(x + 50);
}
#if EDIT == 6
int main(void) { return 1; }
#endif
"""
OPTIONS = [
    "--gc-sections", "-s", "-E", "-z now", "-z pack-relative-relocs", "--hash-style=both", "--no-relax",
    "--wrap=puts --defsym=__wrap_puts=f3", "--emit-relocs", "-u spare", "--compress-debug-sections=zstd",
    "--no-as-needed -lm", "--whole-archive libspare.a --no-whole-archive", "-z norelro", "--build-id=sha1",
]  # fmt: skip


def outcome(words, runner=None):
    try:
        return link_image(read_request(recognise(words), []).link_options(), runner).to_bytes()
    except ObjsmithError as error:
        return str(error)


@pytest.fixture
def shop(machine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Workshop(machine)


@pytest.mark.parametrize(
    ("seed", "batch_bytes", "always"), [(1, 1 << 24, []), (2, 1 << 13, []), (3, 1 << 12, ["--incremental"])]
)
def test_random_histories(shop, monkeypatch, seed, batch_bytes, always):
    monkeypatch.setattr(input_files, "BATCH_BYTES", batch_bytes)
    generator, memo = random.Random(seed), Memo()

    def edit(number, variant):
        names = f"-DNAME=f{number} -DNEXT=f{(number + 1) % 4} -DCOUNTER=c{number} -DSHARED=s{number // 2}"
        shop.compile(f"m{number}.c", MODULE, f"-O1 -g -fPIC -ffunction-sections {names} -DEDIT={variant}")

    shop.compile("main.c", "int f0(int); int main(void) { return f0(1) < 0; }", "-fPIC")
    shop.compile("spare.c", 'int spare(int x) { return x + strlen(getenv("HOME")); }', "-fPIC")
    shop.compile("extra.c", '__attribute__((constructor)) static void f(void) { puts("extra"); }', "-fPIC")
    objsmith.archive(["spare.o"], "libspare.a")
    for number in range(4):
        edit(number, 0)
    files, kind, options, results = ["main.o", "m0.o", "m1.o", "m2.o", "m3.o"], "-pie", [], []
    lines = {kind: shop.line(f"{kind} -Wl,HERE -lspare") for kind in ("-pie", "-no-pie", "-shared", "-static")}
    for _ in range(50):
        before = list(files), {number: Path(f"m{number}.o").read_bytes() for number in range(4)}
        match generator.choice(["edit"] * 4 + ["add or remove", "reorder", "option", "kind", "break"]):
            case "edit":
                edit(generator.randrange(2), generator.choice([0, 1, 2, 3, 5]))
            case "add or remove":
                files = [name for name in files if name != "extra.o"] if "extra.o" in files else [*files, "extra.o"]
            case "reorder":
                generator.shuffle(files)
            case "option":
                options = " ".join(generator.sample(OPTIONS, generator.randrange(3))).split()
            case "kind":
                kind = generator.choice(list(lines))
            case "break":
                edit(1, generator.choice([4, 6]))
        words = [word for item in lines[kind] for word in ([*files, *options, *always] if item == "HERE" else [item])]
        results.append(outcome(words, memo))
        assert results[-1] == outcome(words)
        if isinstance(results[-1], str):
            Path("m1.o").write_bytes(before[1][1])
    assert 0 < sum(isinstance(result, str) for result in results) < 20
    assert len(set(results)) > 25


def returning(number, padding=0):
    obj = ObjectWriter(X86_64)
    obj.function("main", b"\xb8" + number.to_bytes(4, "little") + b"\xc3" + b"\x90" * padding, unwind=[])
    return obj.to_bytes()


def settle():
    """Wait until the files' timestamps can be trusted, so that a session keeps what it reads."""
    time.sleep(0.03)


@pytest.mark.parametrize("padding", [0, 1 << 20], ids=["read", "mapped"])
def test_every_way_that_a_file_changes_is_noticed(tmp_path, padding):
    path, program, session = tmp_path / "a.o", tmp_path / "out", Session()

    def result():
        settle()
        session.link([path], program)
        return run(program, status=None).returncode

    path.write_bytes(returning(1, padding))
    assert result() == 1
    times = os.stat(path)
    with path.open("r+b") as file:
        file.write(returning(2, padding))
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert result() == 2
    (tmp_path / "new").write_bytes(returning(3, padding))
    os.replace(tmp_path / "new", path)
    assert result() == 3
    os.truncate(path, 100)
    with pytest.raises(ObjsmithError, match="the file ends at 0x64"):
        result()
    path.unlink()
    with pytest.raises(ObjsmithError, match="No such file"):
        result()
    assert run(program, status=None).returncode == 3
    path.write_bytes(returning(4, padding))
    assert result() == 4


def test_a_file_too_fresh_to_trust_its_timestamps_is_read_again(tmp_path, monkeypatch):
    path, session = tmp_path / "a.o", Session()
    path.write_bytes(returning(1))
    frozen, real_stat = os.stat(path), os.stat
    monkeypatch.setattr(input_files.time, "time_ns", lambda: frozen.st_ctime_ns + 1000)
    monkeypatch.setattr(os, "stat", lambda name, **more: frozen if name == str(path) else real_stat(name, **more))
    first = session.link([path]).to_bytes()
    path.write_bytes(returning(2))
    assert first != session.link([path]).to_bytes() == objsmith.link([path]).to_bytes()


def test_an_edited_body_repeats_no_work_on_names(tmp_path, monkeypatch):
    calls = []
    stages = {pipeline: ("intern_names", "select", "resolve", "merge", "classify", "scan"), collector: ("mark_live",)}
    for stage, name in ((stage, name) for stage, names in stages.items() for name in names):
        step = getattr(stage, name)
        monkeypatch.setattr(stage, name, lambda *given, step=step: calls.append(step.__name__) or step(*given))
    session = Session()
    session.link([returning(1)], gc_sections=True)
    assert len(set(calls)) == 7
    calls.clear()
    session.link([returning(2, padding=100)], gc_sections=True)
    assert set(calls) <= {"scan"}


def test_memory_stays_level():
    session = Session()

    def relink(first, count):
        for number in range(first, first + count):
            obj = ObjectWriter(X86_64, source=f"{number % 7}.toy")
            obj.function("main", b"\xe9\0\0\0\0", refs=[(1, Ref.CALL, f"f{number}")])
            if number % 5:
                obj.function(f"f{number}", b"\x90" * (number % 50) + b"\xc3")
                session.link([obj])
            else:
                with pytest.raises(ObjsmithError, match="undefined"):
                    session.link([obj])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    relink(0, 10)
    tracemalloc.start()
    try:
        early, late = relink(10, 35), relink(45, 105)
    finally:
        tracemalloc.stop()
    assert late - early < 60_000
