"""Making one element of those whose contents are equal."""

from collections.abc import Sequence

import numpy as np

from objsmith.columns.arrays import Column, Ints, Mask, bounds_of, owners, run_starts, where
from objsmith.columns.buffers import at_every_byte
from objsmith.exportdata.linker.graph import Graph
from objsmith.exportdata.wire_format import STRINGS

MAX_DEPTH = 32  # of nested elements that are still merged; deeper ones, and cycles, are only copied

_ODD = np.array(0x9E3779B97F4A7C15, np.uint64)
_OTHER_ODD = np.array(0xD6E8FEB86659FD93, np.uint64)
_HALF = np.array(32, np.uint64)
_MASK_OF_SIZE = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)


def merge_strings(graph: Graph, home: Ints, is_live: Mask) -> None:
    """Give equal strings one home, and drop the others."""
    nodes = where(is_live[graph.nodes_of(STRINGS)])
    source, starts = graph.source.data, graph.payload_starts[nodes]
    spans = zip(nodes.tolist(), starts.tolist(), (starts + graph.payload_sizes[nodes]).tolist(), strict=True)
    node_of_text: dict[bytes, int] = {}
    home[nodes] = [node_of_text.setdefault(source[start:end].tobytes(), node) for node, start, end in spans]
    is_live[nodes] = home[nodes] == nodes


def merge_equal(graph: Graph, sections: Sequence[int], home: Ints, is_live: Mask) -> None:
    """Give one home to the live elements of one section and output that have equal payloads and equal targets.

    Hashes propose the classes, and then the contents are compared: a collision only costs the saving.
    """
    nodes = np.concatenate([where(is_live[graph.nodes_of(s)]) + graph.section_bounds[s] for s in sections])
    if not len(nodes):
        return
    sizes, edge_counts = graph.payload_sizes.take(nodes), graph.edge_counts.take(nodes)
    part_bounds = nodes.searchsorted(graph.part_bounds)
    parts = owners(part_bounds[1:] - part_bounds[:-1])
    shapes = sizes + (edge_counts << 32)
    words, edges = _Lists(sizes + 7 >> 3), _Lists(edge_counts)

    offsets = words.places << 3
    values = at_every_byte(graph.source, np.uint64)[graph.payload_starts.take(nodes).take(words.rows) + offsets]
    values &= _MASK_OF_SIZE.take(sizes.take(words.rows) - offsets, mode="clip")
    targets = home.take(graph.target_of_edge.take(graph.edge_bounds.take(nodes).take(edges.rows) + edges.places))

    own_hashes = _mix(_mix(shapes.view(np.uint64) * _ODD) + parts.view(np.uint64) * _OTHER_ODD)
    np.add.at(own_hashes, words.rows, _mix(_mix(values * _ODD) * _weights(words.places)))
    first = _first_with_hash(_deep_hashes(graph.node_count, nodes, own_hashes, edges, targets))

    merged_home = np.arange(graph.node_count)
    merged_home[nodes] = homes = nodes.take(first)
    if (
        _same(shapes, shapes.take(first))
        and _same(parts, parts.take(first))
        and words.agree(values, first)
        and edges.agree(merged_home.take(targets), first)
    ):
        home[nodes] = homes
        is_live[nodes] = homes == nodes


class _Lists:
    """Back-to-back lists, one for each row."""

    def __init__(self, counts: Ints) -> None:
        self.starts = bounds_of(counts)
        self.rows = owners(counts)
        self.places = np.arange(len(self.rows)) - self.starts.take(self.rows)

    def agree(self, items: Column, model_of_row: Ints) -> bool:
        """Tell whether each row's list equals that of its model, which is as long."""
        return _same(items, items.take(self.starts.take(model_of_row).take(self.rows) + self.places))


def _deep_hashes(node_count: int, nodes: Ints, own_hashes: Column, edges: _Lists, targets: Ints) -> Column:
    """Hash each of `nodes` with all that it leads to among them, one level of nesting a round.

    A node starts as its own number, so what the rounds do not reach stays distinct.
    """
    hash_of_node = _mix(np.arange(1, node_count + 1, dtype=np.uint64) * _ODD)
    weights = _weights(edges.places)
    row_of_node = np.full(node_count, -1)
    row_of_node[nodes] = np.arange(len(nodes))
    target_rows = row_of_node.take(targets)
    outer, inner = where(target_rows < 0), where(target_rows >= 0)
    np.add.at(own_hashes, edges.rows.take(outer), _mix(hash_of_node.take(targets.take(outer)) * weights.take(outer)))

    rows, target_rows, weights = edges.rows.take(inner), target_rows.take(inner), weights.take(inner)
    hashes = hash_of_node.take(nodes)
    for _ in range(MAX_DEPTH):
        previous, hashes = hashes, own_hashes.copy()
        np.add.at(hashes, rows, _mix(previous.take(target_rows) * weights))
        if _same(hashes, previous):
            break
    return hashes


def _first_with_hash(hashes: Column) -> Ints:
    """Return, for each row, the first row with the same hash."""
    order = hashes.argsort()
    is_start = run_starts(hashes.take(order))
    first = np.empty(len(hashes), np.int64)
    first[order] = np.minimum.reduceat(order, where(is_start)).take(is_start.cumsum() - 1)
    return first


def _weights(places: Ints) -> Column:
    """Return an odd multiplier for each place in a list, so that order counts."""
    weights: Column = (places + places + 1).view(np.uint64) * _OTHER_ODD
    return weights


def _mix(products: Column) -> Column:
    """Fold the well-mixed high half of each product into its low half."""
    products ^= products >> _HALF
    return products


def _same(one: Column, other: Column) -> bool:
    return one.tobytes() == other.tobytes()
