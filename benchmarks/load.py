"""`load()` against llvmlite's JITs, and a call through a module against bare ctypes.

Each function is new to the process, and stays loaded, as in a JIT. Ready objects of one function vary in their size,
symbols and relocations.
Under Windows, run: python -m benchmarks.load
"""

import ctypes
import random
import subprocess
import sys
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

from llvmlite import binding as llvm

from benchmarks.harness import Case, Runner, measure, tool
from objsmith import ObjectWriter, Ref, host_target, load

_IS_WINDOWS = sys.platform == "win32"
_CRYPTO = "/usr/lib/x86_64-linux-gnu/libcrypto.a"
_STREAK = 50
_CALLS = 20_000
_INT_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int)
_numbers = count()

# Each function returns a number of its own plus the length of a string, which it asks the C library for.
_FUNCTION_IR = """
@text{number} = private constant [6 x i8] c"hello\\00"
define i32 @f{number}() uwtable {{
  %length = call i32 @strlen(ptr @text{number}) nobuiltin
  %sum = add i32 %length, {number}
  ret i32 %sum
}}"""
# Alone in its object, a function also has a random size, and calls a random choice of these with strings of its own.
_CALLEES = ("atoi", "atol", "atoll")
_VARIED_IR = """
declare i32 @strlen(ptr)
@text = private constant [6 x i8] c"hello\\00"
{globals}
define i32 @f{number}() uwtable {{
  %slot = alloca i32
  {body}
  %length = call i32 @strlen(ptr @text) nobuiltin
  %sum = add i32 %length, {number}
  ret i32 %sum
}}"""
# sub $40, %rsp; lea text(%rip), the first argument's register; call strlen; add $number, %eax; add $40, %rsp; ret
_BEFORE = bytes.fromhex(f"4883ec28 488d{'0d' if _IS_WINDOWS else '3d'}00000000 e800000000 05")
_AFTER = bytes.fromhex("4883c428 c3")


def cases(work: Path, size: str) -> Iterator[Case]:
    """Yield the rows for one size of input."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    if _IS_WINDOWS:
        for name in "strlen", *_CALLEES:
            llvm.add_symbol(name, ctypes.cast(ctypes.cdll.ucrtbase[name], ctypes.c_void_p).value)
    if size == "small":
        yield _ready_case(1, 0.33)
        yield _writing_case()
        yield _call_case()
    elif size == "usual":
        yield _ready_case(1000, 2)
    elif not _IS_WINDOWS:
        yield _libcrypto_case(work)
        yield _throwing_case(work)


def _machine() -> Any:
    return llvm.Target.from_default_triple().create_target_machine(reloc="pic", codemodel="small")


def _engine() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())


def _written(numbers: list[int]) -> ObjectWriter:
    obj = ObjectWriter(host_target())
    for number in numbers:
        refs = [(7, Ref.ADDRESS, obj.string("hello")), (12, Ref.CALL, "strlen")]
        obj.function(f"f{number}", _BEFORE + number.to_bytes(4, "little") + _AFTER, refs=refs)
    return obj


def _ir(numbers: list[int]) -> str:
    return "declare i32 @strlen(ptr)" + "".join(_FUNCTION_IR.format(number=number) for number in numbers)


def _varied_ir(number: int) -> str:
    rng = random.Random(number)
    callees = rng.sample(_CALLEES, rng.choice([0, 0, 0, 1, 1, 2]))
    texts = [f'@{name}.text = private constant [2 x i8] c"1\\00"\ndeclare i32 @{name}(ptr)' for name in callees]
    body = [f"call i32 @{name}(ptr @{name}.text) nobuiltin" for name in callees]
    body += [f"store volatile i32 {value}, ptr %slot" for value in range(rng.randrange(100))]
    return _VARIED_IR.format(number=number, globals="\n".join(texts), body="\n".join(body))


def _expect(value: object, expected: object) -> None:
    assert value == expected, f"got {value!r}, not {expected!r}"


def _on_new_functions(function_count: int, make: Callable[[list[int]], Any], use: Callable[[Any, str], int]) -> Runner:
    """Time `use`, which loads what `make` gave and calls its last function."""
    ready: list[tuple[Any, str, int]] = []

    def prepare() -> None:
        for _ in range(0 if ready else _STREAK if function_count == 1 else 1):
            numbers = [next(_numbers) for _ in range(function_count)]
            ready.append((make(numbers), f"f{numbers[-1]}", numbers[-1] + len("hello")))

    def work() -> None:
        made, name, expected = ready.pop()
        _expect(use(made, name), expected)

    return Runner(work, prepare=prepare)


def _loading() -> Callable[[Any, str], int]:
    modules = []

    def use(obj: Any, name: str) -> int:
        modules.append(module := load([obj]))
        return int(module.function(name, ctypes.c_int)())

    return use


def _ready_case(function_count: int, target: float) -> Case:
    engine, machine = _engine(), _machine()

    def compiled(numbers: list[int]) -> bytes:
        text = _varied_ir(*numbers) if function_count == 1 else _ir(numbers)
        return bytes(machine.emit_object(llvm.parse_assembly(text)))

    def mcjit(data: bytes, name: str) -> int:
        engine.add_object_file(llvm.ObjectFileRef.from_data(data))
        engine.finalize_object()
        return int(_INT_FUNCTION(engine.get_function_address(name))())

    return Case(
        "`load()` a ready object, and call",
        f"{function_count:,} function{'s' * (function_count > 1)}",
        _on_new_functions(function_count, compiled, _loading()),
        {"llvmlite MCJIT": _on_new_functions(function_count, compiled, mcjit)},
        {"llvmlite MCJIT": target},
        _STREAK if function_count == 1 else 1,
    )


def _writing_case() -> Case:
    engine, loading = _engine(), _loading()

    def mcjit(text: str, name: str) -> int:
        engine.add_module(llvm.parse_assembly(text))
        engine.finalize_object()
        return int(_INT_FUNCTION(engine.get_function_address(name))())

    return Case(
        "Write with the defaults, `load()` and call",
        "1 function",
        _on_new_functions(1, list, lambda numbers, name: loading(_written(numbers), name)),
        {"llvmlite from IR": _on_new_functions(1, _ir, mcjit)},
        {"llvmlite from IR": 2},
        _STREAK,
    )


def _call_case() -> Case:
    module = load([_written([0])])

    def repeating(function: Callable[[], int]) -> Runner:
        def work() -> None:
            for _ in range(_CALLS):
                function()

        return Runner(work, lambda: _expect(function(), len("hello")))

    ours, bare = module.function("f0", ctypes.c_int), _INT_FUNCTION(module.address("f0"))
    peers = {"bare ctypes": repeating(bare)}
    return Case("Call through `module.function`", f"{_CALLS:,} calls", repeating(ours), peers, {"bare ctypes": 0.67})


def _libcrypto_case(work: Path) -> Case:
    source = work / "crypto.o"
    if not source.exists():
        subprocess.run([tool("ld.bfd"), "-r", "--whole-archive", _CRYPTO, "-o", source], check=True)
    # MCJIT has no stand-in for what glibc keeps in its static part.
    llvm.add_symbol("atexit", ctypes.cast(ctypes.CDLL(None).abort, ctypes.c_void_p).value)
    name = "OPENSSL_version_major"

    def ours() -> None:
        with load([source]) as module:
            _expect(module.function(name, ctypes.c_int)(), 3)

    def mcjit() -> None:
        with _engine() as engine:
            engine.add_object_file(str(source))
            engine.finalize_object()
            _expect(_INT_FUNCTION(engine.get_function_address(name))(), 3)

    def orc() -> None:
        with llvm.create_lljit_compiler() as jit:
            builder = llvm.JITLibraryBuilder().add_object_file(str(source)).add_current_process()
            with builder.export_symbol(name).link(jit, "crypto") as tracker:
                _expect(_INT_FUNCTION(tracker[name])(), 3)

    peers = {"llvmlite MCJIT": Runner(mcjit), "llvmlite ORC": Runner(orc)}
    targets = {"llvmlite MCJIT": 3}
    return Case("`load()`, call and close", "all of libcrypto.a, as one object", Runner(ours), peers, targets)


def _throwing_case(work: Path) -> Case:
    """Each side is a process of its own, which waits to be told to throw."""
    source = """extern "C" int run(int count) {
      int caught = 0;
      while (count--) try { throw 1; } catch (int one) { caught += one; }
      return caught;
    }"""
    library = work / "throw.so"
    subprocess.run([tool("g++"), "-shared", "-fPIC", "-xc++", "-", "-o", library], input=source.encode(), check=True)
    _written([0]).write(work / "one.o")

    def process(module_count: int) -> Runner:
        script = f"""import ctypes, sys, objsmith
run, data = ctypes.CDLL({str(library)!r}).run, open({str(work / "one.o")!r}, "rb").read()
modules = [objsmith.load([data]) for _ in range({module_count})]
for _ in sys.stdin: print(run({_CALLS}), flush=True)"""
        child = subprocess.Popen(
            [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        assert child.stdin and child.stdout
        requests, answers = child.stdin, child.stdout
        return Runner(lambda: (requests.write(b"\n"), _expect(int(answers.readline()), _CALLS)))

    peer = "the same with no module"
    name = "Throw in a library, with 100,000 modules open"
    return Case(name, f"{_CALLS:,} exceptions", process(100_000), {peer: process(0)}, {peer: 0.9})


if __name__ == "__main__":
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        for case in (case for size in sys.argv[1:] or ("small", "usual") for case in cases(Path(folder), size)):
            ours, *theirs = measure([case.ours, *case.peers.values()], 1, case.streak)
            for peer, result in zip(case.peers, theirs, strict=True):
                times = f"{ours.seconds * 1e3:.3f} ms; {peer} {result.seconds * 1e3:.3f} ms"
                print(f"{case.work}, {case.input}: {times}; {result.seconds / ours.seconds:.2f}x")
