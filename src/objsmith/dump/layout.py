"""Lay out aligned columns, with or without colour."""

from collections.abc import Sequence
from typing import Any, NamedTuple

_MAX_WIDTH = 40  # a longer cell pushes the rest of its row aside, and widens no other

TITLE, HEADING, NAME, NUMBER, KIND, SOURCE, FAULT = "1", "2", "32", "36", "33", "35", "31"
HEX, DECIMAL, TEXT = "x", "d", "s"

# A heading, a form (HEX, DECIMAL or TEXT), a colour, and the cells.
Column = tuple[str, str, str, Sequence[Any]]


def text_width(cells: Sequence[str]) -> int:
    """Return the width of a column of text."""
    return min(max(map(len, cells)), _MAX_WIDTH)


class Style(NamedTuple):
    """What the output can show."""

    has_colour: bool = False
    has_blocks: bool = False  # Unicode's block elements, for bars

    def paint(self, colour: str, text: str) -> str:
        """Return `text` in a colour."""
        return f"\x1b[{colour}m{text}\x1b[0m" if self.has_colour and colour and text else text

    def table(self, title: str, *columns: Column) -> str:
        """Return a title, a line of headings, and a line for each row."""
        headings: list[str] = []
        cells: list[str] = []
        for heading, form, colour, values in columns:
            if form == TEXT and len(cells) == len(columns) - 1:
                width = 1
            elif form == TEXT:
                width = -max(text_width(values), len(heading))
            else:
                width = max(len(format(max(values), form)), len(heading))
            headings.append(heading.rjust(width) if width > 0 else heading.ljust(-width))
            cells.append(self.paint(colour, f"%{width}{form}"))
        template = "  " + "  ".join(cells)
        rows = map(str.rstrip, map(template.__mod__, zip(*[column[3] for column in columns], strict=True)))
        head = self.paint(HEADING, "  " + "  ".join(headings).rstrip())
        return "\n".join([f"\n{self.paint(TITLE, title)}", head, *rows, ""])

    def bar(self, share: float, width: int) -> str:
        """Return a bar that fills `share` of `width` cells, and spaces after it."""
        full, eighths = divmod(round(min(share, 1) * width * 8), 8)
        bar = "█" * full + " ▏▎▍▌▋▊▉"[eighths].strip() if self.has_blocks else "#" * (full + (eighths >= 4))
        return bar.ljust(width)
