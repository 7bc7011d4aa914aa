"""The results of a link's stages, as later stages take them."""

from objsmith.columns.arrays import Column, Ints, Mask
from objsmith.frozen import Frozen
from objsmith.linker.input.locate import Located
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.relocation_types import Kinds
from objsmith.linker.model.tables import Batch, Inflated, Objects, Span
from objsmith.linker.relocs.classify import Mode
from objsmith.linker.relocs.scan import Scanned
from objsmith.linker.relocs.slots import Slots
from objsmith.linker.sections.comdat import Kept
from objsmith.linker.sections.commons import Copies, Space
from objsmith.linker.sections.gc import Graph
from objsmith.linker.sections.merge import Merged
from objsmith.linker.sections.unwind_records import Frames, LiveFrames
from objsmith.linker.symbols.exports import Exports
from objsmith.linker.symbols.names import Names
from objsmith.linker.symbols.resolution import Resolution
from objsmith.linker.symbols.selection import Selection
from objsmith.targets.linking import Linking
from objsmith.targets.model import Target


class Resolved(Frozen):
    """The inputs, and what each name means."""

    located: Located
    options: LinkOptions
    target: Target
    linking: Linking
    kinds: Kinds
    mode: Mode
    batches: list[Batch]
    batch_keys: list[object]  # name the batches from one link to the next
    spans: list[Span]
    objects: Objects
    names: Names
    root_names: Ints  # the entry point, and other names that options ask for
    selection: Selection
    kept: Kept
    resolution: Resolution
    exports: Exports

    def by_section(self, column: Column) -> list[Column]:
        """Cut a column of all sections into one for each batch."""
        return [column[span.sections] for span in self.spans]

    def by_symbol(self, column: Column) -> list[Column]:
        """Cut a column of all symbols into one for each batch."""
        return [column[span.symbols] for span in self.spans]


class Unit(Frozen):
    """One batch, with all that is known about its contents before layout."""

    batch: Batch
    span: Span
    inflated: Inflated
    frames: Frames
    live_frames: LiveFrames
    merged_sections: Ints
    moved_symbols: tuple[Ints, Ints]  # symbols in merged sections, and their offsets in the merged parts
    scanned: Scanned


class Analysed(Frozen):
    """What goes into the output, and what it needs."""

    units: list[Unit]
    graph: Graph | None  # with --gc-sections
    is_live: Mask  # by section
    is_copied: Mask  # live, and neither merged nor an unwind table
    merged: Merged
    class_of_symbol: Column
    slots: Slots
    commons: tuple[Space, ...]
    copies: Copies
