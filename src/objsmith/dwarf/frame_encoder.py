"""Encode `.eh_frame`: a CIE for each kind of function, then a record (FDE) for each function.

The layout is GNU as's: a CIE stands before the first record that uses it, records are padded
to 4 bytes, and the last so that the table ends on 8.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from objsmith.binary import sleb128, uleb128
from objsmith.columns.arrays import NONE, Bytes, Column, Ints, Mask, bounds_of, mask_of, where
from objsmith.columns.buffers import as_bytes, at_every_byte, copy_ranges
from objsmith.columns.factorize import factorize
from objsmith.dwarf import cfi
from objsmith.dwarf import opcodes as dw
from objsmith.dwarf.frame_rules import FrameRules, rules_of
from objsmith.errors import Diagnostic, UsageError
from objsmith.frozen import Frozen
from objsmith.targets.model import Target, Unwinding

TABLE_ALIGN = 8
_POINTER = dw.PE_PCREL | dw.PE_SDATA4
# A record: length, distance to the CIE, function, size, length of what follows, then any LSDA.
_FUNCTION_FIELD, _LSDA_FIELD = 8, 17
_HAS_LSDA, _IS_SIGNAL, _HAS_B_KEY, _PERSONALITY_SHIFT = 1, 2, 4, 3  # the bits of a CIE's key
_FEW_ROWS = 64  # so few are quicker to encode one by one than to search for equal ones
_NO_FIELDS = np.zeros(0, np.int64)

# The four forms of an advance, after "none": the lowest delta, the opcode, where the delta goes, the size.
_ADVANCE_FROM = np.array([1, 1 << 6, 1 << 8, 1 << 16])
_ADVANCE_OPCODE = np.array([0, dw.ADVANCE_LOC, dw.ADVANCE_LOC1, dw.ADVANCE_LOC2, dw.ADVANCE_LOC4])
_ADVANCE_SHIFT = np.array([0, 0, 8, 8, 8])
_ADVANCE_SIZE = np.array([0, 1, 2, 3, 5], np.uint8)


class EncodedFrames(Frozen):
    """A table's bytes, and the offsets of its fields that need the target's `unwinding.pointer_type`.

    The fields hold zero, and their relocations take no bias.
    """

    data: Bytes
    function_field: Ints  # by function; to be relocated against its section symbol plus its offset
    lsda_field: Ints  # one for each function that has an LSDA, in order
    personality_field: Ints  # one for each CIE that has a personality; refers to a pointer to the routine
    personality: Ints  # by personality field: the number that the caller gave


def encode_frame_columns(
    target: Target,
    size: Ints,
    row_count: Ints,
    offset: Ints,
    op: Ints,
    *,
    personality: Ints | None = None,
    has_lsda: Mask | None = None,
    is_signal: Mask | None = None,
) -> EncodedFrames:
    """Encode functions whose rows have passed `rules_of(target)`'s checks.

    `offset` and `op` hold all rows end to end; the other columns go by function. `personality` is
    any number from 0 up that stands for a routine, or NONE.
    """
    if not len(size):
        return EncodedFrames(np.zeros(0, np.uint8), _NO_FIELDS, _NO_FIELDS, _NO_FIELDS, _NO_FIELDS)
    row_bounds = bounds_of(row_count)
    rows = _Rows(rules_of(target), row_bounds, offset, op)
    has_b_key = None
    if cfi.b_key_frame() in rows.ops:
        has_b_key = mask_of(row_bounds.searchsorted(where(op == cfi.b_key_frame()), "right") - 1, len(size))
    cies = _Cies(target.unwinding, personality, {_HAS_LSDA: has_lsda, _IS_SIGNAL: is_signal, _HAS_B_KEY: has_b_key})

    program_bounds = rows.bounds[row_bounds]
    head_size = _LSDA_FIELD if has_lsda is None else _LSDA_FIELD + 4 * has_lsda
    record_size = (program_bounds[1:] - program_bounds[:-1] + (head_size + 3)) & ~3
    stride = record_size.copy()
    stride[cies.first_user] += cies.sizes
    end = stride.cumsum()
    start = end - record_size
    used = int(end[-1])
    padding = -used % TABLE_ALIGN
    record_size[-1] += padding

    data = np.zeros(used + padding + 8, np.uint8)
    rows.write(data, (start + head_size - program_bounds[:-1]).repeat(row_count))
    cie_start = start[cies.first_user] - cies.sizes
    personality_fields = cies.write(data, cie_start)
    words = data.view("<u4")
    word = start >> 2
    words[word] = record_size - 4
    words[word + 1] = start + (4 - cie_start[cies.number])
    words[word + 3] = size
    lsda_field = _NO_FIELDS
    if has_lsda is not None:
        lsda_field = start[has_lsda] + _LSDA_FIELD
        data[lsda_field - 1] = 4
    return EncodedFrames(data[:-8], start + _FUNCTION_FIELD, lsda_field, *personality_fields)


class _Rows:
    """Each row as an advance and an instruction. Nearly always both fit one 8-byte word."""

    def __init__(self, rules: FrameRules, row_bounds: Ints, offset: Ints, op: Ints) -> None:
        ops, number = factorize(op) if len(op) > _FEW_ROWS else (op, np.arange(len(op)))
        self.ops = ops.tolist()
        instructions = list(map(rules.instruction, self.ops))
        sizes = np.array([len(code) for code in instructions], np.int64)
        advance, advance_size = _advances(_deltas(offset, row_bounds, rules.target.unwinding))
        self._word = np.array(instructions, "S8").view("<i8").take(number)
        self._word <<= advance_size << 3
        self._word |= advance
        self.bounds = np.zeros(len(op) + 1, np.int64)
        size = sizes.take(number, out=self.bounds[1:], mode="clip")
        size += advance_size
        # The instructions of the other rows are copied afterwards: row, distance into it, source, size.
        self._long = None
        if len(long := where(size > 8)):
            self._long = long, advance_size[long], bounds_of(sizes)[number[long]], sizes[number[long]]
            self._source = as_bytes(b"".join(instructions))
        np.add.accumulate(size, out=size)

    def write(self, data: Bytes, position: Ints) -> None:
        """Write the rows; `position` comes as how far each lies from its place in `bounds`."""
        position += self.bounds[:-1]
        # Stores go by rising position, so each covers the zeros that the one before it spilled.
        at_every_byte(data, "<i8")[position] = self._word
        if self._long:
            rows, distance, starts, sizes = self._long
            copy_ranges(data, position[rows] + distance, self._source, starts, sizes)


def _deltas(offset: Ints, row_bounds: Ints, unwinding: Unwinding) -> Ints:
    """Return each row's factored distance from the row before it, or from its function's start."""
    delta = np.empty(len(offset), np.int32)
    np.subtract(offset[1:], offset[:-1], out=delta[1:], casting="unsafe")
    first = row_bounds[: row_bounds.searchsorted(len(offset))]
    delta[first] = offset[first]
    if unwinding.code_factor > 1:
        delta >>= unwinding.code_factor.bit_length() - 1
    return delta


def _advances(delta: Ints) -> tuple[Column, Bytes]:
    """Return the shortest advance by each delta, as a little-endian word, and its size."""
    size = delta.astype(np.bool_).view(np.uint8)
    word: Column = delta.astype(np.uint8) | size * np.uint8(dw.ADVANCE_LOC)
    far = where(delta > dw.INLINE_MASK)
    if len(far):
        form = _ADVANCE_FROM.searchsorted(delta[far], "right")
        word = word.astype(np.int64)
        word[far] = _ADVANCE_OPCODE[form] | delta[far] << _ADVANCE_SHIFT[form]
        size[far] = _ADVANCE_SIZE[form]
    return word, size


class _Cies:
    """The distinct CIEs that some functions need."""

    def __init__(self, unwinding: Unwinding, personality: Ints | None, flags_of_bit: dict[int, Mask | None]) -> None:
        self.number: Ints | int = 0  # by function
        self.first_user = np.zeros(1, np.int64)  # by CIE
        self._keys = [0]
        parts = [flags * bit for bit, flags in flags_of_bit.items() if flags is not None]
        if personality is not None:
            parts.append((personality.astype(np.int64) - NONE) << _PERSONALITY_SHIFT)
        if parts:
            key = sum(parts)
            keys, self.first_user, self.number = np.unique(key, return_index=True, return_inverse=True)
            self._keys = keys.tolist()
        self._records = [_encode_cie(unwinding, key) for key in self._keys]
        self.sizes = np.array([len(record) for record, _ in self._records])

    def write(self, data: Bytes, starts: Ints) -> tuple[Ints, Ints]:
        """Write the CIEs. Return their personality fields, rising, and the routine of each."""
        fields = []
        for start, key, (record, field) in zip(starts.tolist(), self._keys, self._records, strict=True):
            data.data[start : start + len(record)] = record
            if key >> _PERSONALITY_SHIFT:
                fields.append((start + field, (key >> _PERSONALITY_SHIFT) + NONE))
        if not fields:
            return _NO_FIELDS, _NO_FIELDS
        columns = np.array(sorted(fields)).T
        return columns[0], columns[1]


@lru_cache(maxsize=64)
def _encode_cie(unwinding: Unwinding, key: int) -> tuple[bytes, int]:
    """Return a CIE, and where its personality field lies if it has one."""
    letters, augmentation = b"z", b""
    if key >> _PERSONALITY_SHIFT:
        letters, augmentation = b"zP", bytes([dw.PE_INDIRECT | _POINTER, 0, 0, 0, 0])
    letters += b"LR" if key & _HAS_LSDA else b"R"
    augmentation += bytes([_POINTER] * (2 if key & _HAS_LSDA else 1))
    letters += b"B" if key & _HAS_B_KEY else b""
    letters += b"S" if key & _IS_SIGNAL else b""
    factors = uleb128(unwinding.code_factor) + sleb128(unwinding.data_factor)
    head = b"\0\0\0\0\1%b\0%b%c%c" % (letters, factors, unwinding.return_column, len(augmentation))
    body = head + augmentation + unwinding.entry_state
    body += bytes(-len(body) % 4)
    return len(body).to_bytes(4, "little") + body, 4 + len(head) + 1


class Frame(NamedTuple):
    """A function to give an unwind record."""

    name: str
    size: int
    rows: Iterable[tuple[int, int]] = ()
    personality: str | None = None  # a symbol whose 8 bytes point to the routine
    lsda: str | None = None  # the symbol of the function's language-specific data area
    signal_frame: bool = False


class FrameRelocation(NamedTuple):
    """A field of the table that must be given its distance to `symbol`."""

    offset: int
    type: str  # the relocation's ABI name; the addend is 0
    symbol: str
    role: str  # "function", "personality" or "lsda"


def encode_frames(functions: Sequence[Frame], target: Target) -> tuple[bytes, list[FrameRelocation]]:
    """Return the `.eh_frame` section for `functions`, and its relocations by rising offset.

    Relocate a "function" field against the function's section symbol plus its offset: against
    a global symbol, a shared library would not link.
    """
    if not isinstance(target, Target):
        raise UsageError(Diagnostic("encode_frames", f"{target!r} is no target", "pass X86_64 or AARCH64"))
    frames = [_as_frame(function) for function in functions]
    check_rows = rules_of(target).check_rows
    rows = [check_rows(frame.rows, frame.size, frame.name) for frame in frames]
    flat = np.array([value for part in rows for value in part], np.int64)
    routines = list(dict.fromkeys(frame.personality for frame in frames if frame.personality is not None))
    number_of_routine = {name: number for number, name in enumerate([None, *routines], NONE)}
    lsdas = [frame.lsda for frame in frames if frame.lsda is not None]
    is_signal = [bool(frame.signal_frame) for frame in frames]
    table = encode_frame_columns(
        target,
        np.array([frame.size for frame in frames], np.int64),
        np.array([len(part) // 2 for part in rows], np.int64),
        flat[::2],
        flat[1::2],
        personality=np.array([number_of_routine[frame.personality] for frame in frames]) if routines else None,
        has_lsda=np.array([frame.lsda is not None for frame in frames]) if lsdas else None,
        is_signal=np.array(is_signal) if any(is_signal) else None,
    )
    fields = (
        ("function", table.function_field, [frame.name for frame in frames]),
        ("personality", table.personality_field, [routines[n] for n in table.personality.tolist()]),
        ("lsda", table.lsda_field, lsdas),
    )
    return table.data.tobytes(), sorted(
        FrameRelocation(offset, target.unwinding.pointer_type.name, symbol, role)
        for role, offsets, symbols in fields
        for offset, symbol in zip(offsets.tolist(), symbols, strict=True)
    )


def _as_frame(function: Frame) -> Frame:
    try:
        frame = Frame(*function)
    except TypeError:
        raise UsageError(Diagnostic("", f"{function!r} is no function", "give Frame(name, size, rows)")) from None
    if not hasattr(frame.size, "__index__") or frame.size < 0:
        raise UsageError(Diagnostic(f"function '{frame.name}'", f"{frame.size!r} is no size in bytes"))
    return frame
