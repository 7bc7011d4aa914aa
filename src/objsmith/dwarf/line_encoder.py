"""Encode DWARF 5 line tables, with the entries that a debugger needs to find them.

An object gets one compile unit. Each function has a subprogram entry and a line sequence of its
own, and each section a range, so a linker may drop or move any section.
"""

from struct import pack
from typing import NamedTuple

import numpy as np

from objsmith.binary import encode_name, uleb128
from objsmith.columns.arrays import Bytes, Column, Ints, Mask, bounds_of, run_starts, where
from objsmith.columns.buffers import as_bytes, at_every_byte, copy_ranges
from objsmith.columns.leb128 import put_leb128, sleb128_sizes, uleb128_sizes
from objsmith.columns.strings import Strings
from objsmith.dwarf import line_opcodes as dw
from objsmith.dwarf.line_rows import FILE_SHIFT, NOT_STATEMENT, PROLOGUE_END, LineRows
from objsmith.frozen import Frozen

_VERSION, _ADDRESS_SIZE = 5, 8
_LINE_BASE, _LINE_RANGE, _OPCODE_BASE = -5, 14, len(dw.OPERAND_COUNTS) + 1
_MAX_SPECIAL_ADVANCE = (256 - _OPCODE_BASE) // _LINE_RANGE - 1
_SET_ADDRESS = bytes([dw.EXTENDED, 1 + _ADDRESS_SIZE, dw.SET_ADDRESS])
_END_SEQUENCE = bytes([dw.EXTENDED, 1, dw.END_SEQUENCE])

_UNIT_ENTRY, _FUNCTION_ENTRY = 1, 2
_UT_COMPILE, _RLE_START_LENGTH = 1, 7
_LANGUAGE_C99 = 0x0C  # every debugger knows it, and takes its names as they are
_ABBREVIATIONS = bytes([
    _UNIT_ENTRY, 0x11, 1,  # compile_unit, with children
    0x10, dw.FORM_SEC_OFFSET,  # stmt_list
    0x55, dw.FORM_SEC_OFFSET,  # ranges
    0x11, dw.FORM_ADDR,  # low_pc: the base of the ranges
    0x13, dw.FORM_DATA2,  # language
    0x03, dw.FORM_STRING,  # name
    0x25, dw.FORM_STRING,  # producer
    0x1B, dw.FORM_STRING,  # comp_dir
    0, 0,
    _FUNCTION_ENTRY, 0x2E, 0,  # subprogram
    0x11, dw.FORM_ADDR,  # low_pc
    0x12, dw.FORM_DATA4,  # high_pc, as a size
    0x3A, dw.FORM_DATA4,  # decl_file
    0x3B, dw.FORM_DATA4,  # decl_line
    0x3F, dw.FORM_FLAG,  # external
    0x03, dw.FORM_STRING,  # name
    0, 0,
    0,
])  # fmt: skip
_SUBPROGRAM = np.dtype("u1, <u8, <u4, <u4, <u4, u1")  # up to the name
_NONE = np.zeros(0, np.int64)


class Link(NamedTuple):
    """A 4-byte field that holds an offset into one of the other debug sections."""

    field: int
    section: str
    addend: int = 0


class DebugSection(Frozen):
    """A section that is not loaded, with alignment 1. Fields that need a relocation hold zero.

    The relocation types are the target's `unwinding.absolute_types`: 8 for addresses, 4 for links.
    """

    name: str
    data: Bytes
    address_field: Ints = _NONE  # each to be relocated against a function's section symbol plus its offset
    address_function: Ints = _NONE  # by address field
    links: tuple[Link, ...] = ()


def encode_lines(
    lines: LineRows,
    names: Strings,
    section: Ints,
    start: Ints,
    size: Ints,
    is_external: Mask,
    directory: str = ".",
) -> list[DebugSection]:
    """Return the debug sections, or none if there are no rows.

    The columns describe the functions in the order in which `lines` got them: `section` is any
    number that tells their sections apart, and `start` their offset there. Relative file names
    count from `directory`.
    """
    batch = lines.gathered()
    kept = where(batch.row_count)
    if not len(kept):
        return []
    bounds, size = bounds_of(batch.row_count[kept]), size[kept].astype(np.int64)
    offset, line, column, marks = batch.rows
    files, file = _number_files(lines.source, lines.files, marks >> FILE_SHIFT)
    unit_name, folder = files[0], encode_name(directory or ".")

    # A sequence starts in file 1, but binutils 2.40 starts it in file 0: both are the unit's.
    header = _line_header(folder, [unit_name, *files])
    table, sequence_start = _line_program(header, bounds, size, offset, line, column, marks, file)
    first = bounds[:-1]
    entries = np.rec.fromarrays(
        [
            np.full(len(kept), _FUNCTION_ENTRY),
            np.zeros_like(size),
            size,
            file[first],
            line[first],
            is_external[kept],
        ],
        dtype=_SUBPROGRAM,
    )
    lowest, extent = _section_ranges(section[kept], start[kept], size)
    # Tools put comp_dir before a line table's relative folder, so they would take a relative one twice.
    comp_dir = folder if folder.startswith(b"/") else b"."
    return [
        _info([unit_name, b"objsmith", comp_dir], entries, names.take(kept), kept),
        DebugSection(".debug_abbrev", as_bytes(_ABBREVIATIONS)),
        _address_ranges(kept[lowest], extent),
        _range_list(kept[lowest], extent),
        DebugSection(".debug_line", table, sequence_start + len(_SET_ADDRESS), kept),
    ]


def _number_files(source: str | None, names: list[str], file: Ints) -> tuple[list[bytes], Ints]:
    """Number the files from 1: the source, then by first use, so that refused calls leave no trace."""
    used = list(dict.fromkeys(file[run_starts(file)].tolist()))
    kept = dict.fromkeys([source or names[used[0]], *(names[old] for old in used)])
    number_of_name = {name: number for number, name in enumerate(kept, 1)}
    return list(map(encode_name, kept)), np.array([number_of_name.get(name, 0) for name in names])[file]


def _line_header(directory: bytes, files: list[bytes]) -> bytes:
    """Return a table's header, with a length of 0."""
    tables = [
        pack("<BBBbBB", 1, 1, True, _LINE_BASE, _LINE_RANGE, _OPCODE_BASE) + dw.OPERAND_COUNTS,
        bytes([1, dw.PATH, dw.FORM_STRING, 1]) + directory + b"\0",
        bytes([2, dw.PATH, dw.FORM_STRING, dw.DIRECTORY_INDEX, dw.FORM_UDATA]) + uleb128(len(files)),
        *(name + b"\0\0" for name in files),
    ]
    rest = b"".join(tables)
    return pack("<IHBBI", 0, _VERSION, _ADDRESS_SIZE, 0, len(rest)) + rest


def _line_program(
    header: bytes, bounds: Ints, size: Ints, offset: Ints, line: Ints, column: Ints, marks: Ints, file: Ints
) -> tuple[Bytes, Ints]:
    """Return the whole table, and where each function's sequence starts."""
    first, last = bounds[:-1], bounds[1:] - 1

    def change(values: Ints, initial: int) -> Ints:
        changes = np.empty_like(values)
        np.subtract(values[1:], values[:-1], out=changes[1:])
        changes[first] = values[first] - initial
        return changes

    program = _Program(len(offset))
    program.add(first, _SET_ADDRESS + bytes(_ADDRESS_SIZE))
    for opcode, values, initial in ((dw.SET_FILE, file, 1), (dw.SET_COLUMN, column, 0)):
        rows = where(change(values, initial) != 0)
        program.add(rows, b"%c" % opcode, values[rows])
    program.add(where(change(marks & NOT_STATEMENT, 0) != 0), b"%c" % dw.NEGATE_STMT)
    program.add(where(marks & PROLOGUE_END != 0), b"%c" % dw.SET_PROLOGUE_END)

    # A special opcode moves both the line and the address a little, and makes the row.
    line_step, advance = change(line, 1), change(offset, 0)
    far = where((line_step < _LINE_BASE) | (line_step >= _LINE_BASE + _LINE_RANGE))
    program.add(far, b"%c" % dw.ADVANCE_LINE, line_step[far], is_signed=True)
    line_step[far] = 0
    far = where(advance > _MAX_SPECIAL_ADVANCE)
    program.add(far, b"%c" % dw.ADVANCE_PC, advance[far])
    advance[far] = 0
    program.add_byte_to_all(advance * _LINE_RANGE + line_step + (_OPCODE_BASE - _LINE_BASE))

    program.add(last, b"%c" % dw.ADVANCE_PC, size - offset[last])
    program.add(last, _END_SEQUENCE)
    data, row_start = program.write(header)
    return _with_length(data), row_start[first]


class _Program:
    """Lays out instructions a column at a time; a row's instructions follow in the order of the calls."""

    def __init__(self, row_count: int) -> None:
        self._size = np.zeros(row_count, np.int64)
        self._opcodes: list[tuple[Ints | slice, Ints, Column]] = []  # rows, distance into the row, bytes
        self._operands: list[tuple[Ints, Ints, Ints, Ints]] = []  # rows, distance, values, sizes

    def add(self, rows: Ints, opcode: bytes, operand: Ints | None = None, *, is_signed: bool = False) -> None:
        """Give some rows an opcode, and perhaps a LEB128 operand."""
        if not len(rows):
            return
        distance = self._size[rows]
        self._opcodes.append((rows, distance, np.frombuffer(opcode, f"V{len(opcode)}")))
        distance = distance + len(opcode)
        if operand is not None:
            sizes = sleb128_sizes(operand) if is_signed else uleb128_sizes(operand)
            self._operands.append((rows, distance, operand, sizes))
            distance = distance + sizes
        self._size[rows] = distance

    def add_byte_to_all(self, values: Ints) -> None:
        """Give each row one byte."""
        self._opcodes.append((slice(None), self._size, values.astype(np.uint8)))
        self._size = self._size + 1

    def write(self, header: bytes) -> tuple[Bytes, Ints]:
        """Return the header and the program, and where each row starts."""
        bounds = bounds_of(self._size) + len(header)
        data, start = np.empty(bounds[-1], np.uint8), bounds[:-1]
        data[: len(header)] = as_bytes(header)
        for rows, distance, opcodes in self._opcodes:
            at_every_byte(data, opcodes.dtype)[start[rows] + distance] = opcodes
        for rows, distance, values, sizes in self._operands:
            put_leb128(data, start[rows] + distance, values, sizes)
        return data, start


def _info(unit_strings: list[bytes], entries: Column, names: Strings, functions: Ints) -> DebugSection:
    head = pack("<IHBBI", 0, _VERSION, _UT_COMPILE, _ADDRESS_SIZE, 0)
    links = (
        Link(len(head) - 4, ".debug_abbrev"),
        Link(len(head) + 1, ".debug_line"),
        Link(len(head) + 5, ".debug_rnglists", len(_RANGE_LIST_HEAD)),
    )
    head += pack("<BIIQH", _UNIT_ENTRY, 0, 0, 0, _LANGUAGE_C99)
    head += b"\0".join([*unit_strings, b""])
    bounds = bounds_of(names.length + (_SUBPROGRAM.itemsize + 1)) + len(head)
    data, start = np.zeros(bounds[-1] + 1, np.uint8), bounds[:-1]  # a zero ends the unit's children
    data[: len(head)] = as_bytes(head)
    opaque = f"V{_SUBPROGRAM.itemsize}"
    at_every_byte(data, opaque)[start] = entries.view(opaque, np.ndarray)
    copy_ranges(data, start + _SUBPROGRAM.itemsize, names.data, names.start, names.length)
    return DebugSection(".debug_info", _with_length(data), start + 1, functions, links)


def _section_ranges(section: Ints, start: Ints, size: Ints) -> tuple[Ints, Ints]:
    """Return each section's lowest function, and the distance from there to the end of its highest."""
    order = np.lexsort((start, section))
    heads = where(run_starts(section[order]))
    lowest = order[heads]
    return lowest, np.maximum.reduceat((start + size)[order], heads) - start[lowest]


_RANGE_LIST_HEAD = pack("<IHBBI", 0, _VERSION, _ADDRESS_SIZE, 0, 0)


def _range_list(functions: Ints, extent: Ints) -> DebugSection:
    program = _Program(len(extent))
    rows = np.arange(len(extent))
    program.add(rows, b"%c" % _RLE_START_LENGTH + bytes(_ADDRESS_SIZE), extent)
    program.add(rows[-1:], b"\0")
    data, start = program.write(_RANGE_LIST_HEAD)
    return DebugSection(".debug_rnglists", _with_length(data), start + 1, functions)


def _address_ranges(functions: Ints, extent: Ints) -> DebugSection:
    """elfutils, and so perf, finds a unit by address only through this index."""
    pairs = np.zeros((len(extent) + 2, 2), "<u8")  # a header of 16 bytes, the ranges, and a pair of zeros
    pairs[1:-1, 1] = extent
    data = pairs.view(np.uint8).ravel()
    data[:12] = as_bytes(pack("<IHIBB", 0, 2, 0, _ADDRESS_SIZE, 0))
    fields = np.arange(1, len(extent) + 1) * 16
    return DebugSection(".debug_aranges", _with_length(data), fields, functions, (Link(6, ".debug_info"),))


def _with_length(unit: Bytes) -> Bytes:
    unit[:4].view("<u4")[0] = len(unit) - 4
    return unit
