"""Which definition each name gets, and the errors when there is none or the reference cannot work."""

import os
from pathlib import Path

import pytest

from objsmith import X86_64, FormatError, LinkError, ObjectWriter, Session, UsageError, link
from support import wine
from support.tools import SCRIPTS, need, run
from support.wine import GNU, MSVC, assemble, c, save

MAIN = "int main(void) { return 0; }"
MAIN_CODE = ".globl main\nmain:\n"


def directive(text):
    return assemble(f'.section .drectve,"yn"\n.ascii "{text}"')


def faults(inputs, error=LinkError, **options):
    with pytest.raises(error) as caught:
        link(inputs, "never.exe", **options)
    assert not Path("never.exe").exists()
    return caught.value.diagnostics


@pytest.mark.parametrize("triple", [MSVC, GNU])
def test_strong_beats_common_beats_weak_and_an_absent_weak_name_is_null(output_of, triple):
    weak = c("WEAK int a = 1, b = 1, c = 1; WEAK int d(void) { return 1; }", triple=triple)
    later = c("WEAK int c = 2; int b[4];", "-fcommon", triple=triple)
    strong = c("int a = 3; int d(void) { return 3; } int b[40], after;", "-fcommon", triple=triple)
    main = """
    extern int a, b[], c, after, d(void);
    WEAK extern int nothing, never(void);
    int main(void) {
      for (int at = 1; at < 40; at++) b[at] = -1;
      printf("%d %d %d %d %d %d %d", a, b[0], c, d(), after, &nothing == 0, never ? never() : 5);
    }"""
    assert output_of([weak, later, strong, c(main, triple=triple)]) == "3 0 1 3 0 1 5"


def test_gccs_wrong_addends_for_its_own_weak_symbols_are_refused(output_of):
    source = """
    int before = 1;
    int first(void) { return before; }
    __attribute__((weak)) int value = 5;
    __attribute__((weak)) int hook(void) { return 20; }
    int (*pointer)(void) = hook;
    int main(void) { return value + hook() + pointer(); }"""
    command = wine.mingw("gcc"), "-c", "-O1", "-fno-toplevel-reorder", save("weak.c", source)
    run(*command)
    found = {(fault.code, fault.values["symbol"]) for fault in faults(["weak.o"])}
    assert found == {("gnu-weak-definition", b"value"), ("gnu-weak-definition", b"hook")}
    run(*command, "-ffunction-sections", "-fdata-sections")
    output_of(["weak.o"], status=45)


def test_two_objects_may_invent_the_same_name_for_a_fallback(output_of):
    weak = c("WEAK int only(void) { return 8; }")
    output_of([weak, weak, c("int only(void); int main(void) { return only(); }")], status=8)


def test_a_weak_reference_pulls_in_no_member_but_finds_an_import(output_of):
    archive = wine.library("lazy.lib", c("int lazy(void) { return 1; }"))
    main = c('WEAK int lazy(void), abs(int); int main(void) { printf("%d %d", lazy != 0, abs != 0); }', "-fno-builtin")
    assert output_of([main, archive]) == "0 1"


def test_an_alternate_name_counts_only_if_nothing_defines_the_first(output_of):
    main = c('#pragma comment(linker, "/alternatename:hook=usual")\nint hook(void); int main(void) { return hook(); }')
    usual = wine.library("usual.lib", c("int usual(void) { return 1; }"))
    output_of([main, usual], status=1)
    output_of([main, usual, wine.library("own.lib", c("int hook(void) { return 2; }"))], status=2)


@pytest.mark.parametrize("triple", [MSVC, GNU])
def test_inline_functions_and_their_statics_are_one(output_of, triple):
    shared = """
    extern "C" int fflush(void *);
    __attribute__((noinline)) inline int next() { static int count; fflush(0); return ++count; }"""
    sources = [
        f"{shared} int other() {{ return next(); }}",
        f"{shared} int other(); int main() {{ other(); return next(); }}",
    ]
    output_of(
        [wine.compile_c(source, "-fno-exceptions", triple=triple, language="c++") for source in sources], status=2
    )


def test_gccs_unwind_entries_go_with_the_copy_that_loses(output_of):
    """GNU as does not mark them as associative."""
    copy = """
        .section .text$twice,"x"
        .linkonce discard
        .globl twice
        .seh_proc twice
        twice: sub $8, %rsp
        .seh_stackalloc 8
        .seh_endprologue
        mov $6, %eax; add $8, %rsp; ret
        .seh_endproc
    """
    run(wine.mingw("as"), save("copy.s", copy), "-o", "copy.o")
    main = assemble(".globl start\nstart: jmp twice")
    output_of([main, "copy.o", save("again.o", Path("copy.o").read_bytes())], entry="start", status=6)
    assert wine.readobj("--unwind", "program.exe").count("RuntimeFunction {") == 1


@pytest.mark.parametrize(
    ("selection", "second", "is_accepted"),
    [
        ("one_only", ".long 1", False),
        ("same_size", ".long 2", True),
        ("same_size", ".quad 1", False),
        ("same_contents", ".long 1", True),
        ("same_contents", ".long 2", False),
    ],
)
def test_comdat_copies_must_agree_as_their_selection_says(selection, second, is_accepted):
    copies = [
        assemble(f'.section .rdata,"dr",{selection},key\n.globl key\nkey: {data}') for data in (".long 1", second)
    ]
    if is_accepted:
        assert link([c(MAIN), *copies]).why("key")[0] == "key is defined in <input 2>:(.rdata+0x0)"
    else:
        assert [fault.values for fault in faults([c(MAIN), *copies])] == [{"symbol": b"key"}]


def test_gc_sections_drops_what_nothing_reaches_and_says_why_the_rest_stays():
    source = """
    int missing(void);
    int unused(void) { return missing() + 1; }
    __attribute__((noinline)) int leaf(void) { return puts("leaf") + 1; }
    int main(void) { return leaf() + 1; }"""
    save("main.obj", c(source, "-ffunction-sections"))
    assert faults(["main.obj"])[0].values == {"symbol": b"missing"}
    linked = link(["main.obj"], gc_sections=True)
    assert "removes" in linked.why("unused")[1]
    assert linked.why("leaf")[1:3] == [
        "  kept by main.obj:(.text)",
        "  kept by <start-up code>(mainCRTStartup.o):(.text)",
    ]
    assert linked.why("puts") == ["ucrtbase.dll defines puts, needed by main.obj", "main.obj is named in the link"]
    listing = "\n".join(linked.link_map())
    assert " leaf\n" in listing
    assert "unused" not in listing
    assert listing.count("main.obj:(.pdata)") == 2


def test_reports_name_archive_members_and_files():
    archive = wine.library(
        "util.lib", c("int b(void); int a(void) { return b(); }"), c("int b(void) { return 0; }"), c("int z;")
    )
    linked = link([save("main.obj", c("int a(void); int main(void) { return a(); }")), archive])
    assert linked.why("util_member_1.obj") == [
        "util.lib(util_member_1.obj) defines b, needed by util.lib(util_member_0.obj)",
        "util.lib(util_member_0.obj) defines a, needed by main.obj",
        "main.obj is named in the link",
    ]
    assert "is not linked" in linked.why("util_member_2.obj")[0]
    assert (linked.kind, linked.dependencies) == ("program", ("main.obj", "util.lib"))
    assert linked.pass_times()[-1].endswith("all passes")
    with pytest.raises(UsageError, match="no global symbol"):
        linked.why("nonsense")


def test_thin_archives_and_names_in_any_language(output_of):
    Path("é lib").mkdir()
    save("é lib/größe.obj", c("int größe(void) { return 3; }"))
    run(need("llvm-ar-16", "llvm-16"), "rcT", "é lib/thin.a", "é lib/größe.obj")
    output_of([c("int größe(void); int main(void) { return größe(); }"), "é lib/thin.a"], status=3)


def test_the_output_depends_on_the_inputs_alone():
    save("a.obj", c('EXPORT int f(void) { return printf("%d", 1); } int main(void) { return f(); }'))
    expected = link(["a.obj"], "a.exe").to_bytes()
    assert Session().link(["a.obj"], "a.exe").to_bytes() == expected
    for seed in "12":
        run(SCRIPTS / "objsmith", "link", "a.obj", env={**os.environ, "PYTHONHASHSEED": seed})
        assert Path("a.exe").read_bytes() == expected
    wine.python("-m", "objsmith", "link", "a.obj")
    assert Path("a.exe").read_bytes() == expected


def test_sections_can_be_merged_and_shared_by_directive():
    data = c('__attribute__((section(".mine"))) const int a = 1; __attribute__((section(".common"))) int b = 1;')
    link([c(MAIN), data, directive("/MERGE:.mine=.rdata /SECTION:.common,RWS")], "a.exe")
    listing = wine.readobj("--sections", "a.exe")
    assert ".mine" not in listing
    assert "(0xD0000040)" in listing.partition("Name: .common")[2]


def test_undefined_names_come_with_their_uses_and_a_guess():
    user = save(
        "user.obj",
        c(
            "int compute_al(void), secret(void); IMPORT int Beep2();"
            "int main(void) { return compute_al() + secret() + Beep2(); }"
        ),
    )
    other = save(
        "other.obj",
        c("int compute_all(void) { return 1; } __attribute__((used)) static int secret(void) { return 2; }"),
    )
    found = {fault.values["symbol"]: fault for fault in faults([user, other])}
    assert {fault.code for fault in found.values()} == {"undefined-symbol"}
    assert found[b"compute_al"].hint == "did you mean 'compute_all', which other.obj defines?"
    assert found[b"compute_al"].notes[0].startswith("referenced by user.obj:(.text+0x")
    assert "other.obj defines it as a local" in found[b"secret"].hint
    assert found[b"Beep2"].what == "undefined symbol: Beep2 (declared dllimport)"
    assert "define main, wmain, WinMain" in faults([other])[0].hint
    assert faults([other], kind="shared", exports=["nothing"])[0].values == {"symbol": b"nothing"}
    assert faults([c(MAIN)], entry="nothing")[0].values == {"symbol": b"nothing"}


def test_cxx_exceptions_are_refused_by_name():
    thrower = wine.compile_c("int main() { throw 1; }", language="c++")
    assert "C++ exceptions" in faults([thrower])[0].hint


@pytest.mark.parametrize(
    ("code", "other", "expected"),
    [
        ("movl $main, %eax", "", "needs-fixed-address"),
        ("lea number(%rip), %rax", ".globl number; number = 5", "absolute-symbol"),
        (".weak nothing; lea nothing(%rip), %rax", "", "absent-symbol"),
        ("mov PyExc_TypeError(%rip), %rax", "", "imported-variable"),
        ("lea _Py_NoneStruct(%rip), %rax", "", "imported-variable"),
        ("mov puts(%rip), %eax", "", "imported-function"),
        ("mov mine(%rip), %eax", '.section .tls$,"dw"; .globl mine; mine: .long 0', "thread-local-mismatch"),
        ("mov plain@secrel32(%rax), %eax", ".data; .globl plain; plain: .long 0", "thread-local-mismatch"),
        ('ret; .section .tls$,"dw"; .quad _Py_NoneStruct', "", "thread-local-pointer"),
        ('lea note(%rip), %rax; .section .debug$S,"dr"; note: .long 0', "", "discarded-section"),
        ("lea last+0x7fffffff(%rip), %rax", ".data; .globl last; last: .long 0", "relocation-out-of-range"),
    ],
)
def test_a_reference_that_cannot_work_is_refused(code, other, expected):
    (fault,) = faults([save("user.obj", assemble(MAIN_CODE + code)), assemble(other)])
    assert (fault.code, fault.where[:10]) == (expected, "user.obj:(")


def test_absolute_symbols_are_not_moved_with_the_image():
    pointers = assemble(".globl start\nstart: ret\n.data\n.weak nothing\n.quad number, nothing, start")
    link([pointers, assemble(".globl number; number = 5")], "a.exe", entry="start")
    assert wine.readobj("--coff-basereloc", "a.exe").count("DIR64") == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("/MANIFESTDEPENDENCY:x", "is not supported"),
        ("/EXPORT:main,SOON", "unknown attribute 'SOON'"),
        ("/STACK:much", "'much' in place of a number"),
        ("/FAILIFMISMATCH:mode=a /FAILIFMISMATCH:mode=b", "compiled with mode=b"),
        ("/EXPORT:main,@3 /EXPORT:other=main,@3", "both have the ordinal 3"),
        ("/EXPORT:main /EXPORT:main=puts", "two different things are exported as 'main'"),
        ("/EXPORT:_Py_NoneStruct", "no fixed address in the image"),
        ("/INCLUDE:nothing", "undefined symbol: nothing"),
    ],
)
def test_a_directive_that_cannot_be_followed_is_refused_if_its_object_is_linked(text, message):
    assert message in faults([c(MAIN), directive(text)])[0].what
    link([c(MAIN), wine.library("idle.lib", directive(text))])


def test_without_our_start_up_code_what_needs_it_is_refused():
    assert (
        faults([c("extern void *stdout; void *start(void) { return stdout; }")], entry="start")[0].code
        == "no-start-up-code"
    )
    constructed = c('__attribute__((constructor)) void first(void) { puts(""); } void start(void) { atexit(first); }')
    assert [warning.code for warning in link([constructed], entry="start").warnings] == ["no-start-up-code"]
    assert faults([constructed], entry="start", kind="shared")[0].code == "no-start-up-code"
    assert "is no function" in faults([c("int start = 1;")], entry="start")[0].what


def test_tables_that_windows_would_not_find_or_would_misread_are_refused():
    own_index = c("unsigned _tls_index; _Thread_local int mine; int main(void) { return mine; }")
    assert "_tls_index but not _tls_used" in faults([own_index])[0].what
    for section, message in [
        (".edata", "finished export table"),
        (".idata$5", "part of an import table"),
        (".pdata", "no whole number of unwind entries"),
        (".rsrc", "it holds resources, and so does"),
    ]:
        table = assemble(f'.section {section},"dr"\n.quad 0')
        assert message in faults([c(MAIN), table, table])[0].what


def test_limits_are_refused_quickly():
    assert "Windows loads at most" in faults([c(MAIN), assemble(".comm a, 0x70000000; .comm b, 0x70000000")])[0].what
    many = assemble(".macro one\n.globl f\\@\nf\\@: ret\n.endm\n.rept 65536\none\n.endr")
    assert "65536 names; the limit is 65535" in faults([many], kind="shared")[0].what


def test_files_of_the_wrong_kind_are_named():
    elf = ObjectWriter(X86_64)
    elf.function("f", b"\xc3")
    for data, message in [
        (elf.to_bytes(), "the file is ELF, but the link is for Windows"),
        (c("int f;", triple="i686-pc-windows-msvc"), "for 32-bit x86"),
        (c("int f;", triple="aarch64-pc-windows-msvc"), "for ARM64"),
        (c("int f;", "-flto"), "LLVM bitcode"),
        (bytes.fromhex("0000000020000000ffff0000ffff0000"), "compiled resources"),
        (b"", "empty"),
        (b"int main;\n", "but text"),
        (b"\1\2", "it starts with 01 02"),
    ]:
        (fault,) = faults([c(MAIN), save("wrong.obj", data)], FormatError)
        assert fault.where == "wrong.obj"
        assert message in fault.what


def test_inputs_are_not_overwritten():
    save("a.obj", c(MAIN))
    for paths in (
        {"output": "a.obj"},
        {"output": "a.exe", "import_library": "a.obj"},
        {"output": "b", "import_library": "b"},
    ):
        with pytest.raises(UsageError, match="the file is both"):
            link(["a.obj"], **paths)
    assert os.listdir() == ["a.obj"]
