"""The symbols of an object, numbered as they are first named."""

from typing import Any

from objsmith.writer.arguments import Refusal, check_name

# A definition names its section by the id of the section's symbol. These ids come before all others.
NULL_ID, ABSOLUTE_ID, COMMON_ID = range(3)
DEFINED_TWICE = "the name is already defined", "give each symbol its own name, even a local one"


class Symbol(str):
    """A local symbol that has no name. It equals only itself, so no name can clash with it."""

    __slots__ = ()
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    def __repr__(self) -> str:
        return f"<Symbol {self}>" if self else "<Symbol of a section>"


class LabelScope:
    """What the labels of one `Code` share."""

    __slots__ = ("functions",)

    def __init__(self) -> None:
        self.functions: dict[object, list[int]] = {}  # by `Ids.identity`: the functions that the code has become


class Label(Symbol):
    """A place in a `Code`. It can be the target of a reference before it is placed, also from data."""

    scope: LabelScope
    offset: int | None = None  # from the start of the function, once it is placed

    def __repr__(self) -> str:
        return f"<Label {self}>"


class Ids(dict[str, int]):
    """Each symbol's id. Indexing with a new name adds it, as undefined."""

    __slots__ = ("identity", "labels", "undefined")

    def __init__(self) -> None:
        super().__init__((Symbol(), reserved) for reserved in range(COMMON_ID + 1))
        self.undefined: set[int] = set()
        self.labels: dict[int, Label] = {}  # those that references name, by id
        self.identity = object()

    def __missing__(self, name: str) -> int:
        if isinstance(name, Label):
            self.labels[len(self)] = name
            return self.setdefault(name, len(self))
        if isinstance(name, Symbol):
            raise Refusal(f"{name!r} belongs to another writer", "only its own object can refer to it")
        symbol = self[check_name(name)] = len(self)
        self.undefined.add(symbol)
        return symbol

    def mention(self, name: Any, what: str) -> int:
        """Return the id for an argument that names a symbol."""
        if isinstance(name, Label):
            raise Refusal(f"the {what} {name!r} is a label, which only a reference can name", "give a symbol")
        return self[name if isinstance(name, Symbol) else check_name(name, what)]

    def claim(self, name: str) -> int:
        """Return the id for a name that is about to be defined."""
        if type(name) is not str or not (name and name.isprintable()):
            check_name(name)
        count = len(self)
        symbol = self.setdefault(name, count)
        if symbol != count and symbol not in self.undefined:
            raise Refusal(*DEFINED_TWICE)
        return symbol

    def anonymous(self) -> Symbol:
        """Return a symbol to define. Linkers know ".L" as the mark of a name that nobody chose."""
        return Symbol(f".L{len(self)}")

    def forget(self, count: int) -> None:
        """Keep only the first `count` symbols."""
        while len(self) > count:
            symbol = self.popitem()[1]
            self.undefined.discard(symbol)
            self.labels.pop(symbol, None)
