"""Go's declarations and types as immutable values. They compare by contents, and work in `match`."""

from typing import Any, Literal, NamedTuple, TypeVar

from objsmith.exportdata.scalars import Constant

_Class = TypeVar("_Class", bound=type[tuple[Any, ...]])


def _distinct(cls: _Class) -> _Class:
    """Named tuples are the quickest values to make, but `Slice(t)` must not equal `Pointer(t)`."""
    methods = {
        "__eq__": lambda self, other: type(other) is cls and tuple.__eq__(self, other),
        "__ne__": lambda self, other: type(other) is not cls or tuple.__ne__(self, other),
    }
    for name, method in methods.items():
        setattr(cls, name, method)
    return cls


def is_exported(name: str) -> bool:
    """Tell whether other packages can use `name`: it starts with an upper-case letter."""
    return name[:1].isupper() and name[:1].isalpha()


class Position(NamedTuple):
    """A place in a source file. Lines and columns count from 1.

    A `//line` directive changes the file but not the numbers, as with `go/importer`.
    """

    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


@_distinct
class Basic(NamedTuple):
    """A type such as "int", "unsafe.Pointer" or "untyped rune"."""

    name: str


@_distinct
class Named(NamedTuple):
    """A use of a declared type or alias; `Package.resolve` finds the declaration.

    `error`, `any`, `comparable`, `byte` and `rune` are in the package "builtin".
    """

    package: str
    name: str
    arguments: "tuple[Type, ...]" = ()


@_distinct
class TypeParamUse(NamedTuple):
    """A use of the type parameter with that number in the enclosing declaration."""

    number: int
    name: str


@_distinct
class Pointer(NamedTuple):
    """`*element`"""

    element: "Type"


@_distinct
class Slice(NamedTuple):
    """`[]element`"""

    element: "Type"


@_distinct
class Array(NamedTuple):
    """`[length]element`"""

    length: int
    element: "Type"


@_distinct
class Chan(NamedTuple):
    """`chan element`, `chan<- element` or `<-chan element`"""

    direction: Literal["both", "send", "receive"]
    element: "Type"


@_distinct
class Map(NamedTuple):
    """`map[key]element`"""

    key: "Type"
    element: "Type"


class Param(NamedTuple):
    """A parameter, result or receiver. Its name may be empty."""

    position: Position | None
    name: str
    type: "Type"


@_distinct
class Signature(NamedTuple):
    """A function type. If it is variadic, the last parameter's type is a `Slice`."""

    params: tuple[Param, ...]
    results: tuple[Param, ...]
    variadic: bool


class Field(NamedTuple):
    """A field of a struct. `package` tells unexported names of different packages apart."""

    position: Position | None
    package: str
    name: str
    type: "Type"
    tag: str
    embedded: bool


@_distinct
class Struct(NamedTuple):
    """`struct{fields}`"""

    fields: tuple[Field, ...]


class InterfaceMethod(NamedTuple):
    """A method that an interface lists itself."""

    position: Position | None
    package: str
    name: str
    signature: Signature


@_distinct
class Interface(NamedTuple):
    """`interface{methods; embedded}`. An implicit one is a constraint written bare, as in `[T ~int]`."""

    methods: tuple[InterfaceMethod, ...]
    embedded: "tuple[Type, ...]"
    implicit: bool


class Term(NamedTuple):
    """One alternative of a union: `type`, or with `tilde` every type whose underlying type it is."""

    tilde: bool
    type: "Type"


@_distinct
class Union(NamedTuple):
    """`term | term`, in a constraint."""

    terms: tuple[Term, ...]


Type = Basic | Named | TypeParamUse | Pointer | Slice | Array | Chan | Map | Signature | Struct | Interface | Union


class TypeParam(NamedTuple):
    """A type parameter, where it is declared."""

    position: Position | None
    name: str
    constraint: Type


class Method(NamedTuple):
    """A method of a declared type. `type_params` are the type's, as the receiver names them.

    A generic method, new in Go 1.27, also has `own_type_params`. They are numbered after the type's.
    """

    position: Position | None
    package: str
    name: str
    type_params: tuple[TypeParam, ...]
    receiver: Param
    signature: Signature
    own_type_params: tuple[TypeParam, ...] = ()


@_distinct
class Const(NamedTuple):
    """`const name type = value`"""

    package: str
    name: str
    position: Position | None
    type: Type
    value: Constant


@_distinct
class Var(NamedTuple):
    """`var name type`"""

    package: str
    name: str
    position: Position | None
    type: Type


@_distinct
class Func(NamedTuple):
    """`func name[type_params] signature`"""

    package: str
    name: str
    position: Position | None
    type_params: tuple[TypeParam, ...]
    signature: Signature


@_distinct
class TypeDecl(NamedTuple):
    """`type name[type_params] underlying`, with the methods declared on it."""

    package: str
    name: str
    position: Position | None
    type_params: tuple[TypeParam, ...]
    underlying: Type
    methods: tuple[Method, ...]


@_distinct
class Alias(NamedTuple):
    """`type name[type_params] = type`"""

    package: str
    name: str
    position: Position | None
    type_params: tuple[TypeParam, ...]
    type: Type


Declaration = Const | Var | Func | TypeDecl | Alias
