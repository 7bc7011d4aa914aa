"""Writing the output: new tables in front of untouched payloads."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from objsmith.columns.arrays import Bytes, Ints, Mask, bounds_of, expand_ranges, where
from objsmith.columns.buffers import at_every_byte
from objsmith.columns.leb128 import put_leb128, uleb128_sizes
from objsmith.exportdata import wire_format
from objsmith.exportdata.decoder import ExportData
from objsmith.exportdata.linker.graph import PADDING, Graph

_CHUNK = np.dtype("V16")
assert _CHUNK.itemsize <= PADDING


def emit(graph: Graph, home: Ints, is_live: Mask) -> tuple[list[bytes], Ints]:
    """Return the blob of each output, and the index of each live node in its section there."""
    before_count, before_section, before_index = graph.inputs[0].table_form
    nodes = where(is_live)
    part_bounds = nodes.searchsorted(graph.part_bounds)
    index_of_node = np.empty(graph.node_count, np.int64)
    index_of_node[nodes] = np.arange(len(nodes)) - part_bounds[:-1].repeat(part_bounds[1:] - part_bounds[:-1])

    string_count = part_bounds[wire_format.META * len(graph.mains)]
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

    out = np.empty(bounds[-1] + PADDING, np.uint8)
    _copy_payloads(out, bounds[1:] - payload_sizes, graph.source, graph.payload_starts.take(nodes), payload_sizes)
    count_starts = _put_bytes(out, bounds[string_count:-1], before_count)
    put_leb128(out, count_starts, counts, count_sizes)
    entry_starts = entry_bounds[:-1] + (count_starts + count_sizes - entries_before[:-1]).repeat(counts)
    section_starts = _put_bytes(out, entry_starts, before_section)
    out[section_starts] = graph.section_of_edge.take(edges)
    put_leb128(out, _put_bytes(out, section_starts + 1, before_index), indices, index_sizes)

    return _assemble(graph.mains, part_bounds, bounds, out), index_of_node


def _assemble(mains: Sequence[ExportData], part_bounds: Ints, bounds: Ints, elements: Bytes) -> list[bytes]:
    """Gather each output's parts behind its header. `bounds` are those of all the elements, in bytes."""
    byte_bounds = bounds.take(part_bounds)
    part_counts, part_sizes = part_bounds[1:] - part_bounds[:-1], byte_bounds[1:] - byte_bounds[:-1]
    # These two have a row for each section, and a column for each output.
    section_ends, byte_ends = (sizes.reshape(-1, len(mains)).cumsum(0) for sizes in (part_counts, part_sizes))
    wire_format.check_size(int(byte_ends[-1].max()))
    ends = (bounds[1:] + (byte_ends.ravel() - byte_bounds[1:]).repeat(part_counts)).astype("<u4")
    ends_of_part, elements_of_part = _cut(ends.data, part_bounds), _cut(elements.data, byte_bounds)

    blobs = []
    for output, (main, own_section_ends) in enumerate(zip(mains, section_ends.T.tolist(), strict=True)):
        own = slice(output, None, len(mains))
        # Only where Go used two hashes is it worth finding the input's. An edited input has none.
        hash = (len(main.fields.hashes) > 1 and main.hash) or main.fields.hashes[0]
        contents = [*ends_of_part[own], *elements_of_part[own]]
        blobs.append(wire_format.assemble(main.version, main.markers, hash, own_section_ends, contents))
    return blobs


def _cut(items: memoryview, bounds: Ints) -> list[memoryview]:
    return [items[start:end] for start, end in pairwise(bounds.tolist())]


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
