"""The destructors of C++ `thread_local` variables, which a thread owes until it ends."""

import ctypes
import threading

from objsmith.loader.counting import keep_forever
from objsmith.loader.image import Image
from objsmith.loader.linux.dl import Pointer, c_function

_Register = ctypes.CFUNCTYPE(ctypes.c_int, Pointer, Pointer, Pointer)  # a destructor, its argument, whose it is
_Destructor = ctypes.CFUNCTYPE(None, Pointer)
_Semaphore = ctypes.c_uint64 * 8  # room for any sem_t
_initialize = c_function("sem_init", ctypes.c_int, Pointer, ctypes.c_int, ctypes.c_uint)
_raise = c_function("sem_post", ctypes.c_int, Pointer)
_read = c_function("sem_getvalue", ctypes.c_int, Pointer, Pointer)
_LOWER = ctypes.c_void_p.from_buffer(c_function("sem_trywait", ctypes.c_int, Pointer)).value


def watch_thread_exits(image: Image, address: int) -> int | None:
    """Return a stand-in for `__cxa_thread_atexit`, which keeps a module whole while any thread owes it a destructor.

    A semaphore counts them. An ending thread lowers it with a function of the C library, since Python may be gone.
    """
    register, owed = _Register(address), _Semaphore()
    _initialize(owed, 0, 0)

    def stand_in(destructor: int, argument: int | None, _owner: int | None) -> int:
        if threading.get_ident() == threading.main_thread().ident:
            # The C library would call it after Python has ended, too late for a callback.
            image.add_destructor(_Destructor(destructor), argument)
            keep_forever(image)
            return 0
        _raise(owed)
        register(_LOWER, owed, _LOWER)  # the latest runs first, so this follows the destructor
        return int(register(destructor, argument, _LOWER))

    def is_owed() -> bool:
        count = ctypes.c_int()
        _read(owed, ctypes.byref(count))
        return count.value > 0 or bool(earlier and earlier())

    earlier, image.is_owed = image.is_owed, is_owed
    image.calls_python = True
    image.memory.kept.append(callback := _Register(stand_in))
    return ctypes.c_void_p.from_buffer(callback).value
