"""Links of awkward shapes, each at a tenth of its size and whole: none may grow faster than its input."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import objsmith
from benchmarks._workloads import output, response_file
from benchmarks.harness import Case, Runner, tool
from benchmarks.link import LINKER, NO_FORK
from objsmith import X86_64, ObjectWriter, Ref

_JUMP = bytes.fromhex("e900000000")
_EXIT = bytes.fromhex("31ff b83c000000 0f05")
_RUST = """
use std::collections::{BTreeMap, HashMap};
fn main() {
    let counts: HashMap<String, usize> = std::env::args().map(|word| (word.clone(), word.len())).collect();
    let sorted: BTreeMap<_, _> = counts.iter().collect();
    assert!(std::thread::spawn(move || 1).join().is_ok() && sorted.len() == 1);
}
"""


def _chain(numbers: range, count: int, *, is_split: bool = False) -> ObjectWriter:
    """Some of `count` functions, each of which jumps to the next; the last exits."""
    obj = ObjectWriter(X86_64, function_sections=is_split)
    for number in numbers:
        name = f"f{number}" if number else "_start"
        if number + 1 < count:
            obj.function(name, _JUMP, refs=[(1, Ref.CALL, f"f{number + 1}")], unwind=[])
        else:
            obj.function(name, _EXIT, unwind=[])
    return obj


def _tiny_objects(folder: Path, count: int) -> list[str]:
    for number in range(count):
        (folder / f"{number}.o").write_bytes(_chain(range(number, number + 1), count).to_bytes())
    return [f"{number}.o" for number in range(count)]


def _sections(folder: Path, count: int, *options: str) -> list[str]:
    _chain(range(count), count, is_split=True).write(folder / "a.o")
    return ["a.o", *options]


def _deep_chain(folder: Path, count: int) -> list[str]:
    return _sections(folder, count, "--gc-sections")


def _chained_members(folder: Path, count: int) -> list[str]:
    objsmith.archive([_chain(range(number, number + 1), count) for number in reversed(range(count))], folder / "a.a")
    return ["-m", "elf_x86_64", "a.a"]


def _version_script(folder: Path, count: int) -> list[str]:
    _chain(range(count), count).write(folder / "a.o")
    names = "".join(f"f{number};\n" for number in range(1, count))
    (folder / "versions").write_text(f"V1 {{ global:\n{names} local: *; }};")
    return ["--shared", "a.o", "--version-script=versions"]


_SHAPES: dict[str, tuple[Callable[[Path, int], list[str]], int]] = {
    "tiny objects": (_tiny_objects, 20_000),
    "sections in one object": (_sections, 200_000),
    "sections in a chain, --gc-sections": (_deep_chain, 100_000),
    "members, each needing the next": (_chained_members, 10_000),
    "exports in a version script": (_version_script, 100_000),
}


def cases(work: Path, size: str) -> Iterator[Case]:
    if size == "usual":
        yield _rust(work)
    for label, (make, whole) in _SHAPES.items() if size != "small" else ():
        count = whole if size == "large" else whole // 10
        folder = work / f"{make.__name__}{count}"
        if not (folder / "line").exists():
            folder.mkdir(exist_ok=True)
            (folder / "line").write_text("\n".join(make(folder, count)))
        yield _case(f"{count:,} {label}", folder, count if make is _version_script else 0)


def _rust(work: Path) -> Case:
    folder = work / "rust"
    if not (folder / "line").exists():
        folder.mkdir(exist_ok=True)
        printed = output("rustc", "-g", "-Csave-temps", "--print=link-args", "-", "-o", folder / "main", given=_RUST)
        words = [word.strip('"') for word in printed.partition('"cc" ')[2].split()]
        words = [
            word
            for word in words[: words.index("-o")] + words[words.index("-o") + 2 :]
            if not word.startswith(("-B", "-fuse-ld"))
        ]
        response_file(folder / "line", "gcc", *words)
    return _case("a Rust debug build", folder, 0)


def _case(label: str, folder: Path, export_count: int) -> Case:
    def check(path: Path) -> None:
        if export_count:
            assert output("nm", "-D", path).count("@@V1") == export_count - 1
        else:
            output(path)

    def runner(linker: str | Path, *memory_options: str) -> Runner:
        path = folder / f"out.{Path(linker).name}"
        return Runner([linker, "@line", "-o", path], partial(check, path), cwd=folder, memory_options=memory_options)

    # Not lld, which crashes on the longest chain of members.
    return Case("Cold link", label, runner(LINKER), {"mold": runner(tool("mold"), *NO_FORK)})
