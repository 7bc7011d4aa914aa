"""Declare the fixed-size structures of a file format, and get their bytes."""

from collections.abc import Iterable
from itertools import repeat
from struct import Struct
from typing import Any, TypeVar

import numpy as np

from objsmith.columns.arrays import Column

_Tuple = TypeVar("_Tuple", bound=tuple[Any, ...])
_CODE_OF_SIZE = {1: "B", 2: "H", 4: "I", 8: "Q"}


def record(fields: str) -> np.dtype[Any]:
    """Declare a packed little-endian structure from fields such as "size:u4"."""
    return np.dtype([(name, f"<{kind}") for name, kind in (field.split(":") for field in fields.split())])


def pack(record: np.dtype[Any], **fields: Any) -> bytes:
    """Return one record's bytes; fields that are not given are zero."""
    return np.array(tuple(fields.get(name, 0) for name in record.names or ()), record).tobytes()


def struct_of(record: np.dtype[Any], *names: str) -> Struct:
    """Return what packs and unpacks some fields of one record, in their declared order, faster than NumPy would."""
    codes = []
    for name in record.names or ():
        kind, size = record[name].kind, record[name].itemsize
        codes.append(f"{size}x" if name not in names else _CODE_OF_SIZE[size] if kind == "u" else f"{size}s")
    return Struct("<" + "".join(codes))


def named_tuples(kind: type[_Tuple], rows: Iterable[tuple[Any, ...]]) -> list[_Tuple]:
    """Return the rows as named tuples, three times as fast as their constructor would."""
    return list(map(tuple.__new__, repeat(kind), rows))


def bytes_of(records: Column) -> memoryview:
    """Return the bytes of an array, without a copy."""
    return records.view(np.uint8).data
