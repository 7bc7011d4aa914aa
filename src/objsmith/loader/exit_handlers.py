"""A module's exit handlers, where the C library cannot run those of one module alone: under musl and Windows."""

import ctypes
from typing import Any

from objsmith.loader.callables import address_in
from objsmith.loader.image import Image

_Handler = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_Register = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)


class ExitHandlers:
    """Stands in for `atexit` and `__cxa_atexit`. It needs Python, so at exit these modules end before Python does."""

    def __init__(self, image: Image) -> None:
        handlers: list[tuple[int, int | None]] = []

        def register(function: int, argument: int | None) -> int:
            handlers.append((function, argument))  # a handler from `atexit` ignores the argument
            return 0

        self._callback: Any = _Register(register)
        self.address = address_in(self._callback)
        image.memory.kept.append(self._callback)
        image.calls_python = True
        image.add_destructor(_run, handlers)


def call_at_end(image: Image, destructors: list[int]) -> None:
    """Have a module's destructors called, the last one first, before its exit handlers."""
    image.calls_python = True
    image.add_destructor(_run, [(function, None) for function in destructors])


def _run(handlers: list[tuple[int, int | None]]) -> None:
    while handlers:
        function, argument = handlers.pop()
        _Handler(function)(argument)
