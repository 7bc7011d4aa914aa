"""What `ObjectWriter` puts where, as pyelftools and readelf see it."""

import os
import sys

import numpy as np
import pytest

from objsmith import AARCH64, X86_64, ObjectWriter, Ref, read
from support.machines import X86
from support.objects import describe, link_with, lint, returning, snippet
from support.tools import run


def places(obj):
    """Return each named symbol's section, offset and size."""
    return {name: tuple(rest[3:]) for name, *rest in describe(obj.to_bytes())["symbols"] if name}


def test_each_kind_of_datum_has_its_section(machine):
    obj = ObjectWriter(machine.target)
    obj.data("variable", b"abc")
    obj.data("array", bytes(20))
    obj.rodata("constant", bytes(8))
    obj.rodata("distances", bytes(4), refs=[(0, Ref.RELATIVE, "f")])
    obj.rodata("pointers", bytes(8), refs=[(0, Ref.POINTER, "f")])
    obj.zeros("huge", 1 << 40)
    obj.data("per_thread", b"x", thread_local=True)
    obj.zeros("zero_per_thread", 2, thread_local=True)
    obj.common("merged", 100, align=32)
    obj.absolute("highest", (1 << 64) - 1)
    assert places(obj) == {
        "variable": (".data", 0, 3),
        "array": (".data", 16, 20),
        "constant": (".rodata", 0, 8),
        "distances": (".rodata", 8, 4),
        "pointers": (".data.rel.ro", 0, 8),
        "huge": (".bss", 0, 1 << 40),
        "per_thread": (".tdata", 0, 1),
        "zero_per_thread": (".tbss", 0, 2),
        "merged": ("SHN_COMMON", 32, 100),
        "highest": ("SHN_ABS", (1 << 64) - 1, 0),
        "f": ("SHN_UNDEF", 0, 0),
    }
    assert len(obj.to_bytes()) < 2000


def test_code_is_padded_with_no_ops(machine):
    obj, code = ObjectWriter(machine.target), returning(machine, 1)
    for name, align in (("a", None), ("b", None), ("c", 1), ("d", 64)):
        obj.function(name, code, align=align)
    *_, align, _, text = describe(obj.to_bytes())["contents"][".text"]
    nop = "90" if machine is X86 else "1f2003d5"
    assert align == 64
    assert [places(obj)[name][1] for name in "abcd"] == [0, 16, 16 + len(code), 64]
    assert text.replace(code.hex(), "") == nop * ((64 - 3 * len(code)) * 2 // len(nop))


def test_locals_come_first_and_references_still_reach_their_symbols(tmp_path):
    obj, names = ObjectWriter(X86_64, check=False), [f"s{number}" for number in range(24)]
    bindings, visibilities = ["global", "local", "weak"], ["default", "hidden", "protected", "internal"]
    for number, name in enumerate(names):
        add = obj.data if number % 2 else obj.function
        options = {"binding": bindings[number % 3], "visibility": visibilities[number // 6]}
        add(name, bytes(8), refs=[(0, Ref.POINTER, names[-1 - number])], **options)
    obj.write(tmp_path / "a.o")
    seen = describe(obj.to_bytes())
    found = {name: (binding, visibility) for name, binding, _, visibility, *_ in seen["symbols"]}
    assert [found[name] for name in names] == [
        (f"STB_{bindings[n % 3].upper()}", f"STV_{visibilities[n // 6].upper()}") for n in range(24)
    ]
    assert [symbol[1] == "STB_LOCAL" for symbol in seen["symbols"]] == [True] * 9 + [False] * 16
    assert read(tmp_path / "a.o").section(".symtab").info == 9
    assert [entry[2] for entry in seen["relocations"][".rela.text"]] == names[::-2]
    assert [entry[2] for entry in seen["relocations"][".rela.data"]] == names[-2::-2]


def test_gnu_extensions_are_announced(tmp_path):
    for add in (
        lambda obj: obj.data("x", b"x", binding="unique", comdat=True),
        lambda obj: obj.indirect_function("x", obj.function("resolver", b"\xc3")),
        lambda obj: obj.section("kept", "aR").append(b"x"),
    ):
        add(obj := ObjectWriter(X86_64))
        obj.write(tmp_path / "a.o")
        assert "UNIX - GNU" in run(X86.tool("readelf"), "-h", tmp_path / "a.o").stdout
        lint(tmp_path / "a.o")
    assert ObjectWriter(X86_64).to_bytes()[7] == 0


def test_strings_are_shared_and_clash_with_no_name():
    obj = ObjectWriter(X86_64)
    symbol = obj.string("é")
    assert obj.string(b"\xc3\xa9") is symbol
    assert obj.string("") != symbol
    obj.data(str(symbol), bytes(16), refs=[(0, Ref.POINTER, symbol), (8, Ref.POINTER, str(symbol))])
    again = read(obj.to_bytes())
    assert again.section(".rodata.str1.1").data == b"\xc3\xa9\0\0"
    assert [again.symbols[one.symbol_index].section for one in again.relocations] == [".rodata.str1.1", ".data"]


def test_a_group_holds_its_sections_and_their_relocations(tmp_path):
    obj = ObjectWriter(X86_64)
    obj.function("f", **snippet(X86, "jump", "g"), comdat="only a name")
    obj.zeros("z", 4, comdat="only a name")
    obj.function("g", b"\xc3", comdat=True, section=".text")
    obj.function("h", b"\xc3", section=obj.section(".text.more", comdat="g"))
    obj.function("outside", b"\xc3")
    obj.write(tmp_path / "a.o")
    first, second = run(X86.tool("readelf"), "-gW", tmp_path / "a.o").stdout.split("COMDAT group")[1:]
    members = [[line.split()[-1] for line in text.strip().splitlines()[2:]] for text in (first, second)]
    assert ("[only a name]" in first, "[g]" in second) == (True, True)
    assert members == [[".text.f", ".bss.z", ".rela.text.f"], [".text", ".text.more"]]
    assert read(tmp_path / "a.o").symbol("only a name").binding == "local"
    lint(tmp_path / "a.o")


def test_sections_of_ones_own():
    obj = ObjectWriter(AARCH64)
    constants = obj.section(".rodata.cst8", "aM", entry_size=8)
    assert [constants.append(np.array([value], "<f8")) for value in (1.0, 2.0)] == [0, 8]
    stack = obj.section("stack", "aw", type="nobits", align=4096)
    assert [stack.reserve(3), stack.reserve(8, 8), obj.section("stack").size] == [0, 8, 16]
    stack.define("top", 16, type="notype")
    obj.rodata("id", bytes(24), section=".note.toy")
    obj.data("first", bytes(8), refs=[(0, Ref.POINTER, "f")], section=".preinit_array")
    obj.section(".text.own").append(bytes(4))
    obj.section(".toy.facts", "").append(b"not loaded")
    contents = describe(obj.to_bytes())["contents"]
    assert {name: row[:4] for name, row in contents.items()} == {
        ".rodata.cst8": ["SHT_PROGBITS", 0x12, 8, 16],
        ".text.own": ["SHT_PROGBITS", 6, 4, 4],
        "stack": ["SHT_NOBITS", 3, 4096, 16],
        ".note.toy": ["SHT_NOTE", 2, 4, 24],
        ".preinit_array": ["SHT_PREINIT_ARRAY", 3, 8, 8],
    }
    assert places(obj)["top"] == ("stack", 16, 0)
    assert read(obj.to_bytes()).section(".toy.facts")[2:6] == (0, 1, 10, b"not loaded")


def test_names_need_not_be_identifiers_or_utf8(tmp_path):
    obj, odd = ObjectWriter(X86_64, tmp_path / "é.toy"), b"caf\xe9 \n\x1b[0m".decode("utf-8", "surrogateescape")
    obj.function(odd, returning(X86, 5))
    obj.function("main", **snippet(X86, "jump", odd))
    obj.write(tmp_path / "a.o")
    assert b"\0caf\xe9 \n\x1b[0m\0" in obj.to_bytes()
    assert read(tmp_path / "a.o").symbol(odd).type == "func"
    X86.run(link_with(X86, "bfd", tmp_path / "a", tmp_path / "a.o"), status=5)


def test_writing_changes_nothing_and_buffers_are_copied():
    early, late = ObjectWriter(X86_64, "a.toy"), ObjectWriter(X86_64, "a.toy")
    for number in range(900):
        for obj in (early, late):
            code = bytearray(snippet(X86, "got", "")["code"])
            refs = [(np.uint8(3), Ref.GOT, f"f{number // 2 * 3}")]
            obj.function(f"f{number}", code, refs=iter(refs), unwind=[], lines=[(0, number)])
            code[:] = b"changed"
        if number % 300 == 0:
            early.to_bytes()
            for obj in (early, late):
                obj.alias(f"alias{number}", f"f{number}")
    assert early.to_bytes() == late.to_bytes()
    assert b"changed" not in late.to_bytes()


@pytest.mark.parametrize("blob", [b"", b"\0blob\xff"])
def test_export_data_comes_back(blob):
    obj = ObjectWriter(X86_64)
    assert read(obj.to_bytes()).export_data is None
    obj.export_data(blob)
    assert read(obj.to_bytes()).export_data == blob


def test_the_bytes_do_not_depend_on_hashing():
    script = """if True:
        import hashlib, sys
        from objsmith import ELFWriter, X86_64, ObjectWriter, Ref, cfi
        obj, fixed = ObjectWriter(X86_64, "a", features={"ibt", "shstk"}, check=False), ELFWriter()
        fixed.add_text_section(bytes(99))
        for n in range(40):
            refs = [(0, Ref.ADDRESS, obj.string(f"s{n % 7}")), (4, Ref.CALL, f"u{n * 7 % 13}")]
            more = {"comdat": f"g{n % 5}", "section": f"s{n % 3}", "personality": f"p{n % 4}"}
            obj.function(f"f{n}", bytes(8), refs=refs, unwind=[(1, cfi.restore("rbx"))], lines=[(0, n)], **more)
            obj.constructor(f"f{n}", n % 6)
            fixed.add_global_func(f"f{n}", n, 1).add_unwind(f"f{n}", []).add_text_relocation(n, f"u{n % 9}")
        obj.functions(["a", "b"], [bytes(8)] * 2, refs=([1, 0, 1], 0, Ref.CALL, ["v", "w", "x"]))
        print(hashlib.sha256(obj.to_bytes() + fixed.to_binary()).hexdigest())
    """
    outputs = {run(sys.executable, "-c", script, env={**os.environ, "PYTHONHASHSEED": s}).stdout for s in "123"}
    assert len(outputs) == 1
