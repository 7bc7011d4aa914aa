"""What happens to the modules that are still there when Python ends.

Those whose destructors may call Python end at the last moment when they can. The others are left to the C library's
exit, so that `__del__` methods can still use them. None ends under a daemon thread that is in one of its calls.
"""

import atexit
import sys
import weakref
from itertools import count
from types import ModuleType
from typing import Protocol

from objsmith.loader.image import Image, with_destructors
from objsmith.loader.resources import Claim, keep_forever, roots


class _Module(Protocol):
    @property
    def closed(self) -> bool: ...
    def close(self) -> None: ...
    def _is_being_called(self) -> bool: ...


_serial_numbers = count(1)


def end_at_exit(module: _Module, claim: Claim[Image]) -> None:
    """Note a module that has destructors, or uses one that has."""
    image = claim.resource
    image.owner, image.serial_number = (weakref.ref(module), weakref.ref(claim)), next(_serial_numbers)
    with_destructors[image.serial_number] = image


def _end_modules() -> None:
    images = [image for _, image in sorted(with_destructors.items())]
    ending: set[object] = set()
    for image in images:
        if (image.has_destructors and image.calls_python) or not ending.isdisjoint(image.needs):
            ending.add(image)
    in_use: set[object] = set()
    for image in reversed(images):
        module, claim = (reference() for reference in image.owner)
        # Once a module is closed, only a running call can have its claim.
        if image in in_use or (module._is_being_called() if module and not module.closed else claim):
            in_use.update(image.needs)
            image.cancel_destructors()
        elif image in ending and image.hold():
            keep_forever(image.memory)  # another thread may be running it through its address
            if module:
                module.close()
            image.clean_up()


def _hand_over_roots() -> None:
    """Have what we keep alive go with Python's modules, or a callback would keep its globals from being finalized."""
    keeper = sys.modules[f"{__name__}.kept"] = ModuleType("kept")
    vars(keeper)["roots"] = [root.copy() for root in roots]
    for root in roots:
        root.clear()


class _AfterExitHandlers:
    """`atexit` frees its handlers once it has called them all, so any of them can still use any module."""

    is_exiting = False  # multiprocessing also frees the handlers in a child, without calling them

    def __call__(self) -> None:
        self.is_exiting = True

    def __del__(self) -> None:
        if self.is_exiting:
            _end_modules()
            _hand_over_roots()


atexit.register(_AfterExitHandlers())
