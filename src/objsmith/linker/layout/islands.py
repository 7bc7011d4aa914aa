"""Islands: room among the code for the code that the linker adds, range thunks and erratum veneers."""

import numpy as np

from objsmith.columns.arrays import Bytes, Ints, distinct, run_starts, where
from objsmith.columns.buffers import at_every_byte
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, LinkError
from objsmith.frozen import Frozen, replace
from objsmith.linker.model.chunks import CODE, Chunk
from objsmith.linker.model.layout import Layout, Outputs
from objsmith.linker.model.layout_rules import THUNKS, is_c_identifier
from objsmith.linker.model.options import LinkOptions
from objsmith.linking.relocate import fill_template
from objsmith.targets.linker_abi import Template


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


def write_code(image: Bytes, layout: Layout, template: Template, addresses: Ints, targets: Ints) -> None:
    """Write a copy of a template at each address."""
    code, misses = fill_template(template, addresses, target=targets)
    for row in where(misses)[:1].tolist():
        what = f"a thunk at {int(addresses[row]) % 2**64:#x} cannot reach {int(targets[row]) % 2**64:#x}"
        raise LinkError(Diagnostic("", what, "move the code closer, or call through a register", code="out-of-reach"))
    item = f"V{len(template.code)}"
    at_every_byte(image, item)[layout.file_offsets(addresses)] = code.view(item)
