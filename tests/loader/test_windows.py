"""`load()` under Windows. test_other_hosts.py runs this file in wine's Python, on objects that clang makes first."""

import ctypes
import gc
import os
import random
import subprocess
import sys
from ctypes import CFUNCTYPE, c_char_p, c_double, c_int, c_longlong, c_void_p
from pathlib import Path

import pytest

from objsmith import WINDOWS_X86_64, X86_64, LoadError, ObjectWriter, ObjsmithError, Ref, archive, link, load
from support.loading import TRIPLES, Note, call, windows_object
from support.tools import ROOT, need_module, run


def compiled(name, flavour="msvc"):
    if folder := os.environ.get("OBJSMITH_TEST_OBJECTS"):
        return Path(folder, f"{name}-{flavour}.obj").read_bytes()
    return windows_object(name, flavour)


def written(name, code, *refs):
    obj = ObjectWriter(WINDOWS_X86_64)
    obj.function(name, bytes.fromhex(code), refs=refs)
    return obj


def constant(name, value):
    return written(name, f"b8{value:02x}000000 c3")


def calling(name, callee):
    return written(name, "e900000000", (1, Ref.CALL, callee))


def test_names_resolve_in_order():
    link([constant("abs", 3)], "mine.dll", kind="shared")
    sources = {
        "symbols": {"abs": CFUNCTYPE(c_int)(lambda: 1)},
        "modules": [load([constant("abs", 2)])],
        "libraries": ["mine"],
    }
    for expected in (1, 2, 3, 4):
        with load([calling("f", "abs")], library_paths=["."], **sources) as module:
            assert module.function("f", c_int, c_int)(-4) == expected
        sources = dict(list(sources.items())[1:])
    os.remove("mine.dll")  # nothing has it open any more


@pytest.mark.parametrize("flavour", TRIPLES)
def test_the_c_library_and_compiler_helpers(flavour):
    module = load([compiled("library", flavour)])
    assert module.names == ["pick", "process", "ratio", "root", "show"]
    assert call(module, "process") == os.getpid()
    assert module.function("root", c_double, c_double)(8) == 2
    assert module.function("ratio", c_double, c_double)(3) == 2
    assert module.function("show", c_char_p, c_longlong)(1 << 30) == b"%d" % (1 << 34)
    assert [*map(module.function("pick", c_int, c_int), (1, 2, 4, 5))] == [1, 7, 9, -1]


def test_pythons_api_and_variables_at_any_distance():
    obj, variable = calling("f", "PyNumber_Long"), c_int()
    obj.function("where", bytes.fromhex("488b0500000000 c3"), refs=[(3, Ref.GOT, "variable")])
    obj.function("secret", b"\xc3", visibility="hidden")
    module = load([obj], symbols={"variable": ctypes.pointer(variable)}.get)
    assert module.function("f", ctypes.py_object, ctypes.py_object, python_api=True)("12") == 12
    assert module.function("where", c_void_p)() == ctypes.addressof(variable) and module.names == ["f", "where"]
    with pytest.raises(LoadError, match=r"(?s)cannot reach 'variable'.*Ref\.GOT"):
        load(
            [written("f", "8b0500000000 c3", (2, Ref.ADDRESS, "variable"))],
            symbols={"variable": ctypes.pointer(variable)},
        )


@pytest.mark.parametrize("flavour", TRIPLES)
def test_a_module_outlives_its_users_and_then_runs_its_destructors(flavour):
    notes = []
    base = load([compiled("lifetime", flavour)], symbols={"note": Note(notes.append)})
    function = load([compiled("user", flavour)], modules=[base]).function("f", c_int)
    base.close()
    gc.collect()
    assert function() == 12 and notes == [1, 2]
    del function
    assert sorted(notes) == [1, 2, 3, 4]


def test_destructors_run_at_exit():
    Path("f.obj").write_bytes(compiled("lifetime"))
    script = """import ctypes, objsmith
module = objsmith.load(['f.obj'], symbols={'note': ctypes.CFUNCTYPE(None, ctypes.c_int)(print)})"""
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "src")}
    done = run(sys.executable, "-c", script, stdin=subprocess.DEVNULL, env=environment)
    assert sorted(done.stdout.split()) == ["1", "2", "3", "4"]


def test_stack_walks_pass_through_many_modules():
    # sub $88, %rsp; call outer; nop; add $88, %rsp; ret
    entry = written("f", "4883ec58 e800000000 90 4883c458 c3", (5, Ref.CALL, "outer")).to_bytes()
    modules = [load([entry, compiled("walk")]) for _ in range(400)]
    for module in modules[::2]:
        module.close()
    for module in modules[1::66]:
        frames = (c_void_p * 9)()
        assert module.function("f", c_int, c_void_p)(frames) > 5
        distances = [frame - module.address(name) for frame, name in zip(frames, ("inner", "outer", "f"), strict=False)]
        assert all(0 < distance < 64 for distance in distances) and distances[2] == 9


@pytest.mark.parametrize("flavour", TRIPLES)
def test_weak_common_grouped_and_repeated_definitions(flavour):
    assert call(load([compiled("weak", flavour)])) == 21
    assert call(load([compiled("weak", flavour), compiled("strong", flavour)])) == 322


def test_archives_and_import_libraries():
    link([constant("inner", 6)], "inner.dll", kind="shared", import_library="imports.lib")
    archive([calling("middle", "inner"), calling("unused", "nowhere")], "middle.lib")
    with load([calling("f", "middle"), "middle.lib"], libraries=["imports"], library_paths=["."]) as module:
        assert call(module) == 6
    module = load([calling("f", "CharUpperA")], libraries=["user32"])
    assert module.function("f", c_int, c_void_p)(ord("a")) == ord("A")


def test_llvmlites_default_is_refused_and_the_remedy_works():
    llvm = need_module("llvmlite.binding")
    llvm.initialize_native_target(), llvm.initialize_native_asmprinter()
    text = "define double @f(double %x) { %y = fmul double %x, 1.5\n ret double %y }"

    def emitted(**options):
        return llvm.Target.from_default_triple().create_target_machine(**options).emit_object(llvm.parse_assembly(text))

    for elf in emitted(), ObjectWriter(X86_64):
        with pytest.raises(LoadError, match=r'(?s)is ELF.*codemodel="small"'):
            load([elf])
    assert load([emitted(codemodel="small")]).function("f", c_double, c_double)(2) == 3


def test_what_cannot_be_loaded():
    with pytest.raises(LoadError, match=r"(?s)undefined symbol: nowhere.*<input 1>.*symbols="):
        load([calling("f", "nowhere")])
    with pytest.raises(LoadError, match="thread-local"):
        load([compiled("thread_local")])
    with pytest.raises(ObjsmithError, match="duplicate"):
        load([constant("f", 1), constant("f", 2)])
    with pytest.raises(ObjsmithError, match="cannot find the library 'absent'"):
        load([constant("f", 1)], libraries=["absent"])


def test_damaged_objects_are_refused_or_leave_other_modules_whole():
    data, rng, neighbours, refusals = compiled("walk"), random.Random(1), [], 0
    for _ in range(400):
        neighbours.append(load([constant("f", 4)]))
        damaged = bytearray(data)
        damaged[rng.randrange(len(data))] = rng.choice([0, 1, 2, 0x7F, 0x80, 0xFF])
        try:
            load([bytes(damaged[: rng.choice([None] * 9 + [rng.randrange(len(data))])])])
        except ObjsmithError:
            refusals += 1
    assert {*map(call, neighbours)} == {4} and 20 < refusals < 380


def test_full_address_space_is_used_again():
    obj = written("f", "ff0500000000 8b0500000000 c3", (2, Ref.ADDRESS, "zeros"), (8, Ref.ADDRESS, "zeros"))
    obj.zeros("zeros", 20 << 20)
    addresses = set()
    for _ in range(20):
        with load([obj]) as module:
            assert call(module) == 1
            addresses.add(module.address("zeros"))
    assert len(addresses) < 4
