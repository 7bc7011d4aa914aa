"""The facts of `objsmith dump --json` are readelf's."""

import json
import re

import pytest

from objsmith import X86_64, ObjectWriter
from support.frames import in_readelf_terms, readelf_frames
from support.machines import ARM, X86
from support.tools import SCRIPTS, run

HEX = "([0-9a-f]+)"
# readelf's names, where they are not the gABI's.
OUR_NAME = {
    "VERSYM": "GNU_VERSYM",
    "VERDEF": "GNU_VERDEF",
    "VERNEED": "GNU_VERNEED",
    "IFUNC": "GNU_IFUNC",
    "UNIQUE": "GNU_UNIQUE",
    "AARCH64_ATTRIBUTES": "0x70000003",
}
INPUTS = [
    (X86, "libc.a"),
    (X86, "libstdc++.so"),
    (X86, "libc.so.6"),
    (ARM, "libsupc++.a"),
    (ARM, "libstdc++.so"),
]
inputs = pytest.mark.parametrize(("machine", "name"), INPUTS, ids=[f"{m.name}-{name}" for m, name in INPUTS])


def path_of(machine, name):
    return run(machine.tool("g++"), f"-print-file-name={name}").stdout.strip()


def dump(path, *options):
    return json.loads(run(SCRIPTS / "objsmith", "dump", "--json", path, *options).stdout)["files"]


def readelf(machine, path, option, pattern):
    """Return the groups of each line that matches."""
    return re.findall(pattern, run(machine.tool("readelf"), "-W", option, path).stdout, re.M)


def numbers(*digits):
    return [int(number, 16) for number in digits]


def check_sections(machine, path, files):
    pattern = rf"^ +\[ *(\d+)\] (\S*) +(\S+) +(\w{{16}}) {HEX} {HEX} {HEX} +([A-Za-z]*) +(\d+) +(\d+) +(\d+)$"
    theirs = [
        [
            int(index),
            name,
            OUR_NAME.get(kind, kind),
            sorted(flags),
            *numbers(*hexes),
            *map(int, (link, info, align)),
        ]
        for index, name, kind, *hexes, flags, link, info, align in readelf(machine, path, "-S", pattern)
    ]
    fields = (
        "index",
        "name",
        "type",
        "flags",
        "address",
        "offset",
        "size",
        "entry_size",
        "link",
        "info",
        "align",
    )
    ours = [list(map(section.get, fields)) for file in files for section in file["sections"]]
    assert [[*row[:3], sorted(row[3]), *row[4:]] for row in ours] == theirs
    assert len(theirs) > 20


def check_symbols(machine, path, files):
    pattern = rf"^ *(\d+): {HEX} +(\w+) (\w+) +(\w+) +(\w+) +(?:\[.*\] +)?(\w+) ?(\S*)"
    special = {"UND": 0, "ABS": -15, "COM": -14}
    theirs = []
    for index, value, size, *words, section, name in readelf(machine, path, "-s", pattern):
        place = special[section] if section in special else int(section)
        theirs.append((int(index), int(value, 16), int(size, 0), *map(OUR_NAME.get, words, words), place, name))
    fields = ("index", "value", "size", "type", "binding", "visibility", "section_index")
    ours = [
        # readelf leaves the version off the symbol that stands for it.
        (*map(s.get, fields), s["name"] + s["version"] * (s["version"] != f"@@{s['name']}"))
        for file in files
        for table in file["symbols"]
        for s in table["entries"]
    ]
    assert ours == theirs
    assert len(theirs) > 1000


def check_relocations(machine, path, files):
    pattern = r"^(\w{16})(?:$| +\w{16} (\w+) +(?:\S+ +([^@\s]*)\S* ([-+]) )?(-?\w+)$)"
    theirs = [
        (int(offset, 16), kind or "RELR", name, int(sign + (addend or "0"), 16))
        for offset, kind, name, sign, addend in readelf(machine, path, "-r", pattern)
    ]
    assert [tuple(r.values()) for file in files for table in file["relocations"] for r in table["entries"]] == theirs
    assert len(theirs) > 1000


def check_unwind(machine, path, files):
    ours = [
        in_readelf_terms(r["start"], r["size"], [(x["address"], x["cfa"], x["registers"]) for x in r["rules"]])
        for file in files
        for r in file["unwind"]
    ]
    assert ours == readelf_frames(machine, path)
    assert len(ours) > 100


def check_segments(machine, path, files):
    pattern = rf"^  (\w+) +{' '.join([f'0x{HEX}'] * 5)} (...) (\w+)$"
    held = readelf(machine, path, "-l", r"^   \d\d     (.*)")
    theirs = [
        [kind, flags.replace(" ", "").replace("E", "X"), *numbers(*hexes, align), sections.split()]
        for (kind, *hexes, flags, align), sections in zip(readelf(machine, path, "-l", pattern), held, strict=True)
    ]
    assert [list(segment.values()) for file in files for segment in file["segments"]] == theirs


def check_dynamic(machine, path, files):
    def value(text):
        match = re.search(r".*\[(.*)\]|^(\d\w*)|(?:Flags: )?(.*)", text)
        return match[1] or match[3] or int(match[2], 0)

    entries = readelf(machine, path, "-d", r"^ 0x\w+ \((\w+)\) +(.*)")
    theirs = [(tag, value(text)) for tag, text in entries if tag != "NULL"]
    assert [(e["tag"], e["text"] or e["value"]) for file in files for e in file["dynamic"]] == theirs


def check_the_rest(machine, path, files):
    headers = [(file["header"]["type"], hex(file["header"]["entry"])) for file in files]
    assert headers == readelf(machine, path, "-h", r"^  Type: +(\w+)(?:.*\n){3}  Entry point address: +(\w+)")
    groups = [(str(g["index"]), g["signature"], str(len(g["sections"]))) for file in files for g in file["groups"]]
    assert groups == readelf(machine, path, "-g", r"^COMDAT group section \[ *(\d+)\] \S+ \[(.*)\] contains (\d+)")
    build_ids = [note["bytes"] for file in files for note in file["notes"] if note["type"] == "BUILD_ID"]
    assert build_ids == readelf(machine, path, "-n", r"Build ID: (\w+)")


@inputs
def test_system_libraries(machine, name):
    path = path_of(machine, name)
    files = dump(path)
    for check in (check_sections, check_symbols, check_relocations, check_unwind, check_the_rest):
        check(machine, path, files)
    if name.endswith(".a"):
        assert [file["name"] for file in files] == readelf(machine, path, "-h", "^File: (.*)")
    else:
        assert files[0]["segments"] and files[0]["dynamic"]
        check_segments(machine, path, files)
        check_dynamic(machine, path, files)


def test_more_sections_than_sixteen_bits_count(tmp_path):
    X86.tool("readelf")
    obj = ObjectWriter(X86_64, function_sections=True)
    obj.functions([f"f{n}" for n in range(66_000)], [b"\xc3"] * 66_000)
    obj.write(tmp_path / "a.o")
    files = dump(tmp_path / "a.o", "--symbols")
    check_symbols(X86, tmp_path / "a.o", files)
    assert files[0]["symbols"][0]["entries"][-1]["section"] == ".text.f65999"
