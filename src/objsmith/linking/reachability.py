"""Find what some roots lead to, as garbage collection must: a search of directed graphs whose edges are columns."""

import numpy as np

from objsmith.columns.arrays import NONE, Ints, Mask, bounds_of, distinct, expand_ranges, owners, stable_order, where

Edges = tuple[Ints, Ints]  # how many edges each node has, and their targets in that order

_EDGES_A_ROUND = 200  # a leap over this many edges costs about as much as one narrow round
_LEAST_ROUNDS = 64


def edges_of(sources: Ints, targets: Ints, node_count: int) -> Edges:
    """Return the edges from `sources[i]` to `targets[i]`, which may come in any order."""
    return np.bincount(sources, minlength=node_count), targets[stable_order(sources)]


def reachable(roots: Ints, node_count: int, *graphs: Edges) -> Mask:
    """Flag the nodes that `roots` lead to."""
    rounds_a_leap = _LEAST_ROUNDS + (node_count + sum(len(targets) for _, targets in graphs)) // _EDGES_A_ROUND
    is_reached: Mask = _search(roots, node_count, graphs, rounds_a_leap) != NONE
    return is_reached


def distances(roots: Ints, node_count: int, *graphs: Edges) -> Ints:
    """Return how many edges each node is from `roots`, or NONE if they do not lead to it."""
    return _search(roots, node_count, graphs, node_count + 1)


def path_to_root(node: int, roots: Ints, node_count: int, *graphs: Edges) -> list[int] | None:
    """Return the nodes of a shortest path, from the one that leads to `node` back to a root; None if there is none."""
    distance, parent = distances(roots, node_count, *graphs), np.full(node_count, NONE)
    if distance[node] == NONE:
        return None
    for counts, targets in reversed(graphs):  # an edge of an earlier graph is preferred
        sources = owners(counts)
        is_shortest = (distance[sources] != NONE) & (distance[sources] + 1 == distance[targets])
        parent[targets[is_shortest]] = sources[is_shortest]
    path = [node]
    while distance[path[-1]]:
        path.append(parent.item(path[-1]))
    return path[1:]


def _search(roots: Ints, node_count: int, graphs: tuple[Edges, ...], rounds_a_leap: int) -> Ints:
    """Return the round in which each node is reached. A round costs only as much as its frontier."""
    tables = [(bounds_of(counts), counts, targets) for counts, targets in graphs if len(targets)]
    is_unseen, round_of_node = np.ones(node_count, np.bool_), np.full(node_count, NONE)
    frontier, rounds = roots, 0
    while len(frontier):
        frontier = distinct(frontier)
        if (rounds + 1) % rounds_a_leap == 0:
            frontier = _leap(frontier, is_unseen, graphs)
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
