"""What AArch64's loads and stores do. A store is taken at its widest."""

from objsmith.columns.arrays import NONE
from objsmith.targets.aarch64.instruction_fields import (
    LR,
    V0,
    bits,
    general,
    signed_bits,
    writes_general,
    writes_vector,
    writing,
)
from objsmith.targets.instructions import UNKNOWN, Action, Effect, Form

_MIN_VECTOR, _MAX_VECTOR = 2, 256  # the bytes that a scalable vector or predicate takes in memory
_MAX_BLOCK = 2048  # the bytes that `dc zva` zeroes


def _storing(word: int, size: int, *registers: int, offset: int = 0) -> Form:
    """Return an instruction that may store `size` bytes near its base register, and writes `registers`."""
    store = Effect(Action.STORE, NONE, bits(word, 5, 5), offset, other=size)
    return writing(*registers)._replace(effects=(store,))


def _transfer(word: int, fields: tuple[int, ...], size: int, is_load: bool, scale: int, mode: int, mask: int) -> Form:
    """Return a load or store of the registers in `fields`. Mode 1 moves the base after it, and mode 3 before."""
    base, is_vector = bits(word, 5, 5), word >> 26 & 1
    registers = [V0 + bits(word, low, 5) if is_vector else general(word, low) for low in fields]
    effects, overwritten = [], []
    for number, register in enumerate(registers):
        place = base, number * size, 0 if mode == 1 else scale, mask, size
        if not is_load:
            effects.append(Effect(Action.STORE, register if size >= 8 else NONE, *place))
        elif register != NONE and size >= 8:
            effects.append(Effect(Action.LOAD, register, *place))
        elif register != NONE:
            overwritten.append(register)
    effects.sort(key=lambda effect: is_load and effect.register == base)  # the base is needed until the last load
    if mode & 1:
        effects.append(Effect(Action.ADD, base, base, scale=scale))
    name = ("ld" if is_load else "st") + ("r" if len(fields) == 1 else "p")
    return Form(name, effects=tuple(effects), overwritten=tuple(overwritten))


def pair(word: int) -> Form:
    """Return a load or store of two registers."""
    kind, is_vector, is_load = word >> 30, word >> 26 & 1, bool(word >> 22 & 1)
    if kind == 3 or (kind == 1 and not is_vector and not is_load):
        return UNKNOWN
    size = 4 << (kind if is_vector else kind >> 1)
    return _transfer(word, (0, 10), size, is_load, size, bits(word, 23, 2), -1)


def single(word: int) -> Form:
    """Return a load or store of one register."""
    log_size, is_vector, operation = word >> 30, word >> 26 & 1, bits(word, 22, 2)
    if not is_vector and log_size == 3 and operation >= 2:
        return Form("prfm")
    size = 16 if is_vector and operation >= 2 else 1 << log_size
    is_load = bool(operation & 1 if is_vector else operation)
    if word >> 24 & 1:
        return _transfer(word, (0,), size, is_load, size, 0, 0xFFF)
    if word >> 21 & 1:  # the offset is in a register
        return (writes_vector if is_vector else writes_general)(word) if is_load else Form()
    return _transfer(word, (0,), size, is_load, 1, bits(word, 10, 2), -1)


def exclusive(word: int) -> Form:
    """Return an exclusive or ordered load or store, or a compare-and-swap."""
    is_ordered, is_load, is_pair = word >> 23 & 1, word >> 22 & 1, word >> 21 & 1
    status, size = general(word, 16), 1 << (word >> 30)
    if is_pair and is_ordered:  # cas
        return _storing(word, size, status)
    if is_pair and not word >> 31:  # casp
        return _storing(word, 8 * size, status, NONE if status in (NONE, LR) else status + 1)
    if is_load:
        return writing(general(word, 0), general(word, 10) if is_pair else NONE)
    return _storing(word, size << is_pair, NONE if is_ordered else status)


def store_release(word: int) -> Form:
    """Return `stlur`."""
    return _storing(word, 1 << (word >> 30), offset=signed_bits(word, 12, 9))


def atomic(word: int) -> Form:
    """Return an operation that loads a value and stores another."""
    match bits(word, 12, 4):
        case 12:  # ldapr
            return writes_general(word)
        case 0b1001 | 0b1010 | 0b1011 | 0b1101:  # those on 64 bytes or on a checked pointer
            return UNKNOWN
    return _storing(word, 1 << (word >> 30), general(word, 0))


def tag(word: int) -> Form:
    """The instructions that set memory tags. Some also zero the 16 or 32 bytes that they tag."""
    mode, base, offset = bits(word, 10, 2), bits(word, 5, 5), 16 * signed_bits(word, 12, 9)
    size = (0, 16, 0, 32)[bits(word, 22, 2)]
    effects = _storing(word, size, offset=0 if mode == 1 else offset).effects if size else ()
    return Form(effects=effects + (Effect(Action.ADD, base, base, offset),) * (mode & 1))


def zeroing_block(word: int) -> Form:
    """`dc zva` zeroes the aligned block that an address lies in."""
    return Form(effects=(Effect(Action.STORE, NONE, general(word, 0), 1 - _MAX_BLOCK, other=2 * _MAX_BLOCK - 1),))


def structures(word: int) -> Form:
    """The vector loads and stores of one to four registers in a row."""
    if word >> 24 & 1:
        count = (bits(word, 13, 1) << 1 | bits(word, 21, 1)) + 1
        size = (1, 2, 4 << bits(word, 10, 1), 1 << bits(word, 10, 2))[bits(word, 14, 2)]
    else:
        count = {7: 1, 8: 2, 10: 2, 4: 3, 6: 3}.get(bits(word, 12, 4), 4)
        size = 8 << bits(word, 30, 1)
    loaded = [V0 + (word + number) % 32 for number in range(count)] if word >> 22 & 1 else []
    moved = bits(word, 5, 5) if word >> 23 & 1 else NONE
    return writing(*loaded, moved) if loaded else _storing(word, count * size, moved)


def _scalable_store(word: int, count: int, index: int) -> Form:
    """A store of `count` vectors, `index` vectors from its base. It covers what they would on any processor."""
    low, high = index, index + count
    low, high = low * (_MAX_VECTOR if low < 0 else _MIN_VECTOR), high * (_MAX_VECTOR if high > 0 else _MIN_VECTOR)
    return _storing(word, high - low, offset=low)


def contiguous_store(word: int) -> Form:
    """Return `st1` to `st4` of scalable vectors."""
    count = bits(word, 21, 2) + 1 if word >> 20 & 1 else 1
    return _scalable_store(word, count, count * signed_bits(word, 16, 4))


def scalable_spill(word: int) -> Form:
    """Return `str` of a scalable vector or a predicate."""
    return _scalable_store(word, 1, signed_bits(word, 16, 6) << 3 | bits(word, 10, 3))


def scalable_structures(word: int) -> Form:
    """Return a load of up to four scalable vectors."""
    return writing(*[V0 + (word + number) % 32 for number in range(4)])
