"""Find what some roots lead to, as garbage collection must: a search of directed graphs whose edges are columns."""

import numpy as np

from objsmith.columns.arrays import NONE, Ints, Mask, bounds_of, distinct, expand_ranges, owners, stable_order, where
from objsmith.frozen import Table

Edges = tuple[Ints, Ints]  # how many edges each node has, and their targets in that order

_EDGES_A_ROUND = 200  # a leap over this many edges costs about as much as one narrow round
_LEAST_ROUNDS = 64


def edges_of(sources: Ints, targets: Ints, node_count: int) -> Edges:
    """Return the edges from `sources[i]` to `targets[i]`, which may come in any order."""
    return np.bincount(sources, minlength=node_count), targets[stable_order(sources)]


class Graph(Table):
    """Nodes, numbered from 0, and one or more sets of edges among them."""

    roots: Ints
    edges: tuple[Edges, ...]

    def reachable(self) -> Mask:
        """Flag the nodes that the roots lead to."""
        size = len(self.edges[0][0]) + sum(len(targets) for _, targets in self.edges)
        is_reached: Mask = self.distances(_LEAST_ROUNDS + size // _EDGES_A_ROUND) != NONE
        return is_reached

    def path_to_root(self, node: int) -> list[int] | None:
        """Return a shortest path, from the node that leads to `node` back to a root; None if there is none."""
        distance = self.distances()
        if distance[node] == NONE:
            return None
        path, parent = [node], np.full(len(distance), NONE)
        for counts, targets in reversed(self.edges):  # an edge of an earlier set is preferred
            sources = owners(counts)
            is_shortest = (distance[sources] != NONE) & (distance[sources] + 1 == distance[targets])
            parent[targets[is_shortest]] = sources[is_shortest]
        while distance[path[-1]]:
            path.append(parent.item(path[-1]))
        return path[1:]

    def distances(self, rounds_a_leap: int = 1 << 62) -> Ints:
        """Return the round in which each node is reached, or NONE. A round costs only as much as its frontier."""
        tables = [(bounds_of(counts), counts, targets) for counts, targets in self.edges if len(targets)]
        round_of_node = np.full(len(self.edges[0][0]), NONE)
        is_unseen, frontier, rounds = round_of_node == NONE, self.roots, 0
        while len(frontier := distinct(frontier)):
            if (rounds + 1) % rounds_a_leap == 0:
                frontier = _leap(frontier, is_unseen, self.edges)
            is_unseen[frontier], round_of_node[frontier] = False, rounds
            rounds += 1
            found = [frontier[:0]]
            for starts, counts, targets in tables:
                neighbours = targets.take(expand_ranges(starts[frontier], counts[frontier]))
                found.append(neighbours[is_unseen.take(neighbours)])
            frontier = np.concatenate(found)
        return round_of_node


def _leap(frontier: Ints, is_unseen: Mask, graphs: tuple[Edges, ...]) -> Ints:
    """Add to the frontier one whole path from each of its nodes, so that a long chain takes few rounds.

    Each node picks a successor that leads further; following the picks by doubling takes log(n) steps.
    """
    leads_on = is_unseen & (sum(counts for counts, _ in graphs) > 0)
    jump = np.arange(len(is_unseen))
    for counts, targets in graphs:
        sources = owners(counts)
        edges = where(leads_on[targets] & (sources != targets))
        jump[sources[edges]] = targets[edges]
    while len(longer := distinct(np.concatenate([frontier, jump[frontier]]))) > len(frontier):
        frontier, jump = longer, jump[jump]
    return frontier
