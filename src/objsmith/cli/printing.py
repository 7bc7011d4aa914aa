"""Printing lines that hold names from the inputs."""

import sys
from collections.abc import Iterable
from typing import TextIO

from objsmith.errors import printable


def print_lines(lines: Iterable[str], stream: TextIO | None = None) -> None:
    """Print to standard output by default, escaping control characters and what the locale cannot show."""
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    stream.writelines(f"{printable(line)}\n".encode(encoding, "backslashreplace").decode(encoding) for line in lines)
