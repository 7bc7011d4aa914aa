"""DLLs, extensions, import libraries and .def files."""

import re
from pathlib import Path

import pytest

from objsmith import LinkError, UsageError, link
from support import wine
from support.tools import need, need_module, run
from support.wine import GNU, MSVC, c, save

SHAPES = "int sides[2] = {3, 4}; int area(int side) { return side * side + sides[1]; }"
USER = """
IMPORT extern int sides[];
int area(int);
int main(void) { sides[1] = 100; printf("%d %d", area(5), sides[0]); }"""


def exports_of(path):
    image = need_module("pefile").PE(str(path))
    assert not wine.complaints(image)
    symbols = image.DIRECTORY_ENTRY_EXPORT.symbols if hasattr(image, "DIRECTORY_ENTRY_EXPORT") else []
    return {symbol.name and symbol.name.decode(): symbol for symbol in symbols}


def shapes_as(form):
    """Link shapes.dll, and return a file that tells a linker of it."""
    link([c(SHAPES)], "shapes.dll", kind="shared", import_library="shapes.lib")
    definitions = save("shapes.def", "LIBRARY shapes\nEXPORTS\n area\n sides DATA\n")
    if form == "llvm":
        run(need("llvm-dlltool-16", "llvm-16"), "-m", "i386:x86-64", "-d", definitions, "-l", "shapes.llvm")
    if form == "gnu":
        run(wine.mingw("dlltool"), "-d", definitions, "-l", "shapes.gnu")
    return f"shapes.{form}"


@pytest.mark.parametrize("form", ["dll", "lib", "def", "llvm", "gnu"])
def test_imports_come_from_a_dll_an_import_library_or_a_def_file(output_of, form):
    assert output_of([c(USER), shapes_as(form)]) == "125 3"


@pytest.mark.parametrize(
    ("file", "name"), [("Shapes.LIB", "shapes"), ("libshapes.dll.a", "shapes"), ("x.lib", "x.lib")]
)
def test_libraries_are_found_by_name_in_any_case(output_of, file, name):
    Path("folder").mkdir()
    Path(shapes_as("lib")).rename(f"folder/{file}")
    assert output_of([c(USER)], libraries=[name, "m", "kernel32"], library_paths=["folder"]) == "125 3"


def test_an_object_may_ask_for_a_library(output_of):
    shapes_as("lib")
    asking = c('#pragma comment(lib, "shapes")\n#pragma comment(lib, "libcmt")\n#pragma comment(lib, "idle")\n' + USER)
    assert output_of([asking], library_paths=["."]) == "125 3"
    with pytest.raises(LinkError, match=r"asks for the library shapes\.lib, which was not found"):
        link([asking])


@pytest.mark.parametrize("linker", ["lld-link", "ld"])
def test_other_linkers_take_our_import_library(linker):
    shapes_as("lib")
    link([c("EXPORT int other(void) { return 2; }")], "other.dll", kind="shared", import_library="other.lib")
    source = (
        "IMPORT extern int sides[]; int area(int), other(void); int start(void) { return area(sides[0]) + other(); }"
    )
    files = save("start.obj", c(source)), "shapes.lib", "other.lib"
    if linker == "ld":
        run(wine.mingw("ld"), "-e", "start", *files, "-o", "start.exe")
    else:
        wine.lld_link("/entry:start", "/subsystem:console", *files)
    wine.run("./start.exe", status=15)


@pytest.mark.parametrize("triple", [MSVC, GNU])
def test_pointers_to_a_dlls_variables_are_finished_at_start(output_of, triple):
    source = """
    extern int sides[];
    int *second = &sides[1];
    int *const volatile constant = sides;
    int first_of_all;
    __attribute__((constructor)) static void early(void) { first_of_all = *second; }
    int main(void) {
      int *in_code;
      __asm__("movabs $sides + 4, %0" : "=r"(in_code));
      printf("%d %d %d", first_of_all, *constant, *in_code);
    }"""
    assert output_of([c(source, triple=triple), shapes_as("dll")]) == "4 3 4"


def test_mingws_reference_pointers_become_import_slots(output_of):
    assert output_of([c(USER.replace("IMPORT", ""), triple=GNU), shapes_as("lib")]) == "125 3"
    assert "VirtualProtect" not in wine.readobj("--coff-imports", "program.exe")


def test_a_variable_that_is_not_known_as_one_is_still_right_through_a_pointer(output_of):
    shapes_as("dll")
    unmarked = b"LIBRARY shapes.dll\nEXPORTS area sides"
    assert output_of([c(USER.replace("IMPORT", ""), triple=GNU), unmarked]) == "125 3"
    with pytest.raises(LinkError, match="mark it DATA"):
        link([c(USER.replace("IMPORT", "")), unmarked])
    with pytest.raises(LinkError, match="has no LIBRARY line"):
        link([c(USER), save("shapes.def", "EXPORTS area sides DATA")])


def test_what_python3_dll_forwards_may_be_a_variable():
    source = c("extern int _Py_NoneStruct; void *none(void) { return &_Py_NoneStruct; }")
    with pytest.raises(LinkError, match="it is a variable of a DLL"):
        link([source, wine.rig_file("cpython/python3.dll")], kind="shared")


def test_dllimport_also_finds_a_definition_in_the_link(output_of):
    archive = wine.library("shapes.lib", c(SHAPES))
    user = c("IMPORT int snprintf(), area(int);" + USER.replace("int area(int);", "") + "void f() { snprintf(); }")
    assert output_of([user, archive], gc_sections=True) == "125 3"


def test_the_first_archive_or_dll_with_a_name_gives_it(output_of):
    link([c("int which(void) { return 1; }")], "first.dll", kind="shared")
    archive = wine.library("second.lib", c("int which(void) { return 2; }"))
    main = c("int which(void); int main(void) { return which(); }")
    output_of([main, "first.dll", archive], status=1)
    output_of([main, archive, "first.dll"], status=2)


def test_a_dll_exports_its_globals_unless_some_are_chosen():
    source = """
    int api_one(void) { return puts("constant") * 1.5; }
    int api_two = 2, helper;
    int DllMain(void *module, int reason, void *reserved) { return 1; }
    _Thread_local int mine;
    static int own;
    """
    plain, marked = c(source), c("EXPORT int marked(void) { return 0; }")
    hidden = c('__attribute__((visibility("hidden"))) int hidden;', triple=GNU)

    def exported(inputs, **options):
        link(inputs, "some.dll", kind="shared", **options)
        return sorted(exports_of("some.dll"))

    assert exported([plain, hidden]) == ["api_one", "api_two", "helper"]
    assert exported([plain, marked]) == ["marked"]
    assert exported([plain, marked], exports=["api_*"], gc_sections=True) == ["api_one", "api_two"]
    assert exported([plain, marked], exports=["helper", "printf", "Sleep"]) == ["Sleep", "helper", "printf"]
    assert exported([plain, marked], exports=[]) == []


def test_a_def_file_gives_ordinals_other_names_and_forwarders(output_of):
    definitions = """
        LIBRARY "odd name.dll" ; the DLL's own
        EXPORTS
          square = area @7
          secret = area @9 NONAME
          quiet = area PRIVATE
          length = kernel32.lstrlenA
          sides
        VERSION 3.4
    """
    link([c(SHAPES), save("odd.def", definitions)], "odd name.dll", kind="shared", import_library="odd.lib")
    exports = exports_of("odd name.dll")
    assert (exports["square"].ordinal, exports[None].ordinal) == (7, 9)
    assert exports["square"].address == exports[None].address == exports["quiet"].address
    assert exports["length"].forwarder == b"kernel32.lstrlenA"
    assert "MajorImageVersion: 3" in wine.readobj("--file-headers", "odd name.dll")
    listing = wine.readobj("odd.lib")
    assert "quiet" not in listing
    assert re.search(r"Type: data\n.*\nSymbol: __imp_sides\n", listing)
    source = (
        'int square(), secret(), length(); int main(void) { printf("%d %d %d", square(2), secret(3), length("ab")); }'
    )
    assert output_of([c(source), "odd.lib"]) == "8 13 2"


def test_a_def_file_that_names_another_dll_but_lists_our_own_symbols_is_refused():
    with pytest.raises(LinkError, match=r"old\.dll.*define every name"):
        link([c(SHAPES), save("api.def", "LIBRARY old\nEXPORTS area")], "new.dll", kind="shared")


def test_a_program_may_export_to_its_plug_ins(output_of):
    main = """
    void *LoadLibraryA(const char *);
    int (*GetProcAddress(void *, const char *))(void);
    int service(void) { return 20; }
    int main(void) { return GetProcAddress(LoadLibraryA("plugin.dll"), "work")(); }"""
    link([c(main)], "program.exe", exports=["service"], import_library="host.lib")
    link([c("int service(void); int work(void) { return service() + 1; }"), "host.lib"], "plugin.dll", kind="shared")
    wine.run("./program.exe", status=21)


def test_a_dll_runs_its_handlers_when_it_is_unloaded_and_may_be_moved(output_of):
    library = """
    static const char *volatile word = "handler";
    _Thread_local int mine = 3;
    static void handler(void) { puts(word); }
    __attribute__((constructor)) static void construct(void) { printf("construct %d\\n", mine++); atexit(handler); }
    __attribute__((destructor)) static void destruct(void) { puts("destruct"); atexit(handler); }
    EXPORT int anything;"""
    own_main = wine.library(
        "main.lib", c('int DllMain(void *m, int why, void *r) { return printf("main %d\\n", why); }')
    )
    for name in ("one.dll", "two.dll"):  # they want the same address
        link([c(library), own_main], name, kind="shared")
    main = """
    void *LoadLibraryA(const char *), FreeLibrary(void *);
    int main(void) { LoadLibraryA("one.dll"); FreeLibrary(LoadLibraryA("two.dll")); puts("end"); }"""
    loading, unloading = ["construct 3", "main 1"], ["main 0", "handler", "destruct", "handler"]
    assert output_of([c(main)]).splitlines() == [*loading, *loading, *unloading, "end", *unloading]


@pytest.mark.parametrize("model", ["large", "small"])
def test_python_imports_an_extension_from_llvmlite(model):
    llvm = need_module("llvmlite.binding")
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    storage = "dllimport" if model == "small" else ""  # the large model reaches a variable wherever it is
    module = llvm.parse_assembly(f"""
        @PyExc_ValueError = external {storage} global ptr
        @name = private constant [7 x i8] c"double\\00"
        @methods = private global [2 x {{ptr, ptr, i64, ptr}}] [
          {{ptr, ptr, i64, ptr}} {{ptr @name, ptr @double, i64 8, ptr null}}, {{ptr, ptr, i64, ptr}} zeroinitializer]
        @module = private global {{i64, [4 x ptr], ptr, ptr, i64, ptr, [4 x ptr]}} {{
          i64 1, [4 x ptr] zeroinitializer, ptr @name, ptr null, i64 0, ptr @methods, [4 x ptr] zeroinitializer}}
        declare ptr @PyModuleDef_Init(ptr)
        declare ptr @PyNumber_Add(ptr, ptr)
        declare i32 @PyObject_IsTrue(ptr)
        declare void @PyErr_SetString(ptr, ptr)
        define private ptr @double(ptr %self, ptr %value) {{
          %truth = call i32 @PyObject_IsTrue(ptr %value)
          %is_false = icmp eq i32 %truth, 0
          br i1 %is_false, label %refuse, label %add
        add:
          %sum = call ptr @PyNumber_Add(ptr %value, ptr %value)
          ret ptr %sum
        refuse:
          %error = load ptr, ptr @PyExc_ValueError
          call void @PyErr_SetString(ptr %error, ptr @name)
          ret ptr null
        }}
        define ptr @PyInit_twice() {{
          %result = call ptr @PyModuleDef_Init(ptr @module)
          ret ptr %result
        }}""")
    machine = llvm.Target.from_triple(MSVC).create_target_machine(codemodel=model)
    link([machine.emit_object(module)], "twice.pyd", kind="shared")
    done = wine.python("-c", "import twice; print(twice.double(21)); twice.double(0)", status=1)
    assert done.stdout == "42\n"
    assert done.stderr.endswith("ValueError: double\n")


def test_names_outside_the_stable_abi_come_from_pythons_own_dll():
    source = c("int _PyLong_Sign(void *); int sign(void *number) { return _PyLong_Sign(number); }")
    with pytest.raises(LinkError, match="only CPython's stable ABI is built in"):
        link([source], kind="shared")
    for library in ("cpython/python311.dll", "cpython/libs/python311.lib"):  # the second is from Microsoft's tools
        link([source], "sign.dll", kind="shared", libraries=[wine.rig_file(library)])
        imports = need_module("pefile").PE("sign.dll").DIRECTORY_ENTRY_IMPORT
        assert [(entry.dll, entry.imports[0].name) for entry in imports] == [(b"python311.dll", b"_PyLong_Sign")]


def test_a_dll_is_known_by_its_soname_or_else_its_file_name(output_of):
    unnamed = link([c(SHAPES)], kind="shared")
    unnamed.write("later.dll")
    assert output_of([c(USER), "later.dll"]) == "125 3"
    assert output_of([c(USER), link([c(SHAPES)], kind="shared", soname="later.dll")]) == "125 3"
    with pytest.raises(LinkError, match="a DLL in memory has no name"):
        link([c(USER), unnamed])
    with pytest.raises(UsageError, match="must name its DLL"):
        link([c(SHAPES)], kind="shared", import_library="shapes.lib")
    assert not Path("shapes.lib").exists()
