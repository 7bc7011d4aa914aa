"""Start-up code, and the static part of glibc, for AArch64."""

from objsmith.targets.aarch64.linking import words
from objsmith.targets.model import Ref
from objsmith.targets.runtime import CALLEE, HANDLE, Routine, Runtime

_BTI_C, _RET, _B = 0xD503245F, 0xD65F03C0, 0x14000000


def _code(*instructions: int) -> str:
    return words(_BTI_C, *instructions).hex()


def _address(register: int) -> tuple[int, int]:
    """`adrp` and `add`."""
    return 0x90000000 | register, 0x91000000 | register << 5 | register


_START = Routine(
    _code(
        0xD280001D,  # mov x29, #0
        0xD280001E,  # mov x30, #0
        0xAA0003E5,  # mov x5, x0
        0xF94003E1,  # ldr x1, [sp]
        0x910023E2,  # add x2, sp, #8
        0x910003E6,  # mov x6, sp
        0x90000000,  # adrp x0, :got:main
        0xF9400000,  # ldr x0, [x0, :got_lo12:main]
        *_address(3),
        *_address(4),
        0x94000000,  # bl __libc_start_main
        0xD4200000,  # brk #0
    ),
    refs=(
        (0x1C, Ref.GOT, "main"),
        (0x24, Ref.ADDRESS, "__libc_csu_init"),
        (0x2C, Ref.ADDRESS, "__libc_csu_fini"),
        (0x34, Ref.CALL, "__libc_start_main"),
    ),
    unwind=((0, "undefined", ("x30",)),),
)

_RUN_CONSTRUCTORS = Routine(
    _code(
        0xA9BD7BF3,  # stp x19, x30, [sp, #-48]!
        0xA90107E0,  # stp x0, x1, [sp, #16]
        0xF90013E2,  # str x2, [sp, #32]
        *_address(19),
        *_address(9),  # 1:
        0xEB09027F,  # cmp x19, x9
        0x540000C2,  # b.hs 2f
        0xA94107E0,  # ldp x0, x1, [sp, #16]
        0xF94013E2,  # ldr x2, [sp, #32]
        0xF8408669,  # ldr x9, [x19], #8
        0xD63F0120,  # blr x9
        0x17FFFFF8,  # b 1b
        0xA8C37BF3,  # 2: ldp x19, x30, [sp], #48
        _RET,
    ),
    refs=((0x10, Ref.ADDRESS, "__init_array_start"), (0x18, Ref.ADDRESS, "__init_array_end")),
    unwind=(
        (8, "def_cfa_offset", (48,)),
        (8, "offset", ("x19", -48)),
        (8, "offset", ("x30", -40)),
        (0x40, "restore", ("x19",)),
        (0x40, "restore", ("x30",)),
        (0x40, "def_cfa_offset", (0,)),
    ),
)


def _jump(*before: int, refs: tuple[tuple[int, Ref, str], ...] = ()) -> Routine:
    return Routine(_code(*before, _B), (*refs, (4 + 4 * len(before), Ref.CALL, CALLEE)))


def _with_handle(register: int, *after: int) -> Routine:
    return _jump(*_address(register), *after, refs=((4, Ref.ADDRESS, HANDLE),))


RUNTIME = Runtime(
    musl_interpreter="/lib/ld-musl-aarch64.so.1",
    features=("bti", "pac"),
    start=_START,
    run_constructors=_RUN_CONSTRUCTORS,
    do_nothing=Routine(_code(_RET)),
    forward=_jump(),
    handle_first=_with_handle(0),
    handle_second=_with_handle(1),
    handle_third=_with_handle(2, 0xD2800001),  # mov x1, #0
    handle_fourth=_with_handle(3),
    # Each argument moves up; mov w0, #0
    stat_version_first=_jump(0xAA0303E4, 0xAA0203E3, 0xAA0103E2, 0xAA0003E1, 0x52800000),
)
