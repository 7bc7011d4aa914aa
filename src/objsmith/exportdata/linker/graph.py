"""Each element of each input as a node, and each table entry as an edge. Indices are checked here, once."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NoReturn

import numpy as np

from objsmith.columns.arrays import Bytes, Ints, Mask, bounds_of, expand_ranges, where
from objsmith.columns.buffers import as_bytes
from objsmith.columns.leb128 import get_uleb128
from objsmith.exportdata.decoder import ExportData
from objsmith.exportdata.layout import META, Reference, RelIndex

PADDING = 32  # so that whole words can be read at the end of the last element
_LONGEST_NUMBER = 9


class Graph:
    """Nodes are numbered by section, then input, then index: the order of the output."""

    source: Bytes
    """The inputs, end to end."""
    section_bounds: list[int]
    """The first node of each section, and then the number of nodes."""
    payload_starts: Ints
    """By node, an offset in `source`. A string is all payload."""
    payload_sizes: Ints
    edge_counts: Ints
    edge_bounds: Ints
    """By node, its first edge; and then the number of edges."""
    section_of_edge: Ints
    """The section of the edge's target."""
    target_of_edge: Ints

    def __init__(self, inputs: Sequence[ExportData]) -> None:
        self.inputs = inputs
        self.source = as_bytes(b"".join([*(data.to_bytes() for data in inputs), bytes(PADDING)]))
        # A run is one section of one input.
        self._run_sizes = [
            size for sizes in zip(*(data.counts for data in inputs), strict=True) for size in sizes
        ]
        self._run_bounds = [0, *accumulate(self._run_sizes)]
        self.section_bounds = self._run_bounds[:: len(inputs)]
        self.node_count = self._run_bounds[-1]
        self._read_tables(*self._element_spans())

    def node(self, input: int, element: Reference) -> int:
        """Return the node of an element of the input with that number."""
        return self._run_bounds[element.section * len(self.inputs) + input] + element.index

    def element(self, node: int) -> tuple[ExportData, Reference]:
        """Return the input and the element that a node stands for."""
        run = bisect_right(self._run_bounds, node) - 1
        section, input = divmod(run, len(self.inputs))
        data = self.inputs[input]
        return data, Reference(data.sections(section), RelIndex(node - self._run_bounds[run]))

    def nodes_of(self, section: int) -> slice:
        """Return the nodes of a section, which are consecutive."""
        return slice(self.section_bounds[section], self.section_bounds[section + 1])

    def section_sizes(self) -> Ints:
        """Return the number of nodes in each section."""
        return np.diff(self.section_bounds)

    def _element_spans(self) -> tuple[Ints, Ints]:
        starts, ends, offset = [], [], 0
        for data in self.inputs:
            bounds = np.add(
                np.frombuffer(data.element_bounds, np.uint32), offset + data.elements_start, dtype=np.int64
            )
            starts.append(bounds[:-1])
            ends.append(bounds[1:])
            offset += len(data.to_bytes())
        node_starts, node_ends = self._by_node(starts), self._by_node(ends)
        self._refuse(node_ends < node_starts, 0)
        return node_starts, node_ends

    def _by_node(self, column_of_input: list[Ints]) -> Ints:
        if len(column_of_input) == 1:
            return column_of_input[0]
        runs = [
            column[data.section_bounds[section] : data.section_bounds[section + 1]]
            for section in range(len(self.section_bounds) - 1)
            for data, column in zip(self.inputs, column_of_input, strict=True)
        ]
        return np.concatenate(runs)

    def _read_tables(self, starts: Ints, ends: Ints) -> None:
        """Number every LEB128 value of the source by its last byte; a table's values are then a range."""
        before_count, before_section, before_index = self.inputs[0].table_form
        stride = len(before_section + before_index) + 2
        first = self.section_bounds[META]
        self._last_bytes = last_bytes = where(self.source < 0x80)
        table_starts = starts[first:]
        count_at = last_bytes.searchsorted(table_starts) + len(before_count)
        counts = self._numbers(count_at, before_count, table_starts)
        table_ends = last_bytes.take(count_at + np.minimum(counts, len(last_bytes)) * stride, mode="clip") + 1
        self._refuse((table_ends > ends[first:]) | (counts < 0), first)

        self.edge_counts = np.concatenate([np.zeros(first, np.int64), counts])
        self.edge_bounds = bounds_of(self.edge_counts)
        self.payload_starts = np.concatenate([starts[:first], table_ends])
        self.payload_sizes = ends - self.payload_starts

        section_at = expand_ranges(count_at + (len(before_section) + 1), counts, stride)
        self.section_of_edge = self._numbers(section_at, before_section)
        self._find_targets(self._numbers(section_at + (len(before_index) + 1), before_index))
        del self._last_bytes

    def _numbers(self, at: Ints, markers: bytes, starts: Ints | None = None) -> Ints:
        """Return the values with the ordinals `at`; -1 if one is too long or does not follow `markers`.

        `starts` is where the markers begin, if the bytes in front of them need not end a value.
        """
        last = self._last_bytes.take(at)
        if starts is None:
            sizes = last - self._last_bytes.take(at - 1)
        else:
            sizes = last - starts + (1 - len(markers))
        if sizes.max(initial=0) > _LONGEST_NUMBER:
            sizes[sizes > _LONGEST_NUMBER] = 0
            values = np.where(sizes > 0, get_uleb128(self.source, last, sizes), -1)
        else:
            values = get_uleb128(self.source, last, sizes)
        for place, byte in enumerate(markers, 1 - len(markers)):
            values[self.source.take(last - sizes + place) != byte] = -1
        return values

    def _find_targets(self, indices: Ints) -> None:
        section_count, input_count = len(self.section_bounds) - 1, len(self.inputs)
        # As an unsigned number, -1 is out of every range; so is any index into the empty run at the end.
        run_of_edge = np.minimum(self.section_of_edge.view(np.uint64), section_count).view(np.int64)
        if input_count > 1:
            input_of_node = (np.arange(len(self._run_sizes)) % input_count).repeat(self._run_sizes)
            run_of_edge = run_of_edge * input_count + input_of_node.repeat(self.edge_counts)
        run_sizes = np.array(self._run_sizes + [0] * input_count, np.uint64)
        is_stray = indices.view(np.uint64) >= run_sizes.take(run_of_edge)
        if np.count_nonzero(is_stray):
            self._explain(int(self.edge_bounds.searchsorted(is_stray.argmax(), "right")) - 1)
        self.target_of_edge = np.array(self._run_bounds).take(run_of_edge) + indices

    def _refuse(self, is_damaged: Mask, first_node: int) -> None:
        if np.count_nonzero(is_damaged):
            self._explain(first_node + int(is_damaged.argmax()))

    def _explain(self, node: int) -> NoReturn:
        data, element = self.element(node)
        data.table(*element)
        raise data.cursor(*element).error("the table pads a number with needless bytes")
