"""Run a module's constructors, and arrange for its destructors.

The dynamic linker would run them with its lock held, and one that calls Python would then deadlock with any thread
that has the interpreter's lock and opens a library.
"""

import ctypes
import os
import sys
from functools import cache
from typing import Any

from objsmith.loader.exit_handlers import call_at_end
from objsmith.loader.image import Image
from objsmith.loader.linux import dl
from objsmith.loader.linux.arena import LinuxArena
from objsmith.loader.machines import host_machine
from objsmith.loader.part import Calls
from objsmith.loader.placer import functions_in
from objsmith.loader.resources import Resource

_Constructor = ctypes.CFUNCTYPE(None, ctypes.c_int, dl.Pointer, dl.Pointer)  # as for `main`
_at_exit = dl.c_function("__cxa_atexit", ctypes.c_int, dl.Pointer, dl.Pointer, dl.Pointer)
_keep, _let_go = (
    ctypes.PYFUNCTYPE(None, ctypes.py_object)((name, ctypes.pythonapi)) for name in ("Py_IncRef", "Py_DecRef")
)
_finalize = dl.c_function("__cxa_finalize", None, dl.Pointer)


class LaterCall:
    """A function and an argument for the C library to call later, in a form that can still be taken back."""

    def __init__(self, function: int, argument: int | None) -> None:
        self.argument = (dl.Pointer * 2)(function, argument)
        self.function, self._do_nothing = _routines()
        _keep(self.argument)  # until it is known to have been called, whatever Python frees or an interrupt skips

    def cancel(self) -> None:
        """Make the call do nothing."""
        self.argument[0] = self._do_nothing


def start(image: Image, constructor_arrays: Calls, destructor_arrays: Calls) -> None:
    """Call the constructors in order. The destructors will be called in the opposite order."""
    constructors, destructors = functions_in(constructor_arrays), functions_in(destructor_arrays)
    if destructors and dl.IS_GLIBC:
        # As exit handlers, they also run if the module is still open when the process ends, the latest module's first.
        calls = [LaterCall(destructor, None) for destructor in destructors]
        handle = ctypes.addressof(calls[0].argument)
        image.cancellations += tuple(call.cancel for call in calls)
        image.add_destructor(_call_now, handle, calls)
        for call in calls:
            _at_exit(call.function, call.argument, handle)
    elif destructors:
        call_at_end(image, destructors)
    for constructor in constructors:
        arguments, environment = _arguments()
        _Constructor(constructor)(len(arguments) - 1, arguments, environment)


def _call_now(handle: int, calls: list[LaterCall]) -> None:
    _finalize(handle)
    for call in calls:
        _let_go(call.argument)


@cache
def _routines() -> tuple[int, int]:
    """Return the addresses of `Machine.call_pair` and `Machine.do_nothing`."""
    machine = host_machine()
    start = LinuxArena.place_code(Resource(), machine.call_pair + machine.do_nothing)
    return start, start + len(machine.call_pair)


@cache
def _arguments() -> tuple[Any, Any]:
    words = [*map(os.fsencode, sys.orig_argv), None]
    return (ctypes.c_char_p * len(words))(*words), ctypes.c_void_p.in_dll(ctypes.CDLL(None), "environ")
