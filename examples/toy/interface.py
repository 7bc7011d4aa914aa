"""A module's export data: what importers need to check calls and to inline.

public root = module, count, { name, Declaration }
Declaration = module, name, is_stub, [ is_constant, ( Expression | function ) ]
function    = symbol, arity, is_variadic, returns_int32, has_inline, [ Expression ]

A module writes what it mentions of other modules as stubs, and the export linker puts their definitions in.
"""

from collections.abc import Iterable
from enum import IntEnum

from objsmith import Diagnostic, ObjectFile, exportdata
from objsmith.exportdata import ElementReader, ElementWriter, Encoder, ExportData, Identity, RelIndex, Schema

from .tree import Binary, Call, CompileError, Constant, Declaration, Expression, Function, Local, Return, Statement

MAX_INLINE_NODES = 16


class Toy(exportdata.Section):
    """The sections of our export data. Every language has the first two."""

    String = 0
    Meta = 1
    Declaration = 2


class Form(IntEnum):
    """What an expression starts with in export data."""

    NUMBER = 0
    STRING = 1
    CONSTANT = 2
    LOCAL = 3
    BINARY = 4
    CALL = 5


def identify(element: ElementReader) -> Identity:
    """Read the start of a declaration. This is all that the export linker knows of Toy."""
    return Identity((element.string(), element.string()), is_stub=element.bool())


SCHEMA = Schema(Toy, keyed={Toy.Declaration: identify})


def inlinable_result(function: Function, body: list[Statement]) -> Expression | None:
    """Return the result of a function that only returns a small expression, and does not call itself."""

    def size(expression: Expression) -> int:
        match expression:
            case Binary(_, left, right):
                return 1 + size(left) + size(right)
            case Call(callee, _) if callee is function:
                return MAX_INLINE_NODES + 1
            case Call(callee, arguments):
                return 1 + sum(map(size, arguments)) + (0 if callee.inline is None else size(callee.inline))
        return 1

    match body:
        case [Return(_, value)] if size(value) <= MAX_INLINE_NODES:
            return value
    return None


class Exporter:
    """Writes the export data of one module."""

    def __init__(self, module: str) -> None:
        self.module = module
        self.encoder = Encoder(Toy)
        self.elements: dict[tuple[str, str], ElementWriter] = {}

    def export(self, declarations: Iterable[Declaration], imports: Iterable["Interface"]) -> ExportData:
        """Return export data with no stubs left in it, so that an importer needs no other file."""
        declarations, root = list(declarations), self.encoder.public_root
        root.string(self.module)
        root.uint(len(declarations))
        for declaration in declarations:
            root.string(declaration.name)
            root.ref(self._declaration(declaration))
        return exportdata.link(self.encoder.finish(self.module), [one.data for one in imports], schema=SCHEMA)

    def _declaration(self, declaration: Declaration) -> ElementWriter:
        key = declaration.module, declaration.name
        if key in self.elements:
            return self.elements[key]
        out = self.elements[key] = self.encoder.element(Toy.Declaration)
        out.string(declaration.module)
        out.string(declaration.name)
        if out.bool(declaration.module != self.module):
            return out  # a stub
        out.bool(isinstance(declaration, Constant))
        if isinstance(declaration, Constant):
            self._expression(out, declaration.value)
            return out
        out.string(declaration.symbol)
        out.uint(declaration.arity)
        out.bool(declaration.is_variadic)
        out.bool(declaration.returns_int32)
        out.bool(declaration.inline is not None)
        if declaration.inline is not None:
            self._expression(out, declaration.inline)
        return out

    def _expression(self, out: ElementWriter, expression: Expression) -> None:
        match expression:
            case int():
                out.uint(Form.NUMBER)
                out.int(expression)
            case str():
                out.uint(Form.STRING)
                out.string(expression)
            case Constant():
                out.uint(Form.CONSTANT)
                out.ref(self._declaration(expression))
            case Local(slot):
                out.uint(Form.LOCAL)
                out.uint(slot)
            case Binary(operator, left, right):
                out.uint(Form.BINARY)
                out.string(operator)
                self._expression(out, left)
                self._expression(out, right)
            case Call(function, arguments):
                out.uint(Form.CALL)
                out.ref(self._declaration(function))
                out.uint(len(arguments))
                for argument in arguments:
                    self._expression(out, argument)


class Interface:
    """Reads the export data in an object. A declaration is decoded only when it is asked for."""

    def __init__(self, obj: ObjectFile) -> None:
        self.data = exportdata.read(obj, Toy)
        if self.data.hash is None:  # no hash yields its fingerprint
            raise CompileError(Diagnostic(obj.name, "its export data is damaged", "compile the module again"))
        root = self.data.public_root()
        self.module = root.string()
        self.index_of_name = {root.string(): root.ref(Toy.Declaration) for _ in range(root.length())}

    def find(self, name: str) -> Declaration | None:
        """Return what the module declares under `name`, if anything."""
        return self._declaration(self.index_of_name[name]) if name in self.index_of_name else None

    def _declaration(self, index: RelIndex) -> Declaration:
        element = self.data.element(Toy.Declaration, index)
        module, name = element.string(), element.string()
        if element.bool():
            raise element.error(f"{module}.{name} is still a stub")
        if element.bool():
            value = self._expression(element)
            if not isinstance(value, int | str):
                raise element.error(f"constant {module}.{name} is no number or string")
            return Constant(module, name, value)
        symbol, arity, is_variadic, returns_int32 = element.string(), element.uint(), element.bool(), element.bool()
        inline = self._expression(element) if element.bool() else None
        return Function(module, name, symbol, arity, is_variadic, returns_int32, inline)

    def _expression(self, element: ElementReader) -> Expression:
        match element.uint():
            case Form.NUMBER:
                return element.int()
            case Form.STRING:
                return element.string()
            case Form.CONSTANT if isinstance(constant := self._declaration(element.ref(Toy.Declaration)), Constant):
                return constant
            case Form.LOCAL:
                return Local(element.uint())
            case Form.BINARY:
                return Binary(element.string(), self._expression(element), self._expression(element))
            case Form.CALL if isinstance(function := self._declaration(element.ref(Toy.Declaration)), Function):
                return Call(function, tuple(self._expression(element) for _ in range(element.length())))
        raise element.error("this is no expression of Toy", "compile the module again")
