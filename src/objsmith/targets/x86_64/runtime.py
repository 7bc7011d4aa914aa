"""Start-up code, and the static part of glibc, for x86-64."""

from objsmith.targets.model import Ref
from objsmith.targets.runtime import CALLEE, HANDLE, Routine, Runtime

_ENDBR64 = "f30f1efa"

_START = Routine(
    f"{_ENDBR64}"
    "31ed"  # xor %ebp, %ebp
    "4989d1"  # mov %rdx, %r9
    "5e"  # pop %rsi
    "4889e2"  # mov %rsp, %rdx
    "4883e4f0"  # and $-16, %rsp
    "50 54"  # push %rax; push %rsp
    "4c8d0500000000"  # lea __libc_csu_fini(%rip), %r8
    "488d0d00000000"  # lea __libc_csu_init(%rip), %rcx
    "488b3d00000000"  # mov main@GOTPCREL(%rip), %rdi
    "e800000000"  # call __libc_start_main
    "f4",  # hlt
    refs=(
        (0x16, Ref.ADDRESS, "__libc_csu_fini"),
        (0x1D, Ref.ADDRESS, "__libc_csu_init"),
        (0x24, Ref.GOT, "main"),
        (0x29, Ref.CALL, "__libc_start_main"),
    ),
    unwind=((0, "undefined", ("rip",)),),
)

_RUN_CONSTRUCTORS = Routine(
    f"{_ENDBR64}"
    "53 57 56 52 50"  # push %rbx, the three arguments, and padding
    "488d1d00000000"  # lea __init_array_start(%rip), %rbx
    "488d0500000000"  # 1: lea __init_array_end(%rip), %rax
    "4839c3 7316"  # cmp %rax, %rbx; jae 2f
    "8b7c2418 488b742410 488b542408"  # load the arguments
    "ff13"  # call *(%rbx)
    "4883c308 ebde"  # add $8, %rbx; jmp 1b
    "4883c420 5b c3",  # 2: add $32, %rsp; pop %rbx; ret
    refs=((0x0C, Ref.ADDRESS, "__init_array_start"), (0x13, Ref.ADDRESS, "__init_array_end")),
    unwind=(
        (5, "def_cfa_offset", (16,)),
        (5, "offset", ("rbx", -16)),
        *((offset, "adjust_cfa_offset", (8,)) for offset in range(6, 10)),
        (0x36, "def_cfa_offset", (16,)),
        (0x37, "def_cfa_offset", (8,)),
    ),
)


def _jump(before: str = "", *refs: tuple[int, Ref, str]) -> Routine:
    code = f"{_ENDBR64} {before} e9"
    return Routine(f"{code} 00000000", (*refs, (len(bytes.fromhex(code)), Ref.CALL, CALLEE)))


def _with_handle(lea: str, after: str = "") -> Routine:
    return _jump(f"{lea} 00000000 {after}", (7, Ref.ADDRESS, HANDLE))


RUNTIME = Runtime(
    musl_interpreter="/lib/ld-musl-x86_64.so.1",
    features=("ibt", "shstk"),
    start=_START,
    run_constructors=_RUN_CONSTRUCTORS,
    do_nothing=Routine(f"{_ENDBR64} c3"),
    forward=_jump(),
    handle_first=_with_handle("488d3d"),  # into %rdi
    handle_second=_with_handle("488d35"),  # into %rsi
    handle_third=_with_handle("488d15", "31f6"),  # into %rdx; xor %esi, %esi
    handle_fourth=_with_handle("488d0d"),  # into %rcx
    stat_version_first=_jump("4989c8 4889d1 4889f2 4889fe bf01000000"),  # each argument moves up; mov $1, %edi
)
