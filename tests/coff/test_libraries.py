""".def files, import libraries and images."""

import pytest

from objsmith import FormatError
from objsmith.coff.definitions import read_definitions
from objsmith.coff.image import read_image
from objsmith.coff.import_libraries import IMPORT_HEADER, read_import_member
from objsmith.coff.linkage import Export, Import
from objsmith.pe.inputs import read_inputs
from objsmith.pe.options import File, Options
from support import wine
from support.tools import need, need_module, run

DEFINITIONS = """; a comment
LIBRARY "größe 1" BASE = 0x10000000
DESCRIPTION "some text"
EXPORTS first
    second = inner @ 4   ; another
    third @5 NONAME PRIVATE
    "DATA" DATA
    ?mangled@@YAXXZ
EXPORTS
    away = other.name
    short == long
STACKSIZE 0x2000, 4096
"""


@pytest.mark.parametrize("form", ["plain", "CRLF", "CR", "BOM", "tabs"])
def test_a_def_file_reads_the_same_however_it_is_saved(form):
    text = DEFINITIONS.replace("\n", {"CRLF": "\r\n", "CR": "\r"}.get(form, "\n"))
    text = text.replace("    ", "\t") if form == "tabs" else text
    found = read_definitions(text.encode("utf-8-sig" if form == "BOM" else "utf-8"), "a.def")
    assert (found.module, found.stack) == ("größe 1.dll".encode(), (8192, 4096))
    assert found.exports == [
        Export(b"first"),
        Export(b"second", symbol=b"inner", ordinal=4),
        Export(b"third", ordinal=5, is_nameless=True, is_private=True),
        Export(b"DATA", is_data=True),
        Export(b"?mangled@@YAXXZ"),
        Export(b"away", forward=b"other.name"),
        Export(b"short", public_name=b"long"),
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("EXPORTS\nf".encode("utf-16"), "a.def: .*UTF-16"),
        (b"\nexports f", "a.def:2: unknown statement 'exports'"),
        (b"EXPORTS\nf\nv data", "a.def:3: 'data' follows an export"),
        (b"EXPORTS f @70000", "up to 65535, not '70000'"),
        (b"EXPORTS f @0", "ordinal is 0"),
        (b"EXPORTS f NONAME", "needs an ordinal"),
        (b"EXPORTS f =", "not the end of the file"),
        (b'EXPORTS "f', "no closing quote"),
        (b"; nothing\n", "has no statement"),
        (b"SECTIONS .a READ", "not supported"),
    ],
)
def test_mistakes_in_a_def_file_are_named(data, message):
    with pytest.raises(FormatError, match=message):
        read_definitions(data, "a.def")


@pytest.mark.parametrize("tool", ["llvm", "gnu"])
def test_import_libraries_of_both_forms_give_the_same_imports(tmp_path, tool):
    definitions = wine.save(tmp_path / "a.def", "LIBRARY a.dll\nEXPORTS\nf\nv DATA\nn @9 NONAME\n")
    command = [wine.mingw("dlltool")] if tool == "gnu" else [need("llvm-dlltool-16", "llvm-16"), "-m", "i386:x86-64"]
    run(*command, "-d", definitions, "-l", "a.lib", cwd=tmp_path)
    (offer,) = read_inputs(Options([File("a.lib", (tmp_path / "a.lib").read_bytes())])).import_lists
    assert offer.imports == {
        b"f": Import(b"a.dll", b"f"),
        b"v": Import(b"a.dll", b"v", True),
        b"n": Import(b"a.dll", b"", False, 9),
    }


@pytest.mark.parametrize(("name_type", "expected"), [(1, b"_f@8"), (2, b"f@8"), (3, b"f"), (4, b"given")])
def test_an_imports_name_follows_from_its_symbol(name_type, expected):
    names = b"_f@8\0a.dll\0given\0"
    member = IMPORT_HEADER.pack(b"\0\0\xff\xff", 0, 0x8664, 0, len(names), 0, name_type << 2) + names
    assert read_import_member(member, "a.lib") == (b"_f@8", Import(b"a.dll", expected))


@pytest.mark.parametrize("name", ["python.exe", "python3.dll", "vcruntime140.dll", "DLLs/_decimal.pyd"])
def test_microsofts_images_read_as_pefile_reads_them(name):
    path = wine.rig_file(f"cpython/{name}")
    image, peer = read_image(path.read_bytes(), name), need_module("pefile").PE(str(path))
    assert [(section.address, section.size) for section in image.sections] == [
        (section.VirtualAddress, section.Misc) for section in peer.sections
    ]
    assert [
        (item.source.dll, item.source.name, item.slot + image.optional["image_base"]) for item in image.imports()
    ] == [
        (dll.dll, item.name, item.address)
        for dll in getattr(peer, "DIRECTORY_ENTRY_IMPORT", ())
        for item in dll.imports
    ]
    symbols = peer.DIRECTORY_ENTRY_EXPORT.symbols if hasattr(peer, "DIRECTORY_ENTRY_EXPORT") else ()
    assert {
        (item.export.name, item.export.ordinal, item.export.forward or item.address) for item in image.exports()[1]
    } == {(symbol.name, symbol.ordinal, symbol.forwarder or symbol.address) for symbol in symbols}
    blocks = getattr(peer, "DIRECTORY_ENTRY_BASERELOC", ())
    assert image.base_relocations() == [
        (item.rva, item.type) for block in blocks for item in block.entries if item.type
    ]


def test_a_truncated_image_is_refused_wherever_it_ends():
    data = wine.rig_file("cpython/DLLs/_queue.pyd").read_bytes()
    last = read_image(data, "a.dll").sections[-1]
    for size in range(0, last.offset + last.size, 97):
        with pytest.raises(FormatError, match=r"a\.dll"):
            read_image(data[:size], "a.dll")
