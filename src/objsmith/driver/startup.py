"""The code that a C compiler would add from crt1.o, crtbegin.o and libc_nonshared.a.

It is one archive, a routine a member, that follows the C library. A link takes only what it
uses and what neither the inputs nor that library define.
"""

from collections.abc import Iterable, Sequence
from functools import cache

from objsmith.binary import encode_name
from objsmith.dwarf import cfi
from objsmith.elf import constants as elf
from objsmith.elf.archive import Member, encode_archive
from objsmith.linker.model.options import Input
from objsmith.targets.model import Target
from objsmith.targets.runtime import CALLEE, HANDLE, Routine, Runtime
from objsmith.writer.objects import ObjectWriter

_TINY = 1 << 16

# glibc before 2.34 leaves constructors to __libc_csu_init; later ones call it in place of their own loop.
START = ("_start", "__libc_csu_init", "__libc_csu_fini")
# A static program has these in place of any that libc.a offers.
STATIC_START = ("_init", "_fini", "_dl_relocate_static_pie")
# glibc's shared library leaves these out, mostly because they must say which module calls them.
STATIC_PART = ("atexit", "at_quick_exit", "pthread_atfork", "__pthread_atfork", "__stack_chk_fail_local")
# Before 2.33 it also left out these.
STAT_FAMILY = {
    "stat": "__xstat",
    "fstat": "__fxstat",
    "lstat": "__lxstat",
    "fstatat": "__fxstatat",
    "stat64": "__xstat64",
    "fstat64": "__fxstat64",
    "lstat64": "__lxstat64",
    "fstatat64": "__fxstatat64",
}


def may_mention(inputs: Sequence[Input], names: Iterable[str]) -> bool:
    """Tell whether `inputs` could refer to one of `names`. Reading an idle archive would slow a tiny link."""
    contents = [item.data for item in inputs if item.data and item.data.startswith(elf.MAGIC)]
    if len(contents) < len(inputs) or sum(map(len, contents)) > _TINY:
        return True
    text = b"".join(contents)
    return any(encode_name(name) in text for name in names)


@cache
def startup_archive(target: Target, names: tuple[str, ...], label: str = "<start-up code>") -> Input:
    """Return an archive that defines `names`."""
    return Input(label, data=encode_archive([_member(target, name) for name in names]))


@cache
def _member(target: Target, name: str) -> Member:
    runtime = target.runtime
    assert runtime
    obj = ObjectWriter(target, features=runtime.features)
    if name == HANDLE:
        # A library's exit handlers and C++ destructors must run before it is unmapped.
        obj.zeros(HANDLE, 8, visibility="hidden")
        _add(obj, "__finalize_library", runtime.handle_first, "__cxa_finalize")
        obj.destructor("__finalize_library", priority=0)
    else:
        _add(obj, name, *_routines(runtime)[name])
    return Member(f"{name}.o", obj.to_bytes(), [encode_name(name)])


def _routines(runtime: Runtime) -> dict[str, tuple[Routine, str]]:
    """Return each name's code, and the function that it passes its work on to."""
    return {
        "_start": (runtime.start, ""),
        "__libc_csu_init": (runtime.run_constructors, ""),
        **dict.fromkeys(("__libc_csu_fini", *STATIC_START), (runtime.do_nothing, "")),
        "atexit": (runtime.handle_third, "__cxa_atexit"),
        "at_quick_exit": (runtime.handle_second, "__cxa_at_quick_exit"),
        **dict.fromkeys(("pthread_atfork", "__pthread_atfork"), (runtime.handle_fourth, "__register_atfork")),
        "__stack_chk_fail_local": (runtime.forward, "__stack_chk_fail"),
        **{name: (runtime.stat_version_first, callee) for name, callee in STAT_FAMILY.items()},
    }


def _add(obj: ObjectWriter, name: str, routine: Routine, callee: str) -> None:
    obj.function(
        name,
        bytes.fromhex(routine.code),
        refs=[(offset, kind, callee if symbol == CALLEE else symbol) for offset, kind, symbol in routine.refs],
        unwind=[(offset, getattr(cfi, operation)(*arguments)) for offset, operation, arguments in routine.unwind],
        visibility="default" if name == "_start" else "hidden",
    )
