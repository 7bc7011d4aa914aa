"""The code that a C compiler adds from crt1.o, crtbegin.o and libc_nonshared.a. Ours is written in tools/startup."""

from objsmith.runtime.stored import has_stored_code, stored_archive
from objsmith.targets.model import Target

HANDLE = b"__dso_handle"
# These make sense only at the start of a program. Every other routine stands in for a function that glibc may lack.
_FOR_PROGRAMS = frozenset(
    {b"_start", b"__libc_csu_init", b"__libc_csu_fini", b"_init", b"_fini", b"__wrap__dl_relocate_static_pie"}
)


def routine_names(target: Target) -> frozenset[bytes]:
    """Return the names that we can define if the C library does not: `atexit`, `stat`, `__dso_handle` and so on."""
    return stored_archive("startup", target.name).names - _FOR_PROGRAMS if has_stored_code(target) else frozenset()


def routine_objects(target: Target, names: frozenset[bytes]) -> list[tuple[str, bytes]]:
    """Return a label and an object file for each routine among `names`, and for each that those need."""
    members = stored_archive("startup", target.name).members_for(names & routine_names(target))
    return [(f"<start-up code>({member.name})", member.data) for member in members]
