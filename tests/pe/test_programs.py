"""Programs from clang's, gcc's and llvmlite's objects, run under wine."""

import shutil

import pytest

from objsmith import link
from support import wine
from support.tools import need_module, run
from support.wine import GNU, MSVC, c

TRIPLES = pytest.mark.parametrize("triple", [MSVC, GNU])


@TRIPLES
def test_main_gets_arguments_and_environment_and_gives_the_status(output_of, triple):
    source = """
    int strncmp(const char *, const char *, size_t);
    int main(int count, char **words, char **environment) {
      while (*environment && strncmp(*environment, "PATH=", 5) && strncmp(*environment, "Path=", 5)) environment++;
      printf("%d [%s] [%s] %d\\n", count, words[1], words[2], *environment != 0);
      return 7;
    }"""
    assert output_of([c(source, triple=triple)], "a b", "*", status=7) == "3 [a b] [*] 1\n"


@pytest.mark.parametrize(
    ("function", "shown", "subsystem"),
    [
        ("wmain(int count, short **words)", "words[1][0]", 3),
        ("WinMain(char *self, void *other, char *line, int show)", "self[0] == 'M' ? line[0] : 0", 2),
        ("wWinMain(char *self, void *other, short *line, int show)", "self[1] == 'Z' ? line[0] : 0", 2),
    ],
)
def test_other_kinds_of_main_choose_their_start_up_code_and_subsystem(output_of, function, shown, subsystem):
    output_of([c(f"int {function} {{ return {shown}; }}")], "A", status=ord("A"))
    assert need_module("pefile").PE("program.exe").OPTIONAL_HEADER.Subsystem == subsystem


def test_a_gui_program_may_start_at_main(output_of):
    output_of([c("int main(void) { return 4; }")], subsystem="windows", status=4)
    assert need_module("pefile").PE("program.exe").OPTIONAL_HEADER.Subsystem == 2


def test_main_may_come_from_an_archive(output_of):
    archive = wine.library("all.lib", c("int WinMain(void *a, void *b, char *c, int d) { return 5; }"))
    output_of([archive], status=5)


@TRIPLES
@pytest.mark.parametrize("gc_sections", [False, True])
def test_constructors_exit_handlers_and_destructors_run_in_linux_order(output_of, triple, gc_sections):
    def says(attribute, word):
        return f'__attribute__(({attribute})) static void {word}(void) {{ puts("{word}"); }}\n'

    first = says("constructor", "c") + says("constructor(500)", "c500") + says("destructor(200)", "d200")
    second = says("constructor(200)", "c200") + says("destructor", "d") + says("destructor(500)", "d500")
    main = says("used", "e1") + says("used", "e2") + 'int main(void) { atexit(e1); atexit(e2); puts("main"); }'
    objects = [c(source, "-ffunction-sections", triple=triple) for source in (first, second, main)]
    assert output_of(objects, gc_sections=gc_sections).replace("\n", " ") == "c200 c500 c main e2 e1 d d500 d200 "


@TRIPLES
@pytest.mark.parametrize("gc_sections", [False, True])
def test_each_thread_has_its_own_thread_locals(output_of, triple, gc_sections):
    main = """
    extern _Thread_local int counter;
    static _Thread_local _Alignas(16) char zeros[100];
    void *CreateThread(void *, size_t, unsigned (*)(void *), void *, unsigned, void *);
    unsigned WaitForSingleObject(void *, unsigned);
    static unsigned work(void *step) {
      counter += (size_t)step;
      printf("%d %d %d\\n", counter, ((volatile char *)zeros)[99]++, (int)((size_t)zeros % 16));
      return 0;
    }
    int main(void) { work((void *)1); WaitForSingleObject(CreateThread(0, 0, work, (void *)2, 0, 0), -1); work(0); }
    """
    objects = [c(source, "-fdata-sections", triple=triple) for source in ("_Thread_local int counter = 40;", main)]
    assert output_of(objects, gc_sections=gc_sections) == "41 0 0\n42 0 0\n41 1 0\n"


def test_tls_callbacks_run(output_of):
    source = """
    #pragma comment(linker, "/include:_tls_used")
    static int calls;
    static void note(void *module, unsigned reason, void *reserved) { calls += reason == 1; }
    __attribute__((used, section(".CRT$XLB"))) static void (*const callback)(void *, unsigned, void *) = note;
    int main(void) { return calls; }"""
    output_of([c(source)], status=1, gc_sections=True)


@TRIPLES
def test_stack_walks_pass_through_functions_of_every_object(output_of, triple):
    """The objects' functions are out of order in .text, so this needs the unwind table to be sorted."""
    inner = """
    unsigned short RtlCaptureStackBackTrace(unsigned, unsigned, void **, unsigned *);
    __attribute__((section(".text$z"))) int inner(void *wanted) {
      void *frames[16];
      int count = RtlCaptureStackBackTrace(0, 16, frames, 0), found = 0;
      while (count--) found += frames[count] == wanted;
      return found;
    }"""
    middle = """
    int inner(void *);
    __attribute__((section(".text$m"))) int middle(void) {
      volatile char large[20000];
      large[0] = 0;
      return inner(__builtin_return_address(0)) + large[0];
    }"""
    main = 'int middle(void); int main(void) { printf("%d\\n", middle()); }'
    assert output_of([c(source, triple=triple) for source in (inner, middle, main)]) == "1\n"


def test_grouped_sections_are_sorted_and_have_bounds(output_of):
    def item(section, value):
        return f'__attribute__((used, section("{section}"))) static int item{value} = {value};'

    main = """
    extern int __start_items[], __stop_items[];
    extern char __ImageBase[];
    int main(void) {
      for (int *item = __start_items; item < __stop_items; item++) printf("%d ", *item);
      printf("%.2s", __ImageBase);
    }"""
    objects = [c(item("items$b", 3) + item("items$ab", 2)), c(item("items$b", 4) + item("items", 1)), c(main)]
    assert output_of(objects, gc_sections=True) == "1 2 3 4 MZ"


@TRIPLES
def test_alignment_holds_up_to_the_largest_that_coff_has(output_of, triple):
    source = """
    char odd = 1;
    _Alignas(8192) char wide = 2, zeros = 0;
    _Alignas(64) char common;
    int main(void) {
      void *volatile places[] = {&wide, &zeros, &common};
      printf("%d %zu %zu %zu", wide, (size_t)places[0] % 8192, (size_t)places[1] % 8192, (size_t)places[2] % 64);
    }"""
    assert output_of([c(source, "-fcommon", triple=triple)]) == "2 0 0 0"


def test_zeros_take_no_room_in_the_file(output_of):
    source = "char huge[1 << 28], one = 1; int main(void) { return ((volatile char *)huge)[sizeof huge - 1] + one; }"
    output_of([c(source)], status=1)
    assert len(link([c(source)]).to_bytes()) < 10_000


def test_stack_size_is_an_option_and_a_directive(output_of):
    body = "int main(void) { volatile char large[6 << 20]; large[0] = 9; return large[0]; }"
    output_of([c(body)], stack_size=8 << 20, status=9)
    output_of([c(f'#pragma comment(linker, "/STACK:0x800000")\n{body}')], status=9)


@pytest.mark.parametrize("model", ["jitdefault", "small"])
def test_llvmlite_objects_link_in_either_code_model(output_of, model):
    llvm = need_module("llvmlite.binding")
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    module = llvm.parse_assembly("""
        @format = private constant [12 x i8] c"%.1f %lld\\0A\\00\\00"
        @big = global i128 1000000000000000000000000
        @half = global double 0.5
        declare i32 @printf(ptr, ...)
        define i32 @main() {
          %wide = load volatile i128, ptr @big
          %quotient = sdiv i128 %wide, 1000000000000000007
          %narrow = trunc i128 %quotient to i64
          %half = load volatile double, ptr @half
          %rest = frem double 7.25, %half
          %sum = fadd double %rest, 1.25
          call i32 (ptr, ...) @printf(ptr @format, double %sum, i64 %narrow)
          ret i32 0
        }""")
    # On Windows, llvmlite's default model means ELF.
    model = "default" if model == "jitdefault" and wine.IS_WINDOWS else model
    machine = llvm.Target.from_triple(MSVC).create_target_machine(codemodel=model)
    assert output_of([machine.emit_object(module)]) == "1.5 999999\n"


@pytest.mark.parametrize("gc_sections", [False, True])
def test_mingw_gcc_objects_with_its_headers(output_of, gc_sections):
    wine.save(
        "main.c",
        """
        #include <setjmp.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        #include <time.h>
        #include <windows.h>
        static jmp_buf back;
        extern int shared;
        __attribute__((weak)) int absent(void);
        __attribute__((constructor)) static void first(void) { shared++; }
        static int compare(const void *a, const void *b) { return *(int *)a - *(int *)b; }
        int main(void) {
          int items[] = {3, 1, 2};
          volatile char large[9000] = {0};
          qsort(items, 3, sizeof *items, compare);
          if (!setjmp(back)) longjmp(back, 1);
          fprintf(stdout, "%d%d%d %s %d %d %d", items[0], items[1], items[2], strdup("copy"), shared + large[0],
                  time(0) > 0 && GetCurrentProcessId(), absent ? absent() : -1);
        }""",
    )
    run(wine.mingw("gcc"), "-c", "-O2", "-g", "-D_UCRT", "-ffunction-sections", "-fdata-sections", "main.c")
    assert output_of(["main.o", c("int shared = 4;")], gc_sections=gc_sections) == "123 copy 5 1 -1"


def test_programs_run_on_microsofts_own_c_runtime_too(output_of):
    if not wine.IS_WINDOWS:
        shutil.copy(wine.rig_file("cpython/ucrtbase.dll"), ".")
    source = """
    static void bye(void) { printf("%.0f %.0f", 0.5, 2.5); }
    int main(int count, char **words) { atexit(bye); printf("%s %zu %e ", words[1], sizeof count, 1.0); }"""
    assert output_of([c(source)], "word") == "word 4 1.000000e+00 0 2"


def test_a_program_may_have_its_own_entry_point(output_of):
    source = "void ExitProcess(unsigned); void start(void) { ExitProcess(6); }"
    output_of([c(source)], entry="start", status=6)
    assert [entry.dll for entry in need_module("pefile").PE("program.exe").DIRECTORY_ENTRY_IMPORT] == [b"kernel32.dll"]


def test_resources_from_windres_are_found(output_of):
    wine.save("text.rc", 'STRINGTABLE { 1, "hello" }\n7 RCDATA { "data" }\n')
    run(wine.mingw("windres"), "--preprocessor=cat", "text.rc", "text.o")
    source = """
    void *FindResourceA(void *, size_t, size_t), *LoadResource(void *, void *);
    int main(void) { printf("%.4s", LoadResource(0, FindResourceA(0, 7, 10))); }"""
    assert output_of([c(source), "text.o"], gc_sections=True) == "data"
