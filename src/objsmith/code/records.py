"""Read the rows of many unwind records at once. Each distinct call-frame instruction is decoded only once."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from objsmith.binary import Cursor
from objsmith.code.chasing import chase
from objsmith.code.landing_pads import Handlers
from objsmith.code.unwinding import Rows
from objsmith.columns.arrays import Bytes, Ints, bounds_of, distinct, is_among, where
from objsmith.columns.buffers import as_bytes, at_every_byte
from objsmith.columns.factorize import factorize
from objsmith.dwarf import opcodes as dw
from objsmith.dwarf.frame_program import FORM_OF_OPCODE, SIZE_OF_ADVANCE, decode
from objsmith.dwarf.frame_reader import Dialect, Record
from objsmith.dwarf.lsda import read_call_sites
from objsmith.dwarf.operation import Kind, pack
from objsmith.dwarf.unwind_record import UnwindRecord
from objsmith.errors import ObjsmithError

_WORD = 8
_NO_ROW, _UNREADABLE = 0, -1  # in place of an operation
_FEW_RECORDS = 8

# By opcode: the bytes before its LEB128 operands, and how many of those it has. An expression counts as one.
_FIXED_SIZE, _OPERANDS = np.ones(256, np.int32), np.zeros(256, np.uint8)
_FIXED_SIZE[list(SIZE_OF_ADVANCE)] += list(SIZE_OF_ADVANCE.values())
_OPERANDS[list(FORM_OF_OPCODE)] = [len(letters) for _, letters in FORM_OF_OPCODE.values()]
_OPERANDS[dw.OFFSET : dw.RESTORE] = 1


def handlers_of(records: Sequence[UnwindRecord]) -> Handlers:
    """Return where exceptions lead in the functions that have an LSDA."""
    return {
        number: read_call_sites(record.lsda_bytes, record.size) if isinstance(record, Record) else None
        for number, record in enumerate(records)
        if (record.has_lsda if isinstance(record, Record) else record.lsda)
    }


def rows_of_records(records: Sequence[UnwindRecord]) -> Rows:
    """Return the rows of all records, as their `rows` would."""
    programs: dict[Dialect, dict[int, bytes]] = {}
    parts, others = [], []
    for number, record in enumerate(records):
        if isinstance(record, Record):
            programs.setdefault(record.dialect, {})[number] = record.program
        else:
            others.append(number)
    for dialect, program_of_number in programs.items():
        numbers = list(program_of_number)
        if dialect.moved or len(numbers) <= _FEW_RECORDS:
            others += numbers
        else:
            owner, offset, op = _read(list(program_of_number.values()), dialect)
            owner = np.array(numbers)[owner]
            unreadable = distinct(owner[op == _UNREADABLE])
            columns = np.array([owner, offset, op])
            parts.append(columns[:, ~is_among(owner, unreadable)] if len(unreadable) else columns)
            others += unreadable.tolist()
    rows = [(number, min(offset, records[number].size), op) for number in others for offset, op in records[number].rows]
    owner, offset, op = np.concatenate([*parts, np.array(rows, np.int64).reshape(-1, 3).T], axis=1)
    order = owner.argsort(kind="stable")
    return Rows(np.arange(len(records)), np.bincount(owner, minlength=len(records)), offset[order], op[order])


def _read(programs: list[bytes], dialect: Dialect) -> tuple[Ints, Ints, Ints]:
    """Return each row's program, offset and operation. An expression, or damage, makes a row `_UNREADABLE`."""
    bounds = bounds_of(np.fromiter(map(len, programs), np.int64))
    data = as_bytes(b"".join([*programs, bytes(2 * _WORD)]))
    start = chase(_sizes(data, int(bounds[-1])), bounds)
    size = np.diff(start)
    words = at_every_byte(data, "<i8")[start[:-1]] & (1 << 8 * np.minimum(size, _WORD - 1)) - 1
    words, number = factorize(words | np.minimum(size, _WORD) << 8 * (_WORD - 1))
    advances, ops = np.array([_meaning(word, dialect) for word in words.tolist()], np.int64).reshape(-1, 2).T
    offset, first = bounds_of(advances[number]), start.searchsorted(bounds)
    owner = np.arange(len(programs)).repeat(np.diff(first))
    rows = where(ops[number] != _NO_ROW)
    return owner[rows], offset[rows] - offset[first[owner[rows]]], ops[number[rows]]


def _sizes(data: Bytes, count: int) -> Bytes:
    """Return the size of an instruction that starts at each byte."""
    position = np.arange(len(data), dtype=np.int32)
    number_end = np.minimum.accumulate(np.where(data < 0x80, position + 1, len(data))[::-1])[::-1]
    end = position[:count] + _FIXED_SIZE.take(data[:count])
    operands = _OPERANDS.take(data[:count])
    for number in (1, 2):
        rows = where(operands >= number)
        end[rows] = number_end[end[rows]]
    sizes: Bytes = np.minimum(end - position[:count], _WORD).astype(np.uint8)  # a longer one is unreadable anyway
    return sizes


@lru_cache(maxsize=1 << 14)
def _meaning(word: int, dialect: Dialect) -> tuple[int, int]:
    """Return how far an instruction advances, and its operation. The word's last byte is the instruction's size."""
    *code, size = word.to_bytes(_WORD, "little")
    try:
        # The instruction after it shows where an advance leads.
        cursor = Cursor(bytes([*code[:size], dw.REMEMBER_STATE]), "")
        *instructions, (offset, last, _) = decode(cursor, *dialect.factors)
        if size < _WORD and last is Kind.REMEMBER_STATE and 0 <= offset < 1 << 32:
            return offset, pack(instructions[0][1], *instructions[0][2]) if instructions else _NO_ROW
    except (ObjsmithError, ValueError):
        pass
    return 0, _UNREADABLE
