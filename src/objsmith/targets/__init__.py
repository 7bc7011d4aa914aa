"""Machine descriptions. Code outside this package never tests a machine number."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from objsmith.errors import Diagnostic, UsageError

if TYPE_CHECKING:
    from objsmith.targets.model import Target

_NAME_OF_MACHINE = {62: "x86_64", 183: "aarch64"}
NAMES = tuple(_NAME_OF_MACHINE.values())  # of the targets that have ELF objects
_WINDOWS, _COFF_MACHINE = "windows_x86_64", 0x8664
ALL_NAMES = (*NAMES, _WINDOWS)
_NAME_OF_ALIAS = {
    "amd64": "x86_64",
    "arm64": "aarch64",
    "windows_amd64": _WINDOWS,
    "win_amd64": _WINDOWS,
    "win64": _WINDOWS,
}


def by_name(name: str) -> "Target":
    """Return the built-in target with one of `ALL_NAMES`."""
    target: Target = getattr(import_module(f"{__name__}.{name}"), name.upper())
    return target


def by_machine(machine: int) -> "Target | None":
    """Return the built-in target for an `e_machine`, if there is one."""
    return by_name(_NAME_OF_MACHINE[machine]) if machine in _NAME_OF_MACHINE else None


def machine_name(machine: int) -> str:
    """Return what messages call the machine number in an object's header."""
    return _WINDOWS if machine == _COFF_MACHINE else _NAME_OF_MACHINE.get(machine, f"machine {machine}")


def target_named(name: "str | Target") -> "Target":
    """Return the target "x86_64" (or "amd64"), "aarch64" (or "arm64") or "windows_x86_64" (or "win64").

    Case does not matter, and "-" may stand for "_". A `Target` comes back as it is.
    """
    from objsmith.targets.model import Target

    if isinstance(name, Target):
        return name
    if isinstance(name, str):
        spelling = name.lower().replace("-", "_")
        if (usual := _NAME_OF_ALIAS.get(spelling, spelling)) in ALL_NAMES:
            return by_name(usual)
    raise UsageError(Diagnostic("", f"{name!r} is no target", f"choose {' or '.join(ALL_NAMES)}"))


def host_target() -> "Target":
    """Return the target for this machine's processor and operating system; raise `UsageError` if there is none."""
    import platform

    if sys.platform == "win32":
        import sysconfig

        # Ask what Python was built for: a 32-bit or emulated process is told the processor's name by `platform`.
        machine = sysconfig.get_platform()
    else:
        machine = platform.machine()
    try:
        return target_named(machine)
    except UsageError as error:
        what = f"there is no target for this machine, which is {machine or 'unknown'}"
        raise UsageError(error.diagnostics[0]._replace(what=what)) from None
