"""When destructors run and code is freed, and that nothing can call it afterwards."""

import ctypes
import gc
import os
import threading
import time
import weakref
from ctypes import CFUNCTYPE, c_int, c_void_p

import pytest

from objsmith import LoadError, ObjsmithError, link, load
from support.loading import Note, by_route, call, mappings, permissions, saved
from support.machines import HOST, X86
from support.programs import calling, compiled, constant

BYE = "void note(int); __attribute__((destructor)) static void bye(void) { note(%d); }\n"
Hook = CFUNCTYPE(None)


def noting(notes, number, source="", route="direct", **options):
    """Load a module whose destructor adds a number to `notes`."""
    symbols = {"note": Note(notes.append), **options.pop("symbols", {})}
    return load(by_route(route, compiled(HOST, BYE % number + source)), symbols=symbols, **options)


def has_code(address):
    """Tell whether there is code at an address: freed code is unmapped, or reads as zeros."""
    return permissions(address) == "r-x" and any(ctypes.string_at(address, 4))


def address_of(function):
    return c_void_p.from_address(ctypes.addressof(function)).value


def test_a_callable_keeps_its_module_and_callbacks_alive(route):
    inputs = by_route(route, calling(HOST, "f", "g"))
    function = load(inputs, symbols={"g": CFUNCTYPE(c_int)(lambda: 4)}).function("f", c_int)
    gc.collect()
    assert function() == 4
    address = address_of(function)
    del function
    assert not has_code(address)


def test_a_closed_module_raises(route):
    notes = []
    with noting(notes, 1, "int f(void) { return 1; }", route) as module:
        function = module.function("f", c_int)
        mistakes = [lambda: module.function("f", int), lambda: module.address("g")]
        mistakes += [lambda: load([calling(HOST, "g", "nowhere")], modules=[module])]
        mistakes += [lambda: module.function("f", c_int, c_int)("text")]
        kept_tracebacks = []
        for mistake in mistakes:
            with pytest.raises((ObjsmithError, ctypes.ArgumentError)) as caught:
                mistake()
            kept_tracebacks.append(caught)
    assert module.closed and notes == [1]
    module.close()
    uses = [function, lambda: module.address("f"), lambda: call(module), module.__enter__]
    uses += [lambda: load([calling(HOST, "g", "f")], modules=[module])]
    uses += [lambda: load([calling(HOST, "g", "f")], symbols={"f": function})]
    for use in uses:
        with pytest.raises(LoadError, match="the module is closed"):
            use()
    assert notes == [1]


def test_closing_during_a_call_waits_for_it(route):
    notes = []
    source = "int f(void) { hook(); note(0); return 5; }"
    module = noting(notes, 1, source, route, symbols={"hook": Hook(lambda: module.close())})
    function = module.function("f", c_int)
    assert function() == 5 and notes == [0, 1]


@pytest.mark.parametrize("caller", ["module", "C library", "structure"])
def test_closing_during_a_call_through_the_address_waits_for_it(caller, route):
    notes = []
    source = "int f(void) { hook(); note(0); return 5; }"
    module = noting(notes, 1, source, route, symbols={"hook": Hook(lambda: module.close())})
    if caller == "module":
        outer = load([compiled(HOST, "int apply(int (*f)(void)) { return f() + 1; }")])
        assert outer.function("apply", c_int, c_void_p)(module.function("f", c_int)) == 6
    elif caller == "C library":
        ctypes.CDLL(None).qsort((c_int * 2)(), ctypes.c_size_t(2), ctypes.c_size_t(4), module.function("f", c_int))
    else:
        function = module.function("f", c_int)
        table = (CFUNCTYPE(c_int) * 1)(function)
        assert table[0]() == 5
        del function, table
    assert notes == [0, 1]


def test_a_table_of_callables_does_not_delay_the_destructors(monkeypatch):
    # With another thread, any tuple may be the arguments of its call, and a parallel test run has one.
    monkeypatch.setattr("sys._current_frames", lambda: {0: None})
    notes = []
    with noting(notes, 1, "void f(void) {}") as module:
        function = module.function("f", None)
        table = [("f", function), ("alias", function)]
    assert notes == [1] and table


def test_a_structure_keeps_the_callable_that_it_was_given(route):
    table = (CFUNCTYPE(c_int) * 1)(load(by_route(route, constant(HOST, "f", 9))).function("f", c_int))
    gc.collect()
    assert table[0]() == 9


def test_an_address_keeps_its_module_until_it_is_closed(route):
    module = load(by_route(route, constant(HOST, "f", 8)))
    address, module = module.address("f"), weakref.ref(module)
    gc.collect()
    assert CFUNCTYPE(c_int)(address)() == 8
    module().close()
    assert not has_code(address) and module() is None


def test_a_cast_of_a_callable_keeps_its_module_until_it_is_closed(route):
    module = load(by_route(route, constant(HOST, "f", 8)))
    address, module = ctypes.cast(module.function("f", c_int), c_void_p).value, weakref.ref(module)
    gc.collect()
    assert CFUNCTYPE(c_int)(address)() == 8
    module().close()
    gc.collect()
    assert not has_code(address) and module() is None


@pytest.mark.parametrize("way", ["modules", "callable", "address"])
def test_a_module_outlives_those_that_use_it(way, route):
    notes = []
    first = noting(notes, 1, "int g(void) { return 3; }", route)
    value = first.function("g", c_int) if way == "callable" else first.address("g")
    options = {"modules": [first]} if way == "modules" else {"symbols": {"g": value}}
    second = noting(notes, 2, "int f(void) { return g(); }", route, **options)
    del options
    first.close()
    assert call(second) == 3 and not notes
    second.close()
    assert notes == [2, 1]


def test_a_long_chain_of_modules_unloads():
    notes = []
    module = noting(notes, 1, "int f0(void) { return 3; }")
    for number in range(1, 1500):
        module = load([calling(HOST, f"f{number}", f"f{number - 1}")], modules=[module])
    assert call(module, "f1499") == 3 and not notes
    module.close()
    assert notes == [1]


def test_a_cycle_of_modules_and_callbacks_is_collected_in_order(route):
    notes, holder = [], []
    callback = Note(lambda number, holder=holder: notes.append(number))
    holder.append(load([compiled(HOST, BYE % 1 + "void g(void) {}")], symbols={"note": callback}))
    user = compiled(HOST, BYE % 2 + "__attribute__((destructor)) void f(void) { g(); }")
    holder.append(load(by_route(route, user), symbols={"note": callback}, modules=holder))
    del holder, callback
    gc.collect()
    assert notes == [2, 1]


def test_a_destructor_may_close_and_load_modules(route):
    notes = []
    second = noting(notes, 2, route=route)

    def hook():
        second.close()
        gc.collect()
        notes.append(call(load([constant(HOST, "f", 3)])))

    source = "__attribute__((destructor)) void f(void) { hook(); }"
    load(by_route(route, compiled(HOST, source)), symbols={"hook": Hook(hook)}).close()
    assert notes == [2, 3]


def test_exit_handlers_run_on_close(route):
    notes = []
    source = "static void later(void) { note(2); } int f(void) { return atexit(later); }"
    with noting(notes, 1, source, route) as module:
        assert call(module) == 0 and not notes
    assert notes == [1, 2]


THREADED = """#include <pthread.h>
extern volatile int shared[2];
static void *spin(void *unused) { while (!shared[0]) {} shared[1] = 7; return 0; }
int f(void) { pthread_t thread; return pthread_create(&thread, 0, spin, 0) || pthread_detach(thread); }"""


@pytest.mark.parametrize("way", ["call", "no PLT", "pointer"])
def test_code_that_started_a_thread_is_kept_and_other_code_is_not(way, route):
    shared, source = (c_int * 2)(), THREADED
    if way == "pointer":
        source = source.replace("return pthread_create", "typeof(pthread_create) *start = pthread_create; return start")
    obj = compiled(HOST, source, "-fPIC -fno-plt" if way == "no PLT" else "-fPIC")
    idle, busy = (load(by_route(route, obj), symbols={"shared": shared}) for _ in range(2))
    addresses = idle.address("f"), busy.address("f")
    assert call(busy) == 0
    idle.close(), busy.close()
    assert [*map(has_code, addresses)] == [way == "pointer" or (way == "no PLT" and HOST is not X86), True]
    shared[0] = 1
    while shared[1] != 7:
        time.sleep(0.001)


def test_a_thread_local_destructor_delays_its_module_and_those_that_it_uses():
    notes = []
    base = noting(notes, 1, "void finish(void) { note(0); }")
    source = """extern "C" void finish(); struct Guard { int used; ~Guard() { finish(); } };
    extern "C" int f() { thread_local Guard guard; return guard.used++; }"""
    user = load([compiled(HOST, source, language="c++")], modules=[base], libraries=["stdc++"])
    step = threading.Barrier(2)
    thread = threading.Thread(target=lambda: (call(user), step.wait(), step.wait()))
    thread.start()
    step.wait()
    user.close(), base.close()
    assert not notes
    step.wait()
    thread.join()
    deadline = time.monotonic() + 10
    while len(notes) < 2 and time.monotonic() < deadline:
        load([constant(HOST, "f", 0)]).close()  # each close looks again
    assert notes == [0, 1]


@pytest.mark.parametrize("holder", ["nobody", "module", "ctypes"])
def test_a_rebuilt_library_is_loaded_afresh(holder, route):
    kept = []
    for value in (1, 2, 3):
        link([constant(HOST, "g", value)], "libg.so", kind="shared", soname="libg.so")
        module = load(by_route(route, calling(HOST, "f", "g")), libraries=["./libg.so"])
        assert call(module) == value
        kept.append({"nobody": None, "module": module, "ctypes": ctypes.CDLL(os.path.abspath("libg.so"))}[holder])
    if holder == "module":
        assert [*map(call, kept)] == [1, 2, 3]


def test_a_reinstalled_library_gives_its_new_code_unless_the_process_had_it_first(monkeypatch):
    monkeypatch.setattr("objsmith.loader.linux.libraries._is_installed", lambda path: True)
    modules = []
    for value in (1, 2):
        for name in "ours", "theirs":
            link([constant(HOST, "g", value)], f"lib{name}.so", kind="shared", soname=f"lib{name}.so")
            if name == "theirs":
                ctypes.CDLL(os.path.abspath("libtheirs.so"))
            modules.append(load([calling(HOST, "f", "g")], libraries=[name], library_paths=["."]))
    assert [*map(call, modules)] == [1, 1, 2, 1]


def test_a_rebuilt_library_gives_its_new_thread_locals():
    user, kept = compiled(HOST, "extern __thread int value; int f(void) { return value; }"), []
    for value in (1, 2):
        link([compiled(HOST, f"__thread int value = {value};")], "libv.so", kind="shared", soname="libv.so")
        kept.append(load([user], libraries=["./libv.so"]))
    assert [*map(call, kept)] == [1, 2]


def test_a_library_that_was_overwritten_in_place_is_refused():
    link([constant(HOST, "g", 1)], "libg.so", kind="shared")
    with load([calling(HOST, "f", "g")], libraries=["./libg.so"]):
        with open("libg.so", "ab") as file:
            file.write(b"more")
        with pytest.raises(LoadError, match=r"libg\.so: the file has changed"):
            load([calling(HOST, "f", "g")], libraries=["./libg.so"])
    load([calling(HOST, "f", "g")], libraries=["./libg.so"]).close()


def test_a_rebuilt_dependency_of_a_library_is_refused_while_the_old_one_is_in_use():
    link([constant(HOST, "h", 1)], "libinner.so", kind="shared", soname="libinner.so")
    link([calling(HOST, "g", "h"), "libinner.so"], "libouter.so", kind="shared", rpath=["$ORIGIN"])
    first = load([user := calling(HOST, "f", "g")], libraries=["./libouter.so"])
    link([constant(HOST, "h", 2), constant(HOST, "more", 0)], "libinner.so", kind="shared", soname="libinner.so")
    with pytest.raises(LoadError, match=r"libinner\.so: the file has changed"):
        load([user], libraries=["./libouter.so"])
    first.close()
    assert call(load([user], libraries=["./libouter.so"])) == 2


def test_a_rebuilt_dependency_is_refused_if_ctypes_has_the_old_one():
    link([constant(HOST, "h", 1)], "libheld.so", kind="shared", soname="libheld.so")
    link([calling(HOST, "g", "h"), "libheld.so"], "libtop.so", kind="shared", rpath=["$ORIGIN"])
    assert ctypes.CDLL(os.path.abspath("libheld.so")).h() == 1
    link([constant(HOST, "h", 2)], "libheld.so", kind="shared", soname="libheld.so")
    with pytest.raises(LoadError, match=r"libheld\.so: the file has changed"):
        load([calling(HOST, "f", "g")], libraries=["./libtop.so"])


def test_a_library_that_may_have_started_a_thread_is_not_unloaded():
    source = THREADED.replace("extern ", "").replace("int f(", "int g(")
    link([compiled(HOST, source)], "libpool.so", kind="shared", soname="libpool.so")
    link([calling(HOST, "h", "g"), "libpool.so"], "libuser.so", kind="shared", rpath=["$ORIGIN"])
    with load(
        [compiled(HOST, "extern int shared[]; int *f(void) { h(); return shared; }")], libraries=["./libuser.so"]
    ) as module:
        shared = module.function("f", ctypes.POINTER(c_int))()
    shared[0] = 1
    while shared[1] != 7:
        time.sleep(0.001)


@pytest.mark.parametrize("result", [CFUNCTYPE(c_int), c_void_p, ctypes.POINTER(c_int)])
def test_a_pointer_that_a_module_returns_keeps_it(result):
    source = "static int six(void) { return 6; } void *f(void) { return six; }"
    six = load([compiled(HOST, source)]).function("f", result)()
    gc.collect()
    assert ctypes.cast(six, CFUNCTYPE(c_int))() == 6


def test_cycles_leak_nothing_and_give_fresh_code(route, allocated_blocks):
    data = saved("f.o", 'static int count; const char *text = "x"; int f(void) { return ++count; }', route)

    def cycles(count):
        for _ in range(count):
            with load([data]) as module:
                assert call(module) == 1
        blocks = allocated_blocks()
        with open("/proc/self/statm") as file:
            resident = int(file.read().split()[1])
        return blocks, resident, len(mappings()), len(os.listdir("/proc/self/fd"))

    count = 4000 if route == "direct" else 150
    before, after = cycles(100), cycles(count)
    blocks, pages, maps, descriptors = (new - old for old, new in zip(before, after, strict=True))
    # Caches may still fill, and one more arena may be needed.
    assert blocks < 140 and pages < 140 and maps < 12 and descriptors < 2
