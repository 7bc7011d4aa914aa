"""Choosing, for each key, the one element that stands for it."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from objsmith.columns.arrays import Ints
from objsmith.errors import Diagnostic, LinkError
from objsmith.exportdata.linker.graph import Graph
from objsmith.exportdata.linker.schema import Identity, Schema
from objsmith.exportdata.wire_format import Section


class Keys(NamedTuple):
    """The identities of one keyed section. A place counts that section's elements through all inputs."""

    identities: list[Identity]
    place_of_key: dict[Hashable, int]
    """The first definition, or failing that the first stub."""


def read_keys(graph: Graph, schema: Schema) -> dict[Section, Keys]:
    """Identify every keyed element."""
    keys = {}
    for section, identify in schema.keyed.items():
        identities = [
            identify(data.element(section, index)) for data in graph.inputs for index in data.indices(section)
        ]
        place_of_key: dict[Hashable, int] = {}
        for place, identity in enumerate(identities):
            rival = place_of_key.setdefault(identity.key, place)
            if identities[rival].is_stub and not identity.is_stub:
                place_of_key[identity.key] = place
        keys[section] = Keys(identities, place_of_key)
    return keys


def find_homes(graph: Graph, schema: Schema, keys: dict[Section, Keys]) -> Ints:
    """Return, for each node, the node that takes its place: itself, or the chosen element for its key."""
    home = np.arange(graph.node_count)
    for section, (identities, place_of_key) in keys.items():
        places = np.array([place_of_key[identity.key] for identity in identities], np.int64)
        for member in schema.group_of(section):
            home[graph.nodes_of(member)] = places + graph.section_bounds[member]
    return home


def find_leaders(graph: Graph, schema: Schema) -> Ints:
    """Return, for each node, the node of the same index in the first section of its parallel group."""
    leader = np.arange(graph.node_count)
    for first, *others in schema.parallel:
        leaders = leader[graph.nodes_of(first)]
        for member in others:
            for data in graph.inputs:
                if data.counts[member] != data.counts[first]:
                    sizes = f"{data.counts[first]} and {data.counts[member]} elements"
                    what = f"the parallel sections {first.name} and {member.name} have {sizes}"
                    raise LinkError(Diagnostic(data.name, what))
            leader[graph.nodes_of(member)] = leaders
    return leader


def describe_key(key: Hashable) -> str:
    """Return a key as messages show it."""
    return ".".join(map(str, key)) if isinstance(key, tuple) else str(key)
