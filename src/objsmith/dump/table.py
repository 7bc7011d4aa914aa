"""The shape that facts take between being gathered and being shown."""

from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import Any

from objsmith.errors import printable

Facts = dict[str, Any]


class Table:
    """Columns of one length, by name. In JSON it is a list of objects."""

    __slots__ = ("_columns", "_rows")

    def __init__(self, columns: dict[str, Sequence[Any]], rows: range | None = None) -> None:
        """Given `rows`, the table is that part of the columns, which the members of an archive share."""
        self._columns = columns
        self._rows = range(len(next(iter(columns.values())))) if rows is None else rows

    @classmethod
    def of_rows(cls, names: str, rows: Sequence[Sequence[Any]]) -> "Table":
        """Make a table of rows; `names` are the columns', with spaces between them."""
        if not rows:
            return cls(dict.fromkeys(names.split(), ()), range(0))
        return cls(dict(zip(names.split(), zip(*rows, strict=True), strict=True)))

    def __len__(self) -> int:
        return len(self._rows)

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def __getitem__(self, name: str) -> Sequence[Any]:
        return self._columns[name][self._rows.start : self._rows.stop]

    def take(self, rows: Sequence[int]) -> "Table":
        """Return some rows."""
        rows = [self._rows[row] for row in rows]
        return Table({name: [column[row] for row in rows] for name, column in self._columns.items()})

    def to_objects(self) -> list[Facts]:
        """Return a dictionary for each row."""
        rows = zip(*map(self.__getitem__, self._columns), strict=True)
        return list(map(dict, map(zip, repeat(tuple(self._columns)), rows)))


class Spellings(dict[Any, str]):
    """The text for each value, worked out once. In `each`, a hit runs no Python code."""

    def __init__(self, function: Callable[[Any], str]) -> None:
        self._function = function

    def __missing__(self, key: Any) -> str:
        result = self[key] = self._function(key)
        return result

    def each(self, keys: Iterable[Any]) -> list[str]:
        """Return the result for each key."""
        return list(map(self.__getitem__, keys))


def all_printable(names: Sequence[str]) -> Sequence[str]:
    """Return the names with their control characters and stray bytes escaped."""
    return names if "".join(names).isprintable() else list(map(printable, names))
