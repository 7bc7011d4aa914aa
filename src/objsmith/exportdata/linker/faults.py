"""Keys that the output needs and that have no definition, or two that differ."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import islice

from objsmith.columns.arrays import Ints, Mask, owners, where
from objsmith.errors import MAX_FAULTS, Diagnostic, LinkError
from objsmith.exportdata.linker.graph import Graph
from objsmith.exportdata.linker.resolve import Keys, describe_key
from objsmith.exportdata.linker.schema import Schema
from objsmith.exportdata.reader import MarkedReader
from objsmith.exportdata.wire_format import META, Reference, Section
from objsmith.frozen import cached_property

_SHOWN_REFERRERS = 3


def check_definitions(graph: Graph, schema: Schema, keys: dict[Section, Keys], home: Ints, is_live: Mask) -> None:
    """Raise `LinkError` unless every live key has a definition, and all of its definitions agree."""
    faults = list(islice(_Checker(graph, schema, keys, home, is_live).faults(), MAX_FAULTS + 1))
    if len(faults) > MAX_FAULTS:
        faults[-1] = Diagnostic("", f"stopped after {MAX_FAULTS} errors")
    if faults:
        raise LinkError(*faults)


class _Checker:
    def __init__(self, graph: Graph, schema: Schema, keys: dict[Section, Keys], home: Ints, is_live: Mask) -> None:
        self.graph, self.keys, self.is_live = graph, keys, is_live
        # Memory views give plain integers, several times as fast as indexing an array.
        self.home = home.data
        self.edge_bounds, self.targets = graph.edge_bounds.data, graph.target_of_edge.data
        self.starts, self.sizes = graph.payload_starts.data, graph.payload_sizes.data
        self.source = graph.source.data
        self.section_of_node = owners(graph.section_sizes()).data
        self.keyed_of_section = {member: section for section in keys for member in schema.group_of(section)}
        bounds = graph.section_bounds
        self.steps_to_group = [
            [bounds[member] - bounds[section] for member in schema.group_of(section)] for section in schema.members
        ]
        self.taken_as_equal: dict[int, int] = {}  # a union-find forest of nodes

    def faults(self) -> Iterator[Diagnostic]:
        for section, (identities, place_of_key) in self.keys.items():
            first = self.graph.section_bounds[section]
            is_live = self.is_live[self.graph.nodes_of(section)].tolist()
            for place, (key, is_stub, summary) in enumerate(identities):
                chosen = place_of_key[key]
                if not is_live[chosen]:
                    continue
                if place == chosen:
                    if is_stub:
                        yield self._missing(key, first + place)
                elif not is_stub and not (
                    summary == identities[chosen].summary
                    and (summary is not None or self._have_equal_contents(first + chosen, first + place))
                ):
                    yield self._conflict(key, first + chosen, first + place)

    def _missing(self, key: Hashable, node: int) -> Diagnostic:
        users = sorted(self._users(node), key=lambda user: (self.section_of_node[user] == META, user))
        notes = [f"referred to by {self._describe(user)}" for user in users[:_SHOWN_REFERRERS]]
        if len(users) > _SHOWN_REFERRERS:
            notes.append(f"and by {len(users) - _SHOWN_REFERRERS} more")
        what = f"no input defines {describe_key(key)}"
        return Diagnostic(
            self.graph.element(node)[0].name, what, "add the file that defines it to the imports", (*notes,)
        )

    def _conflict(self, key: Hashable, *nodes: int) -> Diagnostic:
        places = [self.graph.element(node) for node in nodes]
        notes = tuple(f"defined in {data.name}, as {element}" for data, element in places)
        what = f"the definitions of {describe_key(key)} conflict"
        return Diagnostic(places[-1][0].name, what, "rebuild the file that is out of date", notes)

    def _describe(self, node: int) -> str:
        data, element = self.graph.element(node)
        if element.section == META:
            return f"the {'private' if element.index else 'public'} root of {data.name}"
        place = node - self.graph.section_bounds[element.section]
        identity = self.keys[self.keyed_of_section[element.section]].identities[place]
        return f"{describe_key(identity.key)} in {data.name}"

    def _users(self, stub: int) -> set[int]:
        """Return the nearest keyed elements and roots that lead to `stub`."""
        users, seen, pending = set(), {stub}, [stub]
        while pending:
            for node in self._referrers[self._group_head(pending.pop())]:
                section = self.section_of_node[node]
                if section == META or section in self.keyed_of_section:
                    users.add(self._group_head(node))
                elif node not in seen:
                    seen.add(node)
                    pending.append(node)
        return users - {self._group_head(stub)}

    def _group_head(self, node: int) -> int:
        return node + self.steps_to_group[self.section_of_node[node]][0]

    @cached_property
    def _referrers(self) -> dict[int, list[int]]:
        referrers = defaultdict(list)
        for node in where(self.is_live).tolist():
            for target in self.targets[self.edge_bounds[node] : self.edge_bounds[node + 1]]:
                referrers[self._group_head(self.home[target])].append(node)
        return referrers

    def _have_equal_contents(self, one: int, other: int) -> bool:
        """Walk two definitions in step, as far as the next keyed elements.

        A pair is taken as equal while its targets are compared, so cycles end and no node is visited twice.
        """
        pending = [(one, other)]
        while pending:
            one, other = pending.pop()
            for step in self.steps_to_group[self.section_of_node[one]]:
                payload, targets = self._contents(one + step)
                other_payload, other_targets = self._contents(other + step)
                if payload != other_payload or len(targets) != len(other_targets):
                    return False
                for pair in zip(targets, other_targets, strict=True):
                    section = self.section_of_node[pair[0]]
                    if section != self.section_of_node[pair[1]]:
                        return False
                    if section not in self.keyed_of_section:
                        if self._join(*pair):
                            pending.append(pair)
                    elif self.home[pair[0]] != self.home[pair[1]]:
                        return False
        return True

    def _contents(self, node: int) -> tuple[object, list[int]]:
        if self.graph.inputs[0].markers and node >= self.graph.section_bounds[META]:
            return self._contents_without_frames(node)
        start = self.starts[node]
        targets = self.targets[self.edge_bounds[node] : self.edge_bounds[node + 1]]
        return self.source[start : start + self.sizes[node]].tobytes(), targets.tolist()

    def _contents_without_frames(self, node: int) -> tuple[object, list[int]]:
        """Where in the compiler a value was written is no part of a definition."""
        data, element = self.graph.element(node)
        reader = data.element(*element)
        assert isinstance(reader, MarkedReader)
        input, values = self.graph.inputs.index(data), list(reader.values())
        targets = [self.graph.node(input, value) for _, value in values if isinstance(value, Reference)]
        return [(marker, value if isinstance(value, int) else None) for marker, value in values], targets

    def _join(self, one: int, other: int) -> bool:
        """Take two nodes as equal, and tell whether that is news."""
        one, other = self._root(one), self._root(other)
        if one != other:
            self.taken_as_equal[other] = one
        return one != other

    def _root(self, node: int) -> int:
        parents = self.taken_as_equal
        while (parent := parents.get(node, node)) != node:
            parents[node] = parents.get(parent, parent)
            node = parent
        return node
