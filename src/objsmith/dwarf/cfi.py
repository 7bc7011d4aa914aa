"""Call-frame operations, named after the assembler's `.cfi_*` directives.

The CFA is the value that the stack pointer had in the caller, just before the call. Offsets are
in bytes. A register is a name ("rbp", "x29") or a DWARF number.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar, cast

from objsmith.dwarf.operation import Kind, Register, pack
from objsmith.dwarf.operation import Op as Op

_Maker = TypeVar("_Maker", bound=Callable[..., Op])


def _cached(maker: _Maker) -> _Maker:
    """A compiler asks for the same few operations again and again; a hit runs no Python code."""
    return cast(_Maker, lru_cache(maxsize=4096, typed=True)(maker))


@_cached
def def_cfa(register: Register, offset: int) -> Op:
    """The CFA is `register + offset`."""
    return pack(Kind.DEF_CFA, register, offset)


@_cached
def def_cfa_register(register: Register) -> Op:
    """The CFA is measured from `register`; its offset stays."""
    return pack(Kind.DEF_CFA_REGISTER, register)


@_cached
def def_cfa_offset(offset: int) -> Op:
    """The CFA lies `offset` bytes above its register, which stays."""
    return pack(Kind.DEF_CFA_OFFSET, offset)


@_cached
def adjust_cfa_offset(change: int) -> Op:
    """The CFA's offset grows by `change`, as it does by 8 after a push."""
    return pack(Kind.ADJUST_CFA_OFFSET, change)


def def_cfa_expression(expression: bytes) -> Op:
    """The CFA is the value of a DWARF expression."""
    return pack(Kind.DEF_CFA_EXPRESSION, expression)


@_cached
def offset(register: Register, offset: int) -> Op:
    """The caller's `register` is saved at `CFA + offset`."""
    return pack(Kind.OFFSET, register, offset)


@_cached
def rel_offset(register: Register, offset: int) -> Op:
    """The caller's `register` is saved `offset` bytes above where the CFA's register points now."""
    return pack(Kind.REL_OFFSET, register, offset)


@_cached
def val_offset(register: Register, offset: int) -> Op:
    """The caller's `register` has the value `CFA + offset`."""
    return pack(Kind.VAL_OFFSET, register, offset)


@_cached
def register(register: Register, holder: Register) -> Op:
    """The caller's `register` is kept in the register `holder`."""
    return pack(Kind.REGISTER, register, holder)


def expression(register: Register, expression: bytes) -> Op:
    """The caller's `register` is saved at the address that a DWARF expression makes of the CFA."""
    return pack(Kind.EXPRESSION, register, expression)


def val_expression(register: Register, expression: bytes) -> Op:
    """The caller's `register` has the value that a DWARF expression makes of the CFA."""
    return pack(Kind.VAL_EXPRESSION, register, expression)


@_cached
def restore(register: Register) -> Op:
    """`register` goes back to the rule that it had on entry to the function."""
    return pack(Kind.RESTORE, register)


@_cached
def undefined(register: Register) -> Op:
    """The caller's `register` is lost. For the return address, this marks the outermost frame."""
    return pack(Kind.UNDEFINED, register)


@_cached
def same_value(register: Register) -> Op:
    """`register` still holds the caller's value."""
    return pack(Kind.SAME_VALUE, register)


@_cached
def remember_state() -> Op:
    """Push all rules on a stack, as before an epilogue in the middle of a function."""
    return pack(Kind.REMEMBER_STATE)


@_cached
def restore_state() -> Op:
    """Pop the rules that `remember_state` pushed."""
    return pack(Kind.RESTORE_STATE)


@_cached
def negate_ra_state() -> Op:
    """On AArch64: the return address becomes signed, or stops being so."""
    return pack(Kind.NEGATE_RA_STATE)


@_cached
def b_key_frame() -> Op:
    """On AArch64: the function signs its return address with the B key. This holds for the whole function."""
    return pack(Kind.B_KEY_FRAME)


@_cached
def gnu_args_size(size: int) -> Op:
    """`size` bytes of arguments are pushed, which the unwinder pops before it enters a landing pad."""
    return pack(Kind.GNU_ARGS_SIZE, size)
