"""`Module`: loaded code, and callables that cannot outlive it."""

import atexit
import ctypes
import weakref
from collections.abc import Callable
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, Self, cast

from objsmith.binary import decode_name, encode_name
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, LoadError, UsageError

if TYPE_CHECKING:
    from objsmith.loader.image import Image

_DATA_TYPES = (elf.STT_OBJECT, elf.STT_TLS, elf.STT_COMMON)


class Module:
    """What `load` returns. It is unloaded by `close()`, by the end of a `with` block, or when it is collected."""

    def __init__(self, image: "Image") -> None:
        self._image: Image | None = image
        self._label = image.label
        self.path = image.path
        """The file that `perf=True` left for perf to read; otherwise None."""
        if image.calls_python:
            _closed_at_exit().add(self)

    def __repr__(self) -> str:
        return f"<Module {self._label}{': closed' * self.closed}>"

    def __enter__(self) -> Self:
        image_of(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and encode_name(name) in image_of(self).type_of_name

    @property
    def closed(self) -> bool:
        """Whether `close()` was called."""
        return self._image is None

    @property
    def names(self) -> list[str]:
        """The global names that the module defines and does not hide."""
        return sorted(map(decode_name, image_of(self).type_of_name))

    def address(self, name: str) -> int:
        """Return the address of a function or variable; of a thread-local, this thread's.

        It is valid while the module is open, and does not keep the module alive.
        """
        image = image_of(self)
        if name not in self:
            raise LoadError(Diagnostic(self._label, f"the module does not define {name!r}", self._guess(name)))
        return image.find(encode_name(name)) or 0  # an absolute symbol may be 0

    def function(self, name: str, result: Any, *arguments: Any, python_api: bool = False) -> Callable[..., Any]:
        """Return a ctypes callable for a function with these ctypes types; a `result` of None is void.

        It keeps the module alive, and raises `LoadError` once the module is closed. Other threads
        run during a call, unless `python_api` says that the function uses CPython's API.
        """
        address = self.address(name)
        if not address or image_of(self).type_of_name[encode_name(name)] in _DATA_TYPES:
            raise LoadError(Diagnostic(self._label, f"{name!r} is not a function", "use address() for data"))
        try:
            function = _callable_type(python_api, result, *arguments)(address)
        except TypeError as error:
            hint = "give ctypes types, such as ctypes.c_int"
            raise UsageError(Diagnostic(f"function {name!r}", f"bad signature: {error}", hint)) from None
        function.module, function.__name__ = self, name
        return cast("Callable[..., Any]", function)

    def close(self) -> None:
        """Run the destructors and unmap the code, as soon as no call is running in it and no other module needs it."""
        self._image = None

    def _guess(self, name: object) -> str:
        from difflib import get_close_matches

        similar = get_close_matches(str(name), self.names, 1)
        return f"did you mean {similar[0]!r}?" if similar else "only global names that are not hidden can be looked up"


def image_of(module: Module) -> "Image":
    """Return a module's image, which stays mapped for as long as the caller holds it."""
    if (image := module._image) is None:
        raise LoadError(Diagnostic(module._label, "the module is closed", "use it before close(), or load it again"))
    return image


@lru_cache(maxsize=1024)
def _callable_type(python_api: bool, result: Any, *arguments: Any) -> Any:
    if result is not None and not hasattr(result, "from_param"):
        raise TypeError(f"the result {result!r} is no ctypes type")  # ctypes would call it on a C int
    prototype: Any = (ctypes.PYFUNCTYPE if python_api else ctypes.CFUNCTYPE)(result, *arguments)
    call = prototype.__call__

    class Function(prototype):  # type: ignore[misc]
        _flags_, _restype_, _argtypes_ = prototype._flags_, result, arguments
        module: Module | None = None  # stays None in a pointer that ctypes makes of this type

        def __call__(self, *values: Any) -> Any:
            # While this frame holds the image, a close() by a callback or another thread cannot unmap the code.
            _image = self.module and (self.module._image or image_of(self.module))
            try:
                return call(self, *values)
            finally:
                del _image  # a traceback would keep it

    return Function


@cache
def _closed_at_exit() -> "weakref.WeakSet[Module]":
    """The modules whose destructors could call Python, and so must run before the interpreter ends."""
    modules: weakref.WeakSet[Module] = weakref.WeakSet()

    @atexit.register
    def close_all() -> None:
        for module in list(modules):
            module.close()

    return modules
