"""Machine descriptions. Code outside this package never tests a machine number."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from objsmith.targets.model import Target

_NAME_OF_MACHINE = {62: "x86_64", 183: "aarch64"}
NAMES = tuple(_NAME_OF_MACHINE.values())


def by_name(name: str) -> "Target":
    """Return the built-in target with one of `NAMES`."""
    target: Target = getattr(import_module(f"{__name__}.{name}"), name.upper())
    return target


def by_machine(machine: int) -> "Target | None":
    """Return the built-in target for an `e_machine`, if there is one."""
    return by_name(_NAME_OF_MACHINE[machine]) if machine in _NAME_OF_MACHINE else None
