"""Relocation types, code models, relaxation, range thunks and the Cortex-A53 erratum."""

import re

import pytest

MODEL_USER = """
extern int theirs[]; int twice(int);
static int small = 1; int large[40000] = {2}, zeros[40000]; const int fixed[40000] = {3};
int main(int count, char **words) {
    switch (count) { case 0: small++; case 2: small *= 3; case 3: small--; case 4: small ^= 5; case 5: small <<= 1; }
    fprintf(stdout, "%d %d %d %d %d", small, large[count - 1], zeros[count]++, fixed[count - 1], twice(theirs[0]));
}"""


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("model", ["smallest", "medium", "large"])
def test_code_models(shop, model, compiler):
    shop.library("a", "int theirs[1] = {4}; int twice(int x) { return 2 * x; }")
    if shop.is_x86:
        flags = f"-mcmodel={model.removesuffix('est')}"
        variants = [(f"{flags} -fno-pie", "-no-pie"), (f"{flags} -fPIC", "-pie"), (f"{flags} -fPIE", "-pie")]
    else:
        variants = {
            "smallest": [("-mcmodel=tiny -fPIC", "-pie"), ("-mcmodel=tiny -fno-pie", "-no-pie")],
            "medium": [("-fpic", "-pie"), ("-fpie", "-pie"), ("-fpic -fno-plt", "-no-pie")],
            "large": [("-mcmodel=large -fno-pie", "-no-pie")],
        }[model]
    for flags, kind in variants:
        shop.compile("main.c", MODEL_USER, f"-O1 {flags}", compiler)
        assert shop.link(f"{kind} main.o -la").run() == "1 2 0 3 8"


@pytest.mark.parametrize("kind", ["no-pie", "pie"])
def test_more_than_four_gigabytes_of_data(x86, kind):
    x86.compile("a.c", "char first[3L << 30] = {0}; int near;", "-mcmodel=medium -fPIC")
    x86.compile("b.c", "char common[1L << 31];", "-mcmodel=medium -fPIC -fcommon")
    source = """extern char first[3L << 30], common[1L << 31]; extern int near;
    int main(void) { first[sizeof first - 1] = 1; common[5] = 2; return near + first[sizeof first - 1] + common[5]; }"""
    x86.program(source, "a.o b.o", "-mcmodel=medium -fPIC", kind).run(status=3)


X86_FIELDS = """
.byte number; .short number; .long number; .quad number, there + 3
.byte there - .; .short there - .; .long there - .; .quad there - .
.long there@SIZE + 1; .quad there@SIZE - 1
movq $there, %rax; movl $there, %eax; movabs $there, %rax; movb $number, %al; movw $number, %ax
call there; jmp there; jz there; .reloc ., R_X86_64_NONE, there; nop
"""
ARM_FIELDS = """
.short number; .short there - .; .long number, there - .; .quad there + 3, there - .
movz x0, :abs_g3:there; movk x0, :abs_g2_nc:there; movk x0, :abs_g1_nc:there; movk x0, :abs_g0_nc:there
movz x0, :abs_g0:number; movz x0, :abs_g1:there; movz x0, :abs_g2:there
movz x0, :abs_g0_s:negative; movz x0, :abs_g1_s:negative; movz x0, :abs_g2_s:negative; movn x0, :abs_g0_s:number
movz x0, :prel_g0:there; movz x0, :prel_g1:there; movz x0, :prel_g2:there; movz x0, :prel_g3:there
movz x0, :prel_g0:before; movz x0, :prel_g1:before
movk x0, :prel_g0_nc:there; movk x0, :prel_g1_nc:there; movk x0, :prel_g2_nc:there
adr x0, there + 1; adrp x0, there + 0x5000; adrp x0, :pg_hi21_nc:there; add x0, x0, :lo12:there + 5; ldr x0, there
ldrb w0, [x0, :lo12:there + 1]; ldrh w0, [x0, :lo12:there + 2]; ldr w0, [x0, :lo12:there + 4]
ldr x0, [x0, :lo12:there + 8]; ldr q0, [x0, :lo12:there + 16]
b there; bl before; b.eq there; cbz x0, before; tbz x0, 3, there; .reloc ., R_AARCH64_NONE, there; nop
movz x0, :tprel_g2:v; movz x0, :tprel_g1:v; movk x0, :tprel_g1_nc:v; movz x0, :tprel_g0:v; movk x0, :tprel_g0_nc:v
add x0, x0, :tprel_hi12:v; add x0, x0, :tprel_lo12:v; add x0, x0, :tprel_lo12_nc:v
ldrb w0, [x0, :tprel_lo12:v]; ldrh w0, [x0, :tprel_lo12_nc:v]
ldr w0, [x0, :tprel_lo12:v]; ldr x0, [x0, :tprel_lo12_nc:v]
movz x0, :dtprel_g2:v; movz x0, :dtprel_g1:v; movk x0, :dtprel_g1_nc:v; movz x0, :dtprel_g0:v; movk x0, :dtprel_g0_nc:v
add x0, x0, :dtprel_hi12:v; add x0, x0, :dtprel_lo12:v; add x0, x0, :dtprel_lo12_nc:v
ldrb w0, [x0, :dtprel_lo12:v]; ldrh w0, [x0, :dtprel_lo12_nc:v]
ldr w0, [x0, :dtprel_lo12:v]; ldr x0, [x0, :dtprel_lo12_nc:v]
"""


def test_fields_match_gnu_ld(shop):
    fields = shop.pick(X86_FIELDS, ARM_FIELDS)
    shop.compile("a.s", f".globl before\nbefore: {fields}")
    rest = '.section .tbss,"awT",%nobits\n.p2align 4\n.zero 48\n.globl v\nv: .zero 8'
    shop.compile("b.s", f".p2align 4\n.globl there\n.size there, 24\nthere: .zero 24\n{rest}")
    line = "a.o b.o -e before -Ttext=0x500f00 --defsym=number=0x7b --defsym=negative=-5"
    assert shop.ld(line).contents(".text") == shop.ld(line, "peer", linker="bfd").contents(".text")


@pytest.mark.parametrize(
    ("machine_name", "use", "fits", "misses"),
    [
        ("x86", ".byte v", (-128, 255), (256,)),
        ("x86", ".short v", (-32768, 65535), (65536,)),
        ("x86", "movl $v, %eax", (0, 2**32 - 1), (-1, 2**32)),
        ("x86", "movq $v, %rax", (-(2**31), 2**31 - 1), (-(2**31) - 1, 2**31)),
        ("x86", ".long v - .", (2**31 + 0x4FFFFF,), (2**31 + 0x500000,)),
        ("x86", "call v", (2**31 + 0x500004,), (2**31 + 0x500005,)),
        ("arm", ".long v", (-(2**31), 2**32 - 1), (-(2**31) - 1, 2**32)),
        ("arm", "movz x0, :abs_g1:v", (2**32 - 1,), (-1, 2**32)),
        ("arm", "movz x0, :abs_g0_s:v", (-65536, 65535), (-65537, 65536)),
        ("arm", "adr x0, v", (0x400000, 0x5FFFFF), (0x3FFFFF, 0x600000)),
        ("arm", "adrp x0, v", (2**32 + 0x4FFFFF,), (2**32 + 0x500000,)),
        ("arm", "b.eq v", (0x5FFFFC,), (0x600000, 0x500002)),
        ("arm", "tbz x0, 0, v", (0x4F8000,), (0x4F7FFC, 0x508000)),
        ("arm", "ldr x0, [x0, :lo12:v]", (8,), (4,)),
        ("arm", "bl v", (0x500004,), (0x500002,)),
    ],
)
def test_ranges_and_alignments_are_checked(request, machine_name, use, fits, misses):
    shop = request.getfixturevalue(machine_name)
    shop.compile("a.s", f".globl _start\n_start: {use}")
    for value in fits:
        shop.ld(f"a.o -Ttext=0x500000 --defsym=v={value}")
    for value in misses:
        message = shop.refuse(f"a.o -Ttext=0x500000 --defsym=v={value}", "a.o:(.text+0x", "'v'", "hint:", driver=None)
        assert re.search(r"R_\w+ .*(0x\w+ is not in \[-?0x\w+, 0x\w+\]|not a multiple of)", message)


@pytest.mark.parametrize("options", ["", "-Wl,--no-relax"])
def test_got_loads_on_x86(x86, kind, options):
    operations = ["add", "sub", "and", "or", "xor", "adc", "sbb", "cmp", "test"]
    body = "".join(
        f"mov %rdi, %r9; clc; {operation} v@GOTPCREL(%rip), %r9; setz %cl; add %r9, %rax; add %cl, %al\n"
        for operation in operations
    )
    x86.compile(
        "a.s",
        f""".globl sum, load, low, high, jump
        sum: xor %eax, %eax\n{body} ret
        load: mov v@GOTPCREL(%rip), %r11; mov %r11, %rax; ret
        low: movl v@GOTPCREL(%rip), %eax; ret
        high: movl v@GOTPCREL+4(%rip), %eax; ret
        jump: push %rax; call *load@GOTPCREL(%rip); pop %rax; jmp *load@GOTPCREL(%rip)""",
    )
    source = """int v; unsigned long sum(long), load(void), low(void), high(void), jump(void);
    int main(void) {
        unsigned long a = (unsigned long)&v, x = 0x1234567;
        assert(load() == a && jump() == a && low() == (unsigned)a && high() == a >> 32);
        assert((sum(x) - (2 * (x + a) + 2 * (x - a) + (x & a) + (x | a) + (x ^ a) + 2 * x) & 255) == !(x & a) * 2);
    }"""
    out = x86.program(source, f"a.o {options}", kind=kind)
    out.run()
    if not options:
        assert not re.search(r"mov +0x\w+\(%rip\)", out.code("load")) and "*" not in out.code("jump")
    elif "static" not in kind:
        assert re.search(r"mov +0x\w+\(%rip\)", out.code("load"))


def test_rare_got_relocations_on_x86(x86):
    x86.library("a", "int theirs = 1; int f(void) { return 2; }")
    x86.compile(
        "a.s",
        """.globl sum
        sum: push %rbx; lea _GLOBAL_OFFSET_TABLE_(%rip), %rbx
        movabs $f@PLTOFF, %rax; add %rbx, %rax; call *%rax
        movabs $theirs@GOT, %rcx; mov (%rbx,%rcx), %rcx; add (%rcx), %eax
        mov theirs@GOT(%rbx), %rcx; add (%rcx), %eax
        movabs $own@GOTOFF, %rcx; add (%rbx,%rcx), %eax
        lea wide(%rip), %rcx; add (%rcx), %rcx; mov (%rcx), %rcx; add (%rcx), %eax
        lea narrow(%rip), %rcx; movslq (%rcx), %rdx; mov (%rcx,%rdx), %rcx; add (%rcx), %eax
        mov %eax, %edx; movabs $f@GOTPLT, %rcx; push %rdx; push %rdx; call *(%rbx,%rcx); pop %rdx; pop %rdx
        add %edx, %eax; pop %rbx; ret
        .section .rodata
        own: .long 10; wide: .quad theirs@GOTPCREL; narrow: .long own@GOTPCREL""",
    )
    for kind in ("pie", "no-pie"):
        x86.program("int sum(void); int main(void) { return sum(); }", "a.o -la", kind=kind).run(status=27)


def test_the_size_of_a_librarys_symbol(x86):
    x86.compile(
        "a.s", ".data\n.globl sizes\n.size sizes, 12\n.type sizes, @object\nsizes: .quad v@SIZE + 1\n.long v@SIZE"
    )
    x86.library("v", "char v[20];")
    source = "extern int sizes[]; int main(void) { return sizes[0] + sizes[2]; }"
    x86.program(source, "a.o -lv").run(status=41)
    x86.link("-shared a.o v.o", "libb.so")
    x86.link("main.o -lb").run(status=41)


@pytest.mark.parametrize("kind", ["pie", "static"])
def test_got_loads_on_arm(arm, kind):
    arm.compile(
        "a.s",
        """.globl sum, own
        sum: adrp x0, :got:v; ldr x0, [x0, :got_lo12:v]; ldr w0, [x0]
        adrp x1, :got:v; adrp x2, :got:own; ldr x1, [x1, :got_lo12:v]; ldr x3, [x2, :got_lo12:own]
        ldr w1, [x1]; add w0, w0, w1; ldr w3, [x3]; add w0, w0, w3
        adrp x5, :got:v; b 1f
        adrp x5, :got:v
        1: ldr x5, [x5, :got_lo12:v]; ldr w1, [x5]; add w0, w0, w1
        ldr x1, :got:v; ldr w1, [x1]; add w0, w0, w1
        adrp x4, _GLOBAL_OFFSET_TABLE_; ldr x1, [x4, :gotpage_lo15:v]; ldr w1, [x1]; add w0, w0, w1
        add x4, x4, :lo12:_GLOBAL_OFFSET_TABLE_
        movz x1, :gotoff_g1:v; movk x1, :gotoff_g0_nc:v; ldr x1, [x4, x1]; ldr w1, [x1]; add w0, w0, w1
        ret
        .data
        .long 0; own: .long 10""",
    )
    arm.program("int v = 1, sum(void); int main(void) { return sum(); }", "a.o", kind=kind).run(status=16)


def test_branches_to_an_absent_weak_symbol_fall_through(arm):
    arm.start("bl w; add x0, x0, 1; b w; add x0, x0, 1", ".weak w")
    arm.ld("start.o").run(status=2)
    arm.start("b 1f; b.eq w; tbz x0, 0, w; ldr x0, w; adr x0, w\n1:", ".weak w")
    arm.ld("start.o").run()


def test_position_dependent_code_is_refused_with_the_way_out(shop):
    shop.compile("a.c", "int v; int *f(void) { return &v; }", "-fno-pie")
    shop.refuse("-shared a.o", "a.o", "'v'", "-fPIC")
    shop.compile("b.s", ".data\n.long puts")
    shop.refuse("-shared b.o", "b.o:(.data+0x0)", "'puts'", shop.pick("R_X86_64_32", "R_AARCH64_ABS32"))


@pytest.mark.parametrize("kind", ["pie", "static"])
def test_thunks_between_distant_sections(arm, kind):
    source = """#define FAR __attribute__((section(".far"), noipa))
    __attribute__((noipa)) static int back(int x) { return x + 1; }
    FAR static int tail(int x) { return back(x); }
    FAR int far(int x) { puts("far"); return tail(x) + 1; }
    int main(void) { return far(1) + tail(3); }"""
    out = arm.program(source, "-Wl,--section-start=.far=0x30000000", "-O2", kind)
    assert out.run(status=7) == "far\n"


def test_thunks_within_a_huge_text(arm):
    """Three stretches of 90 MiB: each end is beyond the other's reach, and so is the PLT."""
    arm.compile("gap.s", '.section .text.gap,"ax",%nobits\n.zero 90 << 20')
    arm.compile("middle.c", "int last(int); int middle(int x) { return last(x + 1); }", "-O2")
    arm.compile("last.c", 'int first(int); int last(int x) { puts("last"); return first(x) + 1; }', "-O2")
    source = """int last(int), middle(int); int first(int x) { return x; }
    int main(void) { return last(1) + middle(2); }"""
    out = arm.program(source, "gap.o middle.o gap.o gap.o last.o")
    assert out.run(status=6) == "last\nlast\n"
    out.path.unlink()


def test_a_thunk_may_land_on_a_function_without_a_landing_pad(arm):
    """Compilers leave BTI out of functions that are only called directly, and a thunk jumps through x16."""
    source = """void _exit(int);
    __attribute__((section(".far"), noipa)) static int far(void) { return 3; }
    void _start(void) { _exit(far()); }"""
    arm.compile("a.c", source, "-O2 -mbranch-protection=bti")
    arm.link("-nostartfiles a.o -Wl,--section-start=.far=0x30000000").run(status=3)


@pytest.mark.parametrize("offset", [0xFF8, 0xFFC])
@pytest.mark.parametrize("between", ["", "add x5, x5, 1"])
def test_cortex_a53_erratum(arm, offset, between):
    sequence = f"adrp x1, v; ldr x2, [sp]; {between}; ldr w0, [x1, :lo12:v]"
    # The same words as data must stay as they are.
    decoy = ".p2align 12\n.zero 0xff8\ndecoy: .long 0x90000001, 0xf94003e2, 0xb9400020"
    arm.start(f"b hit\n.p2align 12\n.zero {offset}\nhit: {sequence}", f"{decoy}\n.bss\n.zero 1 << 22\nv: .zero 4")
    plain, fixed = arm.ld("start.o", "plain"), arm.ld("start.o --fix-cortex-a53-843419")
    fixed.run()
    assert re.search(r"adrp.*ldr.*ldr\s+w0", plain.code("hit"), re.S)
    assert not re.search(r"adrp.*ldr.*ldr\s+w0.*svc", fixed.code("hit"), re.S)
    assert bytes.fromhex("01000090 e20340f9 200040b9") in fixed.contents(".text")


@pytest.mark.parametrize("name", [".far", "far"])
@pytest.mark.parametrize("address", [0x20000000, 0x300000000])
def test_thunks_reach_anywhere(arm, name, address):
    rest = f"""back: add x0, x0, 1; ret
    .section {name},"ax"\n.globl there\nthere: udf 0; add x0, x0, 2; b back
    .section farther,"ax"\nnop"""
    arm.start("bl there + 4", rest)
    places = f"--section-start={name}={address:#x} --section-start=farther={2 * address:#x}"
    for kind in ("", "-pie --no-dynamic-linker"):
        arm.ld(f"start.o {places} {kind}").run(status=3)


def test_the_size_of_a_symbol_that_the_loader_finds(x86):
    x86.compile("a.s", ".data\n.globl v, sizes\n.size v, 4\nv: .long 0\nsizes: .quad v@SIZE, u@SIZE")
    x86.link("-shared a.o", "liba.so")
    source = "char v[20], u[3]; extern long sizes[]; int main(void) { return sizes[0] + sizes[1]; }"
    x86.program(source, "-la", "-fPIC").run(status=23)


def test_cortex_a53_erratum_of_accumulations(arm):
    arm.start("mov x1, 3\nhit: ldr x2, [sp]; madd x0, x1, x1, x1", "decoy: .long 0xf94003e2, 0x9b010420")
    out = arm.ld("start.o --fix-cortex-a53-835769")
    out.run(status=12)
    assert not re.search(r"ldr.*\n.*madd", out.code("hit"))
    assert bytes.fromhex("e20340f9 2004019b") in out.contents(".text")
