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
from objsmith.loader.resources import Claim, Resource, keep_forever, roots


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
    ending = _ending_before_python(images)
    in_use: set[object] = set()
    for image in reversed(images):
        module, claim = (reference() for reference in image.owner)
        # Once a module is closed, only a running call can have its claim.
        if image in in_use or (module._is_being_called() if module and not module.closed else claim):
            in_use.update(image.needs)
            for cancel in image.cancellations:
                cancel()
        elif image in ending and image.hold():
            keep_forever(image.memory)  # another thread may be running it through its address
            if module:
                module.close()
            image.clean_up()


def _ending_before_python(images: list[Image]) -> set[Resource]:
    """Return the images whose destructors could call Python, and those that use them."""
    native: set[Resource] = set()
    # A module may hand its way into Python to any module that it uses.
    exposed: set[Resource] = {image for image in images if _leads_to_python(image, native)}
    for image in reversed(images):
        if image in exposed:
            exposed.update(image.needs)
    ending: set[Resource] = set()
    for image in images:
        if (image.has_destructors and image in exposed) or not ending.isdisjoint(image.needs):
            ending.add(image)
    return ending


def _leads_to_python(image: Image, native: set[Resource]) -> bool:
    """Tell whether a module, or one that it uses, may call Python. `native` gathers those that are known not to."""
    pending, seen = [image], {image}
    for other in pending:
        if other.calls_python:
            image.calls_python = True
            return True
        needs = {need for need in other.needs if isinstance(need, Image)} - seen - native
        seen |= needs
        pending += needs
    native |= seen
    return False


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
