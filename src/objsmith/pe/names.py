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

    text: Strings  # by name
    of_symbol: Ints  # NONE for a local symbol
    of_request: dict[bytes, int]  # the names in directives, and those that were passed to `number_names`
    pointee: Ints  # by name: for `__imp_X`, the number of X; otherwise NONE

    def __len__(self) -> int:
        return len(self.text)

    def requested(self, names: Iterable[bytes]) -> Ints:
        """Return the numbers of names that are in `of_request`."""
        return np.array([self.of_request[name] for name in names], np.int64)

    def mask_of_symbols(self, names: list[int]) -> Mask:
        """Flag the symbols that have one of some names."""
        # A local symbol's NONE reads the flag that is added at the end.
        return mask_of(np.array(names, np.int64), len(self) + 1)[self.of_symbol]

    def find(self, names: list[bytes]) -> Ints:
        """Return the numbers of any names, with NONE for those that the link does not mention."""
        needles = Strings.of(names)
        return StringIndex.of(self.text, hash_strings(self.text)).find(needles, hash_strings(needles))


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
    pointees = Strings(own.data, own.start[slots] + len(SLOT_PREFIX), own.length[slots] - len(SLOT_PREFIX))
    mentions = Strings.concatenate([_compacted(own, pointees), Strings.of(requests)])
    number, first = intern(mentions, hash_strings(mentions))

    of_symbol, pointee = np.full(len(objects.symbols.file), NONE), np.full(len(first), NONE)
    first_request = len(rows) + len(slots)
    of_symbol[rows] = number[: len(rows)]
    pointee[number[slots]] = number[len(rows) : first_request]
    of_request = dict(zip(requests, number[first_request:].tolist(), strict=True))
    return Names(mentions.take(first), of_symbol, of_request, pointee)


def _compacted(first: Strings, second: Strings) -> Strings:
    """Join two columns that share a buffer, leaving behind the rest of that buffer: the objects' contents."""
    length = np.concatenate([first.length, second.length])
    table, start = Strings(first.data, np.concatenate([first.start, second.start]), length).to_table()
    return Strings(table, start, length)
