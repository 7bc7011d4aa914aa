"""Merged data, constructors, garbage collection and notes."""

import re

import pytest

from support.linking import HELLO, MAIN


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_strings_and_constants_are_merged(shop, compiler):
    source = """const void *NAME[] = {"shared text", "shared text" + 7, L"wide text", u"half text", ""};
    double NAME_(double x) { return x * 3.14159; }"""
    for name in "ab":
        shop.compile(f"{name}.c", source, f"-O2 -fPIC -w -DNAME={name} -DNAME_=times_{name}", compiler)
    source = """extern const void *a[], *b[]; double times_a(double), times_b(double);
    int main(void) {
        assert(!memcmp(a, b, 4 * sizeof *a) && times_a(2) == times_b(2));
        printf("%s|%s|%ls|%c|%s|%g", b[0], b[1], b[2], ((short *)b[3])[5], b[4], times_b(1));
    }"""
    out = shop.program(source, "a.o b.o", "-w")
    assert out.run() == "shared text|text|wide text|t||3.14159"
    assert out.contents(".rodata").count(b"shared text") == 1
    assert out.contents(".comment").count(b"GCC:") <= 2


def test_references_into_merged_sections(shop):
    shop.compile(
        "a.s",
        """
        .section .rodata.str1.1,"aMS",%progbits,1
        .string "twice"
        .globl named; named: .string "twice"
        .Llast: .string "last"
        .globl finish; finish:
        .section .rodata.str1.16,"aMS",%progbits,1
        .p2align 4; .string "x"
        .p2align 4; .Laligned: .string "twice"
        .section .rodata.cst8,"aM",%progbits,8
        .quad 1, 2, 1
        .Lthree: .quad 3
        .section .rodata.odd,"aM",%progbits,3
        .ascii "abcabc"
        .Lodd: .ascii "def"
        .section .rodata.pointers,"awM",%progbits,8
        .p2align 3; .Lpointers: .quad named, .Llast
        .data
        .p2align 3; .globl table
        table: .quad named + 1, .Llast + 2, .rodata.str1.1 + 13, .Laligned, .Lthree, .Lodd, .Lpointers""",
    )
    source = """extern char *table[];
    int main(void) {
        printf("%s %s %s %s %ld ", table[0], table[1], table[2], table[3], (long)table[3] % 16);
        printf("%ld %.3s %s", *(long *)table[4], table[5], ((char **)table[6])[1]);
    }"""
    shop.compile("main.c", source)
    shop.ld("-r a.o", "partial.o")
    for line in ("a.o", "a.o -Wl,--gc-sections", "partial.o"):
        assert shop.link(f"main.o {line}").run() == "wice st ast twice 0 3 def last"


def test_constructor_order(shop, kind):
    macro = """#define IN(where, ...) __attribute__((section(where), used, aligned(8))) \\
        static void (*JOIN(t, __COUNTER__)[])(void) = {__VA_ARGS__};
    #define JOIN(a, b) JOIN_(a, b)
    #define JOIN_(a, b) a##b
    """ + "".join(f"static void {c}(void) {{ putchar('{c}'); }}" for c in "abcdefghijklmnop")
    first = """IN(".init_array", f) IN(".init_array.00200", c) IN(".init_array.1000", e)
    IN(".fini_array", m) IN(".fini_array.00200", o) IN(".preinit_array", a)"""
    second = """IN(".ctors", h, g) IN(".ctors.65235", d) IN(".init_array.00101", b)
    IN(".dtors", k, l) IN(".dtors.65235", n) IN(".fini_array.00101", p)"""
    shop.compile("a.c", macro + first, "-fPIC")
    shop.compile("b.c", macro + second, "-fPIC")
    out = shop.program("int main(void) { putchar('-'); }", "a.o b.o -Wl,--gc-sections", kind=kind)
    assert out.run() == "abcdefgh-klmnop"
    if kind == "pie":
        shop.ld("-r a.o b.o", "partial.o")
        assert shop.link("main.o partial.o").run() == "abcdefgh-klmnop"


def test_pieces_of_init_run_through_their_padding(shop):
    shop.compile("a.s", f'.section .init,"ax"\n.p2align 6\n{shop.pick("call", "bl")} early')
    source = 'void early(void) { puts("early"); }' + HELLO
    assert shop.program(source, "a.o").run() == "early\nhello\n"


def test_garbage_collection(shop):
    source = """
    int missing(void);
    int dead_data = 1, dead_zero, live_data = 2, wanted = 1; __thread int dead_tls = 1;
    int dead_b(void); int dead_a(void) { return dead_b() + missing(); } int dead_b(void) { return dead_a(); }
    __attribute__((retain, used)) static int retained = 1;
    __attribute__((constructor)) static void constructor(void) {}
    __attribute__((section("walked"))) int member = 1;
    __attribute__((section("unwalked"))) int dead_unwalked = 1;
    extern int __start_walked[];
    int main(void) { return live_data + (__start_walked[0] == 1); }"""
    shop.compile("note.s", '.section .note.mine,"a",%note\n.p2align 2\n.long 0, 0, 1\n.section .mine\n.byte 1')
    options = "note.o -u wanted -Wl,--gc-sections"
    out = shop.program(source, options, "-g -ffunction-sections -fdata-sections")
    out.run(status=3)
    assert not [name for name in out.symbols if name.startswith("dead")]
    assert {"retained", "constructor", "member", "wanted"} <= set(out.symbols)
    assert {".note.mine", ".mine"} <= set(out.sections)
    listed = shop.link(f"main.o {options},--print-gc-sections", warns=True).stderr
    assert "removing unused section '.text.dead_a' in file 'main.o'" in listed and ".text.main" not in listed
    shop.refuse(f"main.o {options},--no-gc-sections", "missing")
    shop.refuse(f"main.o {options},--gc-keep-exported", "missing")


def test_the_base_of_static_probes_is_kept(x86):
    """Only notes that are not loaded refer to it."""
    x86.start(rest='.section .stapsdt.base,"aG",@progbits,.stapsdt.base,comdat\n.byte 0')
    assert ".stapsdt.base" in x86.ld("start.o --gc-sections").sections


def test_bounds_need_not_keep_a_section(shop):
    source = """__attribute__((section("set"))) int member = 1;
    extern int __start_set[] __attribute__((weak)), __stop_set[] __attribute__((weak));
    int main(void) { return __stop_set - __start_set; }"""
    shop.program(source, "-Wl,--gc-sections").run(status=1)
    shop.link("main.o -Wl,--gc-sections,-z,start-stop-gc").run(status=0)


def test_sections_that_describe_others_follow_them(shop):
    parts = "".join(
        f'.section .text.{name},"ax"\n{name}: ret\n.section about,"ao",%progbits,{name}\n.byte {number}\n'
        for number, name in enumerate(["first", "dead", "hot.third"], 1)
    )
    call = shop.pick("call", "bl")
    shop.start(f"{call} first; {call} hot.third", parts)
    assert shop.ld("start.o --gc-sections").contents("about") == b"\3\1"
    shop.ld("-r start.o", "partial.o")
    assert shop.ld("partial.o --gc-sections").contents("about") == b"\3\1"


def test_patchable_entries(shop):
    source = """extern void *__start___patchable_function_entries[], *__stop___patchable_function_entries[];
    inline int f() { return 0; }
    int NAME() { return f() + (__stop___patchable_function_entries - __start___patchable_function_entries); }"""
    flags = "-fpatchable-function-entry=2 -ffunction-sections -fPIC"
    shop.compile("a.cc", source, f"{flags} -DNAME=main", "clang++")
    shop.compile("b.cc", source, f"{flags} -DNAME=other", "clang++")
    shop.link("a.o b.o").run(status=3)


def build_id(out):
    return "".join(re.findall(r"Build ID: (\w+)", out.readelf("-n")))


def test_build_ids(x86):
    x86.start()
    for style, digits in {"md5": 32, "sha1": 40, "sha256": 64, "uuid": 32, "none": 0}.items():
        ids = {build_id(x86.ld(f"start.o --build-id={style}")) for _ in range(2)}
        assert [len(text) for text in ids] == [digits] * (2 if style == "uuid" else 1)
    assert build_id(x86.ld("start.o --build-id=0xdeadBEEF01")) == "deadbeef01"
    out = x86.ld("start.o --build-id")
    first = build_id(out)
    assert out.segment("NOTE").offset == out.sections[".note.gnu.build-id"].offset
    x86.start("nop")
    assert len(first) == 40 and build_id(x86.ld("start.o --build-id")) != first


def test_package_metadata(x86):
    out = x86.program(MAIN, """-Xlinker '--package-metadata={"name":"a b"}'""")
    assert 'Packaging Metadata: {"name":"a b"}' in out.readelf("-n")


def features(out):
    return "".join(re.findall(r"feature: ([A-Z, ]+[A-Z])", out.readelf("-n")))


def test_properties_hold_only_if_every_object_has_them(shop):
    flag, marks = shop.pick(("-fcf-protection", "IBT, SHSTK"), ("-mbranch-protection=standard", "BTI, PAC"))
    shop.compile("a.c", "int b(void); int a(void) { return b(); }", f"-fPIC {flag}")
    shop.compile("b.c", "int b(void) { return 4; }", f"-fPIC {flag}")
    shop.compile("plain.c", "int plain(void) { return 0; }", "-fPIC")
    library = shop.ld("-shared a.o b.o", "liba.so")
    assert features(library) == marks and library.segment("GNU_PROPERTY")
    assert shop.pick(b"\xf3\x0f\x1e\xfa", b"\x5f\x24\x03\xd5") in library.contents(".plt")
    shop.program("int a(void); int main(void) { return a(); }", "-la").run(status=4)
    assert features(shop.ld("-r a.o b.o")) == marks
    assert features(shop.ld("-shared a.o plain.o")) == features(shop.ld("-r a.o plain.o")) == ""
    report = shop.pick("cet-report", "bti-report")
    assert "plain.o" in shop.ld(f"-shared a.o plain.o -z {report}=warning", warns=True).stderr
    shop.refuse(f"-shared a.o plain.o -z {report}=error", "plain.o", driver=None)


def test_forced_x86_properties(x86):
    out = x86.program(HELLO, "-Wl,-z,ibt,-z,shstk,-z,x86-64-v2")
    assert features(out) == "IBT, SHSTK" and out.run() == "hello\n"
    assert re.search("ISA needed: .*x86-64-v2", out.readelf("-n"))
    out = x86.link("main.o -Wl,-z,ibtplt")
    assert not features(out) and b"\xf3\x0f\x1e\xfa" in out.contents(".plt") and out.run() == "hello\n"


@pytest.mark.parametrize("kind", ["-no-pie", "-pie"])
def test_branch_protection_is_enforced_through_the_plt(arm, kind):
    """qemu checks landing pads in an image that is marked."""
    source = """static void real(int status) { exit(status); }
    static void *choose(void) { return real; }
    void chosen(int) __attribute__((ifunc("choose")));
    void _start(void) { int (*volatile f)(int) = abs; void (*volatile g)(int) = chosen; g(f(-3)); }"""
    arm.compile("a.c", source, f"-mbranch-protection=bti -f{kind[1:]}")
    out = arm.link(f"{kind} -nostartfiles a.o")
    assert features(out) == "BTI" and "AARCH64_BTI_PLT" in out.dynamic
    out.run(status=3)
    arm.start()
    assert features(arm.ld("start.o -z force-bti", warns=True)) == "BTI"


def test_groups_are_collected_whole(shop):
    groups = "".join(
        f""".section .text.{name},"axG",%progbits,{name},comdat\n{name}: ret
        .section .data.{name},"awG",%progbits,{name},comdat\n{name}_data: .long 1
        .section .about.{name},"G",%progbits,{name},comdat\n.long 1\n"""
        for name in ("live", "dead")
    )
    shop.start(shop.pick("call live", "bl live"), groups)
    out = shop.ld("start.o --gc-sections")
    assert {name for name in (*out.symbols, *out.sections) if "live" in name or "dead" in name} == {
        "live",
        "live_data",
        ".about.live",
    }


def test_a_library_cannot_have_a_preinit_array(x86):
    x86.compile("a.s", 'f: ret\n.section .preinit_array,"aw"\n.quad f')
    x86.refuse("-shared a.o", ".preinit_array", "a.o")


def test_constants_aligned_beyond_their_size_stay_together(x86):
    constants = '.section .rodata.cst4,"aM",@progbits,4\n.p2align 4\nk: .long 1, 2, 3, 4'
    x86.start("movdqa k(%rip), %xmm0; pextrd $1, %xmm0, %eax", constants)
    x86.ld("start.o").run(status=2)


def test_a_describing_section_may_have_a_usual_name(x86):
    x86.start(rest='.section .rodata.meta,"ao",@progbits,_start\nmeta: .long 5')
    assert "meta" in x86.ld("--gc-sections start.o").symbols


@pytest.mark.parametrize("options", ["", "--section-start=late=0x300000 --section-start=.text=0x800000"])
def test_link_order_follows_addresses_across_output_sections(shop, options):
    homes = ["late", ".text", ".init", ".text.unlikely", "late2", ".rodata"]
    parts = "".join(
        f'.section {home},"{"a" if home == ".rodata" else "ax"}"\nat{number}: .long 0\n'
        f'.section about,"ao",%progbits,at{number}\n.byte {number}\n'
        for number, home in enumerate(homes)
    )
    shop.start(rest=parts + '.section about,"a",%progbits,unique,1\n.byte 9')
    out = shop.ld(f"start.o {options}")
    by_address = sorted(range(len(homes)), key=lambda number: out.symbols[f"at{number}"].value)
    assert out.contents("about") == bytes([9, *by_address])
    assert "L" in out.sections["about"].flags and out.sections["about"].link


def test_a_note_keeps_what_it_names_unless_its_group_goes(shop):
    def probe(name, group=""):
        flag = "G" * bool(group)
        return (
            f'.section .text.{name},"ax{flag}",%progbits{group}\n{name}: ret\n'
            f'.section .data.{name},"aw"\n{name}_enabled: .long 0\n'
            f'.section .note.probe,"{flag}",%note{group}\n.long 0, 16, 3\n.quad {name}, {name}_enabled\n'
        )

    retained = '.section .data.r,"aw"\nretained: .long 0\n.section .list,"R"\n.quad retained\n'
    probes = probe("alone") + probe("used", ",a,comdat") + probe("unused", ",b,comdat")
    shop.start(f"{shop.pick('call', 'bl')} used", probes + retained)
    names = {"alone", "alone_enabled", "used", "used_enabled", "unused", "unused_enabled", "retained"}
    ours, theirs = (shop.ld("start.o --gc-sections", linker=linker).symbols.keys() & names for linker in (None, "bfd"))
    assert ours == theirs == names - {"unused", "unused_enabled"}


@pytest.mark.parametrize("through", ["", "-r"])
def test_labels_in_eh_frame_move_with_their_records(x86, through):
    source = """.globl leaf, record, common, table_end, terminator, local_pointer, local_address
    .section .text.dead,"axG",@progbits,dead,comdat\n0: ret
    .text\nleaf: 1: ret\nlocal_address: lea .Lrecord(%rip), %rax; ret
    .data\nlocal_pointer: .quad .Lrecord
    .section .eh_frame,"a",@unwind\n.balign 8
    common: 2: .long 20, 0; .byte 1; .asciz "zR"; .byte 1, 0x78, 16, 1, 0x1b, 0x0c, 7, 8, 0x90, 1, 0, 0
    .long 20, . - 2b, 0b - ., 1, 0, 0
    record: .Lrecord: .long 20, . - 2b, 1b - ., 1, 0, 0
    terminator: .long 0\ntable_end:"""
    x86.compile("first.s", '.section .text.dead,"axG",@progbits,dead,comdat\nret')
    x86.compile("leaf.s", source)
    x86.compile("other.c", "void other(void) {}")
    objects = "first.o other.o leaf.o"
    if through:
        objects = x86.ld(f"-r {objects}", "joined.o").path.name
    source = """extern const char leaf[], record[], common[], table_end[], terminator[], *local_pointer;
    const char *local_address(void);
    int main(void) {
        const int *fde = (const int *)record;
        assert(record + 8 + fde[2] == leaf && record + 4 - fde[1] == common);
        assert(local_pointer == record && local_address() == record && table_end == record + 24);
        return THROUGH ? 0 : *(const int *)terminator;
    }"""
    x86.program(source, objects, f"-DTHROUGH={len(through)}").run()


def attributes(name, is_optional, values):
    return (
        f'.section .ARM.attributes,"",%0x70000003\n.ascii "A"\n1: .4byte 2f - 1b\n.asciz "{name}"\n'
        f".byte {is_optional:d}, 0, {values}\n2:"
    )


def test_build_attributes_state_features_as_a_note_does(arm):
    arm.start(rest=attributes("aeabi_feature_and_bits", True, "0, 1, 1, 1, 2, 0"))
    arm.compile("noted.c", "void f(void) {}", "-mbranch-protection=bti")
    arm.compile("plain.s", ".text\nret")
    assert "feature: BTI, PAC\n" in arm.ld("start.o -z bti-report=error").readelf("-n")
    assert "feature: BTI\n" in arm.ld("start.o noted.o").readelf("-n")
    assert "feature" not in arm.ld("start.o plain.o").readelf("-n")
    arm.ld("-r start.o", "joined.o")
    assert "feature: BTI, PAC\n" in arm.ld("joined.o").readelf("-n")


def test_build_attributes_that_cannot_be_honoured_are_refused(arm):
    arm.start(rest=attributes("aeabi_pauthabi", False, "1, 2, 2, 1"))
    arm.refuse("start.o", "start.o:(.ARM.attributes)", "aeabi_pauthabi", driver=None)
    arm.start(rest='.section .ARM.attributes,"",%0x70000003\n.ascii "A"\n.4byte 99')
    arm.refuse("start.o", "start.o:(.ARM.attributes)", "truncated", driver=None)
