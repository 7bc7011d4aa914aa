"""What the placer needs to know of the machine that Python runs on."""

from collections.abc import Mapping
from functools import cache

import numpy as np

from objsmith.columns.arrays import Column
from objsmith.frozen import Frozen
from objsmith.targets import host_target
from objsmith.targets.model import Target
from objsmith.targets.relocations import Base, Operand, RelocType

# The placer keeps these values for each symbol, and a relocation's type picks one. They differ only for imports.
ADDRESS = 0  # its address
NEARBY = 1  # the same, for a field of short reach
CALLEE = 2  # an address to branch to: an import's is that of its stub
SLOT = 3  # the address of a GOT slot that holds its address
ORIGIN = 4  # what some fields count from: the first slot, or in COFF the arena's first byte
VALUE_COUNT = 5
UNSUPPORTED = 6  # in place of one of those: the placer cannot apply the relocation

STUB_SIZE = 16
_VALUE_OF_OPERAND = {
    Operand.NONE: ADDRESS,
    Operand.SYMBOL: ADDRESS,
    Operand.CALLEE: CALLEE,
    Operand.GOT_SLOT: SLOT,
    Operand.GOT_BASE: ORIGIN,
}


class Snippets(Frozen):
    """The few instructions that the loader writes itself."""

    jump: bytes  # to the address in the 8 bytes after it
    do_nothing: bytes  # a whole function, of the same size
    call_pair: bytes  # jumps to the function in the first word of its argument, with the second as the argument
    enter: bytes  # the start and the end of a function that calls others
    leave: bytes
    set_flag: tuple[bytes, bytes]  # stores a word that is not 0 at the address that stands between the two
    skips_missing_callee: bool  # whether the ABI makes a call of an undefined weak name do nothing


class Machine(Snippets):
    """Those instructions, and a target's relocation rows as tables by type number."""

    target: Target
    relocations: Mapping[int, RelocType]  # by number
    has_got: bool
    origin_name: bytes  # the symbol that stands for the ORIGIN value
    value_of_type: Column  # the last entry of each table stands for all unknown types
    form_of_type: Column  # the first type that is evaluated and stored alike; fewer types are applied faster


_hex = bytes.fromhex
_SNIPPETS_OF_ARCHITECTURE = {
    "x86_64": Snippets(
        jump=_hex("ff2502000000 cccc"),  # jmp *2(%rip)
        do_nothing=_hex("c3 cccccccccccccc"),
        call_pair=_hex("488b07 488b7f08 ffe0"),  # mov (%rdi), %rax; mov 8(%rdi), %rdi; jmp *%rax
        enter=_hex("50"),  # push %rax
        leave=_hex("58 c3"),
        set_flag=(_hex("49bb"), _hex("4d891b")),  # movabs $flag, %r11; mov %r11, (%r11)
        skips_missing_callee=False,
    ),
    "aarch64": Snippets(
        jump=_hex("50000058 00021fd6"),  # ldr x16, .+8; br x16
        do_nothing=_hex("c0035fd6 00000000"),
        call_pair=_hex("100040a9 00021fd6"),  # ldp x16, x0, [x0]; br x16
        enter=_hex("fd7bbfa9"),  # stp x29, x30, [sp, #-16]!
        leave=_hex("fd7bc1a8 c0035fd6"),
        set_flag=(_hex("50000058 03000014"), _hex("100200f9")),  # ldr x16, .+8; b .+12; str x16, [x16]
        skips_missing_callee=True,
    ),
}


@cache
def host_machine() -> Machine:
    """Return the machine that this process runs on."""
    target = host_target()
    count = max(target.reloc_by_number) + 2
    values, forms = np.full(count, UNSUPPORTED), np.zeros(count, np.uint16)
    first_of_form: dict[object, int] = {}
    for reloc in target.relocations:
        forms[reloc.number] = first_of_form.setdefault((reloc.base, reloc.field, reloc.fits, reloc.align), reloc.number)
        if reloc.operand in _VALUE_OF_OPERAND:
            values[reloc.number] = _value(reloc)
    has_got, code = target.platform.format == "elf", vars(_SNIPPETS_OF_ARCHITECTURE[target.architecture])
    origin_name = b"_GLOBAL_OFFSET_TABLE_" if has_got else b"__ImageBase"
    return Machine(
        target=target,
        relocations=target.reloc_by_number,
        has_got=has_got,
        origin_name=origin_name,
        value_of_type=values,
        form_of_type=forms,
        **code,
    )


def _value(reloc: RelocType) -> int:
    is_short = reloc.fits is not None or reloc.base == Base.PAGE
    return NEARBY if reloc.operand == Operand.SYMBOL and is_short else _VALUE_OF_OPERAND[reloc.operand]
