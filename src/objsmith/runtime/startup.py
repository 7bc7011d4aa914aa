"""The code that a C compiler adds from crt1.o, crtbegin.o and libc_nonshared.a. Ours is written in tools/startup."""

from objsmith.runtime.stored import labelled, stored_archive
from objsmith.targets.model import Target

# These make sense only at the start of a program. Every other routine stands in for one that glibc may lack.
_FOR_PROGRAMS = frozenset(
    {b"_start", b"__libc_csu_init", b"__libc_csu_fini", b"_init", b"_fini", b"__wrap__dl_relocate_static_pie"}
)


def routine_objects(target: Target, names: frozenset[bytes]) -> list[tuple[str, bytes]]:
    """Return a label and an object file for each routine among `names`, such as `atexit`, and for those they need."""
    members = stored_archive("startup", target.name).members_for(names - _FOR_PROGRAMS)
    return labelled("startup", members)
