"""Group the loaded sections into segments, and give them their addresses and file offsets."""

from itertools import pairwise

from objsmith.binary import align_up, as_signed, decode_name
from objsmith.elf import constants as elf
from objsmith.elf.records import FILE_HEADER, PROGRAM_HEADER, Segment
from objsmith.errors import Diagnostic, LinkError, UsageError, printable
from objsmith.linker.model.layout import OutputSection
from objsmith.linker.model.options import LinkOptions
from objsmith.linking.packing import ADDRESS_LIMIT, too_large

_LOWEST_ADDRESS = 0x10000  # Linux maps nothing below it by default
_SEGMENT_OF_SECTION = {
    b".interp": elf.PT_INTERP,
    b".dynamic": elf.PT_DYNAMIC,
    b".note.gnu.property": elf.PT_GNU_PROPERTY,
    b".eh_frame_hdr": elf.PT_GNU_EH_FRAME,
}


class _Load:
    """The sections of one PT_LOAD."""

    def __init__(self, flags: int, sections: list[OutputSection], start: int | None = None) -> None:
        self.flags, self.sections, self.start = flags, sections, start
        self.last: OutputSection | None = None  # of those that take addresses


class SegmentPlacer:
    """Places the sections that are loaded."""

    def __init__(self, sections: list[OutputSection], options: LinkOptions) -> None:
        self.sections, self.options, linking = sections, options, options.linking
        self.page = options.max_page_size or max(linking.page_size, options.common_page_size or 0)
        self.is_code_apart = linking.separate_code if options.separate_code is None else options.separate_code
        self.loads = self._group()
        protected = ([item for item in load.sections if item.is_relro and item.takes_addresses] for load in self.loads)
        self.relro = next(filter(None, protected), [])
        self.relro_page = options.common_page_size or self.page
        self.others = self._other_segments()
        self.has_interpreter = any(kind == elf.PT_INTERP for kind, _ in self.others)
        self.table_size = PROGRAM_HEADER.itemsize * (len(self.loads) + len(self.others) + self.has_interpreter + 1)

    def place(self) -> list[Segment]:
        """Set the address and offset of each section, and return the program headers."""
        options = self.options
        base = options.image_base
        if base is None:
            base = options.linking.image_base if options.kind == "program" else 0
        elif base % self.page:
            raise _misaligned(f"the image base {base:#x} is not a multiple of the page size {self.page:#x}")
        loads = self._place_from(as_signed(base))
        if options.image_base is None and any(load.start is not None for load in self.loads):
            loads = self._move_headers(loads)
        if clash := self._overlap(loads):
            low, high = (segment.address % 2**64 for segment in clash)
            what = f"the segments at {low:#x} and {high:#x} overlap or share a page"
            raise LinkError(Diagnostic("", what, "move the sections' start addresses further apart", code="overlap"))
        if loads[0].address and options.kind == "pie" and not self.has_interpreter:
            what = "a static PIE must start at address 0, or its start-up code would relocate it wrongly"
            raise UsageError(
                Diagnostic("", what, "leave out the base address, or link with -static", code="static-pie-base")
            )
        address = loads[0].address + FILE_HEADER.itemsize
        table = FILE_HEADER.itemsize, address, address, self.table_size, self.table_size
        others = [self._segment_over(kind, sections) for kind, sections in self.others]
        stack_flags = elf.PF_R | elf.PF_W | elf.PF_X * bool(options.executable_stack)
        return [
            *([Segment(elf.PT_PHDR, elf.PF_R, *table, 8)] if self.has_interpreter else []),
            *(segment for segment in others if segment.type == elf.PT_INTERP),
            *sorted(loads, key=lambda segment: segment.address % 2**64),
            *(segment for segment in others if segment.type != elf.PT_INTERP),
            Segment(elf.PT_GNU_STACK, stack_flags, 0, 0, 0, 0, options.stack_size, 16),
        ]

    def _permissions(self, flags: int) -> int:
        if flags & elf.SHF_WRITE:
            return elf.PF_R | elf.PF_W
        return elf.PF_R | elf.PF_X * bool(flags & elf.SHF_EXECINSTR or not self.options.read_only_segment)

    def _group(self) -> list[_Load]:
        """Start a segment where permissions change, where bytes follow zeros, and at each fixed address."""
        loads = [_Load(self._permissions(0), [])]
        waiting: list[OutputSection] = []  # sections that take no addresses do not start a segment
        for section in self.sections:
            waiting.append(section)
            flags, last, starts = self._permissions(section.flags), loads[-1].last, self.options.section_starts
            if section.takes_addresses:
                # An address that an option gives to an empty section passes to the next one with the same permissions.
                named = (decode_name(item.name) for item in reversed(waiting) if self._permissions(item.flags) == flags)
                start = next((starts[name] for name in named if name in starts), None) if starts else None
                if flags != loads[-1].flags or (last and section.has_bytes > last.has_bytes) or start is not None:
                    loads.append(_Load(flags, [], None if start is None else as_signed(start)))
                loads[-1].last = section
            is_waiting = bool(starts) and not section.takes_addresses and decode_name(section.name) in starts
            if flags == loads[-1].flags and not is_waiting:
                loads[-1].sections += waiting
                waiting = []
        loads[-1].sections += waiting
        return loads

    def _other_segments(self) -> list[tuple[int, list[OutputSection]]]:
        """Return the type of each segment that describes a part of the loaded ones, and its sections."""
        present = [section for section in self.sections if section.size]
        others = [(_SEGMENT_OF_SECTION[item.name], [item]) for item in present if item.name in _SEGMENT_OF_SECTION]
        # A reader walks a PT_NOTE from note to note, so neighbours share one only if no padding parts them.
        shared_align = 0
        for section in present:
            if is_note := section.type == elf.SHT_NOTE:
                if section.align != shared_align:
                    others.append((elf.PT_NOTE, []))
                others[-1][1].append(section)
            shared_align = section.align if is_note and not section.size % section.align else 0
        thread_local = [section for section in self.sections if section.flags & elf.SHF_TLS]
        has_tls = any(section.size for section in thread_local)
        return others + [(elf.PT_TLS, thread_local)] * has_tls + [(elf.PT_GNU_RELRO, self.relro)] * bool(self.relro)

    def _place_from(self, base: int) -> list[Segment]:
        """Place the PT_LOADs. An address and its file offset must be equal modulo the segment's alignment."""
        segments: list[Segment] = []
        offset, options = FILE_HEADER.itemsize + self.table_size, self.options
        for load in self.loads:
            align = max([self.page, *(section.align for section in load.sections)])
            if not segments:
                start, start_offset = align_up(base, align), 0
            else:
                before = segments[-1]
                if options.separate_segments or (self.is_code_apart and (load.flags | before.flags) & elf.PF_X):
                    offset = align_up(offset, self.page)
                start = align_up(before.address + before.memory_size, self.page) + offset % self.page
                start = self._first_address(load, start) if load.start is None else load.start
                offset = start_offset = offset + (start - offset) % align
            end, file_end = self._place_sections(load, start + offset - start_offset, start_offset - start)
            # Stay within user space unless options ask for high addresses, and never cross the sign bit.
            limit = ADDRESS_LIMIT if base <= options.linking.image_base and not options.section_starts else 1 << 63
            if end >= limit or start < 0 <= end:
                raise too_large()
            offset = max(offset, file_end)
            sizes = offset - start_offset, end - start
            segments.append(Segment(elf.PT_LOAD, load.flags, start_offset, start, start, *sizes, align))
        return segments

    def _first_address(self, load: _Load, lowest: int) -> int:
        """Choose the start address so that RELRO ends on a page boundary: `mprotect` works on whole pages."""
        if not self.relro or self.relro[0] not in load.sections:
            return align_up(lowest, load.sections[0].align)
        align = max(section.align for section in load.sections if section.is_relro)
        start = align_up(lowest, align)
        self._place_sections(load, start, 0)
        return start + (-(self.relro[-1].end + self.relro[-1].slack) % self.relro_page & -align)

    def _place_sections(self, load: _Load, address: int, to_offset: int) -> tuple[int, int]:
        """Place a segment's sections from `address`. Return where its addresses and its bytes end."""
        file_end, tls_end, is_past_bytes = address + to_offset, address, False
        for section in load.sections:
            is_tls = section.flags & elf.SHF_TLS
            section.address = align_up(max(address, tls_end) if is_tls else address, section.align)
            if section.takes_addresses and address == load.start != section.address:
                what = f"{printable(section.name)} cannot start at {address % 2**64:#x}"
                raise _misaligned(f"{what}: its alignment is {section.align}")
            is_in_file = (section.has_bytes and not is_past_bytes) or is_tls
            section.offset = section.address + to_offset if is_in_file else file_end
            if is_tls:
                tls_end = section.end
            if section.takes_addresses or (section.has_header and not is_tls):
                address = align_up(section.end + section.slack, self.relro_page if section in self.relro[-1:] else 1)
                file_end = address + to_offset if section.has_bytes and not is_past_bytes else file_end
                is_past_bytes |= not section.has_bytes and section.size > 0
        return address, file_end

    def _move_headers(self, loads: list[Segment]) -> list[Segment]:
        """Put the headers just below the fixed addresses: Linux before 5.18 looks for them in the lowest segment."""
        fixed = next(number for number, load in enumerate(self.loads) if load.start is not None)
        lowest = min(load.address for load in loads[fixed:])
        # Position-independent code expects the headers at the load address, so leave them first if nothing is lower.
        follows_text = ".text" in self.options.section_starts and self.options.kind == "program"
        if follows_text or lowest < loads[0].address or self._overlap(loads):
            size = loads[fixed - 1].address + loads[fixed - 1].memory_size - loads[0].address
            below = (lowest & -self.page) - align_up(size, self.page)
            above = align_up(max(load.address + load.memory_size for load in loads[fixed:]), self.page)
            loads = self._place_from(below if below >= _LOWEST_ADDRESS or -(1 << 63) <= below < lowest < 0 else above)
        return loads

    def _overlap(self, loads: list[Segment]) -> tuple[Segment, Segment] | None:
        pairs = pairwise(sorted(loads, key=lambda segment: segment.address))
        clashes = ((low, high) for low, high in pairs if low.address + low.memory_size > high.address & -self.page)
        return next(clashes, None)

    def _segment_over(self, kind: int, sections: list[OutputSection]) -> Segment:
        first = sections[0]
        file_size = max((item.end for item in sections if item.has_bytes), default=first.address) - first.address
        size, align = sections[-1].end - first.address, first.align
        if kind == elf.PT_GNU_RELRO:
            file_size = size = align_up(sections[-1].end + sections[-1].slack, self.relro_page) - first.address
            align = 1
        flags = elf.PF_R | elf.PF_W * (kind == elf.PT_DYNAMIC)
        return Segment(kind, flags, first.offset, first.address, first.address, file_size, size, align)


def _misaligned(what: str) -> UsageError:
    return UsageError(Diagnostic("", what, "choose an aligned address", code="misaligned-address"))
