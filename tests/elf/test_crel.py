"""Compact relocations mean the same as the RELA records that they stand for."""

import random
import struct

import numpy as np
import pytest

from objsmith import FormatError, link, read
from objsmith.binary import sleb128, uleb128
from objsmith.elf import constants as elf
from objsmith.elf.crel import decode_crel
from objsmith.elf.records import RELA
from support.machines import X86
from support.tools import run

SOURCE = """#include <stdio.h>
static const char *names[] = {"a", "b", "c"};
int twice(int x) { return 2 * x; }
int main(int count, char **words) { printf("%s %d", names[count], twice(count)); return 0; }"""


def encode(entries, shift=0):
    """One entry at a time, as the format's proposal describes it."""
    out, before = uleb128(len(entries) << 3 | 4 | shift), (0, 0, 0, 0)
    for offset, kind, symbol, addend in entries:
        steps = [symbol - before[2], kind - before[1], (addend - before[3] + 2**63) % 2**64 - 2**63]
        flags = sum(bool(step) << bit for bit, step in enumerate(steps))
        out += uleb128(((offset - before[0]) % 2**64 >> shift) << 3 | flags)
        out += b"".join(sleb128(step) for step in steps if step)
        before = offset, kind, symbol, addend
    return out


def decode(tables):
    def refuse(is_bad, what):
        if is_bad.any():
            raise ValueError(what)

    sizes = np.array(list(map(len, tables)))
    return decode_crel(np.frombuffer(b"".join(tables), np.uint8), sizes.cumsum() - sizes, sizes, refuse)


def test_random_tables():
    rng = random.Random(1)
    for _ in range(100):
        shifts = [rng.randrange(4) for _ in range(rng.randint(1, 4))]
        addends = [0, -4, -(2**63), 2**63 - 1, rng.getrandbits(40)]
        tables = [
            [
                (
                    rng.getrandbits(rng.choice([3, 30])) << shift,
                    rng.choice([1, 2, 1030]),
                    rng.choice([1, 2**31]),
                    rng.choice(addends),
                )
                for _ in range(rng.choice([0, 1, 2, 50]))
            ]
            for shift in shifts
        ]
        records, counts = decode(list(map(encode, tables, shifts)))
        assert counts.tolist() == list(map(len, tables))
        assert records.tolist() == [entry for table in tables for entry in table]


def test_every_truncation_is_refused():
    table = encode([(0, 1, 300, -4), (900, 2, 300, 2**40)])
    for size in range(len(table)):
        with pytest.raises(ValueError, match="cut off"):
            decode([table[:size], table])


def test_random_bytes_are_decoded_or_refused():
    rng, decoded = random.Random(2), 0
    for _ in range(500):
        try:
            decoded += len(decode([bytes([rng.randrange(9) << 3 | 4]) + rng.randbytes(rng.randrange(30))])[0]) > 0
        except ValueError:
            continue
    assert decoded > 20


def test_a_compact_object_reads_and_links_like_the_plain_one(tmp_path):
    (tmp_path / "a.c").write_text(SOURCE)
    run(X86.tool("gcc"), "-c", "-g", "-fPIE", tmp_path / "a.c", "-o", tmp_path / "a.o")
    plain = (tmp_path / "a.o").read_bytes()
    data, headers = bytearray(plain), struct.unpack_from("<Q", plain, 40)[0]
    for number, section in enumerate(read(plain).sections):
        if section.type == elf.SHT_RELA:
            compact = encode(np.frombuffer(section.data, RELA).tolist())
            data[section.file_offset : section.file_offset + section.size] = compact.ljust(section.size, b"\xff")
            struct.pack_into("<I", data, headers + 64 * number + 4, elf.SHT_CREL)
            struct.pack_into("<Q", data, headers + 64 * number + 32, len(compact))
            last = headers + 64 * number + 32, len(compact)
    assert read(data).relocations == read(read(data).to_bytes()).relocations == read(plain).relocations
    assert link([bytes(data)]).to_bytes() == link([plain]).to_bytes()
    struct.pack_into("<Q", data, last[0], last[1] - 1)
    with pytest.raises(FormatError, match="SHT_CREL relocations are cut off"):
        read(data)
