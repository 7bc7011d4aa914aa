"""The functions that the linker supplies, and the built-in table of the system's."""

import shutil

import pytest

from objsmith import link
from objsmith.coff.image import read_image
from objsmith.pe.system import UCRT_NAMES, system_import
from objsmith.runtime.stored import stored_archive
from support import wine
from support.tools import need_module
from support.wine import GNU, MSVC, c


@pytest.fixture(params=["wine", "microsoft"])
def each_c_runtime(request):
    if request.param == "microsoft" and not wine.IS_WINDOWS:
        shutil.copy(wine.rig_file("cpython/ucrtbase.dll"), ".")


@pytest.mark.usefixtures("each_c_runtime")
def test_printf_and_scanf_families_follow_iso_c(output_of):
    source = r"""
    #include <stdarg.h>
    typedef unsigned short wide;
    extern void *stdin, *stdout, *stderr;
    int fprintf(void *, const char *, ...), sprintf(char *, const char *, ...), vprintf(const char *, va_list);
    int snprintf(char *, size_t, const char *, ...), vsnprintf(char *, size_t, const char *, va_list);
    int swprintf(wide *, size_t, const wide *, ...), swscanf(const wide *, const wide *, ...);
    int sscanf(const char *, const char *, ...), scanf(const char *, ...), fscanf(void *, const char *, ...);
    int wprintf(const wide *, ...), _fileno(void *);
    static void both(const char *format, ...) {
      va_list rest;
      va_start(rest, format);
      printf("%d ", vsnprintf(0, 0, format, rest));
      va_start(rest, format);
      vprintf(format, rest);
    }
    int main(void) {
      char text[40];
      wide letters[8];
      int a, b;
      double real;
      printf("%d ", sprintf(text, "%s %g %g %g %lld", "x", 1.5, 2.5, 3.5, 1ll << 40));
      fprintf(stdout, "%s %d\n", text, _fileno(stderr));
      printf("%d ", snprintf(text, 4, "%d", 123456));
      puts(text);
      both("%s %g\n", "four", 0.25);
      printf("%d ", swprintf(letters, 4, L"%d", 123456));
      printf("%d ", swprintf(letters, 8, L"%s%ls", "1", L"2"));
      wprintf(L"%ls\n", letters);
      int count = swscanf(letters, L"%d", &a) + sscanf("0.5 x", "%lf %d", &real, &b);
      printf("%d %d %g\n", count, a, real);
      count = scanf("%d", &a) + fscanf(stdin, "%d", &b);
      printf("%d %d %d\n", count, a, b);
    }"""
    assert output_of([c(source, "-fno-builtin")], input="8 9\n").splitlines() == [
        "27 x 1.5 2.5 3.5 1099511627776 2",
        "6 123",
        "10 four 0.25",
        "-1 2 12",
        "2 12 0.5",
        "2 8 9",
    ]


@pytest.mark.usefixtures("each_c_runtime")
def test_functions_that_ucrtbase_lacks_or_renames(output_of):
    source = r"""
    typedef unsigned short wide;
    float fabsf(float), ldexpf(float, int), frexpf(float, int *), hypotf(float, float), exp10f(float);
    float roundevenf(float);
    void sincos(double, double *, double *), sincosf(float, float *, float *);
    double exp10(double), roundeven(double);
    wide *wmemset(wide *, wide, size_t), *wmemcpy(wide *, const wide *, size_t), *wmemchr(const wide *, wide, size_t);
    int wmemcmp(const wide *, const wide *, size_t), write(int, const void *, unsigned);
    int strcasecmp(const char *, const char *);
    int jump(void *) __asm__("setjmp") __attribute__((returns_twice));
    void longjmp(void *, int);
    long long time(void *);
    char *strdup(const char *);
    int main(void) {
      static _Alignas(16) char buffer[256];
      wide text[4] = {0};
      int exponent;
      write(1, strdup("go\n"), 3);
      float fraction = frexpf(12, &exponent);
      printf("%g %g %g %d %g %g %g\n", fabsf(-2), ldexpf(3, 4), fraction, exponent, hypotf(3, 4), exp10(3), exp10f(2));
      printf("%g %g %g %g %g\n", roundeven(2.5), roundeven(3.5), roundeven(-0.5), roundeven(1e300), roundevenf(-2.6));
      wmemcpy(wmemset(text, 'a', 3), L"b", 1);
      printf("%ls %d %d\n", text, (int)(wmemchr(text, 'a', 3) - text), wmemcmp(text, L"bab", 3) < 0);
      double sine, cosine;
      sincos(1, &sine, &cosine), sincosf(2, &fraction, (float *)buffer);
      printf("%.3f %.3f %.3f %.3f\n", sine, cosine, fraction, *(float *)buffer);
      int landed = jump(buffer);
      if (!landed) longjmp(buffer, 5);
      printf("%d %d %d\n", landed, strcasecmp("A", "a"), time(0) > 1600000000);
    }"""
    lines = output_of([c(source, "-fno-builtin")]).splitlines()
    assert lines == ["go", "2 48 0.75 4 5 1000 100", "2 4 -0 1e+300 -3", "baa 1 1", "0.841 0.540 0.909 -0.416", "5 0 1"]


@pytest.mark.parametrize("probe", ["__chkstk", "___chkstk_ms"])
def test_the_stack_probe_touches_every_page_in_order_and_keeps_the_registers(output_of, probe):
    """Wine grows a stack with no probes, so the probe runs on pages that report their first touch."""
    caller = f"""
        .globl probe_at
        probe_at:  # (stack, size): returns 1 if the registers are kept
          mov %rsp, %r9; mov %rcx, %rsp; mov %rdx, %rax; mov %rdx, %r10; mov %rdx, %r11
          call {probe}
          xor %rsp, %rcx; mov %r9, %rsp
          xor %rdx, %rax; xor %rdx, %r10; xor %rdx, %r11; or %r10, %rax; or %r11, %rax; or %rcx, %rax
          sete %al; movzbl %al, %eax; ret
    """
    source = """
    char *VirtualAlloc(void *, size_t, unsigned, unsigned);
    int VirtualProtect(void *, size_t, unsigned, unsigned *), probe_at(char *, size_t);
    void *AddVectoredExceptionHandler(unsigned, long (*)(size_t **));
    static char *top;
    static int touched[16], count;
    static long note(size_t **fault) {
      unsigned old;
      char *page = (char *)(fault[0][5] & -4096);
      touched[count++] = (top - page) / 4096;
      VirtualProtect(page, 4096, 4, &old);
      return -1;
    }
    int main(void) {
      unsigned old;
      char *memory = VirtualAlloc(0, 64 * 4096, 0x3000, 4);
      top = memory + 32 * 4096;  /* the 16 pages above it are room for the handler */
      VirtualProtect(memory, 32 * 4096, 1, &old);
      AddVectoredExceptionHandler(1, note);
      printf("%d:", probe_at(top + 16 * 4096, 19 * 4096 + 8));
      for (int number = 0; number < count; number++) printf(" %d", touched[number]);
    }"""
    assert output_of([c(source), wine.assemble(caller)]) == "1: 1 2 3 4"


@pytest.mark.parametrize("triple", [MSVC, GNU])
def test_the_stack_protector_stops_an_overrun(triple):
    source = """
    void *memset(void *, int, size_t);
    __attribute__((noinline)) static void fill(size_t size) { char text[16]; puts(memset(text, 0, size)); }
    int main(int count, char **words) { fill(count == 1 ? 16 : 32); return 42; }"""
    link([c(source, "-fstack-protector-all", triple=triple)], "guarded.exe")
    wine.run("./guarded.exe", status=42)
    assert wine.run("./guarded.exe", "overrun", status=None).returncode & 0xFF == 0x09  # STATUS_STACK_BUFFER_OVERRUN


def test_a_fault_reaches_the_handler_that_signal_set(output_of):
    source = """
    void signal(int, void (*)(int)), exit(int);
    int main(void) { signal(11, exit); return *(volatile int *)8; }"""
    output_of([c(source)], status=11)


def test_the_users_definitions_win_over_ours_and_the_systems(output_of):
    main = """
    int atoi(const char *), snprintf(), fabsf();
    int main(void) { printf("%d %d %d", atoi(0), snprintf(), fabsf()); }"""
    own = c("int atoi(const char *text) { return 1; } int snprintf() { return 2; }", "-fno-builtin")
    early = wine.library("early.lib", c("int fabsf() { return 3; }", "-fno-builtin"))
    assert output_of([early, c(main, "-fno-builtin"), own]) == "1 2 3"


def test_a_tiny_link_gives_the_same_bytes_as_one_that_reads_all_our_objects():
    source = (
        'volatile __int128 wide = 7; int main(void) { volatile char big[9000]; printf("%f", (double)wide + *big); }'
    )
    idle = wine.library("idle.lib", c("int idle;"))
    options = {"exports": ["fabsf", "__divti3"]}
    assert link([c(source)], **options).to_bytes() == link([c(source), idle], **options).to_bytes()


def test_every_routine_links():
    """Each one's imports are in the built-in table."""
    names = stored_archive("startup", "windows_x86_64").names | stored_archive("helpers", "windows_x86_64").names
    options = " ".join(f"/include:{name.decode()}" for name in sorted(names))
    mains = "".join(f".globl {name}; {name}: ret\n" for name in ("main", "wmain", "WinMain", "wWinMain"))
    listing = "\n".join(link([wine.assemble(f'{mains}.section .drectve,"yn"\n.ascii "{options}"')]).link_map())
    assert all(f" {name.decode()}\n" in f"{listing}\n" for name in names)


@pytest.mark.parametrize("dll", ["ucrtbase.dll", "python3.dll"])
def test_the_table_has_what_the_real_dll_exports(dll):
    path = wine.rig_file(f"cpython/{dll}")
    exports = need_module("pefile").PE(str(path), fast_load=True)
    exports.parse_data_directories([0])
    names = {symbol.name for symbol in exports.DIRECTORY_ENTRY_EXPORT.symbols}
    assert names == {entry.export.name for entry in read_image(path.read_bytes(), dll).exports()[1]}
    missing = {name for name in names if not (found := system_import(name)) or found.dll != dll.encode()}
    assert missing <= {b"_Py_NegativeRefcount", b"_Py_RefTotal"}  # only a debug build has what these forward to
    assert dll != "ucrtbase.dll" or names >= set(UCRT_NAMES.values())


def test_the_table_tells_variables_from_functions():
    assert system_import(b"_Py_NoneStruct").is_data
    assert system_import(b"PyExc_TypeError").is_data
    assert not system_import(b"PyLong_FromLong").is_data
    assert system_import(b"Sleep").dll == b"kernel32.dll"
    assert system_import(b"MessageBoxA") is None
