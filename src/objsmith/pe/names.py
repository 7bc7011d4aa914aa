"""Give each global name a number, so that later passes compare integers."""

from collections.abc import Iterable

import numpy as np

from objsmith.coff.linkage import SLOT_PREFIX
from objsmith.coff.tables import UNDEFINED
from objsmith.columns.arrays import NONE, Ints, Mask, mask_of, where
from objsmith.columns.buffers import at_every_byte
from objsmith.columns.strings import StringIndex, Strings, hash_strings, intern
from objsmith.frozen import Frozen
from objsmith.pe.inputs import Inputs

_PREFIX_BITS, _PREFIX_MASK = int.from_bytes(SLOT_PREFIX, "little"), (1 << 8 * len(SLOT_PREFIX)) - 1


class Names(Frozen):
    """The names of the objects' global symbols, and those that options and directives mention."""

    index: StringIndex  # the symbols' names, which have the first numbers
    added: list[bytes]  # the others
    of_symbol: Ints  # NONE for a local symbol
    of_request: dict[bytes, int]  # the names in directives, and those that were passed to `number_names`
    pointee: Ints  # by name: for `__imp_X`, the number of X; otherwise NONE

    def __len__(self) -> int:
        return len(self.pointee)

    def texts(self, names: Ints) -> list[bytes]:
        """Return the text of some names."""
        own = self.index.strings
        is_own = names < len(own)
        found = iter(own.take(names[is_own]).tolist())
        return [next(found) if name < len(own) else self.added[name - len(own)] for name in names.tolist()]

    def requested(self, names: Iterable[bytes]) -> Ints:
        """Return the numbers of names that are in `of_request`."""
        return np.array([self.of_request[name] for name in names], np.int64)

    def mask_of_symbols(self, names: list[int]) -> Mask:
        """Flag the symbols that have one of some names."""
        # A local symbol's NONE reads the flag that is added at the end.
        return mask_of(np.array(names, np.int64), len(self) + 1)[self.of_symbol]

    def find(self, names: list[bytes]) -> Ints:
        """Return the numbers of any names, with NONE for those that the link does not mention."""
        found = _find(self.index, names)
        for row in where(found == NONE).tolist():
            found[row] = self.of_request.get(names[row], NONE)
        return found


def number_names(inputs: Inputs, requests: list[bytes]) -> Names:
    """Number the names of the symbols, those in directives, and `requests`."""
    objects = inputs.objects
    requests = [*requests, *(name for directives in inputs.directives.values() for name in directives.names())]
    rows = where(objects.symbols.is_global & ~inputs.is_import_piece[objects.symbols.file])
    own = objects.symbol_names(rows)
    # A reference to `__imp_X` may be met by a definition of X, so X needs a number too.
    slots = where(objects.symbols.section[rows] == UNDEFINED)
    prefixes = at_every_byte(own.data, "<i8")[own.start[slots]] & _PREFIX_MASK
    slots = slots[(prefixes == _PREFIX_BITS) & (own.length[slots] > len(SLOT_PREFIX))]
    start = np.concatenate([own.start, own.start[slots] + len(SLOT_PREFIX)])
    mentions = Strings(own.data, start, np.concatenate([own.length, own.length[slots] - len(SLOT_PREFIX)]))
    hashes = hash_strings(mentions)
    number, first = intern(mentions, hashes)

    distinct_requests = [*dict.fromkeys(requests)]
    index = StringIndex.of(mentions.take(first), hashes[first])
    requested = _find(index, distinct_requests)
    unmentioned = where(requested == NONE)
    requested[unmentioned] = len(first) + np.arange(len(unmentioned))
    of_symbol, pointee = np.full(len(objects.symbols.file), NONE), np.full(len(first) + len(unmentioned), NONE)
    of_symbol[rows] = number[: len(rows)]
    pointee[number[slots]] = number[len(rows) :]
    added = [distinct_requests[row] for row in unmentioned.tolist()]
    return Names(index, added, of_symbol, dict(zip(distinct_requests, requested.tolist(), strict=True)), pointee)


def _find(index: StringIndex, names: list[bytes]) -> Ints:
    needles = Strings.of(names)
    return index.find(needles, hash_strings(needles))
