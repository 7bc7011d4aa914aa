"""What makes one small file quick to read."""

import random

import numpy as np
import pytest

from objsmith.columns import remember
from objsmith.columns.arrays import NONE, columns_of, first_set, locate
from objsmith.columns.buffers import as_bytes, join_buffers, join_records
from objsmith.columns.records import record, struct_of
from objsmith.columns.strings import Strings, may_exceed
from objsmith.frozen import Frozen

PAIR = record("kind:u2 size:u4")


class Seen(Frozen):
    records: np.ndarray


@pytest.fixture
def outline():
    return remember.remembered(PAIR, ignoring=("size",))(lambda records, facts, context: Seen(records.copy()))


def test_a_result_is_shared_by_tables_that_differ_only_in_ignored_fields(outline):
    first = outline(np.array([(1, 5), (2, 6)], PAIR), "facts", None)
    assert first.records.tolist() == [(1, 0), (2, 0)] and not first.records.flags.writeable
    assert outline(np.array([(1, 7), (2, 8)], PAIR), "facts", "another context") is first
    for rows, facts in ([(1, 5), (3, 6)], "facts"), ([(1, 5), (2, 6), (0, 0)], "facts"), ([(1, 5), (2, 6)], "other"):
        assert outline(np.array(rows, PAIR), facts, None) is not first


def test_neither_large_tables_nor_endless_results_are_kept(outline):
    large, small = np.zeros(1000, PAIR), np.zeros(1, PAIR)
    assert outline(large, 0, None) is not outline(large, 0, None)
    first = outline(small, 0, None)
    for facts in range(1, 5000):
        outline(small, facts, None)
    assert outline(small, 0, None) is not first


def test_a_result_kept_with_its_source_is_made_once_for_each():
    derive, one, other = remember.kept_with_source(lambda source, _: Seen(source.records)), Seen(1), Seen(1)
    assert derive(one, None) is derive(one, None) is not derive(other, None)


def test_first_set_and_locate():
    assert [first_set(np.array(flags, bool)) for flags in ([], [0, 0], [0, 1, 1])] == [NONE, NONE, 1]
    assert [locate(element, np.array([0, 2, 0, 1])) for element in range(3)] == [(1, 0), (1, 1), (3, 0)]


def test_columns_of_keeps_tuples_whole():
    numbers, pairs = columns_of([(1, (2, 3), "unused"), (4, (5, 6), "unused")], np.int32, object)
    assert (numbers.dtype, numbers.tolist(), pairs.tolist()) == (np.int32, [1, 4], [(2, 3), (5, 6)])


def test_struct_of_agrees_with_numpy():
    kind, data = record("tag:S3 a:u1 b:u2 c:u8 d:u4"), random.Random(1).randbytes(18)
    assert struct_of(kind, "d", "tag", "b").unpack(data) == np.frombuffer(data, kind)[["tag", "b", "d"]].item()


@pytest.mark.parametrize("count", [0, 1, 2, 40])
def test_joining_any_number_of_ranges(count):
    rng = random.Random(count)
    data = rng.randbytes(1000)
    ranges = [(rng.randrange(900), PAIR.itemsize * rng.randrange(9)) for _ in range(count)]
    starts, sizes = np.array(ranges, np.int64).reshape(-1, 2).T
    pieces = [data[start : start + size] for start, size in ranges]
    assert join_records(as_bytes(data), starts, sizes, PAIR).tobytes() == b"".join(pieces)
    for more in [], [bytes(5 << 20), b"end"]:
        assert join_buffers(pieces + more).tobytes() == b"".join(pieces + more)


def test_no_long_string_is_missed():
    for start in range(70):
        before = (b"ab\0" * 30)[:start] + b"\0"
        assert may_exceed(before + b"x" * 33 + b"\0", 32)
        assert not may_exceed(before + b"x" * 15 + b"\0", 32)


def test_strings_holding_a_byte():
    assert Strings.of([b"a", b"a@b", b"@a", b"", b"b@"]).holding(b"@").tolist() == [1, 4]
    assert not len(Strings.of([b"a"]).holding(b"@"))
