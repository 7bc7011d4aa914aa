"""Print each byte once, even if a link starts in a worker and is then done again by the client.

A link's messages depend only on its inputs. The worker reports how much it has printed, and the client skips that much.
"""

import io
import sys
from collections.abc import Callable
from typing import Any

from objsmith.cli.server import connection
from objsmith.cli.server.connection import OUTPUT_STREAMS

Printed = dict[int, int]  # a count of bytes, by descriptor


class _CountingFile(io.FileIO):
    def __init__(self, number: int, skipped: int, report: Callable[[Printed], object]) -> None:
        super().__init__(number, "w", closefd=False)
        self._count, self._skipped, self._report = 0, skipped, report

    def write(self, data: Any) -> int:
        size = min(self._skipped - self._count, len(data)) if self._count < self._skipped else super().write(data)
        self._count += size or 0  # it is None if a non-blocking pipe is full
        self._report({self.fileno(): self._count})
        return size


def report_printed(styles: "connection.Styles", report: Callable[[Printed], object]) -> None:
    """Replace standard output and error with streams that call `report` after each write."""
    _replace_streams([_CountingFile(number, 0, report) for number in OUTPUT_STREAMS], styles)


def skip_printed(printed: Printed) -> None:
    """Replace standard output and error with streams that leave out their first bytes."""
    files = [_CountingFile(number, printed[number], lambda _: None) for number in OUTPUT_STREAMS]
    _replace_streams(files, connection.stream_styles())


def _replace_streams(files: list[_CountingFile], styles: "connection.Styles") -> None:
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.BufferedWriter(file), encoding, errors, line_buffering=is_prompt)
        for file, (encoding, errors, is_prompt) in zip(files, styles, strict=True)
    )
