"""When code is unmapped, and that nothing can call it afterwards."""

import ctypes
import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import CFUNCTYPE, c_int
from pathlib import Path

import pytest

from objsmith import LoadError, link, load
from support.machines import HOST
from support.programs import calling, compiled, constant
from support.tools import ROOT, run

# OBJSMITH_LOAD_SCALE=20 gives the 10,000 cycles and 5,000 live modules that docs/loading.md promises.
SCALE = int(os.environ.get("OBJSMITH_LOAD_SCALE", "1"))


def call(module, name="f"):
    return module.function(name, c_int)()


def held():
    """Return how many descriptors and mappings of modules the process has."""
    return len(os.listdir("/proc/self/fd")), Path("/proc/self/maps").read_text().count("memfd:objsmith")


@pytest.fixture(autouse=True)
def before():
    load([constant(HOST, "f", 0)]).close()  # the first load reserves address space
    gc.collect()
    before = held()
    yield before
    gc.collect()
    assert held() == before


def in_new_process(script):
    prelude = (
        "from ctypes import *; from objsmith import *; from support.programs import *; from support.machines import *"
    )
    return run(sys.executable, "-c", f"{prelude}\n{script}", env={**os.environ, "PYTHONPATH": ROOT / "tests"})


def test_a_callable_keeps_its_module_and_callbacks_alive():
    function = load([calling(HOST, "f", "g")], symbols={"g": CFUNCTYPE(c_int)(lambda: 4)}).function("f", c_int)
    gc.collect()
    assert function() == 4


def test_a_closed_module_raises(before):
    with load([constant(HOST, "f", 1)]) as module:
        function = module.function("f", c_int)
        with pytest.raises(ctypes.ArgumentError) as kept_traceback:
            module.function("f", c_int, c_int)("text")
    assert module.closed and held() == before and kept_traceback
    module.close()
    uses = [function, lambda: module.address("f"), lambda: call(module), module.__enter__]
    uses += [lambda: load([calling(HOST, "g", "f")], modules=[module])]
    uses += [lambda: load([calling(HOST, "g", "f")], symbols={"f": function})]
    for use in uses:
        with pytest.raises(LoadError, match="the module is closed"):
            use()


def test_closing_during_a_call_waits_for_it(before):
    closer = CFUNCTYPE(None)(lambda: module.close())
    module = load([compiled(HOST, "int f(void) { g(); return 5; }")], symbols={"g": closer})
    assert call(module) == 5
    assert held() == before


@pytest.mark.parametrize("way", ["modules", "symbols"])
def test_a_module_outlives_those_that_use_it(way, before):
    first = load([constant(HOST, "g", 3)])
    second = load(
        [calling(HOST, "f", "g")], **{way: [first] if way == "modules" else {"g": first.function("g", c_int)}}
    )
    first.close()
    assert call(second) == 3
    second.close()
    assert held() == before


def test_a_long_chain_of_modules_unloads(before):
    module = load([constant(HOST, "f0", 3)])
    for number in range(1, 400):
        module = load([calling(HOST, f"f{number}", f"f{number - 1}")], modules=[module])
    assert call(module, "f399") == 3
    module.close()
    assert held() == before


def test_a_cycle_through_a_callback_is_collected():
    notes, holder = [], []
    callback = CFUNCTYPE(None)(lambda holder=holder: notes.append(len(holder)))
    holder.append(load([compiled(HOST, "__attribute__((destructor)) void f(void) { g(); }")], symbols={"g": callback}))
    del holder, callback
    gc.collect()
    assert notes == [1]


def test_a_rebuilt_library_is_loaded_afresh(tmp_path):
    for value in (1, 2):
        link([constant(HOST, "g", value)], tmp_path / "libg.so", kind="shared")
        with load([calling(HOST, "f", "g")], libraries=[tmp_path / "libg.so"]) as module:
            assert call(module) == value


def test_cycles_leak_nothing_and_give_fresh_code():
    def cycles(count):
        for value in range(count):
            with load([constant(HOST, "f", value)]) as module:
                assert call(module) == value
        gc.collect()
        return sys.getallocatedblocks()

    settled = cycles(50)
    assert cycles(500 * SCALE) - settled < 400  # caches may still fill, but less than a block a cycle


def test_many_modules_under_a_low_limit_of_descriptors():
    script = f"""
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, ({50 * SCALE}, {50 * SCALE}))
modules = [load([constant(HOST, "f", value)]) for value in range({250 * SCALE})]
assert [module.function("f", c_int)() for module in modules] == list(range({250 * SCALE}))"""
    in_new_process(script)


def test_no_free_descriptor_is_an_error_and_no_leak():
    script = """
import os, resource
del os.memfd_create  # as in conda's Python
import objsmith.loader.linux.host, objsmith.linker.symbols.linker_defined
constant(HOST, "f", 1).to_bytes()
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
try: load([constant(HOST, "f", 1)])
except LoadError as error: print(error)"""
    assert "Too many open files" in in_new_process(script).stdout


def test_threads():
    def work(value):
        with load([calling(HOST, "f", "g")], symbols={"g": CFUNCTYPE(c_int)(lambda: value)}) as module:
            return call(module)

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(120))) == list(range(120))


def test_fork_while_another_thread_loads():
    script = """
import os, threading
kept = load([constant(HOST, "f", 1)])
def churn():
    while True: load([constant(HOST, "f", 0)]).close()
threading.Thread(target=churn, daemon=True).start()
for value in range(15):
    if not (child := os.fork()):
        os._exit(load([constant(HOST, "f", value)]).function("f", c_int)() + kept.function("f", c_int)())
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == value + 1"""
    in_new_process(script)


def test_destructors_run_at_exit_even_if_they_call_python():
    script = """
source = '__attribute__((destructor)) void f(void) { puts("native"); fflush(stdout); }'
native = load([compiled(HOST, source)])
callback = CFUNCTYPE(None)(lambda: print("python", flush=True))
kept = load([compiled(HOST, "__attribute__((destructor)) void f(void) { g(); }")], symbols={"g": callback})"""
    assert in_new_process(script).stdout == "python\nnative\n"
