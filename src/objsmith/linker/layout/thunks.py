"""Range thunks: a branch that falls short goes to the nearest island, and from there to its target."""

import numpy as np

from objsmith.columns.arrays import NONE, Bytes, Ints, bounds_of, distinct, where
from objsmith.frozen import Frozen
from objsmith.linker.layout.islands import Islands, write_code
from objsmith.linker.model.layout import Layout, SymbolValues
from objsmith.linker.model.relocation_types import Kinds
from objsmith.linker.relocs.scan import ScannedBatch
from objsmith.linker.relocs.slots import Slots
from objsmith.linking.relocate import misfits
from objsmith.targets.linker_abi import Template, Thunks
from objsmith.targets.relocations import RelocType


class ThunkTable(Frozen):
    """The thunks that one layout needs."""

    forms: Thunks
    template: Template  # the near form or the far one
    islands: Islands
    targets: Ints  # distinct and rising
    keys: Ints  # by thunk, rising: `island << 32 | row of targets`
    pad_keys: Ints  # by target: the thunk that is its landing pad, or NONE

    def island_bytes(self) -> Ints:
        """Return how much room each island needs."""
        return np.bincount(self.keys >> 32, minlength=len(self.islands.address)) * len(self.template.code)

    def addresses(self) -> Ints:
        """Return where each thunk is."""
        start = self.islands.address - bounds_of(self.island_bytes())[:-1]
        return start.take(self.keys >> 32) + len(self.template.code) * np.arange(len(self.keys))

    def redirect(self, reloc: RelocType, places: Ints, targets: Ints) -> Ints:
        """Return where relocations that fall short go instead: to their thunks, if their type has any."""
        if reloc not in self.forms.branches:
            return targets
        keys = self.islands.nearest(places) << 32 | self.targets.searchsorted(targets)
        return self.addresses().take(self.keys.searchsorted(keys))

    def write(self, image: Bytes, layout: Layout) -> None:
        """Write the thunks into their islands."""
        address, target = self.addresses(), self.keys & 0xFFFFFFFF
        pads, targets = self.pad_keys[target], self.targets[target]
        is_pad = pads == self.keys
        write_code(image, layout, self.forms.landing, address[is_pad], targets[is_pad])
        hops = np.where(pads == NONE, targets, address[self.keys.searchsorted(pads)])
        write_code(image, layout, self.template, address[~is_pad], hops[~is_pad])


def find_thunks(
    islands: Islands,
    batches: list[ScannedBatch],
    layout: Layout,
    values: SymbolValues,
    kinds: Kinds,
    slots: Slots,
    is_guarded: bool,
) -> ThunkTable | None:
    """Return the thunks for a layout, if it needs any. `is_guarded`: indirect branches must land on a pad (BTI)."""
    code, forms = layout.code_sections(), kinds.linking.thunks
    extent = max((item.end for item in code), default=0) - min((item.address for item in code), default=0)
    if not forms or (extent < forms.reach and not slots.calls_absolute):
        return None
    found = [np.zeros((2, 0), np.int64)]
    for batch in batches:
        for fixups in batch.scan.fixups:
            if (branch := kinds.types[fixups.kind]) in forms.branches:
                places = layout.address[batch.span.sections].take(fixups.holder, mode="clip") + fixups.offset
                wanted = values.callee[batch.span.symbols].take(fixups.symbol) + fixups.addend
                rows = where(misfits(branch, wanted - places) & (wanted % branch.align == 0))
                found.append(np.array([places[rows], wanted[rows]]))
    places, wanted = np.concatenate(found, axis=1)
    if not len(places):
        return None
    targets = distinct(wanted)
    island, beside = islands.nearest(places), islands.nearest(targets)
    has_pad = (np.abs(targets - islands.address[beside]) < forms.reach * 7 // 8) & is_guarded
    pad_keys = np.where(has_pad, beside << 32 | np.arange(len(targets)), NONE)
    keys = distinct(np.concatenate([island << 32 | targets.searchsorted(wanted), pad_keys[has_pad]]))
    # Allow for a thunk that is a branch's reach from its island's start, and a pad that is as far from its target.
    distance, limit = wanted - islands.address[island], forms.near_reach - 2 * forms.reach
    is_far = distance.min() < -limit or distance.max() > limit
    return ThunkTable(forms, forms.far if is_far else forms.near, islands, targets, keys, pad_keys)
