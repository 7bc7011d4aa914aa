"""What needs a process of its own: exit, fork, locks, and the system's limits."""

import os
import sys
from pathlib import Path

import pytest

from objsmith import link
from support.loading import in_new_process, saved
from support.machines import HOST
from support.programs import constant
from support.tools import need, run

# OBJSMITH_LOAD_SCALE=5 gives the 100,000 open modules that docs/loading.md promises.
SCALE = int(os.environ.get("OBJSMITH_LOAD_SCALE", "1"))
SAY = '__attribute__((destructor)) static void bye(void) { dprintf(1, "%s "); }\n'
CALL_AT_END = "__attribute__((destructor)) void f(void) { hook(); }"


def test_users_end_before_what_they_use_at_exit(route):
    saved("a.o", SAY % "a" + "int a(void) { return 1; }", route)
    saved("b.o", SAY % "b" + "int b(void) { return a(); }", "direct")
    saved("c.o", SAY % "c" + "int c(void) { return b(); }", route)
    script = 'a = load(["a.o"]); b = load(["b.o"], modules=[a]); c = load(["c.o"], modules=[b]); a.close()'
    assert in_new_process(script) == "c b a "


def test_destructors_that_call_python_run_after_its_exit_handlers_and_others_after_python(route):
    saved("native.o", SAY % "native" + "int f(void) { return 1; }", route)
    saved("hooked.o", CALL_AT_END + "int g(void) { return 2; }", route)
    script = """
import atexit, os
atexit.register(lambda: print(hooked.function("g", c_int)(), end=" ", flush=True))
class Owner:
    def __del__(self, write=os.write): write(1, b"%d " % self.function())
owner = Owner()
owner.function = load(["native.o"]).function("f", c_int)
hooked = load(["hooked.o"], symbols={"hook": CFUNCTYPE(None)(lambda: print("python", end=" ", flush=True))})"""
    assert in_new_process(script) == "2 python 1 native "


@pytest.mark.parametrize(
    "passing",
    [
        'base.function("set", None, type(hook))(hook)',
        'base.function("set", None, c_void_p)(hook)',
        'user.function("relay", None, c_void_p)(cast(hook, c_void_p))',
        'user.function("relay_first", None, POINTER(Table))(Table(hook))',
        'user.function("relay_first", None, c_void_p)(byref(Table(hook)))',
    ],
)
def test_a_callback_that_was_passed_as_an_argument_can_be_called_by_a_destructor(passing):
    saved("base.o", "static void (*hook)(void); void set(void (*new)(void)) { hook = new; }" + CALL_AT_END)
    saved("user.o", "void relay(void *new) { set(new); } void relay_first(void **table) { set(*table); }")
    script = """
base, hook = load(["base.o"]), CFUNCTYPE(None)(lambda: print("called"))
user = load(["user.o"], modules=[base])
class Table(Structure): _fields_ = [("hook", type(hook))]
"""
    assert in_new_process(script + passing) == "called\n"


def test_a_destructor_can_call_python_through_a_module_that_was_given_a_callback_later():
    saved("base.o", "static void (*kept)(void); void set(void (*new)(void)) { kept = new; } void g(void) { kept(); }")
    saved("middle.o", "void hook(void) { g(); }")
    saved("user.o", CALL_AT_END)
    script = """
base, hook = load(["base.o"]), CFUNCTYPE(None)(lambda: print("called"))
user = load(["user.o"], modules=[load(["middle.o"], modules=[base])])
base.function("set", None, type(hook))(hook)"""
    assert in_new_process(script) == "called\n"


def test_passing_plain_data_leaves_a_module_usable_by_finalizers():
    saved("f.o", SAY % "native" + "int f(void *data) { return 1; }")
    script = """
import os
class Owner:
    def __del__(self, write=os.write): write(1, b"%d " % self.function(None))
owner = Owner()
owner.function = load(["f.o"]).function("f", c_int, c_void_p)
for data in 5, b"text", c_void_p(5), byref(c_int()), (c_int * 2)(), cast(pointer(c_int()), c_void_p):
    owner.function(data)"""
    assert in_new_process(script) == "1 native "


def test_the_main_threads_thread_local_destructor_can_call_python():
    source = """extern "C" void hook(); struct Guard { int used; ~Guard() { hook(); } };
    extern "C" int f() { thread_local Guard guard; return guard.used++; }"""
    saved("f.o", source, language="c++")
    script = """
with load(["f.o"], symbols={"hook": CFUNCTYPE(None)(lambda: print("ended"))}, libraries=["stdc++"]) as module:
    print(module.function("f", c_int)())"""
    assert in_new_process(script) == "0\nended\n"


def test_a_thread_local_needs_no_python_and_is_destroyed_by_a_native_exit():
    source = """#include <pthread.h>
    struct Guard { int used; ~Guard() { dprintf(1, "%d ", used); } };
    static void *touch(void *n) { thread_local Guard guard; guard.used = (long) n; return 0; }
    extern "C" void f() {
      pthread_t thread;
      pthread_create(&thread, 0, touch, (void *) 1), pthread_join(thread, 0), touch((void *) 2), exit(0);
    }"""
    saved("f.o", source, language="c++")
    assert in_new_process('load(["f.o"], libraries=["stdc++"]).function("f", None, python_api=True)()') == "1 2 "


def test_a_module_that_ends_before_python_refuses_later_calls(route):
    saved("base.o", CALL_AT_END + "int g(void) { return 2; }", route)
    saved("user.o", "int h(void) { return g(); }")
    script = """
import objsmith, os
class Owner:
    def __del__(self, write=os.write, LoadError=objsmith.LoadError):
        try: self.function()
        except LoadError: write(1, b"refused")
owner = Owner()
hook = CFUNCTYPE(None)(eval("lambda: print('ended', end=' ', flush=True)", {}))
owner.function = load(["user.o"], modules=[load(["base.o"], symbols={"hook": hook})]).function("h", c_int)"""
    assert in_new_process(script) == "ended refused"


@pytest.mark.parametrize("is_closed", [False, True])
def test_no_destructor_runs_under_a_daemon_threads_call(is_closed):
    saved("base.o", CALL_AT_END + "extern volatile long turns; void turn(void) { turns = 1; }" + SAY % "base")
    saved("user.o", "void spin(void) { for (;;) turn(); }" + SAY % "user")
    script = f"""
import threading, time
turns = c_long()
base = load(["base.o"], symbols={{"turns": pointer(turns), "hook": CFUNCTYPE(None)(print)}})
idle, user = (load(["user.o"], modules=[base]) for _ in range(2))
threading.Thread(target=user.function("spin", None), daemon=True).start()
while not turns: time.sleep(0.001)
if {is_closed}: user.close()"""
    assert in_new_process(script) == "user "


def test_no_exit_handler_or_static_destructor_runs_under_a_daemon_threads_call(route):
    source = """extern "C" long turns; static struct Global { ~Global() { dprintf(1, "static "); } } global;
    static int registered = atexit([] { dprintf(1, "handler "); });
    extern "C" void spin() { for (;;) *(volatile long *) &turns = 1; }"""
    saved("f.o", source, route, "-fPIC -fno-exceptions", "c++")
    script = """
import threading, time
turns = c_long()
idle, busy = (load(["f.o"], symbols={"turns": pointer(turns)}) for _ in range(2))
threading.Thread(target=busy.function("spin", None), daemon=True).start()
while not turns: time.sleep(0.001)"""
    assert in_new_process(script) == "handler static "


def test_modules_that_are_kept_do_not_keep_pythons_files_from_being_flushed():
    saved("plain.o", "void f(void) { hook(); signal(10, 1); }")
    saved("ending.o", CALL_AT_END)
    script = """
file = open("out.txt", "w")
file.write("flushed")
for name in "plain.o", "ending.o":
    module = load([name], symbols={"hook": CFUNCTYPE(None)(lambda: None)})
    CFUNCTYPE(None)(module.address("f"))()
    if name == "plain.o": module.close(), load([name], symbols={"hook": CFUNCTYPE(None)(lambda: None)}).address("f")"""
    in_new_process(script)
    assert Path("out.txt").read_text() == "flushed"


def test_exit_while_threads_run_in_modules(route):
    saved("spin.o", "extern volatile long turns; void spin(void) { for (;;) turns++; }" + SAY % "bye", route)
    script = """
import atexit, threading, time
atexit.register(time.sleep, 0.05)
for make in (lambda m: m.function("spin", None), lambda m: CFUNCTYPE(None)(m.address("spin"))):
    turns = (c_long * 100_000)()  # large enough to be unmapped when it is freed
    threading.Thread(target=make(load(["spin.o"], symbols={"turns": turns})), daemon=True).start()
    while not turns[0]: time.sleep(0.001)"""
    assert in_new_process(script) == "bye "  # a call through a bare address cannot be seen


@pytest.mark.parametrize("when", ["constructor", "destructor"])
def test_callbacks_do_not_deadlock_with_the_dynamic_linker(when, route):
    link([constant(HOST, "other", 2)], "other.so", kind="shared")
    saved("f.o", f"__attribute__(({when})) static void f(void) {{ hook(); }}", route)
    script = """
import threading
def hook():
    thread = threading.Thread(target=lambda: print(CDLL("./other.so").other()))
    thread.start(), thread.join()
load(["f.o"], symbols={"hook": CFUNCTYPE(None)(hook)}).close()"""
    assert in_new_process(script) == "2\n"


def test_an_interrupt_at_any_moment_of_a_load_or_close_does_no_damage():
    saved("f.o", "int count; __attribute__((destructor)) void end(void) { count = 0; } int f(void) { return ++count; }")
    script = """
import objsmith.loader.arena, sys
objsmith.loader.arena._PATIENCE = 0  # an interrupt may leave an arena locked
data, kept, sys.unraisablehook = open("f.o", "rb").read(), [], lambda _: None
def interrupt(frame, event, argument):
    global countdown
    countdown -= event in ("call", "c_return")  # where Python handles signals
    if not countdown: raise KeyboardInterrupt
for moment in range(1, 900, 3):
    kept.append(load([data]))
    countdown = moment
    try:
        sys.setprofile(interrupt)
        load([data]).close()
        sys.setprofile(None)
    except KeyboardInterrupt: pass
print({module.function("f", c_int)() for module in kept}, countdown > 0)"""
    assert in_new_process(script) == "{1} True\n"


def test_fork_while_another_thread_loads(route):
    saved("f.o", "static int count; int f(void) { return ++count; }", route)
    script = """
import os, threading, warnings
warnings.simplefilter("ignore")
kept = load(["f.o"]).function("f", c_int)
def churn():
    while True: load(["f.o"]).close()
threading.Thread(target=churn, daemon=True).start()
for value in range(1, 6):
    if not (child := os.fork()):
        os._exit(10 * load(["f.o"]).function("f", c_int)() + kept())
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 10 + value
    assert kept() == value"""
    in_new_process(script)


def test_very_many_modules_need_few_mappings_and_descriptors():
    saved("f.o", 'static int count; int f(void) { return count += strlen(getenv("PATH") ? "1" : "22"); }')
    script = f"""
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
data, maps = open("f.o", "rb").read(), lambda: len(open("/proc/self/maps").readlines())
before = maps()
modules = [load([data]) for _ in range({20_000 * SCALE})]
for module in modules[::2]: module.close()
print({{module.function("f", c_int)() for module in modules[1::2]}}, maps() - before < {40 * SCALE})"""
    assert in_new_process(script) == "{1} True\n"


def test_full_address_space_is_used_again():
    saved("big.o", "char zeros[5 << 20]; int f(void) { return zeros[4 << 20]++ + zeros[0]++; }")
    script = """
addresses = set()
for _ in range(40):
    with load(["big.o"]) as module:
        assert module.function("f", c_int)() == 0
        addresses.add(module.address("zeros"))
print(len(addresses))"""
    assert in_new_process(script) == "3\n"


def test_many_linked_modules_under_a_low_limit_of_descriptors():
    saved("f.o", "static int count; int f(void) { return ++count; }", "linked")
    script = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (50, 50))
modules = [load(["f.o"]) for _ in range(100)]
print({module.function("f", c_int)() for module in modules})"""
    assert in_new_process(script) == "{1}\n"


def test_no_free_descriptor_is_an_error():
    saved("f.o", "int f(void) { return 1; }", "linked")
    script = """
import objsmith, os, resource
vars(os).pop("memfd_create", None)  # as in conda's Python
load([data := open("f.o", "rb").read()]).close()
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
try: load([data])
except objsmith.LoadError as error: print(error)"""
    assert "needs a free file descriptor" in in_new_process(script)


def test_running_out_of_mappings_names_the_limit(route):
    if int(Path("/proc/sys/vm/max_map_count").read_text()) > 2_000_000:
        pytest.skip("this system's limit is too high to reach")
    saved("f.o", "char zeros[10 << 20]; int f(void) { return 1; }", route)
    script = """
import mmap, objsmith
modules = [load(["f.o"])]
room = int(open("/proc/sys/vm/max_map_count").read()) - len(open("/proc/self/maps").readlines())
filler = [mmap.mmap(-1, 1) for _ in range(room - 60)]  # shared mappings, which never merge
try:
    while len(modules) < 100: modules.append(load(["f.o"]))
except objsmith.LoadError as error:
    filler.clear()
    print(error, load(["f.o"]).function("f", c_int)())"""
    assert "vm.max_map_count" in in_new_process(script)


def test_no_c_library_on_disk_is_needed(route):
    if run(need("unshare", "util-linux"), "-rm", "true", status=None).returncode:
        pytest.skip("this kernel gives no private mount namespace")
    saved("f.o", 'static void bye(void) { puts("bye"); } int f(void) { return atexit(bye); }', route)
    script = """
import os, objsmith.loader.linux.linked_route, ctypes
folders = {os.path.dirname(line.split()[-1]) for line in open("/proc/self/maps") if "/libc.so" in line}
assert folders and not any(ctypes.CDLL(None).mount(b"none", name.encode(), b"tmpfs", 0, None) for name in folders)
with objsmith.load(["f.o"]) as module: module.function("f", ctypes.c_int)()"""
    assert run("unshare", "-rm", sys.executable, "-c", script).stdout == "bye\n"


@pytest.mark.parametrize("seed", [1, 2])
def test_stress(seed):
    source = """int event(int), identity; static int state;
    __attribute__((constructor)) static void start(void) { state = 1; }
    __attribute__((destructor)) static void end(void) { if (state != 1 || NEXT() < 0) abort(); state = 2; event(1); }
    int SELF(void) { event(0); int below = NEXT(); if (state != 1) abort(); return below + 1; }
    int apply(int (*function)(void)) { return function(); }"""
    for route in ("direct", "linked"):
        saved(f"{route}.o", source.replace("SELF", "depth").replace("NEXT", "next"), route)
    printed = in_new_process(
        f"import runpy; runpy.run_path({str(Path(__file__).with_name('stress.py'))!r})['main']({seed})"
    )
    loaded, ended = printed.count("+"), printed.count("-")
    assert loaded == ended > 200
