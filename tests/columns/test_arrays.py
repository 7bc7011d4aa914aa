"""Each array idiom against a plain loop, on seeded random input."""

import random

import numpy as np
import pytest

from objsmith.columns import arrays, buffers, strings
from objsmith.columns.arrays import NONE
from objsmith.columns.strings import StringIndex, Strings
from objsmith.linking import reachability as searching


@pytest.fixture(params=[0, 1, 7, 300, 3000])
def count(request):
    return request.param


def numbers(count, below, seed=0):
    return np.random.default_rng([count, below, seed]).integers(0, below, count)


def test_lookup_gives_the_default_for_every_negative_row(count):
    column, rows = numbers(count + 1, 1000), numbers(count, count + 6, 1) - 5
    assert arrays.lookup(column, rows, -7).tolist() == [column[row] if row >= 0 else -7 for row in rows]


@pytest.mark.parametrize("step", [1, 24])
def test_ranges(count, step):
    starts, counts = numbers(count, 1000), numbers(count, 4)
    expected = [start + step * n for start, size in zip(starts, counts, strict=True) for n in range(size)]
    assert arrays.expand_ranges(starts, counts, step).tolist() == expected
    assert arrays.owners(counts).tolist() == [row for row, size in enumerate(counts) for _ in range(size)]
    assert arrays.bounds_of(counts).tolist() == [counts[:row].sum() for row in range(count + 1)]


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64])
def test_groups(count, dtype):
    keys = numbers(count, 20).astype(dtype)
    groups = {key: [row for row in range(count) if keys[row] == key] for key in sorted(set(keys.tolist()))}
    assert [(key, rows.tolist()) for key, rows in arrays.group_rows(keys)] == list(groups.items())
    assert arrays.distinct(keys).tolist() == list(groups)
    assert arrays.stable_order(keys).tolist() == [row for rows in groups.values() for row in rows]
    first = arrays.first_of_group(keys, np.arange(count), 25)
    assert first.tolist() == [groups.get(key, [NONE])[0] for key in range(25)]


def test_aligned_starts(count):
    sizes, alignments = numbers(count, 70), 1 << numbers(count, 8)
    expected, end = [], 0
    for size, alignment in zip(sizes.tolist(), alignments.tolist(), strict=True):
        expected.append(end + -end % alignment)
        end = expected[-1] + size
    assert arrays.aligned_starts(sizes, alignments).tolist() == expected


def test_distances(count):
    nodes = count + 2
    graphs = [(counts := numbers(nodes, 2, seed), numbers(counts.sum(), nodes, seed)) for seed in (1, 2, 3)]
    edges = [[] for _ in range(nodes)]
    for counts, targets in graphs:
        for source, target in zip(arrays.owners(counts), targets, strict=True):
            edges[source].append(target)
    expected, queue = {0: 0, 1: 0}, [0, 1]
    for node in queue:
        for target in edges[node]:
            if target not in expected:
                expected[target] = expected[node] + 1
                queue.append(target)
    found = searching.Graph(np.array([1, 0, 1]), tuple(graphs)).distances()
    assert found.tolist() == [expected.get(node, NONE) for node in range(nodes)]


@pytest.mark.parametrize("seed", range(5))
def test_reachable_leaps_along_chains_and_nowhere_else(seed):
    """A shuffled chain with one gap, and a few shortcuts and cycles within each half."""
    generator = np.random.default_rng(seed)
    order, gap = generator.permutation(4000), int(generator.integers(1000, 3000))
    positions = [(n, n + 1) for n in range(3999) if n != gap]
    positions += [generator.integers(low, high, 2) for low, high in [(0, gap), (gap + 1, 4000)] * seed]
    sources, targets = order[np.array(positions)].T
    graph = np.bincount(sources, minlength=4000), targets[sources.argsort()]
    assert np.flatnonzero(searching.Graph(order[:1], (graph,)).reachable()).tolist() == sorted(order[: gap + 1])


def test_join_ranges_of_every_size_class(count):
    source = numbers(5000, 256).astype(np.uint8)
    starts, sizes = numbers(count, 2000), numbers(count, 3000) >> numbers(count, 12)
    joined, bounds = buffers.join_ranges(source, starts, sizes, padding=3)
    pieces = [source[start : start + size].tobytes() for start, size in zip(starts, sizes, strict=True)]
    assert joined.tobytes() == b"".join(pieces) + bytes(3)
    assert bounds[-1] == sizes.sum()


def texts(count, seed=0):
    """Strings that differ late, hold NULs, and come in every width class."""
    generator = random.Random(seed)
    lengths = [0, 1, 7, 8, 9, 31, 32, 33, 129, 255, 256, 257, 700]
    return [b"x" * generator.choice(lengths) + generator.choice([b"", b"\0", b"a", b"b"]) for _ in range(count)]


@pytest.mark.parametrize("hashing", [strings.hash_strings, lambda column: np.zeros(len(column), np.uint64)])
def test_interning_and_finding_do_not_trust_hashes(count, hashing):
    items, wanted = texts(count), texts(40, seed=1)
    column, needles = Strings.of(items), Strings.of(wanted)
    distinct = list(dict.fromkeys(items))
    number, first = strings.intern(column, hashing(column))
    assert number.tolist() == [distinct.index(item) for item in items]
    assert first.tolist() == [items.index(item) for item in distinct]
    found = StringIndex.of(column.take(first), hashing(column)[first]).find(needles, hashing(needles))
    candidates = StringIndex.of(column, hashing(column)).candidates(hashing(needles)).tolist()
    assert {row for row, item in enumerate(items) if item in wanted} <= set(candidates)
    assert found.tolist() == [distinct.index(item) if item in distinct else NONE for item in wanted]


def test_a_hash_does_not_depend_on_the_company(count):
    items = texts(count)
    alone = [strings.hash_strings(Strings.of([item]))[0] for item in items[:50]]
    assert strings.hash_strings(Strings.of(items))[:50].tolist() == alone


def test_names_that_share_a_suffix():
    column = Strings.terminated(buffers.as_bytes(b"\0.rela.text\0" + bytes(strings.PADDING)), np.array([6, 0, 1]))
    assert column.tolist() == [b".text", b"", b".rela.text"]
    table, starts = column.to_table()
    assert (table.tobytes(), starts.tolist()) == (b".text\0\0.rela.text\0", [0, 6, 7])


def test_is_among(count):
    values, members = numbers(count, 50), numbers(min(count, 20), 50, 1)
    assert arrays.is_among(values, members).tolist() == [value in members.tolist() for value in values]
    assert not arrays.is_among(values, members[:0]).any()


@pytest.mark.parametrize("longest", [1, 5, 200])
def test_range_finder(count, longest):
    sizes = numbers(count + 1, longest) + 1
    positions = np.random.default_rng(count).permutation(sizes.sum())
    find = arrays.range_finder(arrays.bounds_of(sizes)[:-1], sizes.sum())
    assert (find(positions) == arrays.owners(sizes)[positions]).all()


def test_bytes_are_found_and_copied_past_every_threshold():
    source = numbers(700_000, 255).astype(np.uint8)
    assert not buffers.holds_byte(source, b"\xff")
    source[-1] = 255
    assert buffers.holds_byte(source, b"\xff")
    joined, _ = buffers.join_ranges(source, np.array([9, 100]), np.array([3, 600_000]))
    assert joined.tobytes() == source[9:12].tobytes() + source[100:600_100].tobytes()


@pytest.mark.parametrize("size", [1, 1000, 300_000])
@pytest.mark.parametrize("spacing", [3, 70, 5000])
def test_next_zeros(size, spacing):
    data = np.append(numbers(size - 1, spacing) != 0, False).astype(np.uint8)
    positions, text = numbers(min(size, 3000), size), data.tobytes()
    assert arrays.next_zeros(data, positions).tolist() == [text.index(0, start) for start in positions.tolist()]


def test_path_to_root_is_a_shortest_one():
    graph = searching.edges_of(np.array([3, 0, 1, 0, 2, 5]), np.array([4, 1, 2, 3, 4, 4]), 6)
    paths = [searching.Graph(np.array([0]), (graph,)).path_to_root(node) for node in (0, 2, 4, 5)]
    assert paths == [[], [1, 0], [3, 0], None]
