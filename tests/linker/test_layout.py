"""Addresses, pages and segments."""

import pytest

from objsmith.linker.api import link_file
from objsmith.linker.model.layout_rules import ORPHANS, LayoutRules, Rule
from objsmith.linker.model.options import Input, LinkOptions
from support.linking import HELLO, Elf

DATA = 'int data = 1, zero; int main(void) { printf("%d", data + zero++); }'


@pytest.mark.parametrize(
    "options",
    [
        "-z,noseparate-code",
        "-z,separate-code",
        "--no-rosegment",
        "-z,max-page-size=0x200000",
        "-z,max-page-size=4096",
        "-z,common-page-size=4096,-z,max-page-size=0x10000",
        "-z,norelro,-z,now",
        "--image-base=0x8000000",
        "-Ttext-segment=0x10000",
        "-Ttext=0x900000",
        "-Ttext=0x900000,-Tdata=0xa00000,-Tbss=0xb00000",
        "-Tdata=0x200000",
        "--section-start=.rodata=0x5000000",
        "--section-start=.absent=0x5000000",
    ],
)
def test_programs_run_in_every_layout(shop, options):
    for kind in ("no-pie", "pie"):
        assert shop.program(DATA, f"-Wl,{options}", kind=kind).run() == "1"
        shop.tool("strip out")
        assert Elf(shop.machine, "out").run() == "1"


def test_addresses_are_as_asked(shop):
    source = '__attribute__((section(".far"))) int far(void) { return 1; } int main(void) { return far(); }'
    options = "-Wl,-Ttext=0x900000,-Tdata,a00000,-Tbss=0xb00000,--section-start=.far=0x1234560"
    out = shop.program(source, options, kind="static")
    out.run(status=1)
    addresses = [out.sections[name].address for name in (".text", ".data", ".bss", ".far")]
    assert addresses == [0x900000, 0xA00000, 0xB00000, 0x1234560]
    assert out.path.stat().st_size < 2 << 20
    assert shop.link("-no-pie main.o -Wl,--image-base=0x8000000").loads[0].address == 0x8000000
    shop.refuse("-no-pie main.o -Wl,-Ttext=0x900000,-Tdata=0x900010", "overlap")


def test_addresses_in_the_upper_half(shop):
    shop.start(rest=".data\n.quad _start")
    for option in ("-Ttext", "-Ttext-segment"):
        out = shop.ld(f"start.o {option}=0xffffffff80000000")
        assert out.entry == int.from_bytes(out.contents(".data"), "little") >= 0xFFFFFFFF80000000


def test_code_at_address_zero(shop):
    shop.start()
    assert shop.ld("start.o -Ttext=0").sections[".text"].address == 0


def test_pages_of_code(shop):
    page = shop.pick(0x1000, 0x10000)
    out = shop.program(HELLO, "-Wl,-z,separate-code")
    code = out.segment_of(".text")
    assert code.offset % page == 0 and out.segment_of(".rodata").flags == "R"
    assert all(load.offset >= code.offset + page for load in out.loads if load.offset > code.offset)
    assert shop.link("main.o -Wl,--no-rosegment").segment_of(".rodata").flags == "RE"
    assert {load.align for load in shop.link("main.o -Wl,-z,max-page-size=0x200000").loads} == {0x200000}
    shop.refuse("main.o -Wl,-z,max-page-size=3000", "max-page-size")


def test_large_alignments(shop, kind):
    source = """#define ALIGNED __attribute__((aligned(1 << 17)))
    ALIGNED int data = 1, zero; ALIGNED const int fixed = 2; ALIGNED int code(void) { return 3; }
    int main(void) { return data + zero + *(volatile int *)&fixed + code(); }"""
    out = shop.program(source, kind=kind)
    out.run(status=6)
    assert all(out.symbols[name].value % (1 << 17) == 0 for name in ("data", "zero", "fixed", "code"))
    assert max(load.align for load in out.loads) == 1 << 17


def test_zeros_take_no_room_in_the_file(shop):
    shop.compile("a.s", '.section .mine,"aw",%nobits\n.globl mine\nmine: .zero 1 << 24\n.section .later,"aw"\n.byte 1')
    source = "char big[1 << 28]; extern char mine[]; int main(void) { return big[sizeof big - 1] + mine[99]++; }"
    out = shop.program(source, "a.o")
    out.run()
    assert out.path.stat().st_size < 1 << 18


def test_sections_of_one_name_and_different_kinds(shop):
    shop.compile("a.s", '.section mixed,"a"\n.byte 1\n.section .zeros,"a",%nobits\n.globl zeros\nzeros: .zero 64')
    shop.compile("b.s", '.section mixed,"aw",%nobits\n.zero 2')
    shop.compile("c.s", '.section mixed,"aw"\n.byte 4\n.section empty,"a"')
    source = """extern char __start_mixed[], __stop_mixed[], zeros[], __start_empty[], __stop_empty[];
    int main(void) {
        assert(__stop_mixed - __start_mixed == 4 && !memcmp(__start_mixed, "\\1\\0\\0\\4", 4));
        return __start_mixed[1]++ + zeros[63] + (__stop_empty - __start_empty);
    }"""
    shop.program(source, "a.o b.o c.o").run()


def test_output_section_names(shop):
    names = [".text.a", ".text.hot.b", ".rodata.c", ".data.d", ".data.rel.ro.local.e", ".data1", ".textual"]
    flags = ["ax", "ax", "a", "aw", "aw", "aw", "ax"]
    rest = "".join(f'.section {name},"{flag}"\n.long 0\n' for name, flag in zip(names, flags, strict=True))
    shop.start(rest=rest + '.section .gone,"e"\n.byte 1\n.section .bss.f,"aw",%nobits\n.zero 4')
    ours, theirs = shop.ld("start.o"), shop.ld("start.o", "peer", linker="bfd")
    assert {name for name in ours.sections if not name.startswith((".pad", ".comment"))} == set(theirs.sections)


@pytest.mark.parametrize("option", ["-Ttext=0x900000", "-Tbss=0x5000000"])
def test_a_static_pie_with_placed_sections(shop, option):
    """Its start-up code runs before the GOT is filled, and takes the headers' address for the load bias."""
    assert shop.program(DATA, f"-Wl,{option}", kind="static-pie").run() == "1"


def test_a_static_pie_cannot_have_another_base(x86):
    x86.compile("main.c", "int main(void) { return 0; }", "-fPIE")
    x86.refuse("-static-pie main.o -Wl,-Ttext-segment=0x800000", "must start at address 0")


def test_the_address_of_an_empty_section_passes_to_the_next(x86):
    x86.start(rest=".bss\nv: .zero 8")
    assert x86.ld("-Tdata=0x800000 start.o").symbols["v"].value == 0x800000


def test_unwind_records_may_lie_below_their_index(x86):
    source = "#include <execinfo.h>\nint main(void) { void *frames[8]; return backtrace(frames, 8) < 3; }"
    starts = "-Wl,--section-start=.eh_frame_hdr=0x900000,--section-start=.eh_frame=0x800000"
    x86.program(source, starts, kind="no-pie").run()


def test_a_pie_that_is_given_an_address_is_loaded_there(x86):
    source = 'extern char __ehdr_start[]; int main(void) { printf("%p", __ehdr_start); }'
    assert x86.program(source, "-Wl,-Ttext-segment=0x7000000").run() == "0x7000000"


def test_segments_can_have_pages_of_their_own(shop):
    program = shop.program("int main(void) { return 0; }", "-Wl,-z,noseparate-code,-z,separate-loadable-segments")
    for low, high in zip(program.loads, program.loads[1:], strict=False):
        assert (low.offset + low.file_size - 1) // high.align < high.offset // high.align
    program.run()


@pytest.mark.parametrize("name", [".table", ".rodata.table", "table"])
@pytest.mark.parametrize(("first", "second"), [("a", "aw"), ("aw", ""), ("ax", "a"), ("aM", "aw")])
def test_one_name_makes_one_section_with_the_union_of_the_flags(x86, name, first, second):
    for number, flags in enumerate([first, second], 1):
        x86.compile(f"{number}.s", f'.section {name},"{flags}",@progbits{",8" * ("M" in flags)}\n.quad {number}')
    x86.start()
    output = name.replace(".rodata.table", ".rodata")
    ours, theirs = (
        [section[2:] for section in x86.ld("start.o 1.o 2.o", linker=linker).section_list if section.name == output]
        for linker in (None, "bfd" if second else "lld")  # GNU ld leaves an unloaded section apart
    )
    assert [(row[3], row[5]) for row in ours] == [(row[3], row[5].replace("M", "")) for row in theirs]  # size, flags
    assert len(ours) == 1


def test_a_read_only_input_of_a_writable_section_may_hold_pointers(shop):
    shop.compile("a.s", '.section .table,"a"\n.balign 8\n.globl entry\nentry: .quad main')
    source = """extern void *entry; __attribute__((section(".table"))) int other = 1;
    int main(void) { return entry != (void *)main; }"""
    shop.program(source, "a.o").run()


def test_code_and_writable_data_of_one_name_stay_apart(x86):
    x86.compile("a.s", '.section .both,"aw"\n.byte 1')
    x86.start(rest='.section .both,"ax"\nret')
    assert sorted(row.flags for row in x86.ld("start.o a.o").section_list if row.name == ".both") == ["AX", "WA"]
    x86.refuse("start.o a.o --defsym=size=SIZEOF(.both)", "SIZEOF(.both)", "could not join", driver=None)


def test_another_table_of_rules_gives_another_layout(x86):
    x86.start("call later", '.section .fast.one,"ax"\nlater: mov $7, %eax; ret')
    rules = LayoutRules(Rule(b".fast", prefixes=(b".fast",)), Rule(b".text"), ORPHANS)
    link_file(LinkOptions(inputs=(Input("start.o"),), output="out", layout=rules))
    usual, swapped = x86.ld("start.o", "usual"), Elf(x86.machine, "out")
    assert usual.sections[".text"].address < usual.sections[".fast.one"].address
    assert swapped.sections[".fast"].address < swapped.sections[".text"].address
    swapped.run(status=7)
