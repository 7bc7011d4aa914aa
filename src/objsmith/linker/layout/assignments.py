"""Evaluate symbol assignments from scripts and --defsym."""

from collections.abc import Callable, Mapping

from objsmith.binary import encode_name
from objsmith.columns.arrays import NONE
from objsmith.errors import Diagnostic, LinkError
from objsmith.frozen import Frozen, replace
from objsmith.linker.input.scripts.evaluate import Value, evaluate, symbols_in
from objsmith.linker.model.layout import Layout
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.tables import ABSOLUTE, Symbols
from objsmith.linker.symbols.names import Names
from objsmith.linker.symbols.resolution import Origin, Resolution

_IMAGE = "the image"


def evaluate_assignments(
    symbols: Symbols,
    names: Names,
    resolution: Resolution,
    options: LinkOptions,
    layout: Layout | None,
    address_of_symbol: Callable[[int], int],
) -> dict[int, Value]:
    """Return each assigned name's last value. A name means its latest assignment so far, or else its last."""
    assignments = resolution.assignments
    last = {assignment.name: number for number, (_, assignment) in enumerate(assignments)}
    latest: dict[str, int] = {}
    uses = []
    for number, (_, assignment) in enumerate(assignments):
        uses.append({text: latest.get(text, last[text]) for text in symbols_in(assignment.value) if text in last})
        latest[assignment.name] = number
    used = [text for _, assignment in assignments for text in symbols_in(assignment.value)]
    known = dict(zip(used, names.find(used).tolist(), strict=True))
    page = options.max_page_size or options.linking.page_size

    def number_of_name(text: str) -> int:
        return int(known[text] if text in known else names.find([text])[0])

    constants = {"MAXPAGESIZE": page, "COMMONPAGESIZE": options.common_page_size or page}
    environment = _Environment(symbols, resolution, number_of_name, address_of_symbol, layout, constants)
    values: dict[int, Value] = {}
    for first in range(len(assignments)):
        path = {first: None}  # the assignments that wait for the last one; a dict is a stack that is quick to search
        while path:
            number = next(reversed(path))
            assignment = assignments[number][1]
            pending = next((other for other in uses[number].values() if other not in values), None)
            if pending in path:
                what = f"the value of '{assignment.name}' depends on itself"
                raise LinkError(Diagnostic(assignment.where, what, "give the new value a name of its own"))
            if pending is None:
                assigned = {text: values[other] for text, other in uses[number].items()}
                values[number] = evaluate(
                    assignment.value, replace(environment, where=assignment.where, assigned=assigned)
                )
                path.popitem()
            else:
                path[pending] = None
    return {name: values[number] for number, (name, _) in enumerate(assignments)}


class _Environment(Frozen):
    """What the names and functions in one assignment's expression mean."""

    symbols: Symbols
    resolution: Resolution
    number_of_name: Callable[[str], int]
    address_of_symbol: Callable[[int], int]
    layout: Layout | None
    constants: dict[str, int]
    where: str = ""
    assigned: Mapping[str, Value] = {}

    def symbol(self, name: str) -> Value:
        if name in self.assigned:
            return self.assigned[name]
        number = self.number_of_name(name)
        if not self.is_defined(name):
            what = f"the expression uses '{name}', which no object of this link defines"
            hint = "link the object that defines it; a shared library's will not do"
            raise LinkError(Diagnostic(self.where, what, hint))
        row, origin = int(self.resolution.symbol[number]), self.resolution.origin[number]
        if origin == Origin.OBJECT and self.symbols.section[row] == ABSOLUTE:
            return Value(int(self.symbols.value[row]) % 2**64)
        return Value(self.address_of_symbol(row) % 2**64, None if origin == Origin.BOUND else _IMAGE)

    def is_defined(self, name: str) -> bool:
        number = self.number_of_name(name)
        return bool(number != NONE and self.resolution.origin[number] <= Origin.BOUND)

    def section(self, function: str, name: str) -> Value:
        if self.layout is None:
            return Value(1, _IMAGE if function == "ADDR" else None)
        found = [section for section in self.layout.sections if section.name == encode_name(name)]
        if not found:
            what = f"{function}({name}): the output has no such section"
            raise LinkError(Diagnostic(self.where, what, "check the name"))
        if len(found := [section for section in found if section.size] or found[:1]) > 1:
            what = f"{function}({name}): its inputs could not join: code and writable data, or thread-locals and others"
            raise LinkError(Diagnostic(self.where, what, "give each sort a name of its own"))
        if function == "ADDR":
            return Value(found[0].address % 2**64, _IMAGE)
        return Value(found[0].size if function == "SIZEOF" else found[0].align)

    def constant(self, name: str) -> int:
        return self.constants[name]
