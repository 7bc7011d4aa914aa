"""What loaded code can do, and where its names come from."""

import ctypes
import mmap
import os
import sys
import threading
import zlib
from ctypes import CFUNCTYPE, c_char_p, c_double, c_int, c_ulong, c_void_p, py_object

import pytest

from objsmith import Code, LinkError, LoadError, ObjectWriter, ObjsmithError, UsageError, archive, embed, link, load
from support.loading import by_route, call, saved
from support.machines import ARM, HOST, X86
from support.objects import returning, snippet
from support.programs import calling, compiled, constant, from_llvm, hello

HELPERS = """
@scale = global double 3.0
define double @mix(double %x, i64 %n) {
  %half = fptrunc double %x to half
  %back = fpext half %half to double
  %scale = load double, ptr @scale
  %rest = frem double %back, %scale
  %wide = sext i64 %n to i128
  %quotient = sdiv i128 36893488147419103232, %wide
  %whole = sitofp i128 %quotient to double
  %sum = fadd double %rest, %whole
  ret double %sum
}"""


def test_functions_and_data():
    with load([constant(HOST, "f", 42), embed({"text": b"abc"})]) as module:
        assert call(module) == 42
        assert ctypes.string_at(module.address("text_start")) == b"abc"
        assert ctypes.cast(module.function("f", c_int), c_void_p).value == module.address("f")
        assert module.names == ["f", "text_end", "text_size", "text_start"]
        assert "f" in module and "puts" not in module
        with pytest.raises(LoadError, match="not a function"):
            module.function("text_start", None)
        with pytest.raises(LoadError, match="did you mean 'text_size'"):
            module.address("text_sise")
        with pytest.raises(LoadError, match="does not define 'puts'"):
            module.address("puts")
        for signature in [(c_int, int), ([],), (c_int, [c_int]), (int,), (str,)]:
            with pytest.raises(UsageError, match="ctypes types"):
                module.function("f", *signature)


def test_a_modules_own_names_win_over_the_process():
    assert call(load([calling(HOST, "f", "getpid"), constant(HOST, "getpid", 7)])) == 7


def test_names_resolve_in_order(route):
    link([constant(HOST, "getpid", 3)], "libpid.so.1", kind="shared")
    sources = {
        "symbols": {"getpid": CFUNCTYPE(c_int)(lambda: 1)},
        "modules": [load([constant(HOST, "getpid", 2)])],
        "libraries": ["pid"],
    }
    for expected in (1, 2, 3, os.getpid()):
        with load(by_route(route, calling(HOST, "f", "getpid")), library_paths=["."], **sources) as module:
            assert call(module) == expected
        sources = dict(list(sources.items())[1:])


def test_libraries_archives_and_modules_as_inputs():
    link([calling(HOST, "middle", "getppid")], "middle.so", kind="shared")
    archive([calling(HOST, "inner", "middle"), calling(HOST, "unused", "nowhere")], "inner.a")
    earlier = load([calling(HOST, "g", "inner"), "inner.a", "middle.so"])
    assert call(load([calling(HOST, "f", "g"), earlier])) == os.getppid()


def test_system_libraries():
    module = load([calling(HOST, "f", "crc32"), calling(HOST, "g", "cbrt")], libraries=["z", "m", "pthread"])
    assert module.function("f", c_ulong, c_ulong, c_char_p, c_int)(0, b"abc", 3) == zlib.crc32(b"abc")
    assert module.function("g", c_double, c_double)(8) == 2


def test_imports_have_their_default_version():
    assert load([calling(HOST, "f", "realpath")]).function("f", c_char_p, c_char_p, c_void_p)(b"/.", None) == b"/"


def test_targets_at_any_distance():
    variable, modules, gaps = c_int(5), [], []
    for value in range(4):
        obj = calling(HOST, "f", "far")
        obj.function("where", **snippet(HOST, "got", "variable"))
        far = load([constant(HOST, "far", value)])
        gaps.append(mmap.mmap(-1, 5 << 30, prot=0))
        modules.append((load([obj], symbols={"far": far.address("far"), "variable": ctypes.pointer(variable)}), far))
    for value, (module, _) in enumerate(modules):
        assert call(module) == value
        assert module.function("where", c_void_p)() == ctypes.addressof(variable)
    # The interpreter's own code is far from every mapping.
    obj = calling(HOST, "f", "version")
    assert (
        load([obj], symbols={"version": ctypes.pythonapi.Py_GetVersion}).function("f", c_char_p)()
        == sys.version.encode()
    )


@pytest.mark.parametrize("options", [{"reloc": "pic", "codemodel": "small"}, *[{}] * (HOST is X86)], ids=str)
def test_llvmlite_and_compiler_helpers(options):
    mix = load([from_llvm(HOST, HELPERS, **options)]).function("mix", c_double, c_double, ctypes.c_int64)
    assert mix(7.5, 1 << 60) == 33.5


@pytest.mark.parametrize("model", ["general dynamic", "descriptor", "initial exec"])
def test_thread_locals_within_and_between_modules(model):
    owner, user = ObjectWriter(HOST.target), ObjectWriter(HOST.target)
    owner.data("local", (6).to_bytes(4, "little"), thread_local=True)
    owner.function("f", **snippet(HOST, model, "local"))
    user.function("f", **snippet(HOST, model, "local"))
    first = load([owner])
    functions = [module.function("f", ctypes.POINTER(c_int)) for module in (first, load([user], modules=[first]))]
    functions[0]()[0] = 9
    seen = []
    thread = threading.Thread(target=lambda: seen.extend(function()[0] for function in functions))
    thread.start()
    thread.join()
    assert seen == [6, 6] and functions[1]()[0] == 9
    assert c_int.from_address(first.address("local")).value == 9


def test_functions_that_use_the_python_api():
    convert = load([calling(HOST, "f", "PyNumber_Long")]).function("f", py_object, py_object, python_api=True)
    assert convert("12") == 12
    with pytest.raises(ValueError, match="invalid literal"):
        convert("twelve")


def test_a_thread_local_is_never_bound_to_a_namesake_in_the_process():
    owner, user = ObjectWriter(HOST.target), ObjectWriter(HOST.target)
    owner.zeros("time", 8, thread_local=True)
    user.function("f", **snippet(HOST, "descriptor", "time"))
    with pytest.raises(LoadError, match="thread-local 'time'"):
        load([user], modules=[load([owner])])


def test_what_cannot_be_loaded():
    with pytest.raises(LoadError, match=r"(?s)undefined symbol: nowhere.*<input 1>.*symbols="):
        load([calling(HOST, "f", "nowhere")])
    with pytest.raises(LoadError, match="but this process runs on"):
        load([hello(ARM if HOST is X86 else X86)])
    with pytest.raises(LinkError, match="cannot find the library 'absent'"):
        load([hello(HOST)], libraries=["absent"])
    with pytest.raises(UsageError, match="must be in a file"):
        load([link([hello(HOST)], kind="shared", soname="libhello.so")])
    obj = ObjectWriter(HOST.target)
    obj.zeros("huge", 1 << 20, thread_local=True)
    obj.function("f", **snippet(HOST, "initial exec", "huge"))
    with pytest.raises(LoadError, match="general dynamic"):
        load([obj])
    obj = ObjectWriter(HOST.target)
    obj.function("f", **snippet(HOST, "address", "environ"))
    with pytest.raises(LinkError, match=r"(?s)'environ'.*Ref\.GOT"):
        load([obj])


@pytest.mark.parametrize("value", [0, None, -1, 1 << 64, True, c_void_p(), CFUNCTYPE(None)(), print, "puts", c_int(1)])
def test_bad_addresses(value):
    with pytest.raises(UsageError, match=r"symbols\['g'\]: .* is no address"):
        load([calling(HOST, "f", "g")], symbols={"g": value})


def test_the_likeliest_mistakes_get_their_remedy():
    with pytest.raises(LoadError, match="did you mean 'strlen'"):
        load([calling(HOST, "f", "strlem")])
    with pytest.raises(LoadError, match="did you mean 'report'"):
        load([calling(HOST, "f", "reprot")], symbols={"report": CFUNCTYPE(None)(print)})
    for body in returning(HOST, 1), Code(HOST.target):
        with pytest.raises(ObjsmithError, match="put machine code in an ObjectWriter"):
            load([body])
    obj = constant(HOST, "first", 0)
    obj.function("f", **snippet(HOST, "address", "puts"))
    with pytest.raises(LinkError, match=r"(?s)f\+0x.*cannot reach 'puts', which is outside the module.*Ref\.CALLEE"):
        load([obj])


def test_symbols_may_be_a_function(route):
    asked, callback = [], CFUNCTYPE(c_int)(lambda: 11)

    def look_up(name):
        asked.append(name)
        return callback if name == "g" else None

    inputs = by_route(route, calling(HOST, "f", "g"), calling(HOST, "h", "getpid"), calling(HOST, "i", "f"))
    module = load(inputs, symbols=look_up)
    assert (call(module, "i"), call(module, "h"), sorted(asked)) == (11, os.getpid(), ["g", "getpid"])
    with pytest.raises(ZeroDivisionError):
        load(inputs, symbols=lambda name: 1 // 0)
    with pytest.raises(UsageError, match="a mapping or a function"):
        load(inputs, symbols=["g"])


def test_a_callable_is_a_ctypes_function_pointer():
    function = load([calling(HOST, "f", "labs")]).function("f", c_int, c_int)
    assert isinstance(function, CFUNCTYPE(c_int, c_int)) and function.__name__ == "f"
    function.argtypes, function.restype = [ctypes.c_long], ctypes.c_long
    function.errcheck = lambda result, *_: str(result)
    assert function(-1 << 40) == str(1 << 40)
    assert (type(function) * 1)(function)[0](7) == 7


def test_a_common_symbol_is_the_modules_own(route):
    earlier = load([compiled(HOST, "int counter = 7; __thread int unrelated;")])
    later = load(
        [saved("f.o", "int counter; int f(void) { return ++counter; }", route, "-fPIC -fcommon")], modules=[earlier]
    )
    assert call(later) == 1 and c_int.from_address(earlier.address("counter")).value == 7


def test_a_library_with_thread_locals_keeps_its_place_in_the_order():
    link([compiled(HOST, "__thread int local = 1; int g(void) { return 2; }")], "libg.so", kind="shared")
    user = compiled(HOST, "extern __thread int local; int f(void) { return 10 * g() + local; }")
    assert call(load([user], libraries=["./libg.so"], modules=[load([constant(HOST, "g", 3)])])) == 31


@pytest.mark.parametrize("depth", [0, 1])
def test_initial_exec_code_reaches_a_librarys_thread_local(depth):
    source = "__thread int level = 30; __attribute__((constructor)) static void touch(void) { level += 10; }"
    link(
        [compiled(HOST, source + "int deeper(void) { return ++level; }")],
        "lib0.so",
        kind="shared",
        soname=f"lib{depth}x.so",
    )
    os.rename("lib0.so", name := f"./lib{depth}x.so")
    if depth:
        link([calling(HOST, "outer", "deeper"), name], name := "./libouter.so", kind="shared", rpath=["$ORIGIN"])
    user = "extern __thread int level; int f(void) { level++; return deeper(); }"
    assert call(load([compiled(HOST, user, "-fPIC -ftls-model=initial-exec")], libraries=[name])) == 42


def test_vector_maths_comes_from_the_system():
    source = "#include <math.h>\nvoid f(double *x) { for (int i = 0; i < 4; i++) x[i] = cos(x[i]); }"
    values = (c_double * 4)()
    load([compiled(HOST, source, "-fPIC -O3 -ffast-math")]).function("f", None, c_void_p)(values)
    assert list(values) == [1] * 4


@pytest.mark.parametrize("supplied", ["atexit(0)", "(int) (_Float16) (double) rand()", "0"])
def test_an_undefined_name_is_refused_whatever_else_is_supplied(supplied, route):
    with pytest.raises(LoadError, match="undefined symbol: nowhere"):
        load([saved("f.o", f"int f(void) {{ return nowhere() + {supplied}; }}", route)])
