"""An ordinary mistake gets a message that names its cause, whichever way it comes in."""

import os
import re
import signal
import subprocess
from functools import cache
from pathlib import Path

import pytest

import objsmith
from objsmith import FileError, ObjsmithError, UsageError
from objsmith.cli.main import main
from support.golang import FIXTURES
from support.machines import ARM, HOST, X86
from support.programs import constant, native
from support.tools import SCRIPTS, need, run
from support.wine import linux_only

SOURCE = b"int main(void) { return 0; }\n"
OTHER = X86 if ARM.is_host else ARM
for_linux = linux_only("it needs the files, signals or ELF libraries of Linux")


@pytest.fixture(autouse=True)
def _with_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    native("main", 0).write("good.o")
    Path("base.a").write_bytes((FIXTURES / "go1.24/base.a").read_bytes())


@pytest.fixture
def complaint(capsys):
    """Return the message of a call that must raise, or of a command line that must fail."""

    def complaint(job, *arguments):
        if callable(job):
            with pytest.raises(ObjsmithError) as caught:
                job(*arguments)
            return str(caught.value)
        assert main(job.format(*arguments).split()) == (2 if "diff" in job else 1)
        error = capsys.readouterr().err
        assert error.startswith("objsmith: error: ")
        return error

    return complaint


@cache
def from_clang(*options):
    command = [need("clang", "clang"), *options, "-c", "-x", "c", "-", "-o", "-"]
    return subprocess.run(command, input=SOURCE, capture_output=True, check=True).stdout


READERS = [
    lambda path: objsmith.link([path], "out"),
    lambda path: objsmith.link(["good.o", path], "out"),
    lambda path: objsmith.load([path]),
    lambda path: objsmith.archive([path], "out"),
    objsmith.read,
    objsmith.read_unwind,
    "link {} -o out",
    "dump {}",
    "export api {}",
    "export dump {}",
    "export diff base.a {}",
    "export link base.a {} -o out",
]


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("é.c", SOURCE, "is C source"),
        ("empty.o", b"", "is empty"),
        ("a.o", "-flto", "is LLVM bitcode"),
        ("a.o", "--target=i386-linux-gnu", "is 32-bit"),
        ("a.o", "--target=aarch64_be-linux-gnu", "is big-endian"),
        ("a.o", "--target=arm64-apple-macos", "is Mach-O"),
    ],
)
def test_an_input_of_the_wrong_kind(complaint, name, contents, cause):
    Path(name).write_bytes(from_clang(contents) if isinstance(contents, str) else contents)
    for job in READERS:
        assert f"{name}: the file {cause}" in complaint(job, name)
    assert not os.path.exists("out")


def test_source_under_another_name(complaint):
    Path("a.o").write_bytes(SOURCE)
    for job in READERS[:8]:
        assert "must be compiled first" in complaint(job, "a.o")


def test_a_folder_or_nothing_as_input(complaint):
    os.mkdir("build")
    for job in [*READERS, "embed {} -o out", objsmith.exportdata.read]:
        assert "build: cannot " in (message := complaint(job, "build")) and "folder" in message
        assert re.search("absent: cannot read: (No such file|File not found)", complaint(job, "absent"))


@for_linux
def test_mixed_machines(complaint):
    constant(OTHER, "f", 0).write("other.o")
    for job in [READERS[1], lambda path: objsmith.load(["good.o", path]), "link good.o {}"]:
        assert f"other.o: the file is for {OTHER.name}, but the link is for {HOST.name}" in complaint(job, "other.o")
    message = complaint(objsmith.archive, ["good.o", "other.o"], "out")
    assert f"other.o: it is for {OTHER.name}, but good.o is for {HOST.name}" in message


@for_linux
def test_a_missing_library_lists_the_folders(complaint):
    options = {"libraries": ["absent"], "library_paths": ["mine"]}
    calls = [lambda: objsmith.link(["good.o"], **options), lambda: objsmith.load(["good.o"], **options)]
    for job in [*calls, "link good.o -L mine -l absent"]:
        message = complaint(job)
        assert "no libabsent.so" in message and "searched mine\n" in message and "searched /usr/lib\n" in message


WRITERS = [
    ("good.o", lambda path: objsmith.link(["good.o"], path)),
    ("good.o", lambda path: objsmith.archive(["good.o"], path)),
    ("good.o", lambda path: objsmith.embed(["good.o"], path)),
    ("good.o", "link good.o -o {}"),
    ("good.o", "embed good.o -o {}"),
    ("good.o", "embed good.o -o data.o --header {}"),
    ("base.a", "export link base.a -o {}"),
]


@pytest.mark.parametrize(
    ("output", "cause"), [("absent/out", "No such file"), (".", "Is a directory"), ("/dev/full", "No space left")]
)
@for_linux
def test_an_output_that_cannot_be_written(complaint, output, cause):
    for _, job in WRITERS:
        assert f"{output}: cannot write: {cause}" in complaint(job, output)
        assert sorted(os.listdir()) == ["base.a", "good.o"]


def test_an_output_that_is_also_an_input(complaint):
    for source, job in WRITERS:
        before = Path(source).read_bytes()
        (os.link if os.name == "nt" else os.symlink)(source, "alias")
        for output in (f"./{source}", "alias"):
            assert "both an input and the output" in complaint(job, output)
        assert Path(source).read_bytes() == before
        os.unlink("alias")


@pytest.mark.parametrize("words", [job for _, job in WRITERS if isinstance(job, str) and "header" not in job])
@for_linux
def test_a_disk_that_fills_up_keeps_the_old_output(words):
    import resource

    Path("out").write_text("old")
    done = run(
        SCRIPTS / "objsmith",
        *words.format("out").split(),
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert done.stderr == "objsmith: error: out: cannot write: File too large\n"
    assert Path("out").read_text() == "old" and sorted(os.listdir()) == ["base.a", "good.o", "out"]


@for_linux
def test_an_open_descriptor_as_output_is_written_in_place():
    with open("redirected", "wb") as file:
        objsmith.link(["good.o"], f"/dev/fd/{file.fileno()}")
    assert Path("redirected").read_bytes() == objsmith.link(["good.o"]).to_bytes()


def test_an_output_that_is_no_path():
    obj = constant(HOST, "f", 0)
    for write in (obj.write, lambda path: objsmith.archive([obj], path), lambda path: objsmith.embed({"a": b""}, path)):
        with pytest.raises(UsageError, match="cannot write 3: it is no path"):
            write(3)
        with pytest.raises(FileError, match="holds a NUL"):
            write("a\0")


@pytest.mark.parametrize("words", [job for _, job in WRITERS if isinstance(job, str)])
def test_ctrl_c_at_the_last_moment_leaves_nothing(words, monkeypatch, capsys):
    monkeypatch.setattr(os, "replace", lambda *_: signal.raise_signal(signal.SIGINT))
    assert main(words.format("out").split()) == 130
    assert sorted(os.listdir()) == ["base.a", "good.o"] and not capsys.readouterr().err


@pytest.mark.parametrize("words", ["link pipe", "dump pipe", "export api pipe"])
@for_linux
def test_a_signal_while_reading_gives_no_traceback(words):
    os.mkfifo("pipe")
    command = [SCRIPTS / "objsmith", *words.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process, open("pipe", "wb"):
        process.terminate()
        assert (process.wait(), process.stderr.read()) == (128 + signal.SIGTERM, b"")


def test_names_that_are_not_utf8_and_paths_with_spaces(capsys):
    name, folder = "caf\udce9", Path("mes données")
    folder.mkdir()
    native(name, 7).write(path := folder / "à la.o")
    assert objsmith.read(path).symbol(name).type == "func"
    assert name in objsmith.load([path])
    assert main(["link", "--shared", str(path), "-o", str(library := folder / "lib é.so")]) == 0
    assert main(["dump", str(library), "--function", name]) == 0
    assert "caf\\xe9" in capsys.readouterr().out
