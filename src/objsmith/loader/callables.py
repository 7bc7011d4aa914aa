"""ctypes callables that keep their code alive, and stop working when their module is closed.

No Python code runs during a call. A callable passes the call on to a second, plain function pointer, its `_target`,
which has a claim on the module. Closing replaces the target, so the claim ends as soon as no call is using it.
"""

import ctypes
import gc
import sys
import weakref
from collections.abc import Callable
from functools import lru_cache
from itertools import compress
from operator import attrgetter
from typing import Any

from objsmith.loader.image import Image
from objsmith.loader.resources import Claim

FunctionPointer: Any = ctypes._CFuncPtr  # type: ignore[attr-defined]
POINTERS: Any = (ctypes.c_void_p, ctypes._Pointer, FunctionPointer)
_UNSHARED = 2  # references to a callable's attribute: its own, and getrefcount's
_UNOWNED = 2  # references to a callable: a list's, and getrefcount's


class _Storage(ctypes.c_void_p):
    """The bytes of a callable. A structure, array or cast that is given the callable keeps this object alive."""

    holds: list[object]


class _CastNotice(weakref.ref[Any]):
    """Notices `ctypes.cast` of a callable, whose result gives the address as a plain number.

    `cast` keeps its source alive by storing it in the source's own `_objects`, under its `id`. That displaces this.
    """

    __slots__ = ()

    def __del__(self) -> None:
        if (function := self()) is not None:
            function.module._pin(address_in(function))


class _WatchedPointer:
    """Takes the place of `c_void_p` among a function's argument types, to notice a callback that is passed as one."""

    def __init__(self, image: Image) -> None:
        self._image = image

    def from_param(self, value: Any) -> Any:
        if type(value) is not int and _may_be_callback(value):
            self._image.calls_python = True
        return ctypes.c_void_p.from_param(value)


def make_callable(owner: object, claim: Claim[Image], address: int, types: tuple[Any, Any, bool]) -> Any:
    """Return a callable for a function of `owner`, a module. `types` is what `callable_types` returned."""
    image = claim.resource
    callable_type, target_type, passes_python = types
    image.calls_python |= passes_python
    image.memory.hold()
    storage = _Storage(address)
    storage.holds = holds = [owner, Claim(image.memory)]
    function, target = callable_type.from_buffer(storage), target_type(address)
    target.claim = claim
    # Only destructors need to know, so other modules' calls are not slowed.
    if image.serial_number and not image.calls_python and ctypes.c_void_p in (kinds := target.argtypes):
        target.argtypes = [_WatchedPointer(image) if kind is ctypes.c_void_p else kind for kind in kinds]
    function.module, function._target, function._holds = owner, target, holds
    function._objects[id(function)] = _CastNotice(function)
    return function


def address_in(pointer: Any) -> int:
    """Return what a ctypes pointer holds. `ctypes.cast` would tie it into a cycle, until the garbage collector ran."""
    return ctypes.c_void_p.from_address(ctypes.addressof(pointer)).value or 0


def disable(functions: list[Any], claim: Claim[Image], refuse: Callable[..., Any]) -> None:
    """Make the callables of a module that is being closed call `refuse`."""
    if claim.resource.has_destructors:
        for function in _in_native_hands(functions):
            claim.resource.hold()  # the destructors wait for as long as the callable exists
            function._holds.append(Claim(claim.resource))
    for function in functions:
        function._target = refuse


def is_running(function: Any) -> bool:
    """Tell whether some thread is in a call of a callable."""
    return sys.getrefcount(function._target) > _UNSHARED


def _in_native_hands(functions: list[Any]) -> list[Any]:
    """Return the callables that native code may be calling through their addresses.

    ctypes does not report that, but it shows: a structure, array or cast shares a callable's `_objects`, and the
    arguments of a running call are in a tuple. Finding that means searching the whole heap, so it is done only for a
    callable with as many references as a call makes: the tuple's, ctypes' own and the caller's.
    """
    # A thread's target is called with the very tuple that the `Thread` holds.
    has_threads = len(sys._current_frames()) > 1
    fewest = _UNOWNED + (2 if has_threads else 3)
    suspects = [*compress(functions, [count >= fewest for count in map(sys.getrefcount, functions)])]
    stored = [function for function in functions if sys.getrefcount(function._objects) > _UNSHARED]
    tuples = [holder for holder in _holders(suspects) if type(holder) is tuple]
    if tuples and not has_threads:
        held = {id(item) for holder in _holders(tuples) for item in gc.get_referents(holder)}
        tuples = [holder for holder in tuples if id(holder) not in held]
    wanted = set(map(id, suspects))
    return stored + [item for holder in tuples for item in holder if id(item) in wanted]


def _holders(items: list[Any]) -> list[Any]:
    """Return the containers of some items, apart from their list and the arguments of this search."""
    found = gc.get_referrers(items, *items) if items else []
    return [holder for holder in found if holder is not items and not (type(holder) is tuple and holder[0] is items)]


def _on_target(name: str) -> property:
    """Return an attribute, such as `errcheck`, that ctypes reads from the pointer that makes the call."""
    inherited = getattr(FunctionPointer, name)

    def set_both(function: Any, value: object) -> None:
        inherited.__set__(function, value)
        if isinstance(function._target, FunctionPointer):
            inherited.__set__(function._target, value)

    return property(inherited.__get__, set_both)


@lru_cache(maxsize=1024)
def callable_types(python_api: bool, result: Any, *arguments: Any) -> tuple[Any, Any, bool]:
    """Return the types of a callable and of its target, and whether calls can hand over a way into Python."""
    if result is not None and not hasattr(result, "from_param"):
        raise TypeError(f"the result {result!r} is no ctypes type")  # ctypes would call it on a C int
    prototype: Any = (ctypes.PYFUNCTYPE if python_api else ctypes.CFUNCTYPE)(result, *arguments)

    class Function(prototype):  # type: ignore[misc]
        _flags_, _restype_, _argtypes_ = prototype._flags_, result, arguments
        __call__ = property(attrgetter("_target"))
        __hash__ = object.__hash__
        argtypes, restype, errcheck = map(_on_target, ("argtypes", "restype", "errcheck"))
        returns_pointer = isinstance(result, type) and issubclass(result, POINTERS)
        # These serve a pointer that ctypes itself makes of this type, as for a structure's field.
        _target, module = prototype.__call__, None

    return Function, prototype, python_api or any(map(_can_hold_callback, arguments))


@lru_cache(maxsize=1024)
def _can_hold_callback(kind: Any) -> bool:
    """Tell whether a ctypes type is a function pointer or a Python object, or has a field or target that is one."""
    pending = [kind]
    for kind in pending:
        if isinstance(kind, type):
            if issubclass(kind, (FunctionPointer, ctypes.py_object)):
                return True
            inner = [getattr(kind, "_type_", None), *(field[1] for field in getattr(kind, "_fields_", ()))]
            pending += [one for one in inner if one not in pending]
    return False


def _may_be_callback(value: Any) -> bool:
    value = getattr(value, "_obj", value)  # from `byref`
    if type(value) is ctypes.c_void_p:  # from `cast`
        return any(map(_may_be_callback, filter(callable, (value._objects or {}).values())))
    kind: Any = type(value)
    return _can_hold_callback(kind) and not getattr(value, "module", None)
