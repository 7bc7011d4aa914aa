"""Notice when a module gives the system a pointer into itself, as by starting a thread or setting a signal handler.

Nothing tells when the system has finished with such a pointer, so that module's memory is never freed. Many modules
import these functions and never call them, so calls go through a few instructions that set a flag. A module that
takes the address of one gets the true address, and is assumed to have called it.
"""

import ctypes
import struct
from collections.abc import Iterable, Mapping

from objsmith.loader.arena import Arena
from objsmith.loader.image import Image
from objsmith.loader.machines import CALLEE, host_machine
from objsmith.loader.resources import Resource, keep_forever

_pack = struct.Struct("<Q").pack
# In x86-64 code the type of a relocation does not always say that it is a branch's, but the opcode before it does.
_CALLS_AND_JUMPS = (b"\xe8", b"\xe9", b"\xff\x15", b"\xff\x25")
# The functions that keep such a pointer, under Linux, under Windows and in CPython.
KEEP_POINTERS = frozenset(
    b"""
    pthread_create thrd_create clone pthread_key_create __pthread_key_create tss_create timer_create on_exit
    signal sigaction sigset bsd_signal sysv_signal __sysv_signal sigaltstack
    pthread_atfork __pthread_atfork at_quick_exit _crt_at_quick_exit
    putenv setbuf setvbuf setbuffer fopencookie openlog _ZSt13set_terminatePFvvE _ZSt15set_new_handlerPFvvE
    _ZNSt6thread15_M_start_threadESt10unique_ptrINS_6_StateESt14default_deleteIS1_EEPFvvE
    CreateThread _beginthread _beginthreadex QueueUserWorkItem TrySubmitThreadpoolCallback CreateThreadpoolWork
    CreateThreadpoolTimer CreateTimerQueueTimer RegisterWaitForSingleObject FlsAlloc SetConsoleCtrlHandler
    AddVectoredExceptionHandler SetUnhandledExceptionFilter
    PyCFunction_New PyCFunction_NewEx PyCMethod_New PyCapsule_New PyModule_Create2 PyModuleDef_Init PyType_Ready
    PyModule_AddFunctions PyType_FromSpec PyType_FromSpecWithBases PyType_FromModuleAndSpec PyType_FromMetaclass
    Py_AtExit Py_AddPendingCall PyThread_start_new_thread
    """.split()
)


def are_calls(uses: Iterable[tuple[int, int, int]], code: Mapping[int, bytes | memoryview]) -> bool:
    """Tell whether relocations are all calls, given the section, offset and type of each, and the sections of code."""
    machine = host_machine()
    opcodes = _CALLS_AND_JUMPS if machine.target.architecture == "x86_64" else ()
    return all(
        machine.value_of_type.take(kind, mode="clip") == CALLEE
        or bytes(code.get(section, b"")[max(offset - 2, 0) : offset]).endswith(opcodes)
        for section, offset, kind in uses
    )


def behind_tripwire(image: Image, address: int, arena_type: type[Arena]) -> int:
    """Return the address of code that jumps to a function, and after which the image's memory is kept forever."""
    machine, was_called = host_machine(), ctypes.c_uint64()
    before, after = machine.set_flag
    code = b"".join([before, _pack(ctypes.addressof(was_called)), after, machine.jump, _pack(address)])
    start = arena_type.place_code(image.memory, code)
    image.memory.kept.append(was_called)
    image.cleanups.append((_keep_if, was_called, image.memory))  # it runs after the destructors, which may call it too
    return start


def _keep_if(was_called: ctypes.c_uint64, memory: Resource) -> None:
    if was_called:
        keep_forever(memory)
