"""Writing the output: new tables in front of untouched payloads."""

import numpy as np

from objsmith.columns.arrays import Bytes, Ints, Mask, bounds_of, expand_ranges, where
from objsmith.columns.buffers import at_every_byte
from objsmith.columns.leb128 import put_leb128, uleb128_sizes
from objsmith.exportdata import layout
from objsmith.exportdata.linker.graph import PADDING, Graph

_CHUNK = np.dtype("V16")
assert _CHUNK.itemsize <= PADDING


def emit(graph: Graph, home: Ints, is_live: Mask) -> tuple[bytes, Ints]:
    """Return the blob of the live nodes, and the index there of each live node."""
    main = graph.inputs[0]
    before_count, before_section, before_index = main.table_form
    nodes = where(is_live)
    section_bounds = nodes.searchsorted(graph.section_bounds)
    index_of_node = np.empty(graph.node_count, np.int64)
    index_of_node[nodes] = np.arange(len(nodes)) - section_bounds[:-1].repeat(section_bounds[1:] - section_bounds[:-1])

    string_count = section_bounds[layout.META]
    with_table = nodes[string_count:]
    counts = graph.edge_counts.take(with_table)
    edges = expand_ranges(graph.edge_bounds.take(with_table), counts)
    indices = index_of_node.take(home).take(graph.target_of_edge.take(edges))
    count_sizes, index_sizes = uleb128_sizes(counts), uleb128_sizes(indices)
    entry_bounds = bounds_of(index_sizes + (len(before_section + before_index) + 1))
    entries_before = entry_bounds.take(bounds_of(counts))  # by table, the size of all earlier entries

    payload_sizes = graph.payload_sizes.take(nodes)
    sizes = payload_sizes.copy()
    sizes[string_count:] += entries_before[1:] - entries_before[:-1] + count_sizes + len(before_count)
    bounds = bounds_of(sizes)
    layout.check_size(size := int(bounds[-1]))

    out = np.empty(size + PADDING, np.uint8)
    _copy_payloads(out, bounds[1:] - payload_sizes, graph.source, graph.payload_starts.take(nodes), payload_sizes)
    count_starts = _put_bytes(out, bounds[string_count:-1], before_count)
    put_leb128(out, count_starts, counts, count_sizes)
    entry_starts = entry_bounds[:-1] + (count_starts + count_sizes - entries_before[:-1]).repeat(counts)
    section_starts = _put_bytes(out, entry_starts, before_section)
    out[section_starts] = graph.section_of_edge.take(edges)
    put_leb128(out, _put_bytes(out, section_starts + 1, before_index), indices, index_sizes)

    # Only where Go used two hashes is it worth finding the input's. An edited input has none.
    hashes = main.fields.hashes
    hash = (len(hashes) > 1 and main.hash) or hashes[0]
    ends = bounds[1:].astype("<u4").data
    return layout.assemble(
        main.version, main.markers, hash, section_bounds[1:].tolist(), ends, out[:size].data
    ), index_of_node


def _copy_payloads(out: Bytes, out_starts: Ints, source: Bytes, source_starts: Ints, sizes: Ints) -> None:
    """Copy in whole chunks, front to back. What spills past a payload is overwritten by what follows."""
    counts = (sizes + (_CHUNK.itemsize - 1)) // _CHUNK.itemsize
    offsets = expand_ranges(source_starts, counts, _CHUNK.itemsize)
    chunks = at_every_byte(source, _CHUNK)[offsets]
    at_every_byte(out, _CHUNK)[offsets + (out_starts - source_starts).repeat(counts)] = chunks


def _put_bytes(out: Bytes, starts: Ints, text: bytes) -> Ints:
    """Write `text` at each start, and return where it ends."""
    for byte in text:
        out[starts] = byte
        starts = starts + 1
    return starts
