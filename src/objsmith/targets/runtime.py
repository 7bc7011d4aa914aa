"""What `link()` must know of a machine to stand in for a C compiler's start files."""

from typing import TYPE_CHECKING

from objsmith.frozen import Frozen

if TYPE_CHECKING:
    from objsmith.targets.model import Ref

CALLEE = "<callee>"  # stands for the function that a routine passes its work on to
HANDLE = "__dso_handle"


class Routine(Frozen):
    """One function, in `ObjectWriter`'s terms."""

    code: str  # hexadecimal
    refs: "tuple[tuple[int, Ref, str], ...]" = ()
    unwind: tuple[tuple[int, str, tuple[str | int, ...]], ...] = ()  # offset, a name in `cfi`, its arguments


class Runtime(Frozen):
    """The part of a target that only programs and libraries with a C library need."""

    musl_interpreter: str
    features: tuple[str, ...]  # the hardware protections that all the routines are ready for
    # Calls __libc_start_main(main, argc, argv, __libc_csu_init, __libc_csu_fini, the loader's hook, the stack).
    start: Routine
    run_constructors: Routine  # calls each entry of .init_array with its own three arguments
    do_nothing: Routine
    # The rest jump to CALLEE, with these arguments:
    forward: Routine  # their own
    handle_first: Routine  # HANDLE
    handle_second: Routine  # a, HANDLE
    handle_third: Routine  # a, 0, HANDLE
    handle_fourth: Routine  # a, b, c, HANDLE
    stat_version_first: Routine  # the version of `struct stat`, a, b, c, d
