"""The distributions, and a user's first steps with the wheel. `.ci/installations` is the full form."""

import shutil
import sys
import sysconfig
import tarfile
import venv
import zipfile

import pytest

from support.golang import FIXTURES
from support.tools import ROOT, need_module, run
from support.wine import linux_only

pytestmark = [
    linux_only(".ci/run-wine installs the package there, with `run.py demo`"),
    pytest.mark.xdist_group("installation"),
]

FIRST_USE = ROOT / "tests/support/first_use.py"

# Takes away what only Linux has, and refuses what other systems refuse.
WITHOUT_LINUX = """
import ctypes, mmap, os, runpy, signal, subprocess, sys
import numpy

os.O_BINARY = os.O_CLOEXEC
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
for module, names in [
    (os, "fchmod fork getuid memfd_create posix_fallocate pread pwrite readv sched_getaffinity"),
    (os, "sendfile sysconf uname writev O_CLOEXEC O_NONBLOCK O_TMPFILE RTLD_NOW"),
    (mmap, "MAP_ANONYMOUS MAP_PRIVATE MAP_SHARED PROT_READ PROT_WRITE"),
    (signal, "SIGHUP SIGPIPE"),
]:
    for name in names.split():
        vars(module).pop(name, None)
sys.platform = "darwin"  # Windows has tests of its own, under wine


def files_in_use():
    with open("/proc/self/maps") as maps:
        mapped = {line.split(maxsplit=5)[-1].rstrip() for line in maps}
    return mapped | {os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd")}


def audit(event, arguments):
    assert event != "ctypes.dlopen", "there is no C library to open"
    if event == "open":
        assert is_checking or not str(arguments[0]).startswith(("/proc", "/dev")), f"there is no {arguments[0]}"
    if event == "os.rename":
        is_checking.append(True)
        assert not files_in_use() & set(map(os.path.realpath, arguments[:2])), f"{arguments[:2]} is in use"
        is_checking.clear()


def open_binary(path, flags, *rest, real_open=os.open):
    # An opener gets the flags of open(), which has O_BINARY on Windows where it has O_CLOEXEC here.
    assert flags & os.O_BINARY, f"{path} would be in text mode"
    return real_open(path, flags, *rest)


is_checking, os.open = [], open_binary
sys.addaudithook(audit)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")

import objsmith

try:
    objsmith.load(["x86_64.o"])
except objsmith.LoadError as error:
    print(error)
"""


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    need_module("hatchling")
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "hatchling", "build", "-d", folder, cwd=ROOT)
    return folder


@pytest.fixture(scope="module")
def python(dist):
    """The Python of an environment that has the wheel, and borrows our dependencies."""
    venv.create(dist / "environment", symlinks=True)
    python = dist / "environment/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", "--no-deps", *dist.glob("*.whl"))
    (packages,) = dist.glob("environment/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return python


def test_the_wheel_is_pure_and_holds_only_the_package(dist):
    (wheel,) = dist.glob("objsmith-*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    metadata = {name.partition("/")[2] for name in names if ".dist-info/" in name}
    assert metadata == {"METADATA", "RECORD", "WHEEL", "entry_points.txt", "licenses/LICENSE"}
    patterns = ("**/*.py", "runtime/data/*", "pe/system_exports.txt")
    paths = [path for pattern in patterns for path in (ROOT / "src/objsmith").glob(pattern)]
    sources = {path.relative_to(ROOT / "src").as_posix() for path in paths}
    assert {name for name in names if ".dist-info/" not in name} == {*sources, "objsmith/py.typed"}


def test_the_sdist_holds_nothing_stray(dist):
    with tarfile.open(*dist.glob("*.tar.gz")) as archive:
        paths = [name.split("/")[1:] for name in archive.getnames()]
    files = {".gitignore", "CHANGELOG.md", "LICENSE", "PKG-INFO", "README.md", "pyproject.toml"}
    assert {path[0] for path in paths} == {*files, "docs", "examples", "fuzz", "src", "tests", "tools"}
    assert not [path for path in paths if path[-1].endswith((".pyc", ".o", ".so", ".out", "~"))]


def test_the_main_job_and_every_command(python, tmp_path):
    assert "hello\n" in run(python, FIRST_USE, FIXTURES / "go1.24", cwd=tmp_path).stdout


def test_writing_and_linking_need_nothing_of_linux(python, tmp_path):
    shown = run(python, "-c", WITHOUT_LINUX, FIRST_USE, FIXTURES / "go1.24", "--write-only", cwd=tmp_path).stdout
    assert "load() needs Linux" in shown


def test_types_pass_a_right_call_and_catch_a_wrong_one(python, tmp_path):
    need_module("mypy")
    shutil.copy(FIRST_USE, tmp_path)
    wrong = ["ObjectWriter('x86_64')", "link([], kind='static')", "load([]).adress", "cfi.offset('rbp', '8')", "lnik"]
    (tmp_path / "wrong.py").write_text("\n".join(["import objsmith", *(f"objsmith.{call}" for call in wrong)]))
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--cache-dir=/dev/null",
        "--python-executable",
        python,
        "first_use.py",
        "wrong.py",
    ]
    lines = run(*command, cwd=tmp_path, status=1).stdout.splitlines()
    places = {line.partition(": error")[0] for line in lines if ": error" in line}
    assert places == {f"wrong.py:{number}" for number in range(2, len(wrong) + 2)}, lines


@pytest.mark.parametrize("words", ["", "link", "dump", "embed", "export", "export link", "ld"])
def test_help_loads_no_linker(python, tmp_path, words):
    program, words = ("ld.objsmith", []) if words == "ld" else ("objsmith", words.split())
    done = run(python, "-v", python.with_name(program), *words, "--help", cwd=tmp_path)
    assert "usage" in done.stdout.lower() and "import 'objsmith'" in done.stderr
    assert "import 'objsmith.linker" not in done.stderr and "import 'numpy" not in done.stderr
