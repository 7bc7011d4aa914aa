"""Find the names that a module leaves undefined. Both routes, and both systems, look in this order."""

import ctypes
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from objsmith.binary import decode_name
from objsmith.errors import Diagnostic, UsageError
from objsmith.loader.arena import Arena
from objsmith.loader.callables import POINTERS, FunctionPointer, address_in
from objsmith.loader.image import Image
from objsmith.loader.module import Module, claim_of, module_at
from objsmith.loader.part import Part
from objsmith.loader.tripwires import KEEP_POINTERS, behind_tripwire

Symbols = Mapping[str, Any] | Callable[[str], Any]

OUT_OF_REACH = 1 << 62
_FIRST_PAGE, _ADDRESS_LIMIT = 4096, 1 << 63
_PYTHON_API = (b"Py", b"_Py")


class Binder(ABC):
    """Answers for one module, and makes its image hold whatever the answers depend on."""

    arena_type: ClassVar[type[Arena]]
    may_hand_out_pointers = False  # whether the module may give the system a pointer into itself, to keep
    hands_out_unseen = False  # whether it may do so without our noticing
    parts: Sequence[Part] = ()  # if it is being placed directly

    def __init__(self, image: Image, symbols: Symbols | None, earlier: Sequence[Image]) -> None:
        self.image, self.earlier, self.symbols = image, earlier, symbols
        self.bound: dict[bytes, int | None] = {}  # each name is looked up once

    def bind(self, name: bytes, is_only_called: bool = False) -> int | None:
        """Return a name's address from `symbols`, `modules` or the system; None if none of them has it."""
        if name in self.bound:
            return self.bound[name]
        address = None if self.symbols is None else self._given(decode_name(name), self.symbols)
        if address is None:
            for image in self.earlier:
                if found := image.exports.find(name):
                    address = self.take_from(image, name, *found)
                    break
            else:
                address = self.search(name)
        if address and name.startswith(_PYTHON_API):
            self.image.calls_python = True
        if address and name in KEEP_POINTERS:
            self.may_hand_out_pointers = True
            if is_only_called:
                address = behind_tripwire(self.image, address, self.arena_type)
            else:
                self.hands_out_unseen = True
        self.bound[name] = address
        return address

    def take_from(self, image: Image, name: bytes, address: int, symbol_type: int) -> int | None:
        """Use a symbol of an earlier module."""
        self.image.use(image)
        return address

    @abstractmethod
    def search(self, name: bytes) -> int | None:
        """Look for a name in the module's libraries, and then in the process."""

    @abstractmethod
    def supply(self, names: list[bytes]) -> list[Part]:
        """Return objects of our own for those of some missing names that a compiler's run-time library has."""

    def arena_for(self, sizes: list[int], alignments: list[int]) -> Arena:
        """Return an arena with room for the module's blocks, and with its lock held."""
        return self.arena_type.with_room(sizes, alignments)

    def nearby(self, address: int, stub: int) -> int:
        """Return what stands for an import in a field of short reach that is not marked as a branch's."""
        return OUT_OF_REACH  # its true address might fit today and not tomorrow

    def check_code(self, arena: Arena, code: range) -> None:  # noqa: B027
        """Raise `CannotPlace` if bound and relocated code would not work where it is."""

    def _given(self, name: str, symbols: Symbols) -> int | None:
        if isinstance(symbols, dict | Mapping):
            if name not in symbols:
                return None
            value = symbols[name]
        elif (value := symbols(name)) is None:
            return None
        address = _address_of(name, value)
        module = getattr(value, "module", None)
        if not isinstance(module, Module):
            self.image.memory.kept.append(value)
        if claim := claim_of(module) if isinstance(module, Module) else module_at(address):
            self.image.use(claim.resource)
        elif not _cannot_lead_to_python(value):
            self.image.calls_python = True  # even a plain number may be a callback's address
        return address


def _cannot_lead_to_python(value: Any) -> bool:
    """Tell whether a value is a function of a `CDLL`, an array of numbers, or a pointer to a number."""
    if isinstance(value, FunctionPointer):
        return any(type(source) is ctypes.CDLL for source in (value._objects or {}).values())
    code = getattr(getattr(value, "_type_", None), "_type_", None)
    return isinstance(code, str) and code not in "PO"  # not void *, and not a Python object


def _address_of(name: str, value: Any) -> int:
    """Return the address that a value of `symbols=` stands for."""
    try:
        if isinstance(value, ctypes.Array):
            address = ctypes.addressof(value)
        elif isinstance(value, POINTERS):
            address = address_in(value)
        else:
            address = operator.index(value)
    except TypeError:
        hint = "wrap a Python function in ctypes.CFUNCTYPE(...), and pass a variable as ctypes.pointer(variable)"
        raise UsageError(Diagnostic(f"symbols[{name!r}]", f"a {type(value).__name__} is no address", hint)) from None
    if not _FIRST_PAGE <= address < _ADDRESS_LIMIT:
        what = f"{address:#x} is no address in this process"
        raise UsageError(Diagnostic(f"symbols[{name!r}]", what, "check where it came from"))
    return address
