"""The compiler helpers: functions such as `__divti3`, which compilers call on their own.

A C compiler takes them from libgcc or compiler-rt. Ours are written in tools/helpers.
"""

from collections.abc import Iterable

from objsmith.runtime.stored import has_stored_code, labelled, stored_archive
from objsmith.targets.model import Target


def helper_names(target: Target) -> frozenset[bytes]:
    """Return the names of a target's helpers."""
    return stored_archive("helpers", target.name).names if has_stored_code(target) else frozenset()


def helper_objects(target: Target, names: Iterable[bytes]) -> list[tuple[str, bytes]]:
    """Return a label and an object file for each helper among `names`, and for each that those need."""
    members = stored_archive("helpers", target.name).members_for(names) if has_stored_code(target) else []
    return labelled("helpers", members)
