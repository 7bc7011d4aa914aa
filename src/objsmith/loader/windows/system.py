"""The calls of kernel32.dll and ntdll.dll that loading needs."""

import ctypes
from typing import Any

_ctypes: Any = ctypes  # a type checker on another system knows none of its Windows names
_Pointer, _Size, _Word = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint32


def _function(dll: str, name: str, result: Any, *arguments: Any, may_wait: bool = False) -> Any:
    """Return a function. One that may wait for the system loader's lock gives up the interpreter's."""
    function = getattr((ctypes.CDLL if may_wait else ctypes.PyDLL)(dll, use_last_error=True), name)
    function.restype, function.argtypes = result, arguments
    return function


allocate = _function("kernel32", "VirtualAlloc", _Pointer, _Pointer, _Size, _Word, _Word)
free = _function("kernel32", "VirtualFree", _Word, _Pointer, _Size, _Word)
protect = _function("kernel32", "VirtualProtect", _Word, _Pointer, _Size, _Word, _Pointer)
query = _function("kernel32", "VirtualQuery", _Size, _Pointer, _Pointer, _Size)
load_library = _function("kernel32", "LoadLibraryExW", _Pointer, ctypes.c_wchar_p, _Pointer, _Word, may_wait=True)
free_library = _function("kernel32", "FreeLibrary", _Word, _Pointer, may_wait=True)
find = _function("kernel32", "GetProcAddress", _Pointer, _Pointer, _Pointer, may_wait=True)
add_table = _function("ntdll", "RtlAddGrowableFunctionTable", _Word, _Pointer, _Pointer, _Word, _Word, _Size, _Size)
grow_table = _function("ntdll", "RtlGrowFunctionTable", None, _Pointer, _Word)
delete_table = _function("ntdll", "RtlDeleteGrowableFunctionTable", None, _Pointer)


def last_error() -> str:
    """Return the system's words for why the last of these calls failed."""
    return str(_ctypes.FormatError(_ctypes.get_last_error())).strip()
