"""Finding what the roots lead to."""

import numpy as np

from objsmith.columns.arrays import Ints, Mask, bounds_of, where

_SWEEPS = 40


def spread(is_live: Mask, sources: Ints, targets: Ints) -> None:
    """Flag every node that a flagged node leads to. The edges are in any order.

    An interface is wide and shallow, so a few sweeps over the edges that still matter settle it.
    Whatever lies deeper is walked node by node, which keeps a long chain linear.
    """
    for _ in range(_SWEEPS):
        is_live[targets.compress(is_live.take(sources))] = True
        open_edges = where(~is_live.take(targets))
        if len(open_edges) in (0, len(targets)):
            return
        sources, targets = sources.take(open_edges), targets.take(open_edges)
    _walk(is_live, sources, targets)


def _walk(is_live: Mask, sources: Ints, targets: Ints) -> None:
    bounds = bounds_of(np.bincount(sources, minlength=len(is_live))).data
    ordered_targets, flags = targets.take(sources.argsort()).data, is_live.data
    pending = where(is_live).tolist()
    while pending:
        node = pending.pop()
        for target in ordered_targets[bounds[node] : bounds[node + 1]]:
            if not flags[target]:
                flags[target] = True
                pending.append(target)
