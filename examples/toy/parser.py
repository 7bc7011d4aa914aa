"""From tokens to a checked tree, in one pass: every name is declared before it is used.

module      = { "import" name ";" | "const" name "=" literal ";"
              | "extern" ("int" | "long") name parameters ";" | "fn" name parameters block }
block       = "{" { statement } "}"
statement   = ["let"] name "=" expression ";" | "return" expression ";" | expression ";"
            | "if" expression block ["else" (block | if-statement)] | "while" expression block
expression  = operand { operator operand }
operand     = literal | ("-" | "!") operand | "(" expression ")" | [name "."] name [arguments]
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from .interface import Interface, inlinable_result
from .scanner import Token, scan, value_of
from .tree import (
    Binary,
    Call,
    CompileError,
    Constant,
    Declaration,
    Definition,
    Evaluate,
    Expression,
    Function,
    If,
    Local,
    Return,
    Statement,
    While,
)

MAX_ARGUMENTS = 6  # so many go in registers under Linux, on both machines
LEVELS = ["||", "&&", "== != < <= > >=", "+ -", "* / %"]
PRECEDENCE = {operator: level for level, operators in enumerate(LEVELS, 1) for operator in operators.split()}

Item = TypeVar("Item")


class Parser:
    """`parse` fills in `imports`, `declarations` and `definitions`."""

    def __init__(self, path: Path, available: Mapping[str, Interface]) -> None:
        self.module = path.stem
        self.available = available
        self.imports: dict[str, Interface] = {}
        self.declarations: dict[str, Declaration] = {}
        self.definitions: list[Definition] = []
        self.locals: list[str] = []  # those in scope, by slot
        self.slots = 0  # the most that the current function has had
        self.tokens = scan(path)
        self.next = next(self.tokens)

    def parse(self) -> None:
        """Read the whole module."""
        rules = {"import": self._import, "const": self._constant, "extern": self._extern, "fn": self._function}
        try:
            while self.next.kind != "end":
                rules[self._expect(*rules).kind]()
        except RecursionError:
            raise CompileError.at(self.next.place, "this is nested too deeply") from None

    def _import(self) -> None:
        name = self._new_name()
        if name.text not in self.available:
            hint = f"name {name.text}.toy or {name.text}.o before this file"
            raise CompileError.at(name.place, f"cannot find module {name.text!r}", hint)
        self.imports[name.text] = self.available[name.text]
        self._expect(";")

    def _constant(self) -> None:
        name = self._new_name().text
        self._expect("=")
        start, value = self.next, self._operand()
        if not isinstance(value, int | str):
            raise CompileError.at(start.place, "a constant must be a number or a string")
        self.declarations[name] = Constant(self.module, name, value)
        self._expect(";")

    def _extern(self) -> None:
        result = self._expect("name")
        if result.text not in ("int", "long"):
            raise CompileError.at(
                result.place, f"expected 'int' or 'long', found {result.text!r}", "a pointer is a long"
            )
        name = self._new_name().text
        kinds = self._list(lambda: self._expect("name", "...").kind)
        if "..." in kinds[:-1]:
            raise CompileError.at(result.place, f"'...' must be the last parameter of {name!r}")
        self.declarations[name] = Function(
            self.module, name, name, kinds.count("name"), is_variadic="..." in kinds, returns_int32=result.text == "int"
        )
        self._expect(";")

    def _function(self) -> None:
        _, name, start = self._new_name()
        self.slots = 0
        arity = len(self._list(lambda: self._add_local(self._new_name())))
        if name == "main" and arity:
            raise CompileError.at(start, "'main' takes no parameters")
        function = Function(self.module, name, name if name == "main" else f"{self.module}.{name}", arity)
        self.declarations[name] = function  # so that it can call itself
        body, end = self._block()
        self.locals.clear()
        self.declarations[name] = replace(function, inline=inlinable_result(function, body))
        self.definitions.append(Definition(function, body, self.slots, start, end.place))

    def _block(self) -> tuple[list[Statement], Token]:
        """Return the statements and the closing brace."""
        self._expect("{")
        outer, statements = len(self.locals), []
        while self.next.kind not in ("}", "end"):
            statements.append(self._statement())
        del self.locals[outer:]
        return statements, self._expect("}")

    def _statement(self) -> Statement:
        place = self.next.place
        if self._accept("while"):
            return While(place, self._expression(), self._block()[0])
        if self._accept("if"):
            condition, then, otherwise = self._expression(), self._block()[0], []
            if self._accept("else"):
                otherwise = [self._statement()] if self.next.kind == "if" else self._block()[0]
            return If(place, condition, then, otherwise)
        statement: Statement
        if self._accept("return"):
            statement = Return(place, self._expression())
        elif self._accept("let"):
            name = self._new_name()
            self._expect("=")
            statement = Evaluate(place, self._expression(), self._add_local(name))
        else:
            first = self._expression()
            if not self._accept("="):
                statement = Evaluate(place, first)
            elif isinstance(first, Local):
                statement = Evaluate(place, self._expression(), first)
            else:
                raise CompileError.at(place, "only a variable can be assigned to")
        self._expect(";")
        return statement

    def _expression(self, above: int = 0) -> Expression:
        """Read operands for as long as the operators between them have a precedence above the given one."""
        left = self._operand()
        while PRECEDENCE.get(self.next.kind, 0) > above:
            operator = self._take().kind
            left = Binary(operator, left, self._expression(PRECEDENCE[operator]))
        return left

    def _operand(self) -> Expression:
        if self.next.kind in ("number", "string"):
            return value_of(self._take())
        if self._accept("-"):
            value = self._operand()
            return -value if isinstance(value, int) else Binary("-", 0, value)
        if self._accept("!"):
            return Binary("==", 0, self._operand())
        if self._accept("("):
            value = self._expression()
            self._expect(")")
            return value
        name = self._expect("name", wanted="an expression")
        meaning = self._look_up(name)
        if isinstance(meaning, Function):
            return self._call(meaning, name)
        if self.next.kind == "(":
            raise CompileError.at(name.place, "only a function can be called")
        return meaning

    def _call(self, function: Function, start: Token) -> Call:
        arguments = self._list(self._expression)
        if len(arguments) < function.arity or (len(arguments) > function.arity and not function.is_variadic):
            wanted = f"{'at least ' * function.is_variadic}{function.arity} argument{'s' * (function.arity != 1)}"
            raise CompileError.at(start.place, f"{function.symbol!r} takes {wanted}, not {len(arguments)}")
        return Call(function, tuple(arguments))

    def _look_up(self, name: Token) -> Local | Declaration:
        if name.text in self.locals:
            return Local(self.locals.index(name.text))
        if name.text in self.declarations:
            return self.declarations[name.text]
        if name.text not in self.imports:
            raise CompileError.at(name.place, f"{name.text!r} is not declared", "declare or import it above its use")
        self._expect(".")
        member = self._expect("name")
        if declaration := self.imports[name.text].find(member.text):
            return declaration
        raise CompileError.at(member.place, f"module {name.text!r} has no {member.text!r}")

    def _new_name(self) -> Token:
        name = self._expect("name")
        if name.text in self.locals or name.text in self.declarations or name.text in self.imports:
            raise CompileError.at(name.place, f"{name.text!r} is already declared")
        return name

    def _add_local(self, name: Token) -> Local:
        self.locals.append(name.text)
        self.slots = max(self.slots, len(self.locals))
        return Local(len(self.locals) - 1)

    def _list(self, item: Callable[[], Item]) -> list[Item]:
        """Read parameters or arguments, with their parentheses."""
        self._expect("(")
        if self._accept(")"):
            return []
        items = [item()]
        while self._expect(",", ")").kind == ",":
            if len(items) == MAX_ARGUMENTS:
                raise CompileError.at(self.next.place, f"a function takes at most {MAX_ARGUMENTS} arguments")
            items.append(item())
        return items

    def _expect(self, *kinds: str, wanted: str = "") -> Token:
        if self.next.kind not in kinds:
            wanted = wanted or " or ".join("a name" if kind == "name" else repr(kind) for kind in kinds)
            found = repr(self.next.text) if self.next.text else "the end of the file"
            raise CompileError.at(self.next.place, f"expected {wanted}, found {found}")
        return self._take()

    def _accept(self, kind: str) -> Token | None:
        return self._take() if self.next.kind == kind else None

    def _take(self) -> Token:
        token, self.next = self.next, next(self.tokens)
        return token
