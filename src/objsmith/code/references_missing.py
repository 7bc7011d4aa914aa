"""Find the fields that were left zero for a reference, and got none.

A distance of zero leads to the next instruction on x86-64, and to the same one on AArch64. Code rarely means that.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from objsmith.code.decoding import Instructions, References, decode
from objsmith.code.references import code_test, reference_rules_of
from objsmith.code.unwinding import follow
from objsmith.columns.arrays import NONE, Ints, Mask, mask_of, where
from objsmith.targets.instructions import Field, Flow
from objsmith.targets.model import Target
from objsmith.targets.references import Ref

_FIELD_SIZE = 4  # of a call's distance on x86-64
_POP = re.compile(rb"\x41?[\x58-\x5f]")
_IS_CALL = mask_of(np.array([Flow.CALL, Flow.INDIRECT_CALL]), len(Flow))


class Missing(NamedTuple):
    """A reference that an instruction lacks."""

    function: int
    offset: int
    kind: Ref
    instruction: str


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
    """Yield the calls, and the jumps off a function's end, that have a zero distance and no reference.

    In a function that has labels, yield every such instruction. `ends_alone` flags the functions that no other is
    meant to follow; in the rest, a zero in the last instruction rightly leads to the next function.
    """
    is_word_coded = target.instruction_align > 1
    rows = code.unreferenced
    if len(rows):
        rows = rows[code.operand[rows] == 0]
    if intent and is_word_coded:
        rows = np.concatenate([rows, _unreferenced_pages(target, code)])
    if intent and len(rows) and len(intent.function):
        starts, ends = (np.sort(code.bounds[intent.function] + edge) for edge in (intent.start, intent.end))
        # An instruction that takes an address may also mean the data that follows it.
        takes_address = (code.fields(rows).kind == Field.PC_RELATIVE) & (not is_word_coded)
        is_meant = starts.searchsorted(code.start[rows + 1] + takes_address) > ends.searchsorted(
            code.start[rows], "right"
        )
        rows = rows[~is_meant]
    if not len(rows):
        return
    function, flow, field = code.function_of(rows), code.flow[rows], code.fields(rows).kind
    has_labels = intent.has_labels[function] if intent else np.zeros(len(rows), np.bool_)
    is_suspect = _IS_CALL[flow]
    if not is_word_coded:  # where a distance counts from the instruction's start, a jump by zero is an endless loop
        is_last, is_alone = (
            rows + 1 == code.first[function + 1],
            np.broadcast_to(ends_alone, len(code.origin))[function],
        )
        is_suspect = np.where(is_last, is_alone & (is_suspect | (flow == Flow.JUMP)), is_suspect)
    suspects = where(is_suspect | has_labels)
    on_purpose = set() if is_word_coded else _calls_for_own_address(target, code, rows[suspects], has_labels[suspects])
    is_surely_code = code_test(code)
    for suspect in suspects.tolist():
        row, owner = int(rows[suspect]), int(function[suspect])
        if row not in on_purpose and (has_labels[suspect] or is_surely_code(row)):
            offset = int(code.start[row] - code.bounds[owner])
            offset += 0 if is_word_coded else code.fields(np.array([row])).offset.item()
            kind = (
                Ref.CALL if field[suspect] == Field.BRANCH else Ref.ADDRESS if flow[suspect] == Flow.NEXT else Ref.GOT
            )
            yield Missing(owner, offset, kind, code.show(row))


def _unreferenced_pages(target: Target, code: Instructions) -> Ints:
    """Return the rows that compute the address of their own page, as `adrp` does with a zero field."""
    fixed_bits, other_bits = reference_rules_of(target).zero_page
    words = code.data[: code.bounds[-1]].view("<u4")
    is_page = words | other_bits == fixed_bits | other_bits
    is_page[code.reference_position >> 2] = False
    return code.start.searchsorted(where(is_page) << 2)


def _calls_for_own_address(target: Target, code: Instructions, suspects: Ints, has_labels: Mask) -> set[int]:
    """Return the calls of the next instruction that are there to push its address.

    The stack tells: it is followed once as the code stands, and once as if the calls had their references.
    """
    is_call = code.flow[suspects] == Flow.CALL
    rows, needs_proof = suspects[is_call], set(suspects[is_call & has_labels].tolist())
    if not len(rows):
        return set()
    function = code.function_of(rows)
    wanted, nowhere = mask_of(function, len(code.origin)), np.full(len(rows), NONE)
    added = (function, code.start[rows + 1] - _FIELD_SIZE - code.bounds[function], nowhere, nowhere)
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
