"""The code that a C compiler adds from crt1.o, crtbegin.o and libc_nonshared.a. Ours is written in tools/startup."""

from objsmith.runtime.stored import _FOR_PROGRAMS, stored_objects
from objsmith.targets.model import Target


def routine_objects(target: Target, names: frozenset[bytes]) -> list[tuple[str, bytes]]:
    """Return a label and an object file for each routine among `names`, such as `atexit`, and for those they need."""
    return stored_objects("startup", target, names - _FOR_PROGRAMS)
