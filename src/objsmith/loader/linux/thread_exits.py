"""The destructors of C++ `thread_local` objects, which a thread owes until it ends.

A module gets a stand-in for `__cxa_thread_atexit`, which counts them in a semaphore. It is native code, since a thread
may be unable to get the interpreter's lock, and may end after Python has:

    if (pthread_self() == *main_thread) return on_main_thread(destructor, object);
    sem_post(owed);
    register(sem_trywait, owed, sem_trywait);  // the latest runs first, so this follows the destructor
    return register(destructor, object, sem_trywait);  // the last argument says whose it is: the C library's
"""

import atexit
import ctypes
import threading
from functools import cache

from objsmith.binary import decode_name
from objsmith.loader.image import Image
from objsmith.loader.linux import dl
from objsmith.loader.linux.constructors import LaterCall
from objsmith.loader.machines import host_machine
from objsmith.loader.resources import keep_forever
from objsmith.targets.references import Ref
from objsmith.writer.code import Code
from objsmith.writer.objects import ObjectWriter

_Register = ctypes.CFUNCTYPE(ctypes.c_int, dl.Pointer, dl.Pointer, dl.Pointer)
_OnMainThread = ctypes.CFUNCTYPE(ctypes.c_int, dl.Pointer, dl.Pointer)
_Destructor = ctypes.CFUNCTYPE(None, dl.Pointer)
_Semaphore = ctypes.c_uint64 * 8  # room for any sem_t
_initialize = dl.c_function("sem_init", ctypes.c_int, dl.Pointer, ctypes.c_int, ctypes.c_uint)
_read = dl.c_function("sem_getvalue", ctypes.c_int, dl.Pointer, dl.Pointer)
_PREFIX = "objsmith."  # of the stand-in's imports, so that no name of the module's can replace them
_main_thread = ctypes.c_uint64(threading.main_thread().ident or 0)
atexit.register(setattr, _main_thread, "value", 0)  # from then on it must not call Python either

# `first`, `second` and `third` load an argument from the GOT.
_CODE_OF_ARCHITECTURE = {
    "x86_64": {
        "save": "57 56 50",  # push %rdi; push %rsi; push %rax
        "restore": "58 5e 5f",
        "first": "488b3d00000000",
        "second": "488b3500000000",
        "third": "488b1500000000",
        "compare": "483b06",  # cmp (%rsi), %rax
        "if equal": "0f8400000000",
        "call": "e800000000",
        "jump": "e900000000",
    },
    "aarch64": {
        "save": "fd7bbea9 e00701a9",  # stp x29, x30, [sp, #-32]!; stp x0, x1, [sp, #16]
        "restore": "e00741a9 fd7bc2a8",
        "first": "00000090 000040f9",
        "second": "01000090 210040f9",
        "third": "02000090 420040f9",
        "compare": "210040f9 1f0001eb",  # ldr x1, [x1]; cmp x0, x1
        "if equal": "00000054",
        "call": "00000094",
        "jump": "00000014",
    },
}


@cache
def stand_in(name: bytes) -> bytes:
    """Return an object that defines the stand-in under a name."""
    target = host_machine().target
    obj, code, words = ObjectWriter(target), Code(target), _CODE_OF_ARCHITECTURE[target.architecture]

    def call(how: str, function: str, **arguments: str) -> None:
        for position, symbol in arguments.items():
            code.emit(words[position], Ref.GOT, _PREFIX + symbol)
        code.emit(words[how], Ref.CALL, _PREFIX + function)

    code.emit(words["save"])
    call("call", "pthread_self")
    code.emit(words["second"], Ref.GOT, _PREFIX + "main_thread").emit(words["compare"]).jump(words["if equal"], "main")
    call("call", "sem_post", first="owed")
    call("call", "register", first="sem_trywait", second="owed", third="sem_trywait")
    code.emit(words["restore"])
    call("jump", "register", third="sem_trywait")
    code.label("main")
    code.emit(words["restore"])
    call("jump", "on_main_thread")
    obj.function(decode_name(name), code, visibility="hidden")
    return obj.to_bytes()


def watch_thread_exits(image: Image, register: int) -> dict[bytes, int | None]:
    """Keep a module whole while any thread owes it a destructor. Return the addresses that the stand-in imports."""
    owed = _Semaphore()
    _initialize(owed, 0, 0)
    libc = {name: dl.find(dl.PROCESS, name.encode()) for name in ("pthread_self", "sem_post", "sem_trywait")}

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
        return int(_Register(register)(call.function, call.argument, libc["sem_trywait"]))

    image.reprieves += (wait_for_threads,)
    callback = _OnMainThread(on_main_thread)
    image.memory.kept += owed, callback, _main_thread
    addresses = {
        **libc,
        "register": register,
        "owed": ctypes.addressof(owed),
        "main_thread": ctypes.addressof(_main_thread),
        "on_main_thread": dl.Pointer.from_address(ctypes.addressof(callback)).value,
    }
    return {(_PREFIX + name).encode(): address for name, address in addresses.items()}
