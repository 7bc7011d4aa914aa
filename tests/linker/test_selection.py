"""Random command lines of objects, archives, groups and libraries: we link what GNU ld links, in its order."""

import os
import random
import re
import struct
from pathlib import Path

import numpy as np
import pytest

from objsmith import X86_64
from objsmith.columns.strings import Strings
from objsmith.elf import constants as elf
from objsmith.elf.archive import Member, encode_archive
from objsmith.elf.objectfile import COMMON, NULL_SECTION, ObjectFile, RelocationTable, Section, SymbolTable
from objsmith.elf.read import read_elf
from objsmith.linking.selection import Mentions, Selector, Step

SEEDS = range(int(os.environ.get("OBJSMITH_TEST_SEEDS", 100)))
R_X86_64_64 = 1
# What a file may do with a name, and how often.
ROLES = {"strong": 5, "weak": 4, "function": 1, "common": 3, "uses": 16, "may use": 2, "uses hidden": 0.3}
# No library defines these. What GNU ld makes of a name that is common, weak and in two libraries is not our rule.
MAY_BE_COMMON = ("n0", "n1", "n2")
BINDING = {"weak": elf.STB_WEAK, "may use": elf.STB_WEAK}


def make_object(tag, roles):
    """The object's definitions lead to its tag, which is also its entry in `.init_array`."""
    names = [name.encode() for name in roles]
    is_reference = [("use" in role) for role in roles.values()]
    types = [elf.STT_FUNC if role == "function" else elf.STT_OBJECT * ("use" not in role) for role in roles.values()]
    places = [COMMON if role == "common" else int("use" not in role) for role in roles.values()]
    symbols = SymbolTable(
        name=Strings.of([b"", *names]),
        info=np.array([0, *(BINDING.get(role, elf.STB_GLOBAL) << 4 for role in roles.values())]) | [0, *types],
        other=np.array([0, *(elf.STV_HIDDEN * (role == "uses hidden") for role in roles.values())]),
        section=np.array([0, *places]),
        value=np.array([0, *(8 * (role == "common") for role in roles.values())]),
        size=np.array([0, *(8 * (not flag) for flag in is_reference)]),
    )
    used = np.flatnonzero([False, *is_reference])
    ones = np.ones(len(used), np.int64)
    relocations = RelocationTable(ones, 8 + 8 * np.arange(len(used)), ones * R_X86_64_64, used, ones * 0)
    data, writable = struct.pack("<Q", tag) + bytes(8 * len(used)), elf.SHF_ALLOC | elf.SHF_WRITE
    sections = [
        NULL_SECTION,
        Section(".data", elf.SHT_PROGBITS, writable, 8, len(data), data),
        Section(".init_array", elf.SHT_INIT_ARRAY, writable, 8, 8, data[:8]),
    ]
    return ObjectFile(X86_64.machine, sections, symbols, relocations, adds_stack_note=True).to_bytes()


class RandomLink:
    def __init__(self, shop, seed):
        self.shop, self.random, self.tags, self.libraries = shop, random.Random(seed), 0, []
        self.names = [f"n{number}" for number in range(self.random.randint(5, 14))]
        self.strong = set()

    def roles(self, count):
        roles = {}
        for name in self.random.sample(self.names, count):
            role = self.random.choices(list(ROLES), list(ROLES.values()))[0]
            role = "uses" if role == "common" and name not in MAY_BE_COMMON else role
            # Mostly spare the link a duplicate.
            is_strong = role in ("strong", "function")
            roles[name] = "weak" if is_strong and name in self.strong and self.random.random() < 0.6 else role
            self.strong |= {name} if is_strong else set()
        return roles

    def member(self, roles):
        self.tags += 1
        defined = [name.encode() for name, role in roles.items() if "use" not in role]
        return Member(f"m{self.tags}.o", make_object(self.tags, roles), defined)

    def object(self, roles):
        member = self.member(roles)
        Path(member.name).write_bytes(member.data)
        return member.name

    def archive(self, members):
        Path(name := f"lib{self.tags}.a").write_bytes(encode_archive(members))
        return name

    def library(self):
        roles = {name: role for name, role in self.roles(4).items() if role != "uses hidden"}
        roles.update(dict.fromkeys(roles.keys() & MAY_BE_COMMON, "uses"))
        source, name = self.object(roles), f"lib{self.tags}.so"
        needs = [other for other in self.libraries if self.random.random() < 0.4]
        self.shop.ld(["-shared", "-soname", name, source, *needs], name, linker="bfd")
        self.libraries.append(name)
        return name

    def operands(self, count, seen):
        words = []
        for kind in self.random.choices(["object", "archive", "library", "group", "again"], [1, 7, 2, 1, 1.5], k=count):
            if kind == "object":
                words.append(self.object(self.roles(2)))
            elif kind == "group":
                inner = self.operands(3, seen)
                if self.random.random() < 0.3 and not any(word.startswith("-") for word in inner):
                    Path(script := f"group{self.tags}-{len(seen)}.ld").write_text(f"GROUP({' '.join(inner)})")
                    words.append(script)
                else:
                    words += ["--start-group", *inner, "--end-group"]
            elif kind == "again":
                words += self.random.sample(seen, min(len(seen), 1))
            elif kind == "archive":
                seen.append(self.archive([self.member(self.roles(3)) for _ in range(self.random.randint(1, 6))]))
                is_whole = self.random.random() < 0.05
                words += ["--whole-archive", seen[-1], "--no-whole-archive"] if is_whole else seen[-1:]
            else:
                seen.append(self.library())
                words += [self.random.choice(["--as-needed", "--as-needed", "--no-as-needed"]), seen[-1]]
        return words

    def line(self):
        main = self.object({"_start": "function", **dict.fromkeys(self.random.sample(self.names, 3), "uses")})
        asked = [f"-u{name}" for name in self.names if self.random.random() < 0.05]
        # The last archive defines every name, so that most links succeed.
        defaults = self.archive([self.member({name: "weak"}) for name in self.names])
        kind = self.random.choice(["-pie", "-pie", "-shared"])
        return [kind, "-rpath-link=.", *asked, main, *self.operands(self.random.randint(2, 6), []), defaults]


def outcome(path):
    """The files in the order of their constructors, the file that defines each name, and the libraries."""
    image = read_elf(Path(path).read_bytes(), path)
    definers = {}
    for symbol in image.symbols:
        if re.fullmatch(r"n\d+", symbol.name) and symbol.section:
            section = image.sections[symbol.section_index]
            definers[symbol.name] = section.data[symbol.value - section.address :][:8]
    strings = image.section(".dynstr").data
    entries = struct.iter_unpack("<QQ", image.section(".dynamic").data)
    needed = [strings[value:].partition(b"\0")[0] for tag, value in entries if tag == elf.DT_NEEDED]
    return np.frombuffer(image.section(".init_array").data, "<u8").tolist(), definers, needed


@pytest.mark.parametrize("chunk", range(4))
def test_random_command_lines_link_as_with_gnu_ld(x86, chunk):
    compared = 0
    for seed in SEEDS[chunk::4]:
        line = RandomLink(x86, seed).line()
        if x86.attempt(line, "theirs", "bfd")[0] == 0:
            status, _, errors = x86.attempt(line, "ours")
            assert status == 0, (seed, line, errors)
            assert outcome("ours") == outcome("theirs"), (seed, line)
            compared += 1
    assert compared > len(SEEDS) / 10


def single_definers(link):
    """Archives in which each name has one definer, so that their order cannot matter."""
    others = lambda name: link.random.sample([other for other in link.names if other != name], 2)  # noqa: E731
    members = [
        link.member({name: "strong", **dict.fromkeys(others(name)[: link.random.randint(0, 2)], "uses")})
        for name in link.names
    ]
    link.random.shuffle(members)
    archives = []
    for start in range(3):
        link.tags += 1
        archives.append(link.archive(members[start::3]))
    return archives


def test_an_archive_that_comes_too_early_is_still_searched_as_by_lld(x86):
    refused_by_gnu_ld = 0
    for seed in range(12):
        link = RandomLink(x86, seed)
        words = [*single_definers(link), link.object({"_start": "function", "n0": "uses", "n1": "uses"})]
        link.random.shuffle(words)
        x86.ld(["-pie", *words], "ours")
        x86.ld(["-pie", *words], "theirs", linker="lld")
        (files, definers, _), (their_files, their_definers, _) = outcome("ours"), outcome("theirs")
        assert (sorted(files), definers) == (sorted(their_files), their_definers), seed
        refused_by_gnu_ld += x86.attempt(["-pie", *words], "gnu", "bfd")[0]
    assert refused_by_gnu_ld > 5


def test_a_late_member_stands_where_its_archive_does(x86):
    link = RandomLink(x86, 0)
    early = link.archive([link.member({"n0": "strong"})])
    x86.ld(["-pie", early, link.object({"_start": "function", "n0": "uses"}), link.object({})])
    assert outcome("out")[0] == [1, 2, 3]


@pytest.mark.parametrize(("name", "role"), [("end", "uses"), ("n0", "common"), ("n0", "may use")])
def test_what_gnu_ld_settles_otherwise_pulls_no_late_member(x86, name, role):
    link = RandomLink(x86, 0)
    words = ["-pie", link.archive([link.member({name: "strong"})]), link.object({"_start": "function", name: role})]
    x86.ld(words, "ours")
    x86.ld(words, "theirs", linker="bfd")
    assert outcome("ours")[0] == outcome("theirs")[0] == [2]


def test_a_librarys_own_dependency_beats_an_earlier_archive(x86):
    link = RandomLink(x86, 0)
    x86.ld(["-shared", "-soname=libbase.so", link.object({"n0": "strong"})], "libbase.so")
    x86.ld(["-shared", link.object({"n1": "strong", "n0": "uses"}), "libbase.so"], "libuse.so")
    main, spare = link.object({"_start": "function", "n1": "uses"}), link.archive([link.member({"n0": "weak"})])
    x86.ld(["-pie", main, spare, "./libuse.so"])
    assert outcome("out")[0] == [3]
    x86.ld(["-pie", main, "./libuse.so", spare])
    assert outcome("out")[0] == [3, 4]


def test_an_unlinkable_member_matters_only_where_it_would_be_chosen(x86):
    link = RandomLink(x86, 0)
    Path("bitcode.a").write_bytes(encode_archive([Member("b.o", b"BC\xc0\xde" + bytes(64), [b"n1"])]))
    main = link.object({"_start": "function", "n0": "uses"})
    good = link.archive([link.member({"n0": "strong", "n1": "uses"}), link.member({"n1": "strong"})])
    x86.ld([main, "bitcode.a", good])
    x86.refuse(f"{main} -un1 bitcode.a {good}", "bitcode.a(b.o)", "LLVM bitcode", driver=None)


def test_a_long_chain_of_members_in_the_worst_order():
    count = 20_000
    files = np.arange(count)
    selector = Selector(count, count, Mentions(files, files), Mentions(files[1:], files[:-1]))
    selector.want(files[-1:])
    selector.scan([Step(range(count), is_lazy=True)])
    assert selector.rank().tolist() == files[::-1].tolist()
    assert selector.referrers().tolist() == [*files[1:], -1]
