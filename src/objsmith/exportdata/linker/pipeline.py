"""A link, pass by pass."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from objsmith.columns.arrays import Ints, Mask
from objsmith.errors import Diagnostic, LinkError, UsageError
from objsmith.exportdata.decoder import ExportData
from objsmith.exportdata.linker.emit import emit
from objsmith.exportdata.linker.faults import check_definitions
from objsmith.exportdata.linker.graph import Graph
from objsmith.exportdata.linker.merge import merge_equal, merge_strings
from objsmith.exportdata.linker.reach import spread
from objsmith.exportdata.linker.resolve import Keys, find_homes, find_leaders, read_keys
from objsmith.exportdata.linker.schema import Schema
from objsmith.exportdata.opening import Source, read
from objsmith.exportdata.wire_format import Reference, RelIndex, Section
from objsmith.sources import as_list


class Attachment(NamedTuple):
    """An element that is kept whenever a key is, though no table says so."""

    keyed_section: Section
    key: Hashable
    input: int
    element: Reference


class LinkResult(NamedTuple):
    """The outputs of a link, and where the inputs' elements went."""

    outputs: list[ExportData]
    graph: Graph
    home: Ints
    is_live: Mask
    index_of_node: Ints

    def placed(self, input: int, element: Reference) -> Reference | None:
        """Return what an element of the input with that number became, or None if it was dropped."""
        node = self.home[self.graph.node(input, element)]
        return Reference(element.section, RelIndex(int(self.index_of_node[node]))) if self.is_live[node] else None


def link(main: Source, imports: Iterable[Source] = (), *, schema: Schema) -> ExportData:
    """Return one self-contained file: the roots of `main` and all that they lead to.

    Each stub is replaced by its definition, from `main` or `imports`. Payloads are copied untouched.
    """
    return run_link(Graph(open_inputs(main, imports, schema.sections)), schema).outputs[0]


def open_inputs(main: Source, imports: Iterable[Source], sections: type[Section]) -> list[ExportData]:
    """Open the inputs of a link, and check that their payloads can share one file."""
    inputs = [read(source, sections) for source in (main, *as_list(imports, "imports"))]
    first = inputs[0]
    for data in inputs:
        if data.sections is not sections:
            what = f"was opened with {data.sections.__name__}, but the schema has {sections.__name__}"
            raise UsageError(Diagnostic(data.name, what))
        if data.version != first.version:
            what = f"is version {data.version}, but {first.name} is version {first.version}"
            raise LinkError(Diagnostic(data.name, what, "build every input with the same compiler"))
        if data.markers != first.markers:
            what = f"has {'' if data.markers else 'no '}sync markers, unlike {first.name}"
            raise LinkError(Diagnostic(data.name, what, "build every input with markers, or none"))
    return inputs


def run_link(graph: Graph, schema: Schema, attachments: Iterable[Attachment] = ()) -> LinkResult:
    """Link the graph of inputs that `open_inputs` has checked."""
    leader = find_leaders(graph, schema)
    keys = read_keys(graph, schema)
    home = find_homes(graph, schema, keys)
    is_live = _mark_live(graph, home, leader, _attached_nodes(graph, keys, attachments))
    if keys:
        check_definitions(graph, schema, keys, home, is_live)
    if len(graph.inputs) > len(graph.mains):  # the strings of one file are already distinct
        merge_strings(graph, home, is_live)
    if schema.merged:
        merge_equal(graph, schema.merged, home, is_live)
    blobs, index_of_node = emit(graph, home, is_live)
    outputs = [ExportData(blob, schema.sections, main.name) for blob, main in zip(blobs, graph.mains, strict=True)]
    return LinkResult(outputs, graph, home, is_live, index_of_node)


def _attached_nodes(
    graph: Graph, keys: dict[Section, Keys], attachments: Iterable[Attachment]
) -> list[tuple[int, int]]:
    return [
        (graph.section_bounds[section] + keys[section].place_of_key[key], graph.node(input, element))
        for section, key, input, element in attachments
        if key in keys[section].place_of_key
    ]


def _mark_live(graph: Graph, home: Ints, leader: Ints, more_edges: list[tuple[int, int]]) -> Mask:
    """Flag the nodes that the roots lead to. A parallel group counts as its leader."""
    sources, targets = leader.repeat(graph.edge_counts), graph.target_of_edge
    if more_edges:
        more_sources, more_targets = np.array(more_edges).T
        sources, targets = (
            np.concatenate([sources, leader[more_sources]]),
            np.concatenate([targets, more_targets]),
        )
    is_live = np.zeros(graph.node_count, np.bool_)
    is_live[graph.roots] = True
    spread(is_live, sources, leader.take(home).take(targets))
    return is_live.take(leader)
