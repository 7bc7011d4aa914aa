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
from objsmith.exportdata.wire_format import META, PUBLIC_ROOT, Reference, RelIndex, TableForm

PADDING = 32  # so that whole words can be read at the end of the last element
_LONGEST_NUMBER = 5
_DAMAGED = 1 << 40  # stands for a number that cannot be read; too large for any count or index


class Graph:
    """Nodes are numbered by section, then input, then index.

    The inputs make one output. With `apart`, each makes its own: many small links then share the fixed
    cost of each NumPy call.
    """

    source: Bytes
    """The inputs, end to end."""
    section_bounds: list[int]
    """The first node of each section, and then the number of nodes."""
    part_bounds: Ints
    """The first node of each part, and then the number of nodes. A part is one section of one output."""
    roots: list[int]
    payload_starts: Ints
    """By node, an offset in `source`. A string is all payload."""
    payload_sizes: Ints
    edge_counts: Ints
    edge_bounds: Ints
    """By node, its first edge; and then the number of edges."""
    section_of_edge: Bytes
    """The section of the edge's target."""
    target_of_edge: Ints

    def __init__(self, inputs: Sequence[ExportData], *, apart: bool = False) -> None:
        self.inputs = inputs
        self.mains = inputs if apart else inputs[:1]  # for each output, the input that has its roots
        self.source = as_bytes(b"".join([*(data.to_bytes() for data in inputs), bytes(PADDING)]))
        # A run is one section of one input.
        self._run_sizes = [size for sizes in zip(*(data.counts for data in inputs), strict=True) for size in sizes]
        self._run_bounds = [0, *accumulate(self._run_sizes)]
        self.section_bounds = self._run_bounds[:: len(inputs)]
        self.node_count = self._run_bounds[-1]
        self.part_bounds = np.array(self._run_bounds if apart else self.section_bounds)
        self.roots = []
        for input, data in enumerate(self.mains):
            first_root = self.node(input, data.root(PUBLIC_ROOT))
            self.roots += range(first_root, first_root + min(data.counts[META], 2))  # Go 1.19 wrote one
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
        """Return where each node starts and ends in `source`."""
        bounds_of_input, offset = [], 0
        for data in self.inputs:
            own_bounds = np.frombuffer(data.element_bounds, np.uint32)
            bounds_of_input.append(np.add(own_bounds, offset + data.elements_start, dtype=np.int64))
            offset += len(data.to_bytes())
        if len(self.inputs) == 1:
            starts, ends = bounds_of_input[0][:-1], bounds_of_input[0][1:]
        else:
            bounds = np.concatenate(bounds_of_input)
            first_bounds = bounds_of(np.array([len(own) for own in bounds_of_input]))[:-1]
            run_starts = np.array([data.section_bounds[:-1] for data in self.inputs]).T + first_bounds
            bound_of_node = expand_ranges(run_starts.ravel(), np.array(self._run_sizes))
            starts, ends = bounds.take(bound_of_node), bounds[1:].take(bound_of_node)
        self._refuse(ends < starts)
        return starts, ends

    def _read_tables(self, starts: Ints, ends: Ints) -> None:
        first = self.section_bounds[META]
        tables = _Tables(self.source, starts[first:], self.inputs[0].table_form)
        self._refuse(tables.ends > ends[first:], first)
        self.section_of_edge, indices = tables.entries()
        self.payload_starts = np.concatenate([starts[:first], tables.ends])
        self.payload_sizes = ends - self.payload_starts
        self.edge_counts = np.concatenate([np.zeros(first, np.int64), tables.counts])
        self.edge_bounds = bounds_of(self.edge_counts)

        run_of_edge = self.section_of_edge.astype(np.int64)
        if len(self.inputs) > 1:
            input_of_node = (np.arange(len(self._run_sizes)) % len(self.inputs)).repeat(self._run_sizes)
            run_of_edge = run_of_edge * len(self.inputs) + input_of_node.repeat(self.edge_counts)
        # An unknown section is clipped to the empty run at the end.
        is_stray = indices >= np.array([*self._run_sizes, 0]).take(run_of_edge, mode="clip")
        if np.count_nonzero(is_stray):
            self._explain(int(self.edge_bounds.searchsorted(is_stray.argmax(), "right")) - 1)
        indices += np.array(self._run_bounds).take(run_of_edge)
        self.target_of_edge = indices

    def _refuse(self, is_damaged: Mask, first_node: int = 0) -> None:
        if np.count_nonzero(is_damaged):
            self._explain(first_node + int(is_damaged.argmax()))

    def _explain(self, node: int) -> NoReturn:
        data, element = self.element(node)
        data.table(*element)
        raise data.cursor(*element).error("the table pads a number with needless bytes")


class _Tables:
    """Finds the last byte of every LEB128 number in `source`. A table is then a range of those."""

    def __init__(self, source: Bytes, starts: Ints, form: TableForm) -> None:
        self._source, self._form = source, form
        self._last_bytes = last_bytes = where(source < 0x80)
        self._stride = len(form.before_section + form.before_index) + 2  # numbers in an entry
        self._count_at = last_bytes.searchsorted(starts) + len(form.before_count)
        self.counts = self._numbers(starts - 1, form.before_count, last_bytes.take(self._count_at))
        self.ends = last_bytes.take(self._count_at + self.counts * self._stride, mode="clip") + 1

    def entries(self) -> tuple[Bytes, Ints]:
        """Return each entry's section and index, once. The tables must lie within their elements."""
        _, before_section, before_index = self._form
        before_entry = expand_ranges(self._count_at, self.counts, self._stride)
        ends = self._last_bytes.take(before_entry)
        is_unmarked = self._lack_markers(ends, before_section)
        # There are few sections, so the first byte after the markers is the whole number.
        sections = self._source[len(before_section) + 1 :].take(ends)
        ends += len(before_section) + 1
        index_ends = self._last_bytes[self._stride :].take(before_entry)
        # Much of a link's time would go to fresh pages if these large arrays lived on.
        del self._last_bytes, before_entry
        indices = self._numbers(ends, before_index, index_ends)
        indices[is_unmarked] = _DAMAGED
        return sections, indices

    def _numbers(self, after: Ints, markers: bytes, last_bytes: Ints) -> Ints:
        """Return the numbers that, with their markers, span from just after `after` to `last_bytes`."""
        sizes = last_bytes - after
        sizes -= len(markers)
        longest = int(sizes.max(initial=0))
        values = get_uleb128(self._source, last_bytes, sizes, min(longest, _LONGEST_NUMBER))
        if longest > _LONGEST_NUMBER:
            values[sizes > _LONGEST_NUMBER] = _DAMAGED
        values[self._lack_markers(after, markers)] = _DAMAGED
        return values

    def _lack_markers(self, after: Ints, markers: bytes) -> Mask | slice:
        """Select the rows at which `markers` do not follow."""
        if not markers:
            return slice(0)
        differences = [self._source.take(after + place) != byte for place, byte in enumerate(markers, 1)]
        is_different: Mask = np.logical_or.reduce(differences)
        return is_different
