"""Describing sync markers, and the calls that wrote or read them."""

import sys
from enum import IntEnum
from types import FrameType

from objsmith.exportdata.wire_format import Sync


def calling_frames(count: int, *skipped_modules: str) -> list[str]:
    """Describe the innermost `count` calls, apart from those in `skipped_modules`."""
    described: list[str] = []
    frame: FrameType | None = sys._getframe(1)
    while frame and len(described) < count:
        if frame.f_globals.get("__name__") not in skipped_modules:
            described.append(f"{frame.f_code.co_filename}:{frame.f_lineno}: {frame.f_code.co_name}")
        frame = frame.f_back
    return described


def describe_mismatch(expected: int, found: int) -> str:
    """Say which marker was expected and which was found, by name where the names are known."""
    known: list[IntEnum] = [*Sync, *(type(expected) if isinstance(expected, IntEnum) else ())]
    labels = {int(marker): f"{marker.name} ({marker.value})" for marker in known}
    return f"out of step: expected marker {labels.get(expected, expected)}, found {labels.get(found, found)}"
