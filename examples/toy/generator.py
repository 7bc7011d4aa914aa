"""From one function's tree to its code, for any machine."""

from objsmith import ObjectWriter

from .assembler import MAX_SLOTS, Assembler
from .tree import (
    Binary,
    Call,
    CompileError,
    Constant,
    Definition,
    Evaluate,
    Expression,
    If,
    Local,
    Place,
    Return,
    Statement,
    While,
)


class Generator:
    """Variables have the first slots of the frame, and the values in the middle of an expression the rest."""

    def __init__(self, definition: Definition, asm: Assembler, obj: ObjectWriter) -> None:
        self.definition = definition
        self.asm = asm
        self.obj = obj
        self.exit = asm.code.new_label()
        self.marks = 0
        self.slots = definition.slots  # grows to the most that are in use at once

    def generate(self) -> None:
        """Add the function to the object."""
        asm, definition = self.asm, self.definition
        self._mark_line(definition.start)
        asm.enter(definition.function.arity)
        try:
            self._block(definition.body)
        except RecursionError:
            raise CompileError.at(definition.start, "the function is nested too deeply", "split it up") from None
        self._mark_line(definition.end)
        asm.number(0)  # the result of a function that runs to its end
        asm.code.label(self.exit)
        self._mark_line(definition.end)  # again, so that a step from `return` stops here
        asm.leave(frame_size=(self.slots + 1) // 2 * 16)  # both machines keep the stack aligned to 16
        self.obj.function(definition.function.symbol, asm.code)

    def _mark_line(self, place: Place) -> None:
        """Tell debuggers where the code that comes next is from. The first mark covers the prologue."""
        self.asm.code.line(place.line, place.column, prologue_end=self.marks == 1)
        self.marks += 1

    def _block(self, statements: list[Statement]) -> None:
        for statement in statements:
            self._mark_line(statement.place)
            self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        asm, free = self.asm, self.definition.slots
        match statement:
            case Evaluate(_, value, target):
                self._expression(value, 0, free)
                if target:
                    self._store(target.slot)
            case Return(_, value):
                self._expression(value, 0, free)
                asm.jump(self.exit)
            case If(_, condition, then, otherwise):
                if_false, end = asm.code.new_label(), asm.code.new_label()
                self._expression(condition, 0, free)
                asm.jump(if_false, if_zero=True)
                self._block(then)
                asm.jump(end)
                asm.code.label(if_false)
                self._block(otherwise)
                asm.code.label(end)
            case While(_, condition, body):
                start, end = asm.code.label(), asm.code.new_label()
                self._expression(condition, 0, free)
                asm.jump(end, if_zero=True)
                self._block(body)
                asm.jump(start)
                asm.code.label(end)

    def _expression(self, expression: Expression, base: int, free: int) -> None:
        """Compute a value into the accumulator. Its locals start at slot `base`, and unused slots at `free`."""
        asm = self.asm
        match expression:
            case int():
                asm.number(expression)
            case str():
                asm.address(self.obj.string(expression))
            case Constant(value=value):
                self._expression(value, base, free)
            case Local(slot):
                asm.load(base + slot)
            case Binary("&&" | "||" as operator, left, right):
                # The result is the operand that settles the matter, as in Python.
                if_zero, end = asm.code.new_label(), asm.code.new_label()
                self._expression(left, base, free)
                asm.jump(end if operator == "&&" else if_zero, if_zero=True)
                if operator == "||":
                    asm.jump(end)
                    asm.code.label(if_zero)
                self._expression(right, base, free)
                asm.code.label(end)
            case Binary(operator, left, right):
                self._expression(left, base, free)
                self._store(free)
                self._expression(right, base, free + 1)
                asm.apply(operator, free)
            case Call():
                self._call(expression, base, free)

    def _call(self, call: Call, base: int, free: int) -> None:
        function, slots = call.function, range(free, free + len(call.arguments))
        for argument, slot in zip(call.arguments, slots, strict=True):
            self._expression(argument, base, slot)
            self._store(slot)
        if function.inline is not None and function.module != self.definition.function.module:
            # The slots that hold the arguments become the callee's locals.
            self._expression(function.inline, slots.start, slots.stop)
        else:
            self.asm.call(function.symbol, slots)
            if function.returns_int32:
                self.asm.widen()

    def _store(self, slot: int) -> None:
        if slot >= MAX_SLOTS:
            what = f"the function holds more than {MAX_SLOTS} values at once"
            raise CompileError.at(self.definition.start, what, "split it up")
        self.slots = max(self.slots, slot + 1)
        self.asm.store(slot)
