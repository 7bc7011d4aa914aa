"""A damaged object is refused with its place, at a cost that its size bounds."""

import random
import tracemalloc

import numpy as np
import pytest

from objsmith import X86_64, FormatError, ObjsmithError, link, read
from objsmith.columns.strings import Strings
from objsmith.elf import constants as elf
from objsmith.elf.objectfile import NULL_SECTION, ObjectFile, Section, SymbolTable
from objsmith.elf.records import RELA, SYMBOL
from support.damage import Editable, mutate_fields
from support.fuzzing import check_mutations, load_target

FUZZ = load_target("objects")


def changed(place, field, value):
    def change(file):
        records = file.section(place) if isinstance(place, str) else file.table(*place)[-1:]
        (records[field] if field else records)[:] = value

    return change


SYMBOLS, RELOCATIONS = (".symtab", SYMBOL), (".rela.text.f", RELA)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (changed(".text.f", "size", 1 << 40), "0x10000000000 bytes at .* pass the file's end"),
        (changed(".text.f", "addralign", 1 << 40), "alignment 0x10000000000"),
        (changed(".text.f", "name", 9999), "name of section .* past the table's end"),
        (changed(".text.f", "type", elf.SHT_SYMTAB), "second symbol table"),
        (changed(".symtab", "size", 25), "no multiple of the entry size 24"),
        (changed(".symtab", "link", 1), "used as a string table but is none"),
        (changed(".symtab", "info", 1), "has binding 0, but the local symbols are the first 1"),
        (changed(".rela.text.f", "info", 99), "sh_info names section 99"),
        (changed(".rela.text.f", "info", 0), "relocates section 0"),
        (changed(".rela.text.f", "link", 1), "does not name the symbol table"),
        (changed(".group", "info", 99), "signature is symbol 99"),
        (changed((".group", "<u4"), None, 99), "the group names section 99"),
        (changed((".strtab", "u1"), None, 1), "does not end with a NUL"),
        (changed(SYMBOLS, "shndx", 99), "symbol .* 'g' is in section 99"),
        (changed(SYMBOLS, "shndx", elf.SHN_XINDEX), "have 0 extended section indices"),
        (changed(SYMBOLS, "name", 9999), "starts at 0x270f"),
        (changed(RELOCATIONS, "symbol", 99), "names symbol 99"),
        (changed(RELOCATIONS, "offset", 13), "at 0xd lies past its section's end"),
    ],
)
def test_damage_is_named(damage, message, tmp_path):
    damage(file := Editable(FUZZ.seeds()[1]))
    (tmp_path / "a.o").write_bytes(file.data)
    with pytest.raises(FormatError, match=rf"a\.o: section \d+: .*{message}"):
        read(tmp_path / "a.o")
    with pytest.raises(FormatError, match=r"a\.o"):
        link([tmp_path / "a.o"], kind="relocatable", target=X86_64)


@pytest.mark.parametrize(
    ("source", "message"),
    [(b"", "empty"), (b"!<arch>\n", "an archive"), ("no such file", "cannot read"), (".", "folder"), (3, "no file")],
)
def test_what_is_no_object(source, message):
    with pytest.raises(ObjsmithError, match=message):
        read(source)


def test_only_a_call_graph_may_have_relocations_without_addends():
    file = Editable(FUZZ.seeds()[1])
    file.section(".rela.text.f")["type"] = elf.SHT_REL
    file.section(".text.f")["flags"] |= elf.SHF_EXCLUDE
    with pytest.raises(FormatError, match="SHT_REL form are not supported"):
        read(bytes(file.data))


def test_sections_may_not_overlap():
    changed(".text.f", "size", 1400)(file := Editable(FUZZ.seeds()[1]))
    with pytest.raises(FormatError, match="sections overlap"):
        read(file.data)


def test_every_truncation_is_refused():
    seed = FUZZ.seeds()[0]
    for size in range(len(seed)):
        with pytest.raises(FormatError):
            read(seed[:size])


@pytest.mark.parametrize("use", [read, lambda data: link([bytes(data)], kind="relocatable")])
def test_names_that_share_their_bytes_cannot_fill_memory(use):
    count, zeros = 20_000, np.zeros(20_000, np.int64)
    names = Strings.of([b"", b"x" * 100_000, *[b""] * (count - 2)])
    plain = read(FUZZ.seeds()[0]).replace(symbol_table=SymbolTable(names, *[zeros] * 5))
    file = Editable(plain.to_bytes())
    file.table(".symtab", SYMBOL)["name"][1:] = 1
    use(plain.to_bytes())  # so that imports are not counted
    tracemalloc.start()
    with pytest.raises(FormatError, match="names add up to 1999900000 bytes, over 16 times"):
        use(file.data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * len(file.data)


def test_mutated_bytes():
    check_mutations("objects", 1000)


def test_mutated_fields():
    rng, seeds, refused = random.Random(1), FUZZ.seeds(), 0
    for _ in range(2000):
        file = Editable(rng.choice(seeds))
        mutate_fields(file.tables(), rng, spared=["magic"])
        try:
            FUZZ.check(bytes(file.data))
        except ObjsmithError:
            refused += 1
    assert 400 < refused < 1600


def test_section_names_that_share_their_bytes_are_refused_by_the_linker_too():
    sections = [Section("x" * 100_000 if number == 1 else "", elf.SHT_PROGBITS) for number in range(1, 200)]
    file = Editable(ObjectFile(X86_64.machine, [NULL_SECTION, *sections]).to_bytes())
    file.sections["name"][1:200] = np.arange(1, 200)
    for use in read, lambda data: link([data], kind="relocatable"):
        with pytest.raises(FormatError, match="section names add up to"):
            use(bytes(file.data))
