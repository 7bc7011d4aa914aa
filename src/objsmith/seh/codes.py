"""The numbers of Windows' unwind codes, without their `UWOP_` prefix, and of its registers."""

VERSION = 1
HAS_HANDLER = 3  # UNW_FLAG_EHANDLER and UNW_FLAG_UHANDLER
IS_CHAINED = 4
INFO_ALIGN = 4

PUSH_NONVOL = 0
ALLOC_LARGE = 1
ALLOC_SMALL = 2
SET_FPREG = 3
SAVE_NONVOL = 4
SAVE_NONVOL_FAR = 5
EPILOG = 6  # only in version 2
SAVE_XMM128 = 8
SAVE_XMM128_FAR = 9
PUSH_MACHFRAME = 10

MAX_PROLOGUE = 255  # bytes
MAX_SLOTS = 255  # of 2 bytes each
MAX_SMALL_ALLOCATION = 128
MAX_FRAME_OFFSET = 240

# In the order of their numbers, which are those of the instruction set and not DWARF's.
REGISTERS = ("rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", *(f"r{number}" for number in range(8, 16)))
XMM_REGISTERS = tuple(f"xmm{number}" for number in range(16))
