"""The destructors that running code registers with the C library: exit handlers, and those of C++ objects.

A module gets a stand-in, written in tools/loader, for each function that registers one. The functions here prepare
the module for a stand-in, and return the addresses that it imports.
"""

import atexit
import ctypes
import threading
from functools import partial

from objsmith.loader.callables import address_in
from objsmith.loader.image import Image
from objsmith.loader.linux import dl
from objsmith.loader.linux.constructors import LaterCall
from objsmith.loader.resources import keep_forever

_Register = ctypes.CFUNCTYPE(ctypes.c_int, dl.Pointer, dl.Pointer, dl.Pointer)
_OnMainThread = ctypes.CFUNCTYPE(ctypes.c_int, dl.Pointer, dl.Pointer)
_Destructor = ctypes.CFUNCTYPE(None, dl.Pointer)
_Semaphore = ctypes.c_uint64 * 8  # room for any sem_t
_initialize = dl.c_function("sem_init", ctypes.c_int, dl.Pointer, ctypes.c_int, ctypes.c_uint)
_read = dl.c_function("sem_getvalue", ctypes.c_int, dl.Pointer, dl.Pointer)
_main_thread = ctypes.c_uint64(threading.main_thread().ident or 0)
atexit.register(setattr, _main_thread, "value", 0)  # from then on it must not call Python either


def watch_exit_handlers(image: Image, register: int) -> dict[bytes, int | None]:
    """Make a module's exit handlers among the destructors that can be cancelled."""
    is_cancelled = ctypes.c_int()
    image.memory.kept.append(is_cancelled)
    image.cancellations += (partial(setattr, is_cancelled, "value", 1),)
    return _imports("malloc", "free", atexit=register, is_cancelled=ctypes.addressof(is_cancelled))


def watch_thread_exits(image: Image, register: int) -> dict[bytes, int | None]:
    """Keep a module whole while any thread owes it the destructor of a `thread_local` object."""
    owed = _Semaphore()
    _initialize(owed, 0, 0)

    def wait_for_threads(image: Image) -> bool:
        count = ctypes.c_int()
        _read(owed, ctypes.byref(count))
        if count.value:
            image.postpone()
        return bool(count.value)

    def on_main_thread(destructor: int, argument: int | None) -> int:
        # The C library calls it after Python has ended. If it may call Python, it is taken out and run before that.
        call = LaterCall(destructor, argument)
        image.add_destructor(_Destructor(destructor), argument)
        image.add_destructor(call.cancel)
        keep_forever(image)
        return int(_Register(register)(call.function, call.argument, dl.find(dl.PROCESS, b"sem_trywait")))

    image.reprieves += (wait_for_threads,)
    callback = _OnMainThread(on_main_thread)
    image.memory.kept += owed, callback, _main_thread
    return _imports(
        "pthread_self",
        "sem_post",
        "sem_trywait",
        thread_atexit=register,
        owed=ctypes.addressof(owed),
        main_thread=ctypes.addressof(_main_thread),
        on_main_thread=address_in(callback),
    )


def _imports(*from_libc: str, **others: int) -> dict[bytes, int | None]:
    addresses = {name: dl.find(dl.PROCESS, name.encode()) for name in from_libc} | others
    return {f"objsmith.{name}".encode(): address for name, address in addresses.items()}
