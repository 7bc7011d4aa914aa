"""Run a module's constructors, and arrange for its destructors.

The dynamic linker would run them with its lock held, and one that calls Python would then deadlock with any thread
that has the interpreter's lock and opens a library.
"""

import ctypes
import os
import sys
from functools import cache
from typing import Any

from objsmith.loader.exits import call_at_end
from objsmith.loader.image import Image
from objsmith.loader.linux import dl
from objsmith.loader.part import Calls
from objsmith.loader.placer import functions_in

_Constructor = ctypes.CFUNCTYPE(None, ctypes.c_int, dl.Pointer, dl.Pointer)  # as for `main`
_at_exit = dl.c_function("__cxa_atexit", ctypes.c_int, dl.Pointer, dl.Pointer, dl.Pointer)
_finalize = dl.c_function("__cxa_finalize", None, dl.Pointer)


def start(image: Image, constructor_arrays: Calls, destructor_arrays: Calls) -> None:
    """Call the constructors in order. The destructors will be called in the opposite order."""
    constructors, destructors = functions_in(constructor_arrays), functions_in(destructor_arrays)
    if destructors and dl.IS_GLIBC:
        # As exit handlers, they also run if the module is still open when the process ends, the latest module's first.
        for destructor in destructors:
            _at_exit(destructor, None, id(image))
        image.add_destructor(_finalize, id(image))
    elif destructors:
        call_at_end(image, destructors)
    for constructor in constructors:
        arguments, environment = _arguments()
        _Constructor(constructor)(len(arguments) - 1, arguments, environment)


@cache
def _arguments() -> tuple[Any, Any]:
    words = [*map(os.fsencode, sys.orig_argv), None]
    return (ctypes.c_char_p * len(words))(*words), ctypes.c_void_p.in_dll(ctypes.CDLL(None), "environ")
