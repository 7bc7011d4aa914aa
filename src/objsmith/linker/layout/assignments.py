"""Evaluate symbol assignments from scripts and --defsym."""

from collections.abc import Callable

import numpy as np

from objsmith.binary import encode_name
from objsmith.columns.arrays import NONE, Ints
from objsmith.errors import Diagnostic, LinkError
from objsmith.linker.input.scripts.evaluate import Value, evaluate, symbols_in
from objsmith.linker.layout.place import Layout
from objsmith.linker.model.tables import ABSOLUTE
from objsmith.linker.stages.results import Resolved
from objsmith.linker.symbols.resolution import Origin

_IMAGE = "the image"


def absolute_assignments(link: Resolved) -> Ints:
    """Return the assigned names whose values do not move with the image. This is needed before layout."""
    values = evaluate_assignments(link, None, lambda row: row + 1 << 12)
    return np.array([name for name, value in values.items() if value.anchor is None], np.int64)


def evaluate_assignments(
    link: Resolved, layout: Layout | None, address_of_symbol: Callable[[int], int]
) -> dict[int, Value]:
    """Return each assigned name's last value. A name means its latest assignment so far, or else its last."""
    assignments = link.resolution.assignments
    last = {assignment.name: number for number, (_, assignment) in enumerate(assignments)}
    latest: dict[str, int] = {}
    uses = []
    for number, (_, assignment) in enumerate(assignments):
        uses.append({text: latest.get(text, last[text]) for text in symbols_in(assignment.value) if text in last})
        latest[assignment.name] = number
    environment = _Environment(link, layout, address_of_symbol)
    values: dict[int, Value] = {}
    for first in range(len(assignments)):
        path = {first: None}  # a stack that is quick to search
        while path:
            number = next(reversed(path))
            assignment = assignments[number][1]
            pending = next((other for other in uses[number].values() if other not in values), None)
            if pending in path:
                what = f"the value of '{assignment.name}' depends on itself"
                raise LinkError(Diagnostic(assignment.where, what, "give the new value a name of its own"))
            if pending is None:
                environment.where = assignment.where
                environment.assigned = {text: values[other] for text, other in uses[number].items()}
                values[number] = evaluate(assignment.value, environment)
                path.popitem()
            else:
                path[pending] = None
    return {name: values[number] for number, (name, _) in enumerate(assignments)}


class _Environment:
    def __init__(self, link: Resolved, layout: Layout | None, address_of_symbol: Callable[[int], int]) -> None:
        self.symbols, self.names, self.resolution = link.objects.symbols, link.names, link.resolution
        self.options, self.linking, self.layout, self.address_of_symbol = (
            link.options,
            link.linking,
            layout,
            address_of_symbol,
        )
        self.assigned: dict[str, Value] = {}
        self.where = ""
        used = [text for _, assignment in link.resolution.assignments for text in symbols_in(assignment.value)]
        self._number_of_text = dict(zip(used, link.names.find(used).tolist(), strict=True))
        self._sections = {section.name: section for section in reversed(layout.sections if layout else ())}

    def symbol(self, name: str) -> Value:
        if name in self.assigned:
            return self.assigned[name]
        number = self._number_of_text[name]
        if not self.is_defined(name):
            what = f"the expression uses '{name}', which no object of this link defines"
            raise LinkError(
                Diagnostic(self.where, what, "link the object that defines it; a shared library's will not do")
            )
        row, origin = int(self.resolution.symbol[number]), self.resolution.origin[number]
        if origin == Origin.OBJECT and self.symbols.section[row] == ABSOLUTE:
            return Value(int(self.symbols.value[row]) % 2**64)
        return Value(self.address_of_symbol(row) % 2**64, None if origin == Origin.BOUND else _IMAGE)

    def is_defined(self, name: str) -> bool:
        number = self._number_of_text[name] if name in self._number_of_text else self.names.find([name])[0]
        return bool(number != NONE and self.resolution.origin[number] <= Origin.BOUND)

    def section(self, function: str, name: str) -> Value:
        if self.layout is None:
            return Value(1, _IMAGE if function == "ADDR" else None)
        section = self._sections.get(encode_name(name))
        if section is None:
            raise LinkError(
                Diagnostic(self.where, f"{function}({name}): the output has no such section", "check the name")
            )
        return (
            Value(section.address % 2**64, _IMAGE)
            if function == "ADDR"
            else Value(section.size if function == "SIZEOF" else section.align)
        )

    def constant(self, name: str) -> int:
        page = self.options.max_page_size or self.linking.page_size
        return page if name == "MAXPAGESIZE" else self.options.common_page_size or page
