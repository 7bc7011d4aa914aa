"""Find the fields that were left zero for a reference, and got none.

A distance of zero leads to the next instruction on x86-64, and to the same one on AArch64. Code rarely means that.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from objsmith.code.decoding import Instructions, References, decode
from objsmith.code.references.by_field import DISTANCE_SIZE, field_rules_of
from objsmith.code.references.by_word import BASE_SHIFT
from objsmith.code.sweep import destination_of
from objsmith.code.unwinding import follow
from objsmith.columns.arrays import NONE, Ints, Mask, mask_of, where
from objsmith.targets.instructions import Field, Flow
from objsmith.targets.model import Target
from objsmith.targets.references import REGISTER_MASK, Ref

_POP = re.compile(rb"\x41?[\x58-\x5f]")
_TOUCHES_NO_MEMORY = re.compile(rb"(?:\x8d|\x0f[\x0d\x18-\x1f]).\Z", re.DOTALL)  # lea, prefetches and no-ops
_ZERO_PAGE = 0x90000000  # adrp x0 with a zero field


class Missing(NamedTuple):
    """A reference that an instruction lacks."""

    function: int
    offset: int
    kind: Ref
    instruction: str
    is_zero: bool  # or else its distance leads out of a function that may be placed anywhere
    has_labels: bool

    @property
    def what(self) -> str:
        """Describe the fault."""
        held = "is zero" if self.is_zero else "leads out of the function"
        return f"{self.instruction} has no reference, and its field at offset {self.offset} {held}"

    @property
    def hint(self) -> str:
        """Describe the way out."""
        if not self.has_labels:
            return f"add the reference ({self.offset}, {self.kind!r}, name)"
        hint = f"give emit() {self.kind!r} and the name of a symbol or a label"
        return hint if self.is_zero else f"leave the field zero, and {hint}"


class Intent(NamedTuple):
    """What is known of functions whose author had labels, and so has no need to leave a distance zero."""

    has_labels: Mask  # by function
    # The parts of those in which a zero is meant all the same: data, and the branches to the next instruction.
    function: Ints
    start: Ints
    end: Ints


def missing_references(
    target: Target, code: Instructions, ends_alone: Mask | bool, intent: Intent | None
) -> Iterator[Missing]:
    """Yield the instructions that have no reference, and a distance that cannot be meant.

    In a function that has labels, that is any zero, and any distance that leaves the function. `ends_alone` flags the
    functions that no other is meant to follow; in the rest, a zero in the last instruction rightly leads to the next.
    """
    is_word_coded = target.instruction_align > 1
    rows = code.unreferenced
    if len(rows):
        is_suspect = code.operand[rows] == 0
        rows = rows[is_suspect | _leaves_function(code, rows, intent) if intent else is_suspect]
    if is_word_coded and len(pages := _unreferenced_pages(code)):
        rows = np.union1d(rows, pages)
    if intent and len(rows) and len(intent.function):
        rows = rows[~_is_meant(code, rows, intent, is_word_coded)]
    if not len(rows):
        return
    function = code.function_of(rows)
    has_labels = intent.has_labels[function] if intent else np.zeros(len(rows), np.bool_)
    is_transfer = code.is_call(rows)
    if not is_word_coded:  # where a distance counts from the instruction's start, a jump by zero is an endless loop
        is_transfer = _is_pointless_transfer(code, rows, np.broadcast_to(ends_alone, len(code.origin))[function])
    suspects = where(is_transfer | has_labels | (code.flow[rows] == Flow.NEXT))
    on_purpose = set() if is_word_coded else _calls_for_own_address(target, code, rows[suspects], has_labels[suspects])
    for suspect in suspects.tolist():
        row = int(rows[suspect])
        if has_labels[suspect] or is_transfer[suspect]:
            is_missing = row not in on_purpose and (has_labels[suspect] or code.is_surely_code(row))
        else:
            is_missing = _uses_code_as_data(code, row, is_word_coded) and code.is_surely_run(row)
        if is_missing:
            yield _missing(target, code, row, bool(has_labels[suspect]))


def _missing(target: Target, code: Instructions, row: int, has_labels: bool) -> Missing:
    field, field_offset, size, immediate_size = (column.item() for column in code.fields(np.array([row])))
    function, offset = code.function_at(row), code.offset_of(row)
    kind = Ref.CALL if field == Field.BRANCH else Ref.ADDRESS if code.flow[row] == Flow.NEXT else Ref.GOT
    if target.instruction_align == 1:
        offset += field_offset
        if not has_labels:  # `Code` allows for an immediate by itself
            kind = Ref(field_rules_of(target).kind_for(kind, field, size, immediate_size) or kind)
    return Missing(function, offset, kind, code.show(row), field == Field.NONE or not code.operand[row], has_labels)


def _leaves_function(code: Instructions, rows: Ints, intent: Intent) -> Mask:
    """Flag the distances that lead out of a function that has labels. A label may stand at its very end."""
    function, destination = code.function_of(rows), destination_of(code.forms, code.start, code.operand, rows)
    is_outside: Mask = (destination < code.bounds[function]) | (destination > code.bounds[function + 1])
    return is_outside & intent.has_labels.take(function)


def _is_meant(code: Instructions, rows: Ints, intent: Intent, is_word_coded: bool) -> Mask:
    starts, ends = (np.sort(code.bounds[intent.function] + edge) for edge in (intent.start, intent.end))
    # An instruction that takes an address may also mean the data that follows it.
    takes_address = (code.fields(rows).kind == Field.PC_RELATIVE) & (not is_word_coded)
    opened = starts.searchsorted(code.start[rows + 1] + takes_address)
    is_inside: Mask = opened > ends.searchsorted(code.start[rows], "right")
    return is_inside


def _is_pointless_transfer(code: Instructions, rows: Ints, ends_alone: Mask) -> Mask:
    """Flag the x86-64 calls by zero, the jumps off a function's end, and those through a pointer that is code."""
    flow, is_last = code.flow[rows], rows + 1 == code.first[code.function_of(rows) + 1]
    is_inner = code.is_call(rows)
    if np.count_nonzero(is_through_pointer := flow == Flow.INDIRECT_JUMP):
        branch_targets = code.target[code.fields(code.source).kind == Field.BRANCH]
        is_inner |= is_through_pointer & np.isin(rows + 1, branch_targets)
    is_jump = is_through_pointer | ((flow == Flow.JUMP) & (code.fields(rows).size == DISTANCE_SIZE))
    return np.where(is_last, ends_alone & (is_inner | is_jump), is_inner)


def _unreferenced_pages(code: Instructions) -> Ints:
    """Return the rows that compute the address of their own page, as `adrp` does with a zero field."""
    is_page = code.data[: code.bounds[-1]].view("<u4") | REGISTER_MASK == _ZERO_PAGE | REGISTER_MASK
    is_page[code.reference_position >> 2] = False
    return code.start.searchsorted(where(is_page) << 2)


def _uses_code_as_data(code: Instructions, row: int, is_word_coded: bool) -> bool:
    """Tell whether an instruction with a zero distance loads or stores there, or uses the very start of its page.

    To take the address of the place itself, with `lea` or `adr`, has its uses.
    """
    if not is_word_coded:
        return not _TOUCHES_NO_MEMORY.search(code.bytes_of(row)[: code.fields(np.array([row])).offset.item()])
    word, following = code.data[code.start[row] :][:8].view("<u4").tolist()
    if word & ~REGISTER_MASK != _ZERO_PAGE:
        return bool(word & 0x3B000000 == 0x18000000 and word >> 24 != 0xD8)  # ldr of a literal, and no prfm
    adds_zero = following & 0xFFFFFC00 == 0x91000000 or following & 0x3B3FFC00 == 0x39000000  # add; a load or store
    return bool(adds_zero and following >> BASE_SHIFT & REGISTER_MASK == word & REGISTER_MASK)


def _calls_for_own_address(target: Target, code: Instructions, suspects: Ints, has_labels: Mask) -> set[int]:
    """Return the calls of the next instruction that are there to push its address.

    The stack tells: it is followed once as the code stands, and once as if the calls had their references.
    """
    is_call = (code.flow[suspects] == Flow.CALL) & (code.operand[suspects] == 0)
    rows, needs_proof = suspects[is_call], set(suspects[is_call & has_labels].tolist())
    if not len(rows):
        return set()
    function = code.function_of(rows)
    wanted, nowhere = mask_of(function, len(code.origin)), np.full(len(rows), NONE)
    added = (function, code.start[rows + 1] - DISTANCE_SIZE - code.bounds[function], nowhere, nowhere)
    owner, offset, target_function, target_offset = map(np.append, code.references[:4], added)
    references = References(owner, offset, target_function, target_offset)
    with_references = decode(target, code.data, code.bounds[:-1], np.diff(code.bounds), references)
    fails_as_push, fails_as_call = (follow(one, wanted).declined for one in (code, with_references))
    on_purpose = set()
    for row, caller in zip(rows.tolist(), function.tolist(), strict=True):
        is_popped = _POP.match(code.data[code.start[row + 1] :][:2].tobytes())
        balance = (caller in fails_as_call) - (caller in fails_as_push)
        if balance > 0 or (is_popped and not balance and row not in needs_proof):
            on_purpose.add(row)
    return on_purpose
