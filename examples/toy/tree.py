"""A checked module. Every value is a 64-bit integer that wraps; a string is the address of its bytes."""

from dataclasses import dataclass
from typing import NamedTuple

from objsmith import Diagnostic, ObjsmithError


class Place(NamedTuple):
    """A point in a source file. Lines and columns count from 1."""

    file: str
    line: int
    column: int


class CompileError(ObjsmithError):
    """A fault in a program. It prints as objsmith's own errors do, so one handler serves both."""

    @classmethod
    def at(cls, place: Place, what: str, hint: str = "") -> "CompileError":
        """Return the error for a fault at `place`."""
        return cls(Diagnostic(f"{place.file}:{place.line}:{place.column}", what, hint))


@dataclass(frozen=True)
class Constant:
    """A named number or string."""

    module: str
    name: str
    value: int | str


@dataclass(frozen=True)
class Function:
    """All that a caller must know of a function, whether it is written in Toy or in C."""

    module: str
    name: str
    symbol: str  # its name in objects
    arity: int
    is_variadic: bool = False
    returns_int32: bool = False
    inline: "Expression | None" = None  # its result, if other modules should compute that in place of a call


@dataclass(frozen=True)
class Local:
    """A parameter or a variable. Parameters have the first slots."""

    slot: int


@dataclass(frozen=True)
class Binary:
    """An operator and its operands."""

    operator: str
    left: "Expression"
    right: "Expression"


@dataclass(frozen=True)
class Call:
    """A call. Its arguments are evaluated once each, from left to right."""

    function: Function
    arguments: tuple["Expression", ...]


Declaration = Constant | Function
Expression = int | str | Constant | Local | Binary | Call


@dataclass(frozen=True)
class Evaluate:
    """Compute a value, and assign it if there is a target."""

    place: Place
    value: Expression
    target: Local | None = None


@dataclass(frozen=True)
class Return:
    """Leave the function with a result."""

    place: Place
    value: Expression


@dataclass(frozen=True)
class If:
    """Run `then` if the condition is not 0, or else `otherwise`."""

    place: Place
    condition: Expression
    then: list["Statement"]
    otherwise: list["Statement"]


@dataclass(frozen=True)
class While:
    """Run `body` until the condition is 0."""

    place: Place
    condition: Expression
    body: list["Statement"]


Statement = Evaluate | Return | If | While


@dataclass(frozen=True)
class Definition:
    """A function with its statements."""

    function: Function
    body: list[Statement]
    slots: int  # how many parameters and variables it has at once
    start: Place
    end: Place
