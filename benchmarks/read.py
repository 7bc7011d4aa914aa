"""Read symbols, relocations and unwind rules into Python objects, and `objsmith dump` them."""

import io
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from benchmarks.harness import Case, Runner, tool
from objsmith.dump.inputs import open_path
from objsmith.dump.parts import Request
from objsmith.dump.report import Report
from objsmith.elf.archive import is_archive, read_archive

_LIBRARIES_OF_SIZE = {
    "small": ["libgcc_s.so.1"],
    "usual": ["libstdc++.so", "libc.a"],
    "large": ["libLLVM-14.so.1"],
}
Counts = tuple[int, int, int]  # of symbols, relocations and unwind records


def cases(work: Path, size: str) -> Iterator[Case]:
    for name in _LIBRARIES_OF_SIZE[size]:
        found = subprocess.run([tool("g++"), f"-print-file-name={name}"], capture_output=True, text=True)
        yield from _cases(found.stdout.strip(), name)


def _cases(path: str, name: str) -> Iterator[Case]:
    # The peers read no archives: they get the members ready in memory, while we read the file.
    members = _members(Path(path).read_bytes())
    counts = _with_objsmith(path, "symbols", "relocations", "unwind")

    def runner(work, expected: Counts) -> Runner:
        results = []

        def check() -> None:
            assert results[-1] == expected, f"{name}: read {results[-1]}, not {expected}"

        return Runner(lambda: results.append(work()), check)

    yield Case(
        "Read symbols, relocations and frames",
        name,
        runner(lambda: _with_objsmith(path, "symbols", "relocations", "unwind"), counts),
        {"pyelftools": runner(lambda: _with_pyelftools(members), counts)},
        {"pyelftools": 10},
    )
    yield Case(
        "Read symbols and relocations (LIEF reads no frames)",
        name,
        runner(lambda: _with_objsmith(path, "symbols", "relocations"), (*counts[:2], 0)),
        {"LIEF": runner(lambda: _with_lief(members), (*counts[:2], 0))},
        {"LIEF": 2},
    )
    yield Case(
        "`dump`, as a process",
        name,
        Runner([Path(sys.executable).with_name("objsmith"), "dump", "--no-check", path]),
        {"readelf": Runner([tool("readelf"), "-W", "-hSgldnsr", "--debug-dump=frames-interp,no-follow-links", path])},
    )


def _members(data: bytes) -> list[bytes]:
    if not is_archive(data):
        return [data]
    archive = read_archive(data, "")
    return [data[start : start + size] for start, size in zip(archive.starts, archive.sizes, strict=True)]


def _with_objsmith(path: str, *parts: str) -> Counts:
    report = Report(Request(parts, checks=False))
    symbols = relocations = records = 0
    for file in report.files(open_path(path)):
        symbols += sum(len(table["entries"]) for table in file["symbols"])
        relocations += sum(len(table["entries"]) for table in file["relocations"])
        records += len(file.get("unwind", ()))
    assert not report.errors
    return symbols, relocations, records


def _with_pyelftools(members: list[bytes]) -> Counts:
    from elftools.dwarf.callframe import FDE
    from elftools.elf.elffile import ELFFile

    symbols = relocations = records = 0
    for member in members:
        file = ELFFile(io.BytesIO(member))
        for section in file.iter_sections():
            if section["sh_type"] in ("SHT_SYMTAB", "SHT_DYNSYM"):
                symbols += len(list(section.iter_symbols()))
            elif section["sh_type"] == "SHT_RELA":
                relocations += len(list(section.iter_relocations()))
        if (dwarf := file.get_dwarf_info(follow_links=False)).has_EH_CFI():
            for record in [entry for entry in dwarf.EH_CFI_entries() if isinstance(entry, FDE)]:
                records += 1
                with suppress(ValueError):  # it gives up on a record that has DW_CFA_GNU_args_size
                    record.get_decoded()
    return symbols, relocations, records


def _with_lief(members: list[bytes]) -> Counts:
    import lief

    config = lief.ELF.ParserConfig()
    config.parse_notes = config.parse_overlay = False
    symbols = relocations = 0
    for member in members:
        file = lief.ELF.parse(member, config)
        symbols += len([(s.name, s.value, s.size, s.type, s.binding, s.shndx) for s in file.symbols])
        relocations += len([(r.address, r.type, r.symbol, r.addend) for r in file.relocations])
    return symbols, relocations, 0
