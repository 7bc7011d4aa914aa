"""Islands: room among the code for what the linker adds to it, range thunks and detours."""

import numpy as np

from objsmith.columns.arrays import Bytes, Ints, distinct, run_starts, where
from objsmith.columns.buffers import copy_ranges
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, LinkError
from objsmith.frozen import Frozen
from objsmith.linker.layout.outputs import Outputs
from objsmith.linker.layout.place import Layout
from objsmith.linker.layout.sections import THUNKS, OutputSection
from objsmith.linker.model.parts import CODE, Part
from objsmith.linker.stages.results import Resolved
from objsmith.linker.symbols.linker_defined import is_c_identifier
from objsmith.linking.relocate import fill_template
from objsmith.targets.linking import Template


class Islands(Frozen):
    """Each island follows an input section, but for the last, which is an output section of its own."""

    anchors: Ints  # positions in `Outputs.members`
    align: int
    thunk_bytes: Ints  # by island
    detour_bytes: Ints

    def gaps(self) -> Ints:
        """Return the room to leave after each anchor."""
        room = (self.thunk_bytes + self.detour_bytes)[:-1]
        return room + self.align * (room > 0)

    def last_part(self) -> Part:
        """Return the last island."""
        size = int(self.thunk_bytes[-1] + self.detour_bytes[-1])
        return Part(THUNKS.decode(), THUNKS, elf.SHT_PROGBITS, CODE, self.align, size)

    def with_room(self, thunk_bytes: Ints | int, detour_bytes: Ints) -> "Islands":
        """Return these very islands if they have the room, and larger ones if not."""
        if not np.count_nonzero((thunk_bytes > self.thunk_bytes) | (detour_bytes > self.detour_bytes)):
            return self
        return self.replace(
            thunk_bytes=np.maximum(thunk_bytes, self.thunk_bytes),
            detour_bytes=np.maximum(detour_bytes, self.detour_bytes),
        )

    def shores(self, outputs: Outputs, size_of_section: Ints, layout: Layout) -> "Shores":
        """Return where the islands are in a layout."""
        anchor, last = outputs.members[self.anchors], layout.parts[THUNKS.decode()]
        address = layout.address[anchor] + size_of_section[anchor] + (self.align - 1) & -self.align
        offset = address + (layout.offset[anchor] - layout.address[anchor])
        return Shores(np.append(address, last.address), np.append(offset, last.offset))


class Shores(Frozen):
    """By island: where it starts."""

    address: Ints
    offset: Ints

    def nearest(self, places: Ints) -> Ints:
        """Return the island that is closest to each place."""
        order = self.address.argsort()
        halves = self.address[order] >> 1
        return order[(halves[1:] + halves[:-1]).searchsorted(places)]


def plan_islands(outputs: Outputs, size_of_section: Ints, link: Resolved) -> Islands:
    """Put an empty island after every half reach of code, if there is that much."""
    spacing = link.linking.thunks.reach // 2 if link.linking.thunks else 1 << 62
    ends = {
        number: size_of_section[outputs.members[slice(*outputs.bounds[number : number + 2])]].cumsum()
        for number, output in enumerate(outputs.sections)
        if output.flags & CODE == CODE
    }
    anchors = [np.zeros(0, np.int64)]
    if link.options.section_starts or sum(int(end[-1]) for end in ends.values()) > spacing:
        for number, end in ends.items():
            name = outputs.sections[number].name
            # Control falls through the pieces of .init and .fini, and a program may walk from __start_X to __stop_X.
            is_whole = name in (b".init", b".fini") or is_c_identifier(name)
            firsts = where(run_starts(end // spacing))[1 : 1 if is_whole else None]
            anchors.append(outputs.bounds[number] + distinct(np.concatenate([firsts - 1, firsts, [len(end) - 1]])))
    positions = np.concatenate(anchors)
    no_room = np.zeros(len(positions) + 1, np.int64)
    return Islands(positions, link.target.instruction_align, no_room, no_room)


def code_sections(layout: Layout) -> list[OutputSection]:
    """Return the output sections that hold code."""
    return [section for section in layout.sections if section.flags & CODE == CODE and section.size]


def write_code(image: Bytes, template: Template, addresses: Ints, to_offset: Ints, targets: Ints) -> None:
    """Write a copy of a template at each address; `to_offset` turns that into an offset in the image."""
    if not len(addresses):
        return
    code, misses = fill_template(template, addresses, target=targets)
    for row in where(misses)[:1].tolist():
        what = f"a thunk at {int(addresses[row]) % 2**64:#x} cannot reach {int(targets[row]) % 2**64:#x}"
        raise LinkError(Diagnostic("", what, "move the code closer, or call through a register"))
    size = len(template.code)
    copy_ranges(image, addresses + to_offset, code, size * np.arange(len(addresses)), np.full(len(addresses), size))
