"""C++: exceptions, inline functions, templates and static objects."""

import re

import pytest

from support.linking import PROGRAMS

SHARED = """
#include <exception>
#include <typeinfo>
struct Trouble : std::exception { const char *what() const noexcept override { return "trouble"; } };
struct Guard { const char *text; ~Guard() { printf("%s ", text); } };
inline int &count() { static int value = 10; return value; }
template <class T> struct Box { static int made; static thread_local int here; };
template <class T> int Box<T>::made = ++count();
template <class T> thread_local int Box<T>::here = 3;
template <class T> __attribute__((noinline)) void fail() { Guard guard{"unwound"}; throw T(); }
void thrower();
"""
THROWER = SHARED + "void thrower() { count() += Box<int>::made; Box<int>::here++; fail<Trouble>(); }"
CATCHER = (
    SHARED
    + """
Guard last{"exit"};
thread_local Guard local{"thread"};
int main() {
    assert(local.text);
    try { thrower(); } catch (Trouble &trouble) { printf("%s ", trouble.what()); }
    try { fail<Trouble>(); } catch (std::exception &e) { assert(typeid(e) == typeid(Trouble)); }
    printf("%d %d %d ", count(), Box<int>::made, Box<int>::here);
}"""
)
PRINTED = "unwound trouble unwound 22 11 4 thread exit "


@pytest.mark.parametrize("options", ["", "-Wl,--gc-sections"])
def test_exceptions(shop, kind, options):
    flags = f"-g -O2 -ffunction-sections -fdata-sections {PROGRAMS[kind][0]}"
    shop.compile("thrower.cc", THROWER, flags)
    shop.compile("catcher.cc", CATCHER, flags)
    assert shop.link(f"{PROGRAMS[kind][1]} catcher.o thrower.o {options}", driver="g++").run() == PRINTED


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
@pytest.mark.parametrize("kind", ["pie", "no-pie"])
def test_exceptions_cross_libraries(shop, compiler, kind):
    shop.compile("thrower.cc", THROWER, "-fPIC", compiler)
    shop.compile("catcher.cc", CATCHER, PROGRAMS[kind][0], compiler)
    library = shop.link("-shared thrower.o", "liba.so", compiler)
    out = shop.link(f"{PROGRAMS[kind][1]} catcher.o -la", driver=compiler)
    assert out.run() == PRINTED
    assert library.lint() == out.lint() == []
    if compiler == "g++":
        assert library.dynamic_symbols["_ZZ5countvE5value"].binding == "UNIQUE"


@pytest.mark.parametrize("second", [None, "bfd"])
def test_exceptions_survive_a_partial_link(shop, second):
    shop.compile("thrower.cc", THROWER, "-g -fPIC")
    shop.compile("catcher.cc", CATCHER, "-g -fPIC")
    assert shop.ld("-r thrower.o catcher.o", "both.o").lint() == []
    assert shop.link("both.o -Wl,--gc-sections", driver="g++", linker=second).run() == PRINTED
    # The groups must still give way to other copies.
    shop.ld("-r thrower.o", "one.o")
    shop.ld("-r one.o", "again.o")
    assert shop.link("catcher.o again.o", driver="g++", linker=second).run() == PRINTED


def test_unwind_records_are_shared_pruned_and_indexed(shop):
    shop.compile("thrower.cc", THROWER + "void unused() { puts(0); }", "-ffunction-sections")
    shop.compile("catcher.cc", CATCHER, "-ffunction-sections")
    out = shop.link("catcher.o thrower.o -Wl,--gc-sections", driver="g++")
    frames = out.readelf("--debug-dump=frames")
    starts = [int(start, 16) for start in re.findall(r"pc=(\w+)\.\.", frames)]
    assert len(set(starts)) == len(starts) and 0 not in starts
    assert frames.count('"zPLR"') == 1
    header, address = out.contents(".eh_frame_hdr"), out.sections[".eh_frame_hdr"].address
    assert out.segment("GNU_EH_FRAME").address == address
    assert [address + offset for offset in memoryview(header).cast("i")[3::2]] == sorted(starts)
    assert not shop.link("catcher.o thrower.o -Wl,--no-eh-frame-hdr", driver="g++").segment("GNU_EH_FRAME")


def test_streams_with_a_static_runtime(shop):
    source = """#include <iostream>
    int main() { try { std::string().at(1); } catch (std::exception &) { std::cout << 1.5 << std::endl; } }"""
    shop.compile("main.cc", source)
    for options in ("", "-static-libstdc++ -static-libgcc", "-static"):
        assert shop.link(f"main.o {options}", driver="g++").run() == "1.5\n"
