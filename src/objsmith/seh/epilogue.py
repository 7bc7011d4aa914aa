"""The instructions that Windows' unwinder recognises.

Unwind codes describe only a function's prologue. To know whether a frame is being taken down, the unwinder looks at
the bytes at the instruction pointer. If they are the rest of an epilogue, it emulates them and ignores the codes.
"""

import re
from functools import cache

_FREE = rb"\x48\x83\xc4.|\x48\x81\xc4....|[\x48\x49]\x8d(?:[\x60-\x63\x65-\x67].|[\xa0-\xa3\xa5-\xa7]....)"  # add, lea
_POP = rb"\x41?[\x58-\x5f]"
_RETURN = rb"\xf3?\xc3|\xc2.."
# Any other indirect jump is taken for a jump table's. A compiler marks a tail call by a needless REX.W prefix.
_INDIRECT_JUMP = rb"[\x48-\x4f]?\xff\x25....|[\x48-\x4f]\xff[\x20-\x27\x60-\x67\xa0-\xa7\xe0-\xe7]"
_AT_RSP = (  # a register, and the operand [rsp + n]
    rb"(?:[\x04\x0c\x14\x1c\x24\x2c\x34\x3c]\x24|[\x44\x4c\x54\x5c\x64\x6c\x74\x7c]\x24."
    rb"|[\x84\x8c\x94\x9c\xa4\xac\xb4\xbc]\x24....)"
)
_CALLS = (  # one for each length
    rb"\xe8....",
    rb"\xff[\x10-\x13\x16\x17\xd0-\xd7]",
    rb"\xff(?:\x14|[\x50-\x53\x55-\x57]).",
    rb"\xff\x54..",
    rb"\xff[\x15\x90-\x93\x95-\x97]....",
    rb"\xff[\x14\x94].....",
)
NOT_AFTER_CALL = b"".join(b"(?<!%b)" % call for call in _CALLS)

# A direct jump ends an epilogue only if it leaves the function.
EPILOGUE = b"(?P<free>%b)?(?P<pops>(?:%b)*)(?:%b|%b|(?P<jump>\xeb.|\xe9....))" % (_FREE, _POP, _RETURN, _INDIRECT_JUMP)
# One epilogue and padding, which no call returns to. The zeros of a direct jump are a reference's.
PLAIN_EPILOGUE = b"%b(?:%b)?(?:%b)*(?:%b|%b|\xe9\0\0\0\0)[\xcc\x90]*" % (
    NOT_AFTER_CALL,
    _FREE,
    _POP,
    _RETURN,
    _INDIRECT_JUMP,
)

# Instructions that build a frame. None changes a callee-saved register, but for a last one that sets the frame pointer.
FRAME_BUILDING = (
    rb"(?:\x41?[\x50-\x57]"  # push
    rb"|\x48\x83\xec.|\x48\x81\xec....|\xb8....\xe8....\x48(?:\x29\xc4|\x2b\xe0)"  # sub rsp, with or without __chkstk
    rb"|(?:[\x48\x4c]\x89|\x44?\x0f[\x11\x29])%b)*"  # mov or movaps to the stack
    rb"(?:\x48\x89\xe5|\x48\x8b\xec|\x48\x8d\x6c\x24.|\x48\x8d\xac\x24....)?" % _AT_RSP  # mov or lea into rbp
)
# An instruction that gives stack back. Anything may then overwrite the slots there, an exception most of all.
RELEASE = rb"%b|%b|\x48\x89\xec|\x48\x8b\xe5" % (_FREE, _POP)  # add or lea rsp, pop, mov rsp
# What usually follows a register's restore. It writes no memory, and once it has released stack, only pops follow.
RESTORING = (
    rb"(?:(?<![\x58-\x5f])"  # unless that restore was a pop:
    rb"(?:\xc5\xf8\x77|(?:[\x48\x4c]\x8b|\x44?\x0f[\x10\x28]|\xc5[\x78\xf8][\x10\x28])%b)*"  # vzeroupper, mov, movaps
    rb"(?:\xc9|%b)?)?(?:%b)*" % (_AT_RSP, RELEASE, _POP)  # leave
)
# The opcode of a jump that is taken for a tail call wherever it stands.
TAIL_JUMP_OPCODE = rb"\xff(?:\x25|(?<=[\x48-\x4f]\xff)[\x20-\x27\x60-\x67\xa0-\xa7\xe0-\xe7])"


@cache
def compiled(pattern: bytes) -> re.Pattern[bytes]:
    """Return one of these patterns, ready for use. Only objects for Windows pay for compiling them."""
    return re.compile(pattern, re.DOTALL)


def may_follow_call(code: bytes, offset: int) -> bool:
    """Tell whether the bytes before `offset` look like a call. Only decoding can show that they are one."""
    return not compiled(NOT_AFTER_CALL).match(code, offset)
