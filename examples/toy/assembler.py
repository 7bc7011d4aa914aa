"""What the generator needs of a machine: one register, the accumulator, and 8-byte slots on the stack."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from objsmith import Line, Ref, Reference, UnwindRow, cfi

from .tree import Place

MAX_SLOTS = 500  # with these a frame is under 4 KiB, which one AArch64 instruction can make


@dataclass
class Label:
    """A point in the code. A jump may name it before it is placed."""

    offset: int = 0


class Assembler(ABC):
    """Collects one function: its code, and the rows that `ObjectWriter.function` takes with it."""

    def __init__(self) -> None:
        self.code = bytearray()
        self.refs: list[Reference] = []
        self.unwind: list[UnwindRow] = []
        self.lines: list[Line] = []
        self.jumps: list[tuple[int, Label]] = []  # the offset of each jump's last 4 bytes, and its goal

    def refer(self, kind: Ref, symbol: str) -> None:
        """Have the linker fill in the bytes that come next."""
        self.refs.append((len(self.code), kind, symbol))

    def describe_frame(self, *operations: cfi.Op) -> None:
        """Tell unwinders what the last instruction did to the frame."""
        self.unwind += [(len(self.code), operation) for operation in operations]

    def mark_line(self, place: Place) -> None:
        """Tell debuggers where the code that comes next is from. The first mark covers the prologue."""
        self.lines.append(Line(len(self.code), place.line, place.column, prologue_end=len(self.lines) == 1))

    def place(self, label: Label) -> None:
        """Put `label` at the code that comes next."""
        label.offset = len(self.code)

    @abstractmethod
    def enter(self, arity: int) -> None:
        """Make a frame, whose size is not yet known, and store the parameters in its first slots."""

    @abstractmethod
    def leave(self, frame_size: int) -> None:
        """Return the accumulator. Then fill in the frame's size and the jumps."""

    @abstractmethod
    def number(self, value: int) -> None:
        """accumulator = value"""

    @abstractmethod
    def address(self, symbol: str) -> None:
        """accumulator = &symbol"""

    @abstractmethod
    def load(self, slot: int) -> None:
        """accumulator = slot"""

    @abstractmethod
    def store(self, slot: int) -> None:
        """slot = accumulator"""

    @abstractmethod
    def apply(self, operator: str, slot: int) -> None:
        """accumulator = slot <operator> accumulator. Division truncates; x / 0 is 0, and x % 0 is x."""

    @abstractmethod
    def call(self, symbol: str, slots: range) -> None:
        """accumulator = symbol(*slots), by C's convention"""

    @abstractmethod
    def widen(self) -> None:
        """Extend the sign of the accumulator's low 32 bits."""

    @abstractmethod
    def jump(self, label: Label, *, if_zero: bool = False) -> None:
        """Go to `label`: always, or only if the accumulator is 0."""
