"""Debug information survives the link."""

import re

import pytest

from objsmith.linker.api import link_image
from objsmith.linker.model.options import Input, LinkOptions
from objsmith.linker.output import debug_sections
from objsmith.linking.memo import Memo
from support.linking import MAIN
from support.tools import need, run

INLINE = "inline int twice(int x) { return 2 * x; }\nstruct Pair { int left, right; };\n#define LIMIT 77\n"
HELPER = (
    INLINE
    + """thread_local int here = 8;
int unused(int x) { return x; }
int helper(Pair *pair) {
    return twice(pair->right) + here;
}"""
)
USER = INLINE + "int helper(Pair *); Pair pair = {1, 2};\nint main() { return helper(&pair) - twice(6); }"


def gdb(*commands):
    words = [word for command in commands for word in ("-ex", command)]
    return run(need("gdb-multiarch", "gdb-multiarch"), "-nx", "-batch", *words, "out").stdout


@pytest.mark.parametrize(
    ("compiler", "flags", "options"),
    [
        ("g++", "-g3", "--no-gc-sections"),
        ("g++", "-gdwarf-4 -fdebug-types-section -gz=zlib", "--gc-sections,--compress-debug-sections=zlib"),
        ("g++", "-g -Wa,--compress-debug-sections=zstd", "--gc-sections,--compress-debug-sections=zstd"),
        ("g++", "-g -gz=zlib-gnu", "--gc-sections"),
        ("g++", "-g -gdwarf64 -fno-asynchronous-unwind-tables -fno-exceptions", "--gc-sections"),
        ("clang++", "-gdwarf-5", "--gc-sections"),
    ],
)
def test_gdb_reads_the_result(shop, compiler, flags, options):
    shop.compile("helper.cc", HELPER, f"-ffunction-sections {flags}", compiler)
    shop.compile("user.cc", USER, f"-ffunction-sections {flags}", compiler)
    out = shop.link(f"user.o helper.o -Wl,{options}")
    out.run()
    assert ("C" in out.sections[".debug_info"].flags) == ("compress" in options)
    assert "error" not in out.readelf("--debug-dump=info,line,Ranges,aranges").lower()
    printed = gdb("print pair", "info line helper", "break twice", "list helper", "info macro LIMIT")
    assert "{left = 1, right = 2}" in printed and 'Line 6 of "helper.cc"' in printed
    assert re.search(r"Breakpoint 1 at 0x\w+: file \w+.cc, line 1", printed)
    assert ("Defined at" in printed) == ("-g3" in flags)


def test_gdb_stops_in_a_library_and_sees_thread_locals(x86):
    x86.compile("helper.cc", HELPER, "-g -fPIC")
    x86.compile("user.cc", USER, "-g")
    x86.link("-shared helper.o", "liba.so")
    x86.link("user.o -la -Wl,-rpath,.")
    printed = gdb("break main", "run", "step", "backtrace", "print *pair", "print here")
    assert re.search(r"#0 +helper .*\n#1 .* main \(\) at user.cc:5", printed)
    assert "$1 = {left = 1, right = 2}" in printed and "$2 = 8" in printed


def test_dead_code_does_not_end_a_range_list(shop):
    source = "int first(int x) { return x; } int dead(int x) { return x + 1; }\n" + MAIN
    out = shop.program(source, "-u first -Wl,--gc-sections", "-gdwarf-4 -ffunction-sections")
    ranges = memoryview(out.contents(".debug_ranges")).cast("Q").tolist()
    assert out.symbols["main"].value in ranges[: ranges.index(0)]


def test_split_debug_files(x86):
    x86.program("int answer = 42;" + MAIN, "-Wl,--build-id", "-g")
    x86.tool("objcopy --only-keep-debug out out.debug")
    x86.tool("objcopy --strip-all --add-gnu-debuglink=out.debug out")
    assert "= 42" in gdb("print answer")


def test_the_older_form_of_compression(x86):
    x86.compile("helper.cc", HELPER, "-g")
    x86.compile("user.cc", USER, "-g")
    assert ".zdebug_info" in x86.ld("-r helper.o --compress-debug-sections=zlib-gnu", "joined.o").sections
    x86.link("user.o joined.o", "by_bfd", linker="bfd").run()
    expected = x86.link("user.o joined.o").readelf("--debug-dump=info,line")
    out = x86.link("user.o joined.o -gz=zlib-gnu")
    out.run()
    assert out.contents(".zdebug_info").startswith(b"ZLIB") and ".symtab" in out.sections
    assert out.readelf("--debug-dump=info,line").replace(".zdebug", ".debug") == expected
    assert 'Line 6 of "helper.cc"' in gdb("info line helper")
    x86.refuse("user.o joined.o -gz=zlib-gnu -Wl,-q", "--emit-relocs", "zlib-gnu")


def test_debug_sections_are_the_same_whether_written_in_parts_or_whole(shop, monkeypatch):
    """A cold link relocates them late, in parts; a session scans them with all the rest."""
    monkeypatch.setattr(debug_sections, "_RELOCATIONS_IN_PART", 16)
    for name in ("main", "other", "third"):
        source = f"""inline int shared(int n) {{ return n + 1; }} thread_local int local_{name};
        int unused_{name}() {{ return 1; }} int {name}() {{ return shared(local_{name}) + puts("text"); }}"""
        shop.compile(f"{name}.cc", source, "-g -gz -ffunction-sections -fPIC", "g++")
    inputs = tuple(Input(f"{name}.o") for name in ("main", "other", "third"))
    options = LinkOptions(inputs=inputs, kind="shared", gc_sections=True)
    cold, kept = link_image(options), link_image(options, Memo())
    assert "_write_debug_part" in cold.seconds and "_write_debug_part" not in kept.seconds
    assert cold.to_bytes() == kept.to_bytes()


def test_a_bad_relocation_in_a_debug_section_is_refused(x86):
    x86.start(rest='.section .debug_info,""\n.long _start@GOTPCREL')
    x86.refuse("start.o", "start.o:(.debug_info+0x0)", "cannot be used here", driver=None)
    x86.start(rest='.section .debug_info,""\n.byte _start')
    x86.refuse("start.o", "start.o:(.debug_info+0x0)", "out of range", driver=None)
