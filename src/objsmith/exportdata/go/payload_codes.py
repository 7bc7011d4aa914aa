"""The numbers in Go's payloads."""

from enum import IntEnum


class GoSync(IntEnum):
    """Go's sync markers. Those from 30 up are private to its compiler."""

    Public = 11
    Pos = 12
    PosBase = 13
    Object = 14
    ObjectPart = 15
    Pkg = 16
    PkgDef = 17
    Method = 18
    Type = 19
    TypeDef = 20
    TypeParamNames = 21
    Signature = 22
    Params = 23
    Param = 24
    ObjectKind = 25
    GlobalName = 26
    LocalName = 27
    Selector = 28
    Private = 29


ALIAS, CONST, TYPE, FUNC, VAR, STUB = range(6)  # the kinds of object

BASIC_NAMES = dict(
    enumerate(
        (
            *("bool", "int", "int8", "int16", "int32", "int64"),
            *("uint", "uint8", "uint16", "uint32", "uint64", "uintptr"),
            *("float32", "float64", "complex64", "complex128", "string", "unsafe.Pointer"),
            *(f"untyped {name}" for name in ("bool", "int", "rune", "float", "complex", "string", "nil")),
        ),
        start=1,
    )
)

BUILTIN = "builtin"
COMMAND_PATH = "main"  # Go compiles every command under this path
PREDECLARED_PACKAGES = (BUILTIN, "unsafe")  # no file defines their objects
METHOD_MARK = "."  # in the name of a generic method, such as `Box.Map`
UNUSED_FLAG_IS_SET = "a flag that Go always leaves false is true"
LOCAL_TYPE_MARK = "·"  # in the name of a type that is declared inside a function
