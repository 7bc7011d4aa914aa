"""Wine accepts headers that Windows would refuse, so every field is compared with lld-link's for the same inputs."""

import random
import re
from pathlib import Path

import pytest

from objsmith import LinkError, link
from support import wine
from support.tools import need, need_module, run
from support.wine import assemble, c, save

IMPORTS = "LIBRARY kernel32.dll\nEXPORTS\nExitProcess\nGetTickCount\nSleep\n"
BARE = "int start(void) { return 1; }"
FULL = """
IMPORT void ExitProcess(unsigned);
unsigned GetTickCount(void);
static const char *const words[] = {"a", "b"};
int zeros[5000], (*pointer)(void);
EXPORT int number = 3, *address = &number;
__attribute__((section("extra"))) int extra = 1;
EXPORT int work(int at) { return GetTickCount() + zeros[at] + words[at][0] + pointer(); }
int start(void) { ExitProcess(work(number) + extra); }
"""
THREAD_LOCALS = """
_Thread_local _Alignas(32) int mine = 1;
unsigned _tls_index;
__attribute__((section(".tls"))) char tls_start = 0;
__attribute__((section(".tls$ZZZ"))) char tls_end = 0;
const struct { void *start, *end, *index, *callbacks; unsigned zeros, flags; } _tls_used = {
  &tls_start, &tls_end, &_tls_index};
int start(void) { return mine++; }
"""
MANY_SECTIONS = BARE + "".join(f'__attribute__((section("s{n}"))) int v{n} = 1;' for n in range(20))


def fields(structure):
    return {name: getattr(structure, name) for (name, *_) in structure.__keys__ if name != "TimeDateStamp"}


def import_library():
    run(need("llvm-dlltool-16", "llvm-16"), "-m", "i386:x86-64", "-d", save("k.def", IMPORTS), "-l", "k.lib")
    return "k.lib"


@pytest.mark.parametrize("source", [BARE, FULL, THREAD_LOCALS, MANY_SECTIONS], ids=["bare", "full", "tls", "many"])
@pytest.mark.parametrize("kind", ["console", "windows", "dll"])
def test_headers_equal_lld_links(source, kind):
    pefile = need_module("pefile")
    files = [save("a.obj", c(source)), import_library()]
    name = "out.dll" if kind == "dll" else "out.exe"
    choice = "/dll" if kind == "dll" else f"/subsystem:{kind}"
    wine.lld_link(*files, choice, "/entry:start", "/opt:noref", "/noimplib", f"/out:{name}")
    theirs = pefile.PE(data=Path(name).read_bytes())
    options = {"kind": "shared"} if kind == "dll" else {"subsystem": kind}
    link(files, name, entry="start", exports=["address", "number", "work"] if source == FULL else [], **options)
    ours = pefile.PE(name)

    assert wine.complaints(ours) == wine.complaints(theirs)
    assert ours.FILE_HEADER.TimeDateStamp == 0
    assert len(ours.__data__) == len(theirs.__data__)
    for header in ("DOS_HEADER", "FILE_HEADER", "OPTIONAL_HEADER"):
        assert fields(getattr(ours, header)) == fields(getattr(theirs, header))
    for own, other in zip(ours.sections, theirs.sections, strict=True):
        own, other = fields(own), fields(other)
        if own["Name"].startswith((b".text", b".rdata")):  # each linker pads its own thunks and tables in its way
            assert abs(own.pop("Misc") - other.pop("Misc")) <= 16
        assert own == other
    directories = zip(ours.OPTIONAL_HEADER.DATA_DIRECTORY, theirs.OPTIONAL_HEADER.DATA_DIRECTORY, strict=True)
    for own, other in directories:
        assert own.Size == other.Size, own.name
        homes = ours.get_section_by_rva(own.VirtualAddress), theirs.get_section_by_rva(other.VirtualAddress)
        assert len({home and home.Name for home in homes}) == 1
    assert tables(ours) == tables(theirs)


def tables(image):
    def entries(name):
        return getattr(image, f"DIRECTORY_ENTRY_{name}", None) or []

    exports, tls = entries("EXPORT"), entries("TLS")
    return {
        "imports": [(dll.dll, [item.name for item in dll.imports]) for dll in entries("IMPORT")],
        "exports": exports and (exports.name, [(item.name, item.ordinal, item.address) for item in exports.symbols]),
        "rebased": [(item.rva, item.type) for block in entries("BASERELOC") for item in block.entries],
        "functions": [(item.struct.BeginAddress, item.struct.EndAddress) for item in entries("EXCEPTION")],
        "tls": tls and fields(tls.struct),
    }


def random_object(generator, number, names):
    """Return assembly that defines some of `names` in every way that COFF has, each as a number of its own."""
    lines = []
    for name in generator.sample(names, generator.randint(1, 3)):
        value = number * 100 + int(name[1:])
        way = {"s": "strong", "c": "any", "l": "largest", "w": generator.choice(["weak", "weak", "strong"])}[name[0]]
        if way in ("any", "largest"):
            selection = "discard" if way == "any" else "largest"
            lines += [f'.section .rdata,"dr",{selection},{name}', f".globl {name}", f"{name}: .quad {value}"]
            lines += [f".zero {8 * generator.randrange(3)}"]
            lines += [f'.section list$m,"dr",associative,{name}', f".quad {value}"]
        else:
            lines += [".data", f".{'weak' if way == 'weak' else 'globl'} {name}", f"{name}: .quad {value}"]
    lines += [
        f'.section list${generator.choice("bmx")},"dr"',
        f".quad {number}",
        f".globl file{number}",
        f"file{number}:",
    ]
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("seed", range(12))
def test_random_objects_resolve_as_under_lld_link(seed):
    """Both images hold a table of pointers and a list of grouped sections, which are read without running them."""
    generator = random.Random(seed)
    names = [f"{way}{number}" for number, way in enumerate("cccllwww" + "s" * (seed % 4))]
    sources = [random_object(generator, number, names) for number in range(1, 6)]
    used = sorted({name for source in sources for name in re.findall(r"^(\w\d+):", source, re.MULTILINE)})
    main = f'.globl start\nstart: ret\n.section table,"dr"\n.quad {", ".join(used)}\n'
    files = [save(f"{number}.obj", assemble(source)) for number, source in enumerate([main, *sources])]
    # Only in MinGW's mode does lld-link let the first of several weak definitions win, as ELF linkers do.
    peer = wine.lld_link(
        *files, "-lldmingw", "/entry:start", "/subsystem:console", "/opt:noref", "/out:lld.exe", status=None
    )
    if peer.returncode:
        with pytest.raises(LinkError) as caught:
            link(files, entry="start")
        ours = {item.values["symbol"].decode() for item in caught.value.diagnostics}
        assert ours == set(re.findall(r"duplicate symbol: (\w+)", peer.stderr))
    else:
        link(files, "ours.exe", entry="start")
        assert meaning("ours.exe") == meaning("lld.exe")


def meaning(path):
    image = need_module("pefile").PE(path)
    words = {
        section.Name.rstrip(b"\0"): [
            image.get_qword_at_rva(section.VirtualAddress + at) for at in range(0, section.Misc, 8)
        ]
        for section in image.sections
    }
    values = [image.get_qword_at_rva(pointer - image.OPTIONAL_HEADER.ImageBase) for pointer in words[b"table"]]
    return values, words[b"list"]
