"""Range thunks, and the islands that hold them: room among the code, which erratum veneers use too.

A branch that falls short of its target goes to a thunk on the nearest island, and from there to the target.
"""

import numpy as np

from objsmith.columns.arrays import NONE, Bytes, Ints, bounds_of, distinct, run_starts, where
from objsmith.columns.buffers import at_every_byte
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, LinkError
from objsmith.frozen import Frozen, replace
from objsmith.linker.model.layout import CODE, Chunk, Layout, Outputs
from objsmith.linker.model.layout_rules import THUNKS, is_c_identifier
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.relocation_types import Kinds
from objsmith.linker.relocs.apply import Targets
from objsmith.linker.relocs.scan import ScannedBatch
from objsmith.linking.relocate import fill_template, misfits
from objsmith.targets.linker_abi import Template, Thunks
from objsmith.targets.relocations import RelocType


class Islands(Frozen):
    """Each island follows an input section, but for the last, which is an output section of its own."""

    anchors: Ints  # the input sections that they follow, as positions in `Outputs.members`
    align: int
    # By island:
    thunk_bytes: Ints
    veneer_bytes: Ints
    address: Ints  # in the latest layout

    def with_gaps(self, outputs: Outputs, size_of_section: Ints) -> Ints:
        """Return the input sections' sizes with the room that the islands need after them."""
        room, size = (self.thunk_bytes + self.veneer_bytes)[:-1], size_of_section.copy()
        size[outputs.members[self.anchors]] += room + self.align * (room > 0)
        return size

    def last_chunk(self) -> Chunk:
        """Return the last island."""
        size = int(self.thunk_bytes[-1] + self.veneer_bytes[-1])
        return Chunk(THUNKS.decode(), THUNKS, elf.SHT_PROGBITS, CODE, self.align, size)

    def placed(self, outputs: Outputs, size_of_section: Ints, layout: Layout) -> "Islands":
        """Return the islands with their addresses in a layout."""
        anchor = outputs.members[self.anchors]
        address = layout.address[anchor] + size_of_section[anchor] + (self.align - 1) & -self.align
        address = np.append(address, layout.chunks[THUNKS.decode()].address)
        return replace(self, address=address)

    def extents(self, layout: Layout) -> list[tuple[int, int]]:
        """Return each island's offset in the file, and its size."""
        sizes = self.thunk_bytes + self.veneer_bytes
        return list(zip(layout.file_offsets(self.address[sizes > 0]).tolist(), sizes[sizes > 0].tolist(), strict=True))

    def with_room(self, thunk_bytes: Ints | int, veneer_bytes: Ints) -> "Islands":
        """Return these very islands if they have the room, and larger ones if not."""
        if not np.count_nonzero((thunk_bytes > self.thunk_bytes) | (veneer_bytes > self.veneer_bytes)):
            return self
        thunk_bytes = np.maximum(thunk_bytes, self.thunk_bytes)
        return replace(self, thunk_bytes=thunk_bytes, veneer_bytes=np.maximum(veneer_bytes, self.veneer_bytes))

    def nearest(self, places: Ints) -> Ints:
        """Return the island that is closest to each place."""
        order = self.address.argsort()
        halves = self.address[order] >> 1
        return order[(halves[1:] + halves[:-1]).searchsorted(places)]


def plan_islands(outputs: Outputs, size_of_section: Ints, align: int, options: LinkOptions) -> Islands:
    """Put an empty island after each stretch of code that is half a branch's reach long, if there is that much."""
    spacing = options.linking.thunks.reach // 2 if options.linking.thunks else 1 << 62
    ends = {
        number: size_of_section[outputs.members[slice(*outputs.bounds[number : number + 2])]].cumsum()
        for number, output in enumerate(outputs.sections)
        if output.flags & CODE == CODE
    }
    anchors = [np.zeros(0, np.int64)]
    if options.section_starts or sum(int(end[-1]) for end in ends.values()) > spacing:
        for number, end in ends.items():
            output = outputs.sections[number]
            is_unbroken = output.rule.is_unbroken or is_c_identifier(output.name)  # a program may walk from __start_X
            firsts = where(run_starts(end // spacing))[1 : 1 if is_unbroken else None]
            anchors.append(outputs.bounds[number] + distinct(np.concatenate([firsts - 1, firsts, [len(end) - 1]])))
    positions = np.concatenate(anchors)
    zeros = np.zeros(len(positions) + 1, np.int64)
    return Islands(positions, align, zeros, zeros, zeros)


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
    islands: Islands, batches: list[ScannedBatch], final: Targets, kinds: Kinds, is_guarded: bool
) -> ThunkTable | None:
    """Return the thunks for a layout, if it needs any. `is_guarded`: indirect branches must land on a pad (BTI)."""
    layout, code, forms = final.layout, final.layout.code_sections(), kinds.linking.thunks
    extent = max((item.end for item in code), default=0) - min((item.address for item in code), default=0)
    if not forms or (extent < forms.reach and not final.slots.calls_absolute):
        return None
    found = [np.zeros((2, 0), np.int64)]
    for batch in batches:
        for fixups in batch.scan.fixups:
            if (branch := kinds.types[fixups.kind]) in forms.branches:
                places = layout.address[batch.span.sections].take(fixups.holder, mode="clip") + fixups.offset
                wanted = final.values.callee[batch.span.symbols].take(fixups.symbol) + fixups.addend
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


def write_code(image: Bytes, layout: Layout, template: Template, addresses: Ints, targets: Ints) -> None:
    """Write a copy of a template at each address."""
    code, misses = fill_template(template, addresses, target=targets)
    for row in where(misses)[:1].tolist():
        what = f"a thunk at {int(addresses[row]) % 2**64:#x} cannot reach {int(targets[row]) % 2**64:#x}"
        raise LinkError(Diagnostic("", what, "move the code closer, or call through a register", code="out-of-reach"))
    item = f"V{len(template.code)}"
    at_every_byte(image, item)[layout.file_offsets(addresses)] = code.view(item)
