"""What the generator needs of a machine: one register, the accumulator, and 8-byte slots on the stack."""

from abc import ABC, abstractmethod

from objsmith import Code, Label, Target

MAX_SLOTS = 500  # with these a frame is under 4 KiB: one AArch64 instruction can make it, and Windows needs no probe


class Assembler(ABC):
    """Emits one function into `code`."""

    def __init__(self, target: Target) -> None:
        self.code = Code(target)

    @abstractmethod
    def enter(self, arity: int) -> None:
        """Make a frame, whose size is not yet known, and store the parameters in its first slots."""

    @abstractmethod
    def leave(self, frame_size: int) -> None:
        """Return the accumulator. Then fill in the frame's size."""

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
