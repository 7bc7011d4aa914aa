"""We link what GNU ld links, with its members, definitions and order of constructors; and some lines that it fails."""

import os
import random
from pathlib import Path

import numpy as np
import pytest

from objsmith import archive
from objsmith.elf.archive import Member, encode_archive
from objsmith.linking.precedence import Role
from objsmith.linking.selection import Mentions, Selector, Step
from support.link_notation import START, make_line, read_line, short_line
from support.random_links import Files, RandomLink, difference, outcome

SEEDS = range(int(os.environ.get("OBJSMITH_TEST_SEEDS", 80)))


def test_random_command_lines_link_as_with_gnu_ld(shop):
    compared = 0
    for seed in SEEDS[not shop.is_x86 :: 2]:
        link = RandomLink(shop, seed)
        found = difference(shop, link.line, "comdat" in link.features) if link.write() else None
        assert not found, (seed, link.line)
        compared += found is not None
    assert compared > len(SEEDS) / 4


def test_short_lines_on_two_names_link_as_with_gnu_ld(x86):
    compared = 0
    for seed in SEEDS:
        files, line = read_line(x86, text := short_line(seed))
        found = difference(x86, line, has_comdat=True) if files.write() else None
        assert not found, text
        compared += found is not None
    assert compared > len(SEEDS) / 2


RULES = {
    "a library's variable replaces a common symbol": "-pie {common f} <{strong f}> [{strong f}]",
    "but not one that is zero-filled": "-pie {common f} <{zeroed f}> [{strong f}]",
    "the first library counts": "-pie <{weak f}> <{strong f}> {common f}",
    "a weak definition then replaces the library's": "-pie {weak f} {common f} <{strong f}> {weak f}",
    "a common symbol needs a library": "-pie {common f} --as-needed <{weak f}> <{strong f}>",
    "a member is passed for good": "-pie {weak f, uses g} [{strong f} {weak h} {weak g, common f, uses h}]",
    "a member is not yet passed": "-pie {weak f, uses g} [{weak g, common f} {strong f}]",
    "a hidden reference reopens a name": "-pie {uses f} <{strong f}> {may use f hidden} [{weak f}]",
    "an early --defsym": "-pie {uses f} --defsym=f=1 [{weak f}]",
    "a late --defsym": "-pie {uses f} [{weak f}] --defsym=f=1",
    "a --defsym that cannot be worked out yet": "-pie {uses f} --defsym=f=g [{weak f} {weak g}]",
    "a --defsym asks only from where it stands": "-pie [{weak g}] --defsym=f=g [{weak g}]",
    "DEFINED counts earlier assignments": "-pie {uses f, weak h} --defsym=f=DEFINED(g)?g:1 --defsym=g=h",
    "but not what PROVIDE takes from a library": '-pie --defsym=g=DEFINED(f)?f:1 <{weak f}> "PROVIDE(f = 2);" {uses g}',
    "an early PROVIDE": '-pie {uses f, weak g} "PROVIDE(f = g);" {weak f}',
    "PROVIDE replaces a default version": '-pie {weak f@@V1, weak g} "PROVIDE(f = g);"',
    "an idle PROVIDE": '-pie --wrap=f "PROVIDE(__wrap_f = g);" [{weak g}]',
    "a late EXTERN": '-pie [{weak f}] "EXTERN(f)" [{weak f}]',
    "--defsym of a wrapped name": "-pie --wrap=f {uses g, weak f, weak __wrap_f} --defsym=g=f",
    "a library's reference is wrapped": "-pie --wrap=f <{uses f}> [{weak f} {weak __wrap_f}]",
    "a library asks for its own wrapper": "-pie --wrap=f --as-needed <{uses f, weak __wrap_f, uses g}> [{weak g}]",
    "an assignment yields to a default version": "-pie {strong f} --defsym=f=1 {weak f@@V1}",
    "an assignment may keep a definition": "-pie {strong f} --defsym=f=DEFINED(f)?f:1 {weak f}",
    "a discarded definition is wrapped": "-pie --wrap=f {weak f in f, weak __wrap_f} {weak f in f}",
    "a discarded definition needs a library": "-pie {weak g in g} {strong f in g} --as-needed <{weak f}>",
    "an object refers to a wrapped name": "-r --wrap=f {may use __wrap_f}",
    "f beside its default version": "-shared VERSIONS {strong f} {strong f@@V1} {uses f, uses f@V1}",
    "an exact version pulls the default one": "-pie <{strong f}> {uses f@V1} [{weak f} {weak f@@V1}]",
    "a library's versioned reference": "-pie <{uses f} <{strong f} VERSIONS >> [{weak f} {weak f@@V2}]",
    "f replaces a library's default version": "-pie {uses f@V2, strong f} <{strong f} VERSIONS >",
    "so does an assignment": "-shared <{strong f} VERSIONS > --defsym=f=g {weak g, uses f@V2}",
    "f@@V is passed for good": "-pie --gc-sections <{strong f, uses g}> [{strong f@@V1} {weak g, uses f@V1}]",
    "a hidden f replaces no version": "-shared {uses f@V2, strong f hidden} <{strong f} VERSIONS >",
    "but a variable replaces no function": "-shared {uses f@V2, strong f} <{function f} VERSIONS >",
    "and leaves what is bound to that function": "-pie <{function f} VERSIONS > {uses f} {strong f} {uses f}",
    "as a function does with a variable": "-pie {uses f} <{strong f} VERSIONS > {uses f} {function f}",
    "and a common symbol with a function": "-shared <{function f} VERSIONS > {uses f} {common f}",
    "a hidden f replaces a version that is in use": "-shared <{strong f} VERSIONS > {uses f@V2} {strong f hidden}",
    "f of another version replaces none": "-pie VERSIONS {uses f@V1, strong f} <{strong f@@V1} VERSIONS >",
    "f replaces a version in a library's library": "-pie {strong f, uses f@V2} <{uses f} <{strong f} VERSIONS >>",
    "a library that loses f is not needed": "-pie {weak f, uses f@V2} --as-needed <{weak f} VERSIONS > [{weak f@@V2}]",
    "an earlier library's f replaces a version": "-shared {may use f@V2, uses f} <{strong f}> <{strong f} VERSIONS >",
    "a strong default version replaces a weak one": "-pie {weak f@@V1, uses f} {strong f@@V2}",
    "a common symbol asks for a default version": "-pie {weak f@@V1} {common f} [{strong f@@V1}]",
    "a common symbol keeps its default version": "-pie {weak f@@V1} {common f} {weak f@@V1}",
    "a weak definition takes nothing through an alias": (
        "-shared {uses f} <{weak f} VERSIONS > {may use f hidden} [{weak f@@V2}] [{weak f}]"
    ),
    "an assignment leaves another version alone": "-pie VERSIONS --defsym=f=1 {weak f@@V1}",
    "an assigned name parts from its default version": '-pie {uses f} "PROVIDE(f = 1);" {weak f@@V1} {strong f}',
    "a strong f replaces both names of a weak one": "-pie {weak f, alias f@V1} {strong f}",
    "so does PROVIDE": '-pie {strong f, alias f@V1} "PROVIDE(f = 1);"',
    "f stays beside a version that has lost": "-shared VERSIONS {strong f@V1} {weak f, alias f@V1}",
    "allowed duplicates stay apart": "-pie --allow-multiple-definition {strong f} {strong f@@V1}",
    "and serve a library": "-pie --allow-multiple-definition {strong f, alias f@@V1} <{uses f}>",
    "PROVIDE ignores a library's old version": '-pie "PROVIDE(f = g);" <{strong f@V1} VERSIONS > [{weak g}]',
    "a name is hidden once and wrapped once": (
        "-shared --wrap=f <{weak __wrap_f}> {uses __wrap_f hidden, uses f} [{weak __wrap_f}]"
    ),
    "a hidden reference reopens a name for a common symbol": (
        "-pie {uses f} <{strong f}> {may use f hidden} [{common f}] [{weak f}]"
    ),
    "-r keeps f and its default version apart": "-r {uses f} [{weak f@@V1} {weak f@@V1} {weak f}]",
    "and then passes f for good": "-r {weak f@@V1, uses g} [{weak f} {weak g, uses f}]",
    "a library wants a library's hidden name": "-shared --no-allow-shlib-undefined {weak f hidden} <{uses f}>",
    "a library wants what the output leaves open": "-shared --no-allow-shlib-undefined {uses f} <{uses f}>",
    "a library wants a collected hidden name": "-pie --gc-sections <{uses f}> [{weak f hidden}]",
    "code that is collected needs no member": "-pie --gc-sections [{weak f}] {uses f}",
    "nor does a library's": "-shared --gc-sections [{weak f}] {uses f}",
    "a group's libraries stay in order": "-pie {uses f} --as-needed -( <{weak g}> <{weak f, uses g}> -)",
    "a common symbol is no undefined one": "-pie [{strong f}] {common f}",
    "nor is a weak reference": "-pie [{strong f}] {may use f}",
    "a name is discarded once and wrapped once": (
        "-shared --wrap=f {weak g in g} {weak f in g, uses __wrap_f} [{weak __wrap_f}]"
    ),
    "-r leaves f open to PROVIDE": '-r {weak f@@V1} "PROVIDE(f = 0x1234);" {uses f} [{weak f}]',
    "a replaced twin does not replace a default version": "-pie {weak f, alias f@V1} {strong f@@V2} {weak f@@V1}",
    "a library's variable in two versions replaces a common symbol": (
        "-pie {common f} <{strong f@@V2, strong f@V1} VERSIONS > [{zeroed f}]"
    ),
    "an alias of an alias is not replaced": (
        "-pie --allow-multiple-definition <{weak f@@V1} VERSIONS > {weak f@V1} {strong f}"
    ),
    "an assignment moves f@@V past a duplicate": (
        "-pie --allow-multiple-definition --defsym=f=0x1234 {strong f@@V1} {strong f}"
    ),
    "and after one": "-pie --allow-multiple-definition {strong f} --defsym=f=0x1234 {strong f@@V2}",
    "an assignment moves the last default version": "-pie --defsym=f=0x1234 {strong f@@V2} {strong f@@V1}",
    "a common symbol parts an assignment from f@@V": "-pie --defsym=f=0x1234 {strong f@@V1} {common f}",
    "a library does not replace a common symbol through an alias": (
        "-pie --allow-multiple-definition {weak f@@V2} {common f} <{strong f}>"
    ),
    "nor is it needed for one": (
        "-shared VERSIONS --allow-multiple-definition {weak f@@V2} {common f} --as-needed <{strong f@@V1} VERSIONS >"
    ),
    "a shared library provides nothing to its libraries' libraries": (
        '-shared {uses h} "PROVIDE(f = g);" --as-needed <{weak f}> <{strong h} lib0.so > [{weak g} {weak f}]'
    ),
    "unless those must find their names": (
        '-shared --no-allow-shlib-undefined {uses g} <<{uses f}>> "PROVIDE(f = g);" [{weak g}]'
    ),
    "it does provide to its own libraries": '-shared <{uses f}> "PROVIDE(f = g);" [{weak g}]',
    "a library replaces a common symbol through its exact name": (
        "-pie --allow-multiple-definition {weak f, alias f@V1} {common f} <{strong f@@V1} VERSIONS >"
    ),
    "an assignment takes its source's type": (
        "-pie {function f, weak g, uses f@V1} --defsym=f=g <{strong f@@V1} VERSIONS >"
    ),
    "DEFINED counts a library that comes after PROVIDE": (
        '-pie {uses f, uses h} --defsym=h=DEFINED(f)?f:1 "PROVIDE(f = g);" <{weak f}> [{weak g}]'
    ),
    "a group assigns to a default version on its second round": (
        "-pie --allow-multiple-definition -( --defsym=f=0x1234 {uses g, strong f@@V1} -) {weak g, weak f}"
    ),
    "a hidden reference reopens an assigned name of a library": (
        "-shared {uses f} <{weak g, strong f}> --defsym=f=g {uses f hidden} [{function f, weak g}]"
    ),
    "unless that was not in use": "-pie <{strong f}> --defsym=f=0x1234 {uses f hidden} [{weak f}]",
    "one with a version need not be": "-pie <{strong f} VERSIONS > --defsym=f=0x1234 {uses f hidden} [{weak f}]",
    "and is then open to PROVIDE": (
        '-shared <{weak f} VERSIONS > --defsym=f=0x1234 {weak g, uses f hidden} "PROVIDE(f = g);"'
    ),
    "a version puts a weak reference in use": "-pie {may use f} <{strong f} VERSIONS > {may use f hidden} [{weak f}]",
    "a default version keeps its assigned value": (
        "-pie --defsym=f=1 {strong f@@V1} --defsym=f=2 {strong f@@V2} --defsym=f=3"
    ),
    "a weak default version takes an assigned name": (
        "-pie --defsym=f=1 {strong f@@V2, strong f@V1} --defsym=f=2 {weak f@@V1}"
    ),
    "and one whose value is a library's": (
        "-shared VERSIONS <{strong f@@V2, weak g@@V1} VERSIONS > --defsym=f=g --defsym=g=0x1234 {weak f@@V1}"
    ),
    "an assignment replaces the versions of two libraries": (
        "-pie <{strong f@@V2} VERSIONS > {uses f@V1} --defsym=f=1 <{strong f@@V1} VERSIONS >"
    ),
    "an allowed duplicate hides nothing from a library": (
        "-pie --allow-multiple-definition {strong f} <{uses f}> {strong f hidden}"
    ),
    "a later library puts a name in use": "-pie <{strong f} VERSIONS > <{weak f}> {may use f hidden} [{weak f}]",
    "an ignored definition is bound like a reference": (
        "-pie <{strong f} VERSIONS > --defsym=f=0x1234 {weak f} {may use f hidden}"
    ),
    "an alias of a hidden symbol replaces no version": (
        '-pie {uses f, strong g hidden} "PROVIDE(f = g);" <{strong f@@V1} VERSIONS > {weak f@V1}'
    ),
    "a hidden default version takes an assigned name from a library": (
        "-pie --allow-multiple-definition <{weak f} VERSIONS > --defsym=f=0x1234 {strong f@@V1 hidden}"
    ),
    "a library's duplicate leaves a common symbol alone": (
        "-pie --allow-multiple-definition <{weak f} VERSIONS > {common f} <{strong f} VERSIONS >"
    ),
    "a duplicate of an assigned name stays with the name": (
        "-pie --allow-multiple-definition --defsym=f=1 {strong f@@V1} {strong f} {common f}"
    ),
    "an alias of a hidden symbol needs no library": (
        "-pie {weak g hidden} --defsym=f=DEFINED(g)?g:1 {common f} --as-needed <{strong f}>"
    ),
    "a library's assigned name has no version from the script": "-pie VERSIONS <{strong f}> --defsym=f=1 {weak f@@V1}",
    "nor after it is hidden": "-shared VERSIONS <{strong f}> --defsym=f=1 {uses f hidden} {strong f@@V1}",
    "a hidden variable leaves an assigned function's users alone": (
        "-pie <{function f} VERSIONS > --defsym=f=1 {uses f} {weak f hidden}"
    ),
    "a library leaves a common symbol that was assigned a function": (
        "-pie {function g} --defsym=f=g {common f} <{strong f}> [{strong f}]"
    ),
    "a script keeps a defined common symbol from another version": (
        "-shared VERSIONS {common f} {weak f} <{strong f@@V1} VERSIONS >"
    ),
    "a library's exact name is an alias of an alias": (
        "-pie --allow-multiple-definition {weak f} <{weak f@@V1} VERSIONS > {strong f@V1}"
    ),
    "a library's own dependency serves it": "-pie [{weak f}] <{uses f} <{strong f}>>",
}


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_of_gnu_ld(x86, rule):
    assert difference(x86, make_line(x86, RULES[rule])) == ""


@pytest.mark.parametrize(
    ("text", "files"),
    [
        ("-pie [{strong f}] {uses f} {}", [1, 2, 3, 4]),
        ("-shared --no-undefined [{strong f}] {uses f}", [1, 2, 3]),
        ("-shared [{strong f}] {uses f hidden}", [1, 2, 3]),
        ("-pie [{strong f}] --defsym=g=f", [1, 2]),
        ("-pie [{strong f}] <{uses f}>", [1, 2]),
        (
            "-pie [{strong f} {strong end} {strong g} {strong h}] {uses f, uses end, common g} <{uses h} <{weak h}>>",
            [1, 2, 6],
        ),
        ("-pie [{weak f, weak g in g}] {uses f, weak g in g}", [1, 2, 3]),
    ],
)
def test_where_gnu_ld_fails_a_member_of_an_early_archive_is_found_and_stands_there(x86, text, files):
    line = make_line(x86, text)
    assert x86.attempt(line, "theirs", "bfd")[0]
    x86.ld(line)
    assert outcome("out").files == files


@pytest.mark.parametrize(
    "options", ["-shared", "-r", "-pie --unresolved-symbols=ignore-all", "-pie --warn-unresolved-symbols"]
)
def test_a_name_that_gnu_ld_leaves_undefined_is_found_in_an_early_archive(x86, options):
    line = make_line(x86, options + " [{strong f} {strong g}] {uses f, uses h}")
    assert not x86.attempt(line, "theirs", "bfd")[0]
    assert not x86.attempt(line, "ours")[0]
    assert (outcome("theirs").files, outcome("ours").files) == ([1, 4], [1, 2, 4])


@pytest.mark.parametrize("options", ["-shared", "-r", "-shared --gc-sections", "-shared --incremental"])
def test_a_member_of_an_early_archive_is_left_out_if_it_spoils_a_link_that_gnu_ld_makes(x86, options):
    x86.compile("f.c", "int f(void) { return 1; } int g(void) { return 2; }", "-fPIC")
    archive({"f.o": Path("f.o").read_bytes()}, "libf.a")
    x86.compile("g.c", "int f(void); int g(void) { return f(); }", "-fPIC")
    line = f"{options} libf.a g.o"
    assert x86.ld(line.replace("--incremental", ""), "theirs", linker="bfd").symbols["f"].section == "UND"
    assert x86.ld(line).symbols["f"].section == "UND"
    x86.refuse(f"{line} -shared --no-undefined".removeprefix("-r"), "duplicate symbol: g", driver=None)


@pytest.mark.parametrize("option", ["", "--incremental"])
def test_code_that_a_library_keeps_finds_its_callee_in_an_early_archive(x86, option):
    x86.compile("f.c", "int f(void) { return 1; }", "-fPIC")
    archive({"f.o": Path("f.o").read_bytes()}, "libf.a")
    x86.compile("g.c", "int f(void), h(void); int g(void) { return f() + h(); }", "-fPIC")
    symbols = x86.ld(f"-shared --gc-sections libf.a g.o {option}").dynamic_symbols
    assert symbols["f"].section != "UND" and symbols["h"].section == "UND"


@pytest.mark.parametrize(
    "text", ["{strong f} {strong f@@V1}", "{strong f@@V1} {strong f}", "{strong f@@V1} {strong f@@V2}"]
)
def test_two_default_versions_are_duplicates(x86, text):
    line = make_line(x86, f"-pie {text}")
    assert "multiple definition" in x86.attempt(line, "theirs", "bfd")[2]
    x86.refuse(line, "duplicate symbol: f", driver=None)


@pytest.mark.parametrize("library", ["int v[8];", "__attribute__((weak)) int v[8] = {1};"])
def test_a_common_symbol_grows_to_the_size_of_the_variable_that_it_replaces(x86, library):
    x86.library("a", library)
    assert (
        x86.program("int v[2]; int main(void) { return v[0]; }", "-Wl,--no-as-needed -la", "-fcommon")
        .dynamic_symbols["v"]
        .size
        == 32
    )


def test_a_common_symbol_must_fit_the_variable_that_replaces_it(x86):
    x86.library("a", "int v[2] = {1};")
    x86.compile("main.c", "int v[8]; int main(void) { return v[7]; }", "-fcommon")
    x86.refuse("main.o -la", "main.o", "common symbol v has 32 bytes, but only 8 in ./liba.so")


def test_an_assignment_reads_a_librarys_symbols_where_the_program_can_give_them_addresses(shop):
    shop.library("a", "int v = 7; int f(void) { return ++v; } void *address(void) { return f; }")
    source = """extern int w; int g(void); void *address(void);
    int main(void) { return !(g() == 8 && w == 8 && address() == (void *)g); }"""
    shop.compile("main.c", source, "-fno-pic")
    options = "main.o -la -Wl,--defsym=g=f,--defsym=w=v,-rpath,."
    shop.link(f"-no-pie {options}").run()
    shop.compile("main.c", source, "-fPIE")
    shop.refuse(f"-pie {options}", "uses 'f'", "-no-pie")


def test_a_reference_gives_no_version_to_the_definition_that_it_finds(x86):
    assert "f" in x86.ld(make_line(x86, "-shared {uses f@V2, strong f} <{strong f} VERSIONS >")).exports


@pytest.mark.parametrize("kind", ["-pie", "-shared"])
@pytest.mark.parametrize("user", ["{uses f@V2}", "{uses f, uses f@V2, uses f@V1}"])
@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_reference_gets_the_version_that_it_names_though_an_earlier_library_has_another(x86, kind, user, place):
    words = ["<{strong f@@V1} VERSIONS >", "<{strong f@@V2} VERSIONS >"]
    words.insert(place, user)
    line = make_line(x86, f"{kind} {' '.join(words)}")
    x86.ld(line, "ours")
    x86.ld(line, "theirs", linker="lld")
    assert outcome("ours") == outcome("theirs")
    assert (b"lib1.so", b"V2") in outcome("ours").targets[f"table{2 + place}"]


def test_a_program_calls_each_librarys_version_of_a_function(shop):
    for number in 1, 2:
        Path("versions").write_text(f"V{number} {{ f; }};")
        shop.library(f"v{number}", f"int f(void) {{ return {number}; }}", "-Wl,--version-script=versions")
    source = """int f(void), second(void); __asm__(".symver second, f@V2");
    int main(void) { return !(f() == 1 && second() == 2); }"""
    shop.program(source, "-Wl,--no-as-needed,-rpath,. -lv1 -lv2").run()


@pytest.mark.parametrize(
    "text",
    [
        "--gc-sections <{uses f}> --defsym=g=f {weak f hidden}",
        "-uf <{uses f}>",
        "<{uses f}> {weak f@@V1} {strong f@@V2 hidden}",
    ],
)
def test_a_program_is_refused_if_its_library_cannot_find_a_name(x86, text):
    line = make_line(x86, f"-pie {text}")
    x86.ld(line, "theirs", linker="bfd")
    assert "f" not in x86.tool("nm --dynamic --defined-only --extern-only --without-symbol-versions theirs").split()
    x86.refuse(line, "lib0.so", driver=None)


def test_a_library_cannot_use_a_hidden_assignment(x86):
    line = make_line(x86, '-pie <{uses f}> {weak g} "HIDDEN(f = g);"')
    x86.refuse(line, "it needs 'f', which an assignment defines but does not export", driver=None)


@pytest.mark.parametrize(
    ("text", "is_exported"),
    [
        ("{strong f} {strong f hidden}", True),
        ("{strong f} {weak f hidden} --defsym=f=_start", False),
        ("{strong f} --defsym=f=_start {weak f hidden}", True),
        ("{weak f} --defsym=f=_start {strong f hidden}", True),
        ("{common f} --defsym=f=_start {weak f hidden}", False),
    ],
)
def test_an_allowed_duplicate_does_not_hide_the_name(x86, text, is_exported):
    line = make_line(x86, f"-shared --allow-multiple-definition {text}")
    assert ("f" in x86.ld(line).exports) == ("f" in x86.ld(line, "theirs", linker="bfd").exports) == is_exported


def test_an_alias_of_a_hidden_symbol_is_exported_as_with_lld(x86):
    line = make_line(x86, "-shared {strong g hidden} --defsym=f=g")
    assert "f" in x86.ld(line).exports & x86.ld(line, "theirs", linker="lld").exports
    assert "f" not in x86.ld(make_line(x86, '-shared {strong g hidden} "HIDDEN(f = g);"')).exports


@pytest.mark.parametrize("replacement", ["--defsym=f=_start", "{strong f@@V2}"])
def test_a_hidden_default_version_stays_hidden_when_it_is_replaced(x86, replacement):
    line = make_line(x86, f"-shared VERSIONS {{weak f@@V1 hidden}} {replacement}")
    assert not [name for name in x86.ld(line).exports if name.startswith("f")]
    x86.ld(line, "theirs", linker="bfd")
    assert " f" in x86.tool("nm --dynamic --defined-only theirs")


def test_defined_counts_a_default_version_that_is_assigned_later(x86):
    line = make_line(x86, "-pie {uses f} --defsym=f=DEFINED(f)?f:1 {weak f@@V1}")
    x86.ld(line)
    assert outcome("out").targets["table2"] == [300]


def test_symbols_taken_from_a_program_pull_no_member(x86):
    x86.ld(["-e0", *make_line(x86, "{strong f}")[2:]], "base")
    line = make_line(x86, "-uf -R base [{weak f}]")
    assert x86.ld(line).contents(".init_array") == x86.ld(line, "theirs", linker="bfd").contents(".init_array")


def test_an_archive_that_comes_too_early_is_still_searched_as_by_lld(x86):
    """Each name has one definer, so the order of the archives cannot matter."""
    refused_by_gnu_ld, names = 0, [f"n{number}" for number in range(9)]
    for seed in range(12):
        files, generator = Files(x86), random.Random(seed)
        members = []
        for name in generator.sample(names, len(names)):
            used = generator.sample(sorted(set(names) - {name}), generator.randint(0, 2))
            members.append(files.object((name, "strong"), *((other, "uses") for other in used)))
        words = [
            files.object(START, ("n0", "uses"), ("n1", "uses")),
            *(files.archive(*members[n::3]) for n in range(3)),
        ]
        files.write()
        line = ["-pie", *generator.sample(words, len(words))]
        x86.ld(line, "ours")
        x86.ld(line, "theirs", linker="lld")
        ours, theirs = outcome("ours"), outcome("theirs")
        assert (sorted(ours.files), ours.targets) == (sorted(theirs.files), theirs.targets), seed
        refused_by_gnu_ld += x86.attempt(line, "gnu", "bfd")[0]
    assert refused_by_gnu_ld > 5


def test_an_unlinkable_member_matters_only_where_it_would_be_chosen(x86):
    Path("bitcode.a").write_bytes(encode_archive([Member("b.o", b"BC\xc0\xde" + bytes(64), [b"g"])]))
    line = make_line(x86, "{uses f} bitcode.a [{strong f, uses g} {strong g}]")
    x86.ld(line)
    x86.refuse(["-ug", *line], "bitcode.a(b.o)", "LLVM bitcode", driver=None)


def test_a_long_chain_of_members_in_the_worst_order():
    count = 20_000
    file = np.arange(count).repeat(2)  # each defines its own number, and refers to the one before
    name, role = np.maximum(file - np.tile([0, 1], count), 0), np.tile(np.int16([Role.WEAK, Role.REFERENCE]), count)
    selector = Selector(count, count, Mentions(file, name, role))
    selector.add(file[-1:], Role.REQUEST)
    selector.scan([Step(range(count), is_lazy=True)])
    assert selector.order().tolist() == [*range(count)][::-1]
    assert selector.referrer.tolist() == [*range(1, count), -1]
