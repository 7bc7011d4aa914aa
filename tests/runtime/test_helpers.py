"""The compiler helpers, judged by libgcc and by the code that gcc expands in place."""

import ctypes
import re
from pathlib import Path

import pytest

from objsmith import LinkError, archive, link, load, read
from objsmith.runtime.stored import stored_archive
from support import wine
from support.linking import Elf
from support.machines import ARM, HOST, X86
from support.programs import compiled, constant, from_llvm
from support.systems import run_on
from support.tools import CONDA_TOOLS, need, need_file, need_module, run

HERE = Path(__file__).parent
# These have tests of their own below.
NOT_ARITHMETIC = re.compile(r"__(atomic|aarch64|cpu)_|__clear_cache")


def names_of(machine):
    return {name.decode() for name in stored_archive("helpers", machine.name).names}


def test_arithmetic_agrees_with_libgcc(machine):
    obj = compiled(machine, (HERE / "compare_helpers.c").read_text(), "-frounding-math")
    link([obj], "program", glibc="2.39")
    checked = run_on(machine, "2.39", "program", 3000).stdout.split()
    assert set(checked) == {name for name in names_of(machine) if not NOT_ARITHMETIC.match(name)}
    assert not set(checked) & set(Elf(machine, "program").dynamic_symbols)

    link([obj, constant(machine, "__popcountdi2", 3)], "wrong", glibc="2.39")
    assert "differs: __popcountdi2" in run_on(machine, "2.39", "wrong", 10, status=1).stdout


def test_overflow_stops_a_program_that_asks_for_that(machine):
    source = 'int main(int count) { return puts(count + 0x7ffffffe > 0 ? "fits" : "wrapped") < 0; }'
    link([compiled(machine, source, "-ftrapv")], "program", glibc="2.17")
    assert machine.run("./program").stdout == "fits\n"
    assert machine.run("./program", "one more", status=None).returncode < 0


def outline_atomics_program():
    """Each routine must return the old value, change just its own bytes, and lose no update to another thread."""
    results = {"swp": "b", "ldadd": "a + b", "ldclr": "a & ~b", "ldeor": "a ^ b", "ldset": "a | b"}
    lines = []
    for name in sorted(names_of(ARM)):
        if match := re.fullmatch(r"__aarch64_([a-z]+)(\d+)_\w+", name):
            calls = [(f"{name}(b, cells + 1)", results.get(match[1]))]
            if match[1] == "cas":
                calls = [(f"{name}(a, b, cells + 1)", "b"), (f"{name}((T)(a ^ top), b, cells + 1)", "a")]
            for call, result in calls:
                lines.append(
                    f"{{ typedef u{match[2]} T; T {name}({'T, ' * (1 + (match[1] == 'cas'))}T *),"
                    " a = A, b = B, top = ~((T)-1 >> 1), cells[3] = {1, a, 2};"
                    f" if ({call} != a || cells[0] != 1 || cells[1] != (T)({result}) || cells[2] != 2)"
                    f' puts("{name}"); checks++; }}'
                )
    return r"""
#include <pthread.h>
typedef unsigned char u1; typedef unsigned short u2; typedef unsigned u4; typedef unsigned long u8;
typedef unsigned __int128 u16;
#define A ((u16)0x8123456789abcdef << 64 | 0xf0e1d2c3b4a59687)
#define B ((u16)0x7777000011112222 << 64 | 0x9999aaaabbbbcccc)
extern _Bool __aarch64_have_lse_atomics;
int total, checks;
void *count(void *unused) { for (int i = 0; i < 200000; i++) __atomic_fetch_add(&total, 1, __ATOMIC_RELAXED); }
int main(void) {
  pthread_t thread;
  pthread_create(&thread, 0, count, 0), count(0), pthread_join(thread, 0);
  LINES
  printf("%d %d %d", __aarch64_have_lse_atomics, total, checks);
}""".replace("LINES", "\n".join(lines))


def test_outline_atomics_with_and_without_lse():
    link([compiled(ARM, outline_atomics_program(), "-moutline-atomics")], "program", glibc="2.17")
    for cpu, has_lse in (("cortex-a53", 0), ("max", 1)):
        done = run_on(ARM, "2.28", "-cpu", cpu, "program")
        assert done.stdout == f"{has_lse} 400000 150"


def test_outline_atomics_need_no_c_library():
    source = """int n = 40; void _start(void) { __atomic_add_fetch(&n, 2, __ATOMIC_SEQ_CST);
        register long status __asm__("x0") = n; __asm__("mov x8, 93; svc 0" :: "r"(status)); }"""
    link([compiled(ARM, source, "-moutline-atomics")], "program", glibc="2.17")
    assert "NEEDED" not in Elf(ARM, "program").readelf("-d")
    ARM.run("./program", status=42)


def test_16_byte_atomics_agree_with_libatomic():
    source = r"""
unsigned __int128 cell = 5, step = ((unsigned __int128)0x1234 << 64) - 3, expected;
#define SHOW(call) { unsigned __int128 old = call; printf("%lx %lx %lx\n", (long)old, (long)(old >> 64), (long)cell); }
#define UPDATE(name) SHOW(__atomic_##name(&cell, step *= 77, 5))
int main(void) {
  UPDATE(fetch_add) UPDATE(fetch_sub) UPDATE(fetch_or) UPDATE(fetch_and) UPDATE(fetch_xor) UPDATE(fetch_nand)
  UPDATE(exchange_n) SHOW((__atomic_store_n(&cell, step * 9, 5), __atomic_load_n(&cell, 5)))
  for (int attempt = 0; attempt < 2; attempt++) SHOW(__atomic_compare_exchange_n(&cell, &expected, 1, 0, 5, 5))
}"""
    Path("main.o").write_bytes(compiled(X86, source))
    assert {name for name in names_of(X86) if "atomic" in name} <= {symbol.name for symbol in read("main.o").symbols}
    link(["main.o"], "ours", glibc="2.17")
    run(X86.tool("gcc"), "main.o", "-latomic", "-o", "theirs")
    assert X86.run("./ours").stdout == X86.run("./theirs").stdout


def test_cpu_model_agrees_with_libgcc():
    source = r"""
extern unsigned __cpu_model[4], __cpu_features2[3];
__attribute__((target_clones("avx2", "default"))) int cloned(int n) { return n + 1; }
int main(void) {
  for (int word = 0; word < 4; word++) printf("%x ", __cpu_model[word]);
  printf("%x %x %x %d", __cpu_features2[0], __cpu_features2[1], __cpu_features2[2] & 7, cloned(1));
}"""
    Path("main.o").write_bytes(compiled(X86, source))
    link(["main.o"], "ours", glibc="2.17")
    run(X86.tool("gcc"), "main.o", "-o", "theirs")
    models = """qemu64 core2duo Nehalem Westmere SandyBridge IvyBridge Haswell Haswell,-xsave Broadwell Skylake-Client
        Skylake-Server Icelake-Server Denverton Snowridge KnightsMill phenom Opteron_G4 Opteron_G5 EPYC EPYC-Rome
        EPYC-Milan max"""
    for model in models.split():
        ours, theirs = (
            run(need("qemu-x86_64", "qemu-user"), "-cpu", model, name).stdout for name in ("ours", "theirs")
        )
        assert ours == theirs, model


def on_imagined_cpus(program):
    """Run imagined_cpus.c, having replaced the instructions that ask about the processor."""
    data = bytearray(Path(program).read_bytes())
    listing = run(X86.tool("objdump"), "-d", program).stdout
    for address, code, name in re.findall(r"(\w+):\t([\w ]+)\t(cpuid|xgetbv)", listing):
        place = slice(int(address, 16), int(address, 16) + len(code.split()))
        assert data[place] == bytes.fromhex(code)
        data[place] = bytes.fromhex("0f0b" if name == "cpuid" else "069090")
    Path(program).write_bytes(data)
    return X86.run(f"./{program}").stdout.splitlines()


def test_cpu_model_agrees_with_a_new_libgcc_on_imagined_processors():
    folder = need_file(CONDA_TOOLS / "libgcc", "conda-forge's libgcc-devel_linux-64=16.2")
    obj = compiled(X86, (HERE / "imagined_cpus.c").read_text(), "-fPIC -D_GNU_SOURCE")
    link([obj], "ours", glibc="2.17")
    assert "libgcc.a" in link([obj, *folder.rglob("libgcc.a")], "theirs", glibc="2.17").why("__cpu_model")[0]
    pairs = list(zip(on_imagined_cpus("ours"), on_imagined_cpus("theirs"), strict=True))
    assert len(pairs) > 6000
    assert [pair for pair in pairs if pair[0] != pair[1]][:10] == []


def test_clear_cache(machine):
    code = {"x86_64": "0xc30000002ab8", "aarch64": "0xd65f03c052800540"}[machine.name]  # return 42
    source = f"""#include <sys/mman.h>
void flush(void *, void *) __asm__("__clear_cache");
int main(void) {{
  long *page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  *page = {code}, flush(page, page + 512);
  return ((int (*)(void))page)();
}}"""
    link([compiled(machine, source)], "program", glibc="2.17")
    machine.run("./program", status=42)


# Two values of each type, in LLVM's notation.
OPERANDS = {
    "i128": (-(2**100) // 3, 2**70 // 7),
    "half": (1000.5, 3.0),
    "bfloat": (1024.0, 3.0),
    "float": (2.0**100, 1.25),
    "double": (2.0**100 / 3, 0.1),
    "x86_fp80": ("0xK4063AAAAAAAAAAAAAAAB", "0xK3FFFD555555555555555"),
    "fp128": ("0xL55555555555555554005555555555555", "0xL55555555555555553FFF555555555555"),
}


def llvm_operations(machine):
    """Yield the operand type, the result type and the text of each operation for which LLVM may call a helper."""
    floats = ["half", "bfloat", "float", "double", *["x86_fp80"] * (machine is X86)]
    yield from (("i128", "i128", f"{op} i128 %a, %b") for op in ("mul", "sdiv", "udiv", "srem", "urem"))
    yield from (("i128", "i128", f"{op} i128 %a, %count") for op in ("shl", "ashr", "lshr"))
    yield from (("i128", "i128", f"atomicrmw {op} ptr %out, i128 %b seq_cst") for op in ("xchg", "add", "nand", "max"))
    yield from ((name, name, f"fadd {name} %a, %b") for name in ("half", "bfloat"))
    for name in floats:
        yield from ((name, "i128", f"{op} {name} %a to i128") for op in ("fptosi", "fptoui"))
        yield from (("i128", name, f"{op} i128 %a to {name}") for op in ("sitofp", "uitofp") if name != "bfloat")
    yield "float", "float", "call float @llvm.powi.f32(float %b, i32 %n)"
    for wide in (*floats[2:], "fp128"):
        yield from (("half", wide, f"fpext half %a to {wide}"), (wide, "half", f"fptrunc {wide} %b to half"))
        if machine is X86:
            yield wide, "bfloat", f"fptrunc {wide} %a to bfloat"


def llvm_program(machine):
    """Return a program that prints the bits of each operation's result."""
    text = """@format = constant [11 x i8] c"%llx %llx\\0A\\00"
        declare i32 @printf(ptr, ...)
        define void @show(ptr %out) noinline {
          %low = load i64, ptr %out
          %upper = getelementptr i64, ptr %out, i64 1
          %high = load i64, ptr %upper
          call i32 (ptr, ...) @printf(ptr @format, i64 %low, i64 %high)
          ret void
        }\n"""
    for name, values in OPERANDS.items():
        a, b = (f"{value:.17e}" if isinstance(value, float) else value for value in values)
        text += f"@a.{name} = global {name} {a}\n@b.{name} = global {name} {b}\n" * (machine is X86 or "80" not in name)
    calls = ""
    for number, (operand, result, operation) in enumerate(llvm_operations(machine)):
        calls += f"call void @f{number}(i32 5)\n"
        text += f"""define void @f{number}(i32 %n) minsize optsize noinline {{
            %out = alloca i128, align 16
            store i128 77, ptr %out
            %count = zext i32 %n to i128
            %a = load {operand}, ptr @a.{operand}
            %b = load {operand}, ptr @b.{operand}
            %result = {operation}
            {"call void @show(ptr %out)" * ("atomic" in operation)}
            store {result} %result, ptr %out
            call void @show(ptr %out)
            ret void
        }}\n"""
    return f"{text}define i32 @main() {{\n{calls}ret i32 0\n}}"


def test_llvmlite_needs_nothing_but_our_helpers(machine):
    obj = from_llvm(machine, llvm_program(machine), reloc="pic", codemodel="small")
    assert len({symbol.name for symbol in read(obj).symbols} & names_of(machine)) > 15
    link([obj], "program", glibc="2.17")
    assert not Elf(machine, "program").needed
    quotient = int(machine.run("./program").stdout.splitlines()[2].split()[0], 16)
    assert quotient == OPERANDS["i128"][0] % 2**128 // OPERANDS["i128"][1]


@wine.linux_only("it compares with a Linux program")
def test_windows_helpers_follow_llvms_convention_there():
    llvm = need_module("llvmlite.binding")
    link([from_llvm(X86, llvm_program(X86))], "program")
    windows = llvm.Target.from_triple(wine.MSVC).create_target_machine(features="+cx16", codemodel="small")
    link([windows.emit_object(llvm.parse_assembly(llvm_program(X86)))], "program.exe")
    assert wine.run("program.exe").stdout == X86.run("./program").stdout


def test_windows_helpers_that_only_c_calls():
    source = r"""int printf(const char *, ...);
_Complex double z = 1.5 + 2i, w = 3 - 0.25i; _Complex float f = 1.5f + 2.0if, g = 3 - 0.25if;
int main(void) {
  z /= w, f /= g;
  printf("%.9f %.9f %.5f %.5f %d\n", __real__ z, __imag__ z, __real__ f, __imag__ f, !!__builtin_cpu_supports("sse2"));
}"""
    link([wine.compile_c(source)], "program.exe")
    q = (1.5 + 2j) / (3 - 0.25j)
    assert wine.run("program.exe").stdout == f"{q.real:.9f} {q.imag:.9f} {q.real:.5f} {q.imag:.5f} 1\n"


DIVIDES = "__int128 a = (__int128)84 << 70, b = (__int128)2 << 70; int main(void) { return a / b; }"
# Too large for the driver to look through for the names that it mentions.
BALLAST = "char ballast[300000] = {1};"


@pytest.mark.parametrize("options", [{}, {"static": True}, {"glibc": "2.17"}], ids=str)
def test_only_what_is_used_is_linked(machine, options):
    link([compiled(machine, DIVIDES)], "program", **options)
    machine.run("./program", status=42)
    report = "\n".join(link([compiled(machine, DIVIDES)], **options).why("__divti3"))
    assert "<compiler helpers>" in report
    if "static" not in options:
        assert names_of(machine) & set(Elf(machine, "program").symbols) == {"__divti3"}
        assert "libgcc_s.so.1" not in Elf(machine, "program").needed


def test_small_and_large_links_take_the_same_routines(machine):
    source = DIVIDES + "int my__modti3, (*unused[])() = {atexit}; int rest(void) { return a % b + mknod(0, 0, 0); }"
    obj = compiled(machine, source)
    archive([compiled(machine, BALLAST)], "libidle.a")
    assert link([obj], glibc="2.17").to_bytes() == link([obj, "libidle.a"], glibc="2.17").to_bytes()


@pytest.mark.parametrize("form", ["object", "archive"])
def test_a_definition_in_the_inputs_wins(machine, form):
    own = constant(machine, "__divti3", 7)
    archive([own], "libown.a")
    source = DIVIDES + "int rest(void) { return a % b; }"
    link([compiled(machine, source), own if form == "object" else "libown.a"], "program", glibc="2.17")
    machine.run("./program", status=7)


def test_load_has_the_helpers_too():
    source = "float round_trip(float x) { _Float16 __truncsfbf2(float); float __extendbfsf2(_Float16);"
    with load([compiled(HOST, source + " return __extendbfsf2(__truncsfbf2(x)); }")]) as module:
        assert module.function("round_trip", ctypes.c_float, ctypes.c_float)(3.14159) == 3.140625


def test_atomics_that_need_a_lock_name_libatomic():
    obj = from_llvm(X86, "define i64 @main(ptr %p) { %a = load atomic i64, ptr %p seq_cst, align 1\nret i64 %a }")
    with pytest.raises(LinkError, match=r'(?s)__atomic_load.*libraries=\["atomic"\]'):
        link([obj], target=X86.target)
