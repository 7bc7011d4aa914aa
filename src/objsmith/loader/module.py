"""`Module`: what `load` returns."""

import weakref
from collections.abc import Callable
from typing import Any, NoReturn, Self

from objsmith.binary import decode_name, encode_name
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, LoadError, UsageError
from objsmith.loader.at_exit import end_at_exit
from objsmith.loader.callables import callable_types, disable, is_running, make_callable
from objsmith.loader.image import Image
from objsmith.loader.resources import Claim, roots

_DATA_TYPES = (elf.STT_OBJECT, elf.STT_TLS, elf.STT_COMMON)

# Nobody can tell when a plain address is no longer in use, so only `close()` ends a module that gave one out.
_pinned: "set[Module]" = set()
_module_of_address: "dict[int, Module]" = {}
roots.extend((_pinned, _module_of_address))


class Module:
    """Code that `load` has put into this process.

    It is unloaded by `close()` or the end of a `with` block, or when nothing refers to it or to its callables.
    Unloading waits for running calls, and for the modules that took names from this one.
    """

    def __init__(self, claim: Claim[Image], *, is_pinned: bool = False) -> None:
        self._claim: Claim[Image] | None = claim
        self._label = claim.resource.label
        self._callables: set[weakref.ref[Any]] = set()
        self._addresses: set[int] | None = None
        self.path = claim.resource.path
        """The file that `perf=True` left for perf to read; otherwise None."""
        if claim.resource.has_destructors or claim.resource.uses_destructors:
            end_at_exit(self, claim)
        if is_pinned:
            _pinned.add(self)

    def __repr__(self) -> str:
        return f"<Module {self._label}{': closed' * self.closed}>"

    def __enter__(self) -> Self:
        claim_of(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and encode_name(name) in claim_of(self).resource.exports.row_of_name

    @property
    def closed(self) -> bool:
        """Whether `close()` was called."""
        return self._claim is None

    @property
    def names(self) -> list[str]:
        """The global names that the module defines and does not hide."""
        return sorted(map(decode_name, claim_of(self).resource.exports.row_of_name))

    def address(self, name: str) -> int:
        """Return the address of a function or variable; of a thread-local, this thread's.

        It is valid until `close()`: from now on the module stays loaded even if nothing refers to it.
        """
        address, symbol_type = self._find(name)
        claim = claim_of(self)
        if symbol_type == elf.STT_TLS:
            address = claim.resource.find_thread_local(encode_name(name)) or 0
        self._pin(address)
        return address

    def function(self, name: str, result: Any, *arguments: Any, python_api: bool = False) -> Callable[..., Any]:
        """Return a ctypes callable for a function with these ctypes types; a `result` of None is void.

        It keeps the module alive, and raises `LoadError` once the module is closed. If the result is a pointer, or the
        callable is given to `ctypes.cast`, the module stays until `close()`. Other threads run during a call, unless
        `python_api` says that the function uses CPython's API.
        """
        address, symbol_type = self._find(name)
        if not address or symbol_type in _DATA_TYPES:
            raise LoadError(Diagnostic(self._label, f"{name!r} is not a function", "use address() for data"))
        try:
            types = callable_types(python_api, result, *arguments)
        except TypeError as error:
            has_list = any(isinstance(kind, list | tuple) for kind in (result, *arguments))
            what = f"bad signature: {'it has a list in place of a type' if has_list else error}"
            hint = "give ctypes types one by one, the result's first: function(name, ctypes.c_int, ctypes.c_char_p)"
            raise UsageError(Diagnostic(f"function {name!r}", what, hint)) from None
        claim = self._claim or self._refuse()  # only now, or an error's traceback would keep the module from ending
        function = make_callable(self, claim, address, types)
        function.__name__ = name
        if function.returns_pointer:
            _pinned.add(self)  # it may point into the module
        self._callables.add(weakref.ref(function, self._callables.discard))
        if self._claim is None:  # another thread has closed it meanwhile
            disable([function], claim, self._refuse)
        return function  # type: ignore[no-any-return]

    def close(self) -> None:
        """Run the destructors and free the code, as soon as no call is running in it and no other module needs it."""
        claim, self._claim = self._claim, None
        if claim is None:
            return
        _pinned.discard(self)
        for address in list(self._addresses or ()):
            if _module_of_address.get(address) is self:
                _module_of_address.pop(address, None)
        if self._callables:
            disable(self._live_callables(), claim, self._refuse)

    def _pin(self, address: int) -> None:
        """Stay until `close()`, since an address in the module is now a plain number."""
        if self._claim:
            self._addresses = self._addresses or set()
            self._addresses.add(address)
            _pinned.add(self)
            _module_of_address[address] = self

    def _live_callables(self) -> list[Any]:
        return [*filter(None, map(weakref.ref.__call__, self._callables.copy()))]

    def _is_being_called(self) -> bool:
        return any(map(is_running, self._live_callables()))

    def _refuse(self, *_: object) -> NoReturn:
        raise LoadError(Diagnostic(self._label, "the module is closed", "use it before close(), or load it again"))

    def _find(self, name: str) -> tuple[int, int]:
        if isinstance(name, str) and (found := claim_of(self).resource.exports.find(encode_name(name))):
            return found
        from difflib import get_close_matches

        similar = get_close_matches(str(name), self.names, 1)
        hint = f"did you mean {similar[0]!r}?" if similar else "only global names that are not hidden can be looked up"
        raise LoadError(Diagnostic(self._label, f"the module does not define {name!r}", hint))


def claim_of(module: Module) -> Claim[Image]:
    """Return an open module's claim on its image, which stays whole for as long as the caller has it."""
    return module._claim or module._refuse()


def module_at(address: int) -> Claim[Image] | None:
    """Return the claim of the open module whose `address()` gave this number, if there is one."""
    module = _module_of_address.get(address)
    return module._claim if module else None
