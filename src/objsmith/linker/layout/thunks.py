"""Range thunks: a branch that falls short goes to the nearest island, and from there to its target."""

import numpy as np

from objsmith.columns.arrays import NONE, Bytes, Ints, bounds_of, distinct, where
from objsmith.frozen import Frozen
from objsmith.linker.layout.islands import Shores, code_sections, write_code
from objsmith.linker.layout.place import Layout
from objsmith.linker.layout.values import Values
from objsmith.linker.stages.results import Analysed, Resolved
from objsmith.linking.relocate import misfits
from objsmith.targets.linking import Template, Thunks


class ThunkTable(Frozen):
    """The thunks that one layout needs."""

    shores: Shores
    targets: Ints  # distinct and rising
    keys: Ints  # by thunk, rising: `island << 32 | row of targets`
    pad_keys: Ints  # by target: the thunk that is its landing pad, or NONE
    template: Template

    def island_bytes(self) -> Ints:
        """Return how much room each island needs."""
        return np.bincount(self.keys >> 32, minlength=len(self.shores.address)) * len(self.template.code)

    def addresses(self) -> Ints:
        """Return where each thunk is."""
        island = self.keys >> 32
        start = self.shores.address - bounds_of(self.island_bytes())[:-1]
        return start.take(island) + len(self.template.code) * np.arange(len(island))

    def redirect(self, places: Ints, targets: Ints) -> Ints:
        """Return where branches that fall short go instead."""
        keys = self.shores.nearest(places) << 32 | self.targets.searchsorted(targets)
        return self.addresses().take(self.keys.searchsorted(keys))

    def write(self, image: Bytes, thunks: Thunks) -> None:
        """Write the thunks into their islands."""
        address, target = self.addresses(), self.keys & 0xFFFFFFFF
        to_offset = (self.shores.offset - self.shores.address)[self.keys >> 32]
        pads, targets = self.pad_keys[target], self.targets[target]
        is_pad = pads == self.keys
        write_code(image, thunks.landing, address[is_pad], to_offset[is_pad], targets[is_pad])
        hops = np.where(pads == NONE, targets, address[self.keys.searchsorted(pads)])
        write_code(image, self.template, address[~is_pad], to_offset[~is_pad], hops[~is_pad])


def find_thunks(
    shores: Shores, is_guarded: bool, link: Resolved, analysed: Analysed, layout: Layout, values: Values
) -> ThunkTable | None:
    """Return the thunks for a layout, if it needs any. `is_guarded`: indirect branches must land on a pad."""
    thunks, code = link.linking.thunks, code_sections(layout)
    extent = max((item.end for item in code), default=0) - min((item.address for item in code), default=0)
    if not thunks or (extent < thunks.reach and not analysed.slots.calls_absolute):
        return None
    places, wanted = _short_branches(thunks, link, analysed, layout, values)
    if not len(places):
        return None
    targets = distinct(wanted)
    island, beside = shores.nearest(places), shores.nearest(targets)
    has_pad = (np.abs(targets - shores.address[beside]) < thunks.reach * 7 // 8) & is_guarded
    pad_keys = np.where(has_pad, beside << 32 | np.arange(len(targets)), NONE)
    keys = distinct(np.concatenate([island << 32 | targets.searchsorted(wanted), pad_keys[has_pad]]))
    # A thunk lies less than a branch's reach from its island's start, and so does a pad from its target.
    distance = wanted - shores.address[island]
    is_far = (distance.min() < 2 * thunks.reach - thunks.near_reach) or (
        distance.max() > thunks.near_reach - 2 * thunks.reach
    )
    return ThunkTable(shores, targets, keys, pad_keys, thunks.far if is_far else thunks.near)


def _short_branches(
    thunks: Thunks, link: Resolved, analysed: Analysed, layout: Layout, values: Values
) -> tuple[Ints, Ints]:
    """Return the places and targets of the branches that do not reach."""
    found = [np.zeros((2, 0), np.int64)]
    for unit in analysed.units:
        for fixups in unit.scanned.fixups:
            if (branch := link.kinds.types[fixups.kind]) in thunks.branches:
                places = layout.address[unit.span.sections].take(fixups.holder, mode="clip") + fixups.offset
                targets = values.callee[unit.span.symbols].take(fixups.symbol) + fixups.addend
                rows = where(misfits(branch, targets - places) & (targets % branch.align == 0))
                found.append(np.array([places[rows], targets[rows]]))
    places, targets = np.concatenate(found, axis=1)
    return places, targets
