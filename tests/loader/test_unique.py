"""`STB_GNU_UNIQUE` variables, judged by what `dlopen` does with the same objects as shared libraries."""

import ctypes
import json
import os
import random
import sys
from ctypes import c_int
from itertools import count
from pathlib import Path

import pytest

from objsmith import LoadError, link, load
from objsmith.loader.linux.unique_table import can_withdraw
from support.loading import PYTHON, Note, call, in_new_process, mappings, saved
from support.machines import HOST
from support.programs import calling
from support.tools import run

BYE = 'extern "C" void note(int); __attribute__((destructor)) static void bye() { note(%d); }'
_numbers = count()


@pytest.fixture
def name():
    """A variable's name that is new to the process."""
    return f"variable{next(_numbers)}"


def counting(name, storage="static"):
    """Return C++ in which `f` counts, in the one variable of an inline function."""
    return f'inline int &{name}() {{ {storage} int n; return n; }} extern "C" int f() {{ return ++{name}(); }}'


def cxx(source, route="direct", options="-fPIC"):
    return saved(f"{next(_numbers)}.o", source, route, options, language="c++")


def library(source, *flags, options="-fPIC"):
    path = os.path.abspath(f"lib{next(_numbers)}.so")
    run(HOST.tool("g++"), "-shared", cxx(source, options=options), *flags, "-o", path)
    return path


def noting(notes, number, source, route="direct", **options):
    return load([cxx(source + BYE % number, route)], symbols={"note": Note(notes.append)}, **options)


# Each step opens one file, calls one function, or closes one module. A child process plays each list of steps.
PLAYER = """
import json, os, threading
def play(steps, as_modules):
    opened = {}
    for action, key, what in steps:
        if action == "close":
            if as_modules: opened.pop(key).close()
        elif action == "call":
            code = opened[key]
            function = code[what[0]] if isinstance(code, CDLL) else code.function(what[0], c_int)
            thread = threading.Thread(target=lambda: print(function(), end=" "))
            (thread.start(), thread.join()) if what[1] else thread.run()
        elif action == "module" and as_modules: opened[key] = load([what + ".o"], libraries=["stdc++"])
        else: opened[key] = CDLL(f"./{key}.so", os.RTLD_DEEPBIND if action == "deep" else 0)
    print(flush=True)
faulthandler.cancel_dump_traceback_later()  # a child would wait for its thread
load(["warm.o"], libraries=["stdc++"])  # so that each child need not import the linker
for steps in json.load(open("steps.json")):
    for as_modules in False, True:
        if not (child := os.fork()): play(steps, as_modules), os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
"""
VARIABLES = {
    "a": "inline int &a_() { static int n; return n; }",
    "b": "inline int plain = 10; static int &b_() { return plain; }",
    "c": "template <class T> struct S { static T n; }; template <class T> T S<T>::n = 20;"
    "static int &c_() { return S<int>::n; }",
    "d": "inline int &d_() { static int n = 30 + (rand() < 0); return n; }",
    "e": "inline int &e_() { thread_local int n = 40; return n; }",
    "g": "inline thread_local int local = 50 + (rand() < 0); static int &g_() { return local; }",
}


def random_steps(rng, variables_of_file):
    """Return steps in which no module is closed while it may be the last to have some variable."""
    steps, opened = [], {}
    for key in range(rng.randint(2, 6)):
        file, action = rng.choice(list(variables_of_file)), rng.choice(["module", "module", "module", "open", "deep"])
        steps.append((action, key, file))
        opened[key] = file, action
        for _ in range(rng.randint(0, 5)):
            user = rng.choice(list(opened))
            steps.append(("call", user, (rng.choice(variables_of_file[opened[user][0]]), rng.random() < 0.2)))
        leaver = rng.choice(list(opened))
        others = {name for key, (file, _) in opened.items() if key != leaver for name in variables_of_file[file]}
        if opened[leaver][1] == "module" and others >= {*variables_of_file[opened[leaver][0]]} and rng.random() < 0.7:
            steps.append(("close", leaver, None))
            del opened[leaver]
    return steps + [("call", key, (name, False)) for key in opened for name in variables_of_file[opened[key][0]]]


def test_random_orders_of_modules_and_libraries_agree_with_dlopen():
    rng = random.Random(int(os.environ.get("OBJSMITH_SEED", "1")))
    variables_of_file = {
        f"file{number}": names for number, names in enumerate(["abcd", "ad", "bc", "abcd", "ae", "deg"])
    }
    for number, (file, names) in enumerate(variables_of_file.items()):
        source = "".join(f'{VARIABLES[name]} extern "C" int {name}() {{ return ++{name}_(); }}' for name in names)
        saved(f"{file}.o", source, "linked" if number in (2, 3) else "direct", "-fPIC -std=c++17", "c++")
        run(HOST.tool("g++"), "-shared", f"{file}.o", *["-Wl,-Bsymbolic"] * (number % 2), "-o", f"{file}.so")
    plays = [random_steps(rng, variables_of_file) for _ in range(int(os.environ.get("OBJSMITH_PLAYS", "25")))]
    for number, steps in enumerate(plays):
        for index, (action, key, what) in enumerate(steps):
            steps[index] = action, f"{number}-{key}", what
            if action not in ("call", "close"):
                Path(f"{number}-{key}.so").write_bytes(Path(f"{what}.so").read_bytes())
    saved("warm.o", counting("warm"), "linked", language="c++")
    Path("steps.json").write_text(json.dumps(plays))
    lines = in_new_process(PLAYER).splitlines()
    assert len(lines) == 2 * len(plays) and lines[1::2] == lines[::2]


@pytest.mark.parametrize("storage", ["static", "thread_local"])
@pytest.mark.parametrize("order", ["library first", "module first"])
def test_a_library_in_libraries_shares_the_variable(order, storage, route, name):
    path, source = library(counting(name, storage)), cxx(counting(name, storage), route)
    module = load([source]) if order == "module first" else None
    other = load([calling(HOST, "g", "f")], libraries=[path])
    module = module or load([source])
    assert [call(module), call(other, "g"), call(module)] == [1, 2, 3]
    (variable,) = (symbol for symbol in module.names if symbol.startswith("_ZZ"))
    assert c_int.from_address(module.address(variable)).value == c_int.in_dll(ctypes.CDLL(path), variable).value == 3
    module.close()
    assert call(other, "g") == 4


def test_a_variable_that_nobody_shares_ends_with_its_module(route, name):
    notes, path = [], library(counting(name))
    for _ in range(3):
        with noting(notes, 1, counting(name), route) as module:
            assert [call(module), call(module)] == [1, 2]
    assert notes == [1, 1, 1]
    # The library now has the process's copy, though the name has been a module's.
    assert [ctypes.CDLL(path).f(), call(load([cxx(counting(name), route)]))] == [1, 2]


@pytest.mark.parametrize("ending", ["close", "collect"])
def test_a_module_whose_variable_a_library_uses_ends_at_exit(ending, route):
    source, path = cxx(counting("shared") + BYE % 7, route), library(counting("shared"))
    script = f"""
import gc, os
cycle = []
cycle.append(load([{source!r}], symbols={{"note": CFUNCTYPE(None, c_int)(lambda number, cycle=cycle: print(number))}}))
library = CDLL({path!r})
os.remove({path!r})
print(cycle[0].function("f", c_int)())
if {ending == "close"}: cycle[0].close()
del cycle
gc.collect()
print(library.f())"""
    assert in_new_process(script).split() == ["1", "2", "7"]


def test_only_the_first_module_with_a_thread_local_is_kept(name):
    notes = []
    for number in 1, 2, 3:
        with noting(notes, number, counting(name, "thread_local")) as module:
            assert call(module) == number
    assert notes == [2, 3]


def test_a_shared_constant_does_not_delay_destructors(route, name):
    source = f'inline const int {name}[] = {{5}}; extern "C" const int *f() {{ return {name}; }}'
    notes, path = [], library(source)
    first, second = (noting(notes, number, source, route) for number in (1, 2))
    address = first.address(name)
    first.close()
    assert notes == [1] and second.address(name) == address
    constant = c_int.in_dll(ctypes.CDLL(path), name)
    second.close()
    assert notes == [1, 2] and (ctypes.addressof(constant), constant.value) == (address, 5)


@pytest.mark.parametrize("initializer", ["module", "library"])
def test_a_static_object_is_not_destroyed_with_the_code_that_first_used_it(initializer, route, name):
    source = f"""struct T{name} {{ int n = rand() >= 0; ~T{name}() {{ n = -9; }} virtual int get() {{ return n; }} }};
    inline T{name} *{name}() {{ static T{name} one; return &one; }} extern "C" int f() {{ return {name}()->get(); }}"""
    notes = []
    owner = noting(notes, 1, source, route, libraries=["stdc++"])
    if initializer == "module":
        user = noting(notes, 2, source + 'extern "C" int g() { return f(); }', route, libraries=["stdc++"])
    else:
        user = load([calling(HOST, "g", "f")], libraries=[library(source)])
    assert call(user, "g") == 1
    user.close()
    noting(notes, 3, source, route, libraries=["stdc++"]).close()
    assert call(owner) == 1 and notes == [3]
    owner.close()
    assert notes == ([3, 2, 1] if initializer == "module" else [3])


def test_a_namesake_that_is_not_unique_is_another_variable(name):
    private = ctypes.CDLL(library(counting(name), options="-fPIC -fno-gnu-unique"))
    link([saved("c.o", f"int plain_{name} = 70;")], "libplain.so", kind="shared")
    ctypes.CDLL(os.path.abspath("libplain.so"))
    source = f'inline int plain_{name} = 5, signgam = 8; extern "C" int g() {{ return ++plain_{name} + ++signgam; }}'
    module = load([cxx(counting(name) + source)])  # libm has a signgam
    assert [private.f(), call(module), call(module, "g")] == [1, 1, 15]


def test_a_weak_definition_in_libraries_is_shared(name):
    path = library(counting(name).replace(" f(", " g("), options="-fPIC -fno-gnu-unique")
    module = load([cxx(counting(name) + 'extern "C" int g(); extern "C" int h() { return g(); }')], libraries=[path])
    assert [call(module), call(module, "h")] == [1, 2]


@pytest.mark.parametrize("rival", ["library", "module"])
def test_a_copy_that_appears_during_the_load_is_shared(rival, route, name):
    path, source, rivals = library(counting(name)), cxx(counting(name)), []

    def look_up(_):
        rivals.append(ctypes.CDLL(path).f if rival == "library" else load([source]).function("f", c_int))

    module = load([cxx(counting(name) + "int g() { return rand(); }", route)], symbols=look_up)
    assert [rivals[0](), call(module), rivals[0]()] == [1, 2, 3]


@pytest.mark.parametrize("changed", ["static long", "thread_local int"])
def test_a_variable_whose_type_has_changed_is_refused_while_the_old_one_is_open(changed, name):
    edited = cxx(counting(name).replace("inline int", "inline auto").replace("static int", changed))
    with load([cxx(counting(name))]), pytest.raises(LoadError, match=r"(?s)has another type in .*close that module"):
        load([edited])
    assert call(load([edited])) == 1


def test_threads_that_load_and_close_at_once_agree_on_one_live_object():
    source = """struct T { int n = rand() >= 0; ~T() { n = 0; } virtual int get() { return n; } };
    inline T *one() { static T it; return &it; } extern "C" T *f() { if (!one()->get()) abort(); return one(); }"""
    script = f"""
import random, sys, threading
sys.setswitchinterval(1e-4)
def work(rng):
    for turn in range(15):
        with load([FILE], libraries=["stdc++"]) as first, load([FILE], libraries=["stdc++"]) as second:
            functions = [module.function("f", c_size_t) for module in rng.sample([first, second], 2)]
            if turn == 12: functions.append(CFUNCTYPE(c_size_t)(("f", CDLL({library(source)!r}))))
            counts.append(len({{function() for function in functions}}))
FILE, counts = {cxx(source)!r}, []
threads = [threading.Thread(target=work, args=[random.Random(seed)]) for seed in range(3)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
print(counts.count(1))"""
    assert in_new_process(script) == "45\n"


# Each child process opens a library just before another line of the code that shares unique symbols.
INTERRUPTER = """
import itertools, os, sys
def play(turn):
    visits, opened, stage = {}, [], 0
    def trace(frame, event, _):
        if not os.path.basename(frame.f_code.co_filename).startswith(("unique", "library_search")): return None
        if visits.setdefault((stage, frame.f_code, frame.f_lineno, frame.f_back.f_lineno), len(visits)) == turn:
            opened[:] = [CDLL(LIBRARY)]
        return trace
    def load_again(_=None):
        nonlocal stage, new
        stage, new = 2, load([FILE])
        stage = 3
    sys.settrace(trace)
    old, new = load([FILE]), None
    counts, stage = [old.function("f", c_int)(), *(library.f() for library in opened)], 1
    # The next load comes when the old module has lost its last holder, but still offers its variable.
    old._claim.resource.reprieves = (*[load_again] * OVERLAPS, *old._claim.resource.reprieves)
    old.close()
    new or load_again()
    sys.settrace(None)
    if opened: print(opened[0].f() + 1 == new.function("f", c_int)() and counts in ([100], [100, 101]), flush=True)
    return not opened
faulthandler.cancel_dump_traceback_later()  # a child would wait for its thread
load(["warm.o"]).close()
for turn in itertools.count(0, STEP):
    if not (child := os.fork()): os._exit(play(turn))
    if status := os.waitpid(child, 0)[1]: break
assert status == 1 << 8
"""


@pytest.mark.parametrize("overlaps", [False, True])
def test_a_library_that_is_opened_at_any_moment_of_a_load_or_close_shares_the_variable(overlaps):
    source = 'inline int &a() { static int n = 99 + (rand() < 0); return n; } extern "C" int f() { return ++a(); }'
    saved("warm.o", counting("warm"), language="c++")
    file, step = cxx(source, options="-fPIC -fno-threadsafe-statics"), 1 if [sys.executable] == PYTHON else 20
    settings = f"FILE, LIBRARY, OVERLAPS, STEP = {file!r}, {library(source)!r}, {overlaps}, {step}"
    verdicts = in_new_process(settings + INTERRUPTER).split()
    assert len(verdicts) * step > 200 and set(verdicts) == {"True"}


def test_this_glibc_lets_an_entry_be_made_under_an_alias_and_withdrawn():
    assert can_withdraw()


def test_reloading_leaks_nothing(name, allocated_blocks):
    data = Path(cxx(counting(name))).read_bytes()

    def cycles(count):
        for _ in range(count):
            with load([data]) as module:
                assert call(module) == 1
        return allocated_blocks(), len(mappings()), len(os.listdir("/proc/self/fd"))

    before, after = cycles(20), cycles(100)
    assert after[0] - before[0] < 80 and after[1] - before[1] < 12 and after[2] == before[2]


def test_modules_stay_if_glibc_will_not_forget_them(monkeypatch, name):
    monkeypatch.setattr("objsmith.loader.linux.unique.can_withdraw", lambda: False)
    notes = []
    with noting(notes, 1, counting(name)) as module:
        assert call(module) == 1
    assert not notes and ctypes.CDLL(library(counting(name))).f() == 2
