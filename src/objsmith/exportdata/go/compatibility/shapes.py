"""Types with all that Go's identity ignores taken out: positions, aliases, and the names of parameters."""

from collections.abc import Mapping
from typing import Any, Literal

Kind = Literal[
    "basic", "named", "parameter", "pointer", "slice", "array", "chan", "map", "func", "struct", "interface", "union"
]
Key = tuple[str, str]
"""A declaration's package and name. For a field or method, the package is empty if the name is exported."""


def is_private(member: Key) -> bool:
    """Tell whether a field or method is unexported."""
    return member[0] != ""


class TooManyShapesError(Exception):
    """Generic types expand without end, which no compiled package's do."""


class Shape:
    """A type as a kind, a label and the types inside it. `Shapes` makes each just once, so compare with `is`.

    | Kind      | Label                                   | Parts                                |
    | basic     | its name                                |                                      |
    | named     | its `Key`                               | the type arguments                   |
    | parameter | its number; -1, -2... in a method's own |                                      |
    | array     | the length                              | the element                          |
    | chan      | the direction                           | the element                          |
    | func      | the parameter count, and if variadic    | the parameters, then the results     |
    | struct    | each field's `Key`, tag and if embedded | the fields' types                    |
    | interface | each method's `Key`, in sorted order    | their signatures, then the embedded  |
    | union     | whether each term has a tilde           | the terms                            |
    """

    __slots__ = ("has_parameters", "kind", "label", "parts")

    def __init__(self, kind: Kind, label: Any, parts: "tuple[Shape, ...]") -> None:
        self.kind, self.label, self.parts = kind, label, parts
        self.has_parameters: bool = kind == "parameter"
        for part in parts:
            self.has_parameters |= part.has_parameters


class Shapes:
    """Makes the shapes of both versions, at most `limit` of them."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._made: dict[tuple[Kind, Any, tuple[Shape, ...]], Shape] = {}

    def make(self, kind: Kind, label: Any = None, parts: tuple[Shape, ...] = ()) -> Shape:
        """Return the one shape with these contents."""
        shape = self._made.get(contents := (kind, label, parts))
        if shape is None:
            if len(self._made) == self._limit:
                raise TooManyShapesError
            shape = self._made[contents] = Shape(kind, label, parts)
        return shape

    def generic(self, key: Key, parameter_count: int) -> Shape:
        """Return a named type with its own parameters as the arguments, as in `Map[K, V]`."""
        return self.make("named", key, tuple([self.make("parameter", number) for number in range(parameter_count)]))

    def substitute(self, shape: Shape, arguments: tuple[Shape, ...]) -> Shape:
        """Return `shape` with each type parameter replaced by the argument of its number."""
        return self._substitute(shape, arguments, {}) if arguments else shape

    def _substitute(self, shape: Shape, arguments: tuple[Shape, ...], done: dict[Shape, Shape]) -> Shape:
        if not shape.has_parameters:
            return shape
        if shape.kind == "parameter":
            return arguments[shape.label] if 0 <= shape.label < len(arguments) else shape
        if shape not in done:
            parts = tuple([self._substitute(part, arguments, done) for part in shape.parts])
            done[shape] = self.make(shape.kind, shape.label, parts)
        return done[shape]


def arguments_for(template: Shape, instance: Shape) -> Mapping[int, Shape] | None:
    """Return the type arguments, by number, that turn `template` into `instance`; None if there are none."""
    arguments: dict[int, Shape] = {}
    pending, seen = [(template, instance)], set()
    while pending:
        pattern, shape = pair = pending.pop()
        if not pattern.has_parameters:
            if pattern is not shape:
                return None
        elif pattern.kind == "parameter":
            if arguments.setdefault(pattern.label, shape) is not shape:
                return None
        elif not have_same_head(pattern, shape):
            return None
        elif pair not in seen:
            seen.add(pair)
            pending += zip(pattern.parts, shape.parts, strict=True)
    return arguments


def have_same_head(one: Shape, other: Shape) -> bool:
    """Tell whether two shapes differ in their parts at most."""
    return one.kind == other.kind and one.label == other.label and len(one.parts) == len(other.parts)


def parameters_in(*shapes: Shape) -> set[int]:
    """Return the numbers of the type parameters that the shapes mention."""
    seen, pending = set(), list(shapes)
    while pending:
        if (shape := pending.pop()).has_parameters and shape not in seen:
            seen.add(shape)
            pending += shape.parts
    return {shape.label for shape in seen if shape.kind == "parameter"}
