"""Read an object's code once, to check its references and unwind rows and to derive the rows that were left out."""

from collections.abc import Iterable
from functools import partial
from itertools import islice

import numpy as np

from objsmith.code.decoding import NEVER_RETURNING, Instructions, References, decode
from objsmith.code.landing_pads import Handlers
from objsmith.code.references.given import wrong_references
from objsmith.code.references.missing import Intent, missing_references
from objsmith.code.references.patches import Relocations
from objsmith.code.unwinding import Rows, follow
from objsmith.columns.arrays import NONE, Ints, Mask, mask_of, where
from objsmith.dwarf.lsda import read_call_sites
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, UsageError
from objsmith.writer.arguments import type_of
from objsmith.writer.draft import DERIVED
from objsmith.writer.expand import Expanded
from objsmith.writer.layout import Layout

_MOST_FAULTS = 5
_ANY_DISTANCE = (1 << 64) - 1
_ROW_HINT = "mend the row, or leave out unwind= to have the rows derived; check=False writes them as given"


def inspect_code(
    layout: Layout, references: Expanded | None, function: Ints, count: Ints, offset: Ints, op: Ints
) -> tuple[Rows, dict[int, str]]:
    """Return the derived rows, by position in `function`, and by id why a function got none.

    `count` is each function's number of given rows, which lie end to end in `offset` and `op`, or DERIVED.
    """
    draft = layout.draft
    wanted = count == DERIVED
    chosen = None
    if not draft.checks and not draft.is_laid_out_by_caller and not wanted.all():
        chosen = where(wanted)
        function, wanted = function[chosen], wanted[chosen]
    code, in_code = decode_functions(layout, references, function) if len(function) else (None, None)
    if draft.checks and references is not None:
        _check_references(layout, references, code, in_code)
    if code is None:
        return Rows(function, function, function, function), {}
    if draft.checks:
        _check_for_missing(layout, function, code)

    given = handlers = None
    is_given = count >= 0
    if draft.handlers:
        handlers, is_signal = _handlers(layout, references, function)
        if draft.checks and np.count_nonzero(is_signal):  # a signal, not a call, gave these their frame
            is_kept = ~is_signal.repeat(np.maximum(count, 0))
            is_given, offset, op = is_given & ~is_signal, offset[is_kept], op[is_kept]
    if draft.checks and len(checked := where(is_given)):
        given = Rows(checked, count[checked], offset, op)
    result = follow(code, wanted, given, handlers)
    _refuse(
        Diagnostic(_function(layout, function[finding.function]), str(finding), _ROW_HINT, code="wrong-unwind-row")
        for finding in result.findings
    )
    rows = result.rows if chosen is None else result.rows._replace(function=chosen[result.rows.function])
    return rows, {int(function[position]): reason for position, reason in result.declined.items()}


def decode_functions(layout: Layout, references: Expanded | None, function: Ints) -> tuple[Instructions, Ints | None]:
    """Decode some functions. Also return the rows of `references` that lie in them; None stands for all."""
    functions = _Functions(layout, function)
    given = in_code = labels = None
    if references is not None:
        owner, offset = functions.locate(references.owner, references.offset)
        if np.count_nonzero(owner == NONE):
            in_code = where(owner != NONE)
            owner, offset = owner[in_code], offset[in_code]
            references = Expanded(*(column[in_code] for column in references))
        addend, ids = references.addend + layout.draft.kinds.own_field.take(references.code), layout.draft.ids
        never_returns = None
        if symbols := [ids[name] for name in NEVER_RETURNING if name in ids]:
            never_returns = mask_of(np.array(symbols), len(layout.names)).take(references.target)
        given = References(owner, offset, *functions.locate(references.target, addend), never_returns)
    if layout.draft.code_starts:
        owner, offset = functions.locate(*layout.draft.code_starts.columns())
        labels = owner[owner != NONE], offset[owner != NONE]
    return decode(layout.target, layout.contents.data, functions.start, functions.size, given, labels), in_code


class _Functions:
    """Some functions, numbered by their position."""

    def __init__(self, layout: Layout, ids: Ints) -> None:
        self._layout = layout
        self.start, self.size = layout.position(ids), layout.size.take(ids)
        self._number_of_id = np.array([NONE]).repeat(len(layout.names))
        self._number_of_id[ids] = np.arange(len(ids))
        # Up to this distance from a symbol, no search is needed: it is a function, or lies outside the code.
        reach_of_section = [0 if section.flags & elf.SHF_EXECINSTR else _ANY_DISTANCE for section in layout.sections]
        self._reach_of_id = np.array(reach_of_section, np.uint64).take(layout.section, mode="clip")
        apart = ids if layout.draft.is_laid_out_by_caller else layout.draft.frames.columns()[0]
        self._reach_of_id[apart] = layout.size.take(apart)

    def locate(self, symbol: Ints, distance: Ints) -> tuple[Ints, Ints]:
        """Return the function that lies at some distance from each symbol, or NONE, and the offset in it."""
        number = self._number_of_id.take(symbol)
        others = where(distance.view(np.uint64) >= self._reach_of_id.take(symbol))  # a negative one is huge
        if not len(others):
            return number, distance
        layout, symbol = self._layout, symbol[others]
        section = np.maximum(layout.section[symbol], 0)
        low, high = layout.contents.start[section], layout.contents.start[section + 1]
        position = low + layout.value[symbol] + distance[others]
        order = np.lexsort((self.size, self.start))
        nearest = order[self.start[order].searchsorted(position, "right") - 1]
        offset = position - self.start[nearest]
        is_inside = (offset >= 0) & (offset < self.size[nearest]) & (position >= low) & (position < high)
        distance = distance.copy()
        number[others], distance[others] = np.where(is_inside, nearest, NONE), offset
        return number, distance


def _check_references(layout: Layout, references: Expanded, code: Instructions | None, in_code: Ints | None) -> None:
    position, kind = layout.position(references.owner), layout.draft.kinds.number.take(references.code)
    position += references.offset
    relocations = Relocations(position, references.offset, kind, references.type)
    explained: dict[int, Diagnostic] = {}
    for row, what, hint in wrong_references(layout.target, layout.contents.data, relocations, code, in_code):
        explained.setdefault(row, Diagnostic(*_reference(layout, references, row, what), hint, code="wrong-reference"))
        if len(explained) == _MOST_FAULTS:
            break
    _refuse(explained.values())


def _check_for_missing(layout: Layout, function: Ints, code: Instructions) -> None:
    draft, intent = layout.draft, None
    if draft.with_labels:
        number_of_id = np.zeros(len(layout.names), np.int64)
        number_of_id[function] = np.arange(len(function))
        has_labels = mask_of(draft.with_labels.columns()[0], len(layout.names))[function]
        owner, start, end = draft.meant_zeros.columns()
        intent = Intent(has_labels, number_of_id[owner], start, end)
    ends_alone: Mask | bool = True
    if draft.is_laid_out_by_caller:
        ends_alone = code.origin + layout.size[function] == layout.contents.start[layout.section[function] + 1]
    _refuse(
        Diagnostic(_function(layout, function[missing.function]), missing.what, missing.hint, code="missing-reference")
        for missing in missing_references(draft.target, code, ends_alone, intent)
    )


def _reference(layout: Layout, references: Expanded, row: int, what: str) -> tuple[str, str]:
    """Return where a relocation's reference was given, and `what` after that reference as it was given."""
    kinds, owner, code = layout.draft.kinds, references.owner[row], references.code[row]
    offset = references.offset[row] - kinds.distance_of(code, references.type[row])
    sort = {elf.STT_FUNC: "function", elf.STT_SECTION: "section"}.get(type_of(layout.attributes[owner]), "data")
    name = layout.describe(references.target[row]).removeprefix(".refptr.")  # Windows' stand-in for a GOT slot
    given = f"({offset}, {kinds.rule_of_code[code].kind!r}, '{name}')"
    return f"{sort} '{layout.describe(owner)}'", f"reference {given}: {what}"


def _handlers(layout: Layout, references: Expanded | None, function: Ints) -> tuple[Handlers, Mask]:
    """Return the call sites of the functions that have an LSDA, and flag those that a signal enters."""
    handlers = layout.draft.handlers
    fields = np.zeros(0, np.int64)  # of the references: the section above the offset in it
    if references is not None:
        fields = np.sort((layout.section[references.owner] << 32) + layout.value[references.owner] + references.offset)

    def first_bytes(lsda: int, size: int) -> bytes:
        """The linker has yet to fill in the references, so what can be read ends at the first."""
        section, start = int(layout.section[lsda]), int(layout.value[lsda])
        if not 0 < section < len(layout.sections):
            return b""
        position = (section << 32) + start
        for field in fields[fields.searchsorted(position) :][:1].tolist():
            size = min(size, field - position)
        return bytes(layout.sections[section].data[start : start + size])

    sites = {
        number: read_call_sites(partial(first_bytes, handlers[symbol].lsda), int(layout.size[symbol]))
        for number, symbol in enumerate(function.tolist())
        if symbol in handlers and handlers[symbol].lsda
    }
    signalled = np.array([symbol for symbol, handler in handlers.items() if handler.is_signal], np.int64)
    return sites, mask_of(signalled, len(layout.names))[function]


def _function(layout: Layout, symbol: int) -> str:
    return f"function '{layout.names[symbol]}'"


def _refuse(faults: Iterable[Diagnostic]) -> None:
    if first := list(islice(faults, _MOST_FAULTS)):
        raise UsageError(*first)
