"""`read`, `link` and `load` take a COFF object's tables from one reader, so they find the same damage."""

import os
import random
import re
import sys

import numpy as np
import pytest

from objsmith import WINDOWS_X86_64, ObjectWriter, Ref, link, load, read
from objsmith.coff import records
from support import wine
from support.damage import damage_found, mutate_fields

ROUNDS = int(os.environ.get("OBJSMITH_MUTATIONS", "300"))


def seed(kind):
    obj = ObjectWriter(WINDOWS_X86_64, "a.toy")
    code = bytes.fromhex("4883ec28 488d0d00000000 e800000000 4883c428 c3")
    refs = [(7, Ref.ADDRESS, obj.string("text")), (12, Ref.CALL, "strlen")]
    obj.function("a_function_with_a_long_name", code, refs=refs, comdat=kind == "comdat")
    obj.data("v", bytes(8), refs=[(0, Ref.POINTER, "a_function_with_a_long_name")])
    obj.zeros("z", 4)
    if kind == "weak":
        obj.function("w", b"\xc3", binding="weak")
    return obj.to_bytes()


def tables_of(data):
    """Return an object's tables as arrays that write through to its bytes."""
    header = np.frombuffer(data, records.FILE_HEADER, 1)
    _, section_count, _, symbols_at, symbol_count, _, _ = header.item()
    sections = np.frombuffer(data, records.SECTION_HEADER, section_count, header.nbytes)
    symbols = np.frombuffer(data, records.SYMBOL, symbol_count, symbols_at)
    places = sections[["relocation_count", "relocations_offset"]].tolist()
    relocations = [np.frombuffer(data, records.RELOCATION, count, offset) for count, offset in places if count]
    halves = symbols.view([("head", "<u4"), ("offset", "<u4"), ("unused", "V10")])
    strings = np.frombuffer(data, [("byte", "u1")], offset=symbols_at + symbols.nbytes)
    return [header, *[sections] * 4, *[symbols] * 3, halves, *relocations, strings]


@pytest.mark.parametrize("kind", ["plain", "comdat", "weak"])
def test_read_link_and_load_refuse_the_same_files_in_the_same_words(kind, monkeypatch):
    def reading_afresh(data):
        with monkeypatch.context() as patch:
            patch.setattr("objsmith.columns.remember._MOST_ROWS", -1)
            read(data)

    uses = [reading_afresh, lambda data: link([data], kind="shared", soname="a.dll")]
    if sys.platform == "win32":
        uses.append(lambda data: load([data]).close())
    rng, whole, faults = random.Random(kind), seed(kind), []
    for use in read, *uses:
        use(whole)  # so the outline is remembered, and many mutations share it
    for _ in range(ROUNDS):
        data = bytearray(whole)
        mutate_fields(tables_of(data), rng, spared=["machine", "unused", "name"])
        faults.append(fault := damage_found(read, bytes(data)))
        assert [damage_found(use, bytes(data)) for use in uses] == [fault] * len(uses)
    assert ROUNDS / 4 < faults.count(None) < ROUNDS * 3 / 4
    assert len({re.sub(r"0x\w+|\d+", "", fault) for fault in faults if fault}) > 10


@pytest.mark.skipif(sys.platform == "win32", reason="the test above has already used load()")
def test_under_wine():
    summary = wine.python("-m", "pytest", "-q", "-pno:cacheprovider", "--tb=short", __file__, "-k", "same_files")
    assert "3 passed" in summary.stdout.splitlines()[-1]
