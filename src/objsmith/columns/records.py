"""Declare the fixed-size structures of a file format, and get their bytes."""

from typing import Any

import numpy as np

from objsmith.columns.arrays import Column


def record(fields: str) -> np.dtype[Any]:
    """Declare a packed little-endian structure from fields such as "size:u4"."""
    return np.dtype([(name, f"<{kind}") for name, kind in (field.split(":") for field in fields.split())])


def bytes_of(records: Column) -> memoryview:
    """Return the bytes of an array, without a copy."""
    return records.view(np.uint8).data
