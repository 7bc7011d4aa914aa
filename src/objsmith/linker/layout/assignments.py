"""Evaluate symbol assignments from scripts and --defsym."""

from collections.abc import Callable
from functools import partial
from graphlib import CycleError, TopologicalSorter

from objsmith.binary import encode_name
from objsmith.errors import Diagnostic, LinkError
from objsmith.linker.input.scripts.evaluate import Value, evaluate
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
        uses.append({text: latest.get(text, last[text]) for text in assignment.value.symbols() if text in last})
        latest[assignment.name] = number
    number_of = names.in_assignments(assignment for _, assignment in assignments)
    page = options.max_page_size or options.linking.page_size
    constants = {"MAXPAGESIZE": page, "COMMONPAGESIZE": options.common_page_size or page}
    values: dict[int, Value] = {}

    def look_up(number: int, function: str, text: str) -> Value:
        where = assignments[number][1].where
        if function != "symbol":
            return Value(constants[text]) if function == "CONSTANT" else _of_section(layout, function, text, where)
        if text in uses[number]:
            return values[uses[number][text]]
        name = number_of[text]
        row, origin = int(resolution.symbol[name]), resolution.origin[name]
        if origin > Origin.BOUND and name not in resolution.read_imports:
            what = f"the expression uses '{text}', which no object of this link defines"
            raise _fault(where, what, "link the object that defines it; a library's function needs -no-pie")
        if origin == Origin.OBJECT and symbols.section[row] == ABSOLUTE:
            return Value(int(symbols.value[row]) % 2**64)
        return Value(address_of_symbol(row) % 2**64, None if origin == Origin.BOUND else _IMAGE)

    try:
        for number in TopologicalSorter({number: own.values() for number, own in enumerate(uses)}).static_order():
            assignment = assignments[number][1]
            values[number] = evaluate(assignment.value, partial(look_up, number), assignment.where)
    except CycleError as error:
        assignment = assignments[max(error.args[1])][1]
        what = f"the value of '{assignment.name}' depends on itself"
        raise _fault(assignment.where, what, "give the new value a name of its own") from None
    return {name: values[number] for number, (name, _) in enumerate(assignments)}


def _of_section(layout: Layout | None, function: str, name: str, where: str) -> Value:
    if layout is None:
        return Value(1, _IMAGE if function == "ADDR" else None)
    found = [section for section in layout.sections if section.name == encode_name(name)]
    if not found:
        raise _fault(where, f"{function}({name}): the output has no such section", "check the name")
    if len(found := [section for section in found if section.size] or found[:1]) > 1:
        what = f"{function}({name}): its inputs could not join: code and writable data, or thread-locals and others"
        raise _fault(where, what, "give each sort a name of its own")
    if function == "ADDR":
        return Value(found[0].address % 2**64, _IMAGE)
    return Value(found[0].size if function == "SIZEOF" else found[0].align)


def _fault(where: str, what: str, hint: str) -> LinkError:
    return LinkError(Diagnostic(where, what, hint, code="bad-assignment"))
