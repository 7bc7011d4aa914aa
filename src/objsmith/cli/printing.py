"""Printing messages, and lines that hold names from the inputs."""

import sys
from collections.abc import Iterable
from typing import TextIO

from objsmith.errors import Diagnostic, printable


def as_text(lines: Iterable[str]) -> str:
    """Join lines, with their control characters escaped."""
    return "".join(f"{printable(line)}\n" for line in lines)


def print_lines(lines: Iterable[str], stream: TextIO | None = None) -> None:
    """Print to standard output by default, escaping control characters and what the locale cannot show."""
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    stream.write(as_text(lines).encode(encoding, "backslashreplace").decode(encoding))


def print_utf8(lines: Iterable[str]) -> None:
    """Print lines that are already safe, such as Go source and JSON, in UTF-8 whatever the locale."""
    sys.stdout.buffer.write("".join(f"{line}\n" for line in lines).encode())


def print_diagnostics(program: str, severity: str, diagnostics: Iterable[Diagnostic]) -> None:
    """Print each "error" or "warning" to standard error."""
    for diagnostic in diagnostics:
        print(f"{program}: {severity}: {diagnostic}", file=sys.stderr)
