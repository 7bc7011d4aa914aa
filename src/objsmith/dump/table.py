"""The shape that facts take between being gathered and being shown."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from objsmith.errors import printable

Facts = dict[str, Any]


class Table:
    """Columns of one length, by name. In JSON it is a list of objects."""

    __slots__ = ("columns",)

    def __init__(self, **columns: Sequence[Any]) -> None:
        self.columns = columns

    @classmethod
    def of_rows(cls, names: str, rows: Iterable[Sequence[Any]]) -> "Table":
        """Make a table of rows; `names` are the columns', with spaces between them."""
        columns = list(zip(*rows, strict=True))
        return cls(**{name: columns[number] if columns else () for number, name in enumerate(names.split())})

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, name: str) -> Sequence[Any]:
        return self.columns[name]

    def take(self, rows: Sequence[int]) -> "Table":
        """Return some rows."""
        return Table(**{name: [column[row] for row in rows] for name, column in self.columns.items()})

    def to_objects(self) -> list[Facts]:
        """Return a dictionary for each row."""
        names = tuple(self.columns)
        return [dict(zip(names, row, strict=True)) for row in zip(*self.columns.values(), strict=True)]


class Memo(dict[Any, str]):
    """A function's results by argument. In `each`, a hit runs no Python code."""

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
