"""Cold links, each linker as a process on the same command line."""

import compileall
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import objsmith
from benchmarks import _workloads
from benchmarks._workloads import Workload, output
from benchmarks.harness import Case, Runner, tool

LINKER = Path(sys.executable).with_name("ld.objsmith")
NO_FORK = ("--no-fork",)  # mold does its work in a child, whose memory would go uncounted
_PEERS = {"GNU ld": "ld.bfd", "gold": "ld.gold", "lld": "ld.lld", "mold": "mold"}


def cases(work: Path, size: str) -> Iterator[Case]:
    compileall.compile_dir(Path(objsmith.__file__).parent, quiet=1)  # as an installation does
    if size == "small":
        case = _program(work, _workloads.hello(), {"import numpy": 1 / 1.5})
        yield Case(
            case.work,
            case.input,
            case.ours,
            {**case.peers, "import numpy": Runner([sys.executable, "-c", "import numpy"])},
            case.targets,
        )
    elif size == "usual":
        yield _program(work, _workloads.static_cxx(), {"GNU ld": 1})
        yield _program(work, _workloads.cpython(work), {"GNU ld": 1})
        yield _program(work, _workloads.static_cxx_aarch64(), {}, {"GNU ld": "aarch64-linux-gnu-ld"})
        yield from _whole_archives(work, "libcrypto.a", [output("gcc", "-print-file-name=libcrypto.a").strip()])
    else:
        llvm = _workloads.llvm()
        yield _program(work, llvm, {"GNU ld": 3, "gold": 2, "lld": 1, "mold": 0.5})
        yield from _whole_archives(work, "LLVM 16's archives", llvm.archives)


def _program(work: Path, load: Workload, targets: Mapping[str, float], peers: Mapping[str, str] = _PEERS) -> Case:
    line = load.response_file(work, load.object(work))

    def runner(linker: str | Path) -> Runner:
        program = work / f"{load.name}.{Path(linker).name}"
        return Runner(
            [linker, line, "-o", program],
            partial(load.check, program),
            memory_options=NO_FORK * (Path(linker).name == "mold"),
        )

    return Case(
        "Cold link", load.label, runner(LINKER), {name: runner(tool(peer)) for name, peer in peers.items()}, targets
    )


def _whole_archives(work: Path, label: str, archives: Sequence[str]) -> Iterator[Case]:
    def check(path: Path) -> None:
        assert output("nm", "--defined-only", "--extern-only", path).count(" T ") > 1000

    # C++ code in a library needs the __dso_handle that the compiler's driver would add.
    begin, end = (output("gcc", f"-print-file-name={name}").strip() for name in ("crtbeginS.o", "crtendS.o"))
    for option, inputs in {"-r": archives, "--shared": [begin, *archives, end]}.items():
        runners = []
        for linker in (LINKER, tool("ld.bfd")):
            path = work / f"whole.{Path(linker).name}"
            runners.append(Runner([linker, option, "--whole-archive", *inputs, "-o", path], partial(check, path)))
        yield Case(f"Cold link, {option}", label, runners[0], {"GNU ld": runners[1]})
