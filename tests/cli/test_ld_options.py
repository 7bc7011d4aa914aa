"""From words to a link's options. No test here links."""

import os
import re
import shlex
import sys

import pytest

import objsmith
from objsmith import AARCH64, X86_64
from objsmith.cli.ld.manual import help_text, option_list
from objsmith.cli.ld.table import OPTIONS_OF_TOPIC
from objsmith.cli.ld.words import read_request, recognise
from objsmith.elf import constants as elf
from objsmith.errors import UsageError
from objsmith.linker.model.options import LinkOptions
from support.machines import X86
from support.tools import ROOT, need, run

ROWS = [option for options in OPTIONS_OF_TOPIC.values() for option in options]


@pytest.fixture(autouse=True)
def _clean_surroundings(monkeypatch, tmp_path):
    monkeypatch.delenv("LD_RUN_PATH", raising=False)
    monkeypatch.chdir(tmp_path)


def parse(line):
    return read_request(recognise(shlex.split(line))).link_options()


def changes(line):
    options, defaults = parse(line), LinkOptions()
    values = {name: getattr(options, name) for name in LinkOptions.field_names}
    return {name: value for name, value in values.items() if value != getattr(defaults, name)}


# Each key holds command lines that mean the same, between bars.
MEANINGS = {
    "-o x|-ox|--output x|--output=x|--outp x|-o y -o x": {"output": "x"},
    "-omagic": {"output": "magic"},
    "-o -pie": {"output": "-pie"},
    "-e go|-ego|--entry=go|-entry go|-ent=go|--ent go": {"entry": "go"},
    "-h x|-hx|-soname x|-soname=x|--soname x|--son=x": {"soname": "x"},
    "-E|-export-dynamic|--export-dynamic": {"export_dynamic": True},
    "-u a -ub --undefined=c -undefined d": {"undefined": ("a", "b", "c", "d")},
    "-L a -Lb --library-path=c -L=/d": {"library_paths": ("a", "b", "c", "=/d")},
    "-Y P,b:c -La": {"library_paths": ("a", "b", "c")},
    "-sx|-s -x|--strip-all --discard-all": {"strip": "all", "discard": "all"},
    "-pie|--pic-executable|-shared -pie": {"kind": "pie"},
    "-shared|-Bshareable|-pie -shared|-shared -no-pie": {"kind": "shared"},
    "-r|-i|-Ur|--relocatable": {"kind": "relocatable"},
    "-X|--discard-locals": {"discard": "temporary"},
    "-r -s": {"kind": "relocatable", "strip": "debug", "discard": "all"},
    "-m elf_x86_64|-melf_x86_64|--oformat elf64-x86-64|-b elf64-x86-64": {"target": X86_64},
    "-maarch64linux|-m aarch64elf|--oformat=elf64-littleaarch64": {"target": AARCH64},
    "-rpath=a --rpath b -rpath a|-R a -Rb": {"rpath": ("a", "b")},
    "-rpath-link a:b": {"rpath_link": ("a", "b")},
    "-I ld.so|-dynamic-linker ld.so": {"interpreter": "ld.so"},
    "--no-dynamic-linker": {"interpreter": ""},
    "-init=a -fini b": {"init": "a", "fini": "b"},
    "-shared -F a -f b": {"kind": "shared", "filters": ("a",), "auxiliaries": ("b",)},
    "--audit a:b -P c": {"audit": ("a", "b"), "depaudit": ("c",)},
    "--exclude-libs ALL,a.a:b": {"exclude_libs": ("ALL", "a.a", "b", "b.a")},
    "--no-undefined|-z defs|-zdefs": {"undefined_in_objects": "error"},
    "--unresolved-symbols=ignore-in-object-files|-z undefs --no-allow-shlib-undefined": {
        "undefined_in_objects": "ignore",
        "undefined_in_libraries": "error",
    },
    "--warn-unresolved-symbols": {"undefined_in_objects": "warning", "undefined_in_libraries": "warning"},
    "--warn-unresolved-symbols -shared -z defs": {"kind": "shared", "undefined_in_objects": "warning"},
    "--build-id|--build-id=fast": {"build_id": "fast"},
    "--build-id=0x12-ab": {"build_id": b"\x12\xab"},
    "--compress-debug-sections=zlib-gabi|--compress-debug-sections zlib": {"compress_debug": "zlib"},
    "--package-metadata=%7B%[quot]a%22:1}": {"package_metadata": '{"a":1}'},
    "-Ttext 1000|-Ttext=0x1000|--section-start .text=1000": {"section_starts": {".text": 0x1000}},
    "-Ttext-segment=10000|--image-base=0x10000|--image-base 65536": {"image_base": 0x10000},
    "-z max-page-size=0x4000|-zmax-page-size=16384|-z max-page-size=040000": {"max_page_size": 0x4000},
    "-z origin -z nodelete": {
        "dynamic_flags": elf.DF_ORIGIN,
        "dynamic_flags_1": elf.DF_1_ORIGIN | elf.DF_1_NODELETE,
    },
    "-z ibt -z cet-report=error": {
        "features": ("ibt",),
        "feature_reports": {"ibt": "error", "shstk": "error"},
    },
    "-z force-bti": {"features": ("bti",), "feature_reports": {"bti": "warning"}},
    "-z bti-report=none -z force-bti": {"features": ("bti",), "feature_reports": {"bti": "ignore"}},
    "-z x86-64-v3": {"isa_levels": ("x86-64-v3",)},
    "-Bsymbolic-functions|-Bsymbolic -Bsymbolic-f": {"symbolic": "functions"},
    "-z pack-relative-relocs|--pack-dyn-relocs=relr": {"pack_relative_relocations": True},
    "-pie -no-pie|-z now -z lazy|--build-id --build-id=none|-Bsymbolic -Bno-symbolic": {},
    "--warn-unresolved-symbols --error-unresolved-symbols|--fatal-warnings -w": {},
    "-O1|-O 2|-plugin a -plugin-opt=-b|--icf=none|-flto=4|-EL|-orphan-handling=place": {},
}


@pytest.mark.parametrize(("lines", "expected"), MEANINGS.items(), ids=list(MEANINGS))
def test_spellings(lines, expected):
    for line in lines.split("|"):
        assert changes(line) == expected, line


def test_positional_state():
    inputs = parse(
        "a.o --as-needed --push-state -static --whole-archive -lb --no-as-needed -( c.a -) --pop-state -l :d"
        " --no-as-needed --start-lib e.o --end-lib -Tf.ld -library -- -g"
    ).inputs
    flags = ("is_library", "is_static", "as_needed", "whole_archive", "is_lazy")
    assert [(item.name, *(flag for flag in flags if getattr(item, flag))) for item in inputs] == [
        ("a.o",),
        ("b", "is_library", "is_static", "as_needed", "whole_archive"),
        ("c.a", "is_static", "whole_archive"),
        (":d", "is_library", "as_needed"),
        ("e.o", "is_lazy"),
        ("f.ld",),
        ("ibrary", "is_library"),
        ("-g",),
    ]


def test_options_that_read_scripts(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/v.map").write_text("V1 { a; };")
    (tmp_path / "list").write_text("{ b; };")
    options = parse(
        "-Lsub --version-script v.map --dynamic-list=list --dynamic-list-cpp-new -T v.map --defsym x=1"
        " --export-dynamic-symbol-list list --export-dynamic-symbol=c*"
    )
    assert [node.name for node in options.versions] == ["V1"]
    assert [pattern.text for pattern in options.dynamic_list] == ["b", "operator new*", "operator delete*"]
    assert [(pattern.text, pattern.is_glob) for pattern in options.exported] == [("b", False), ("c*", True)]
    assert (options.inputs[0].name, options.inputs[1].statement.name) == (os.path.join("sub", "v.map"), "x")


def test_just_symbols():
    run(X86.tool("as"), "-o", "a.o", input=".globl _start; local: nop; _start: ret\n")
    run(X86.tool("ld"), "a.o", "-Ttext=0x5000", "-o", "base")
    values = {item.name: item.value for item in objsmith.read(parse("-R base").inputs[0].data).symbols}
    assert values["_start"] == 0x5001 and "local" not in values
    run(X86.tool("ld"), "a.o", "-shared", "-o", "a.so")
    with pytest.raises(UsageError, match="needs fixed addresses"):
        parse("--just-symbols=a.so")


def test_run_path_from_the_environment(monkeypatch):
    monkeypatch.setenv("LD_RUN_PATH", "a:b")
    assert (parse("").rpath, parse("-rpath c").rpath) == (("a", "b"), ("c",))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--gc-sectoins", "unknown option '--gc-sectoins'.*did you mean --gc-sections"),
        ("-static-pie", "unknown option"),
        ("-rdynamic", "unknown option"),
        ("--=", "unknown option"),
        ("-z rerlo", "unknown option '-z rerlo'.*did you mean -z relro"),
        ("--gc", "ambiguous.*--gc-keep-exported, --gc-sections"),
        ("-o", "needs an argument: FILE"),
        ("-z stack-size", "needs an argument"),
        ("--as-needed=1", "takes no argument"),
        ("--icf=all", "--icf=all: not supported.*--gc-sections"),
        ("--gdb-index", "not supported.*gdb-add-index"),
        ("-unique", "not supported"),
        ("-m elf_i386", "-m elf_i386: this machine or format is not supported"),
        ("--oformat binary", "objcopy -O binary"),
        ("--hash-style=new", "unknown value 'new'.*gnu, sysv, both"),
        ("--build-id=0x123", "whole number of bytes"),
        ("--build-id=crc", "unknown value"),
        ("-z max-page-size=3000", "not a power of two"),
        ("-Ttext=start", "not a number in base 16"),
        ("--image-base=-1", "not between 0 and"),
        ("--section-start=10", "SECTION=ADDRESS"),
        ("-shared -r", "-r: cannot be combined with -shared"),
        ("-F a", "only a shared library"),
        ("-q -s", "need the symbol table"),
        ("--pop-state", "no --push-state"),
        ("--end-group", "no --start-group"),
        ("--start-lib --start-lib", "no --end-lib"),
        ("''", "name is empty"),
        ("@absent", "no response file 'absent'"),
    ],
)
def test_mistakes_are_named(line, message):
    with pytest.raises(UsageError, match=f"(?s){message}"):
        parse(line)


def test_each_row_is_reached_by_its_spellings_and_sets_real_fields():
    for option in ROWS:
        for spelling in option.spellings:
            if not spelling.startswith("-"):
                words = ["-z", spelling + "=1" * option.needs_argument]
            else:
                words = [spelling] + ["1"] * option.needs_argument
            if spelling != "-z":
                (use,) = recognise(words)
                assert use.option is option, spelling
        if option.name not in ("-z", "--defsym") and option.argument != "FILE":
            try:
                read_request([use]).link_options()  # a misspelt field is a TypeError
            except UsageError as error:
                assert option.argument or re.search("not supported|before it", str(error))


def test_every_option_of_gnu_ld_is_known(machine):
    text = run(machine.tool("ld"), "--help").stdout
    # What follows the first emulation for Linux is for other machines.
    first = re.search(rf"^{machine.target.linking.emulations[0]}: \n(?: .*\n)*", text, re.MULTILINE)
    usages = re.findall(r"^  (-\S.*?)(?:  |$)", text[: first.end()], re.MULTILINE)
    assert len(usages) > 200
    known = {spelling.lstrip("-") for option in ROWS for spelling in option.spellings}
    names = {name for usage in usages for name in re.findall(r"(?:^|, )(?:-z |--?)([\w()-]+)", usage)}
    assert names - known <= {"x86-64-"}


def test_extensions_leave_abbreviations_alone():
    assert [use.option.name for use in recognise(["--wh", "--start", "--end"])] == [
        "--whole-archive",
        "--start-group",
        "--end-group",
    ]


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_what_compilers_pass(machine, compiler, tmp_path):
    (tmp_path / "a.o").touch()
    command = [machine.tool("gcc")]
    if compiler == "clang":
        command = [need("clang", "clang"), f"--target={machine.name}-linux-gnu"]
    for flags, kind in [
        ("-pie -rdynamic -s -gz -flto -pthread", "pie"),
        ("-no-pie --coverage", "program"),
        ("-static", "program"),
        ("-static-pie", "pie"),
        ("-shared -fsanitize=undefined", "shared"),
        ("-r", "relocatable"),
    ]:
        lines = run(*command, "a.o", *flags.split(), "-###").stderr.splitlines()
        (link,) = [line for line in lines if re.match(r' \S*(collect2|ld)"? ', line)]
        options = parse(shlex.join(shlex.split(link)[1:]))
        assert (options.kind, options.target) == (kind, machine.target)


def test_the_manual_lists_the_table():
    assert f"```text\n{option_list()}\n```" in (ROOT / "docs/ld.md").read_text(), "paste --help's list in"


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_questions_load_no_linker(option):
    program = (
        f"import sys; from objsmith.cli.main import ld_main; ld_main(['-melf_x86_64', 'a.o', '{option}']);"
        "assert not {'numpy', 'argparse', 'objsmith.linker'} & set(sys.modules)"
    )
    assert "ld.objsmith" in run(sys.executable, "-c", program).stdout


def test_help_has_what_libtool_looks_for():
    assert re.search(": supported targets:.* elf", help_text()) and "no-whole-archive" in help_text()
    for linking in (X86_64.linking, AARCH64.linking):
        assert all(name in help_text() for name in (linking.format_name, *linking.emulations))


def test_the_last_of_two_options_wins():
    assert (
        parse("--no-threads --threads=3").max_threads == 3 and parse("--thread-count 2 --threads").max_threads is None
    )
    always, never = parse("-z gcs=never -z gcs=always"), parse("-z gcs=always -z gcs=never")
    assert (always.features, always.cleared_features) == (never.cleared_features, never.features) == (("gcs",), ())
    assert not parse("--warn-execstack --no-warn-execstack").warn_executable_stack
    with pytest.raises(UsageError, match="stack executable"):
        parse("-z execstack --warn-execstack --error-execstack")


def test_groups_nest_and_stay_apart():
    a, b, c, d = (item.groups for item in parse("a -( b -( c -) -) -( d -)").inputs)
    assert a == () and len(b) == len(d) == 1 and b != d and c[:1] == b and len(c) == 2
    with pytest.raises(UsageError, match="nest more than 100"):
        parse("-( " * 101)
