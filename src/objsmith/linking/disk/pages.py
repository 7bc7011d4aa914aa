"""Which pages of a kept image have changed: since they were hashed, and since the image was last written out."""

from collections.abc import Callable

import numpy as np

from objsmith.columns.arrays import Bytes, Ints, expand_ranges, where

PAGE = 1 << 14  # the unit of change; it need not be the processor's page size
_UNHASHED, _UNWRITTEN = 1, 2
_CHANGED = _UNHASHED | _UNWRITTEN


class ChangedPages:
    """The state of each page."""

    def __init__(self) -> None:
        self.reset(0)

    def reset(self, capacity: int) -> None:
        """Start on a new image, which may grow to `capacity` bytes."""
        self._state = np.full(capacity // PAGE + 1, _CHANGED, np.uint8)
        self._hashes, self._style, self._size = [b""] * len(self._state), "", 0

    def resize(self, size: int) -> None:
        """Mark the pages that a change of the image's size adds, removes or cuts."""
        if size != self._size:
            self.mark_range(min(size, self._size), abs(size - self._size))
            self._size = size

    def mark_range(self, start: int, size: int) -> None:
        """Mark the pages of one range of bytes."""
        self._state[start // PAGE : (start + size - 1) // PAGE + 1] = _CHANGED

    def mark(self, starts: Ints, sizes: Ints) -> None:
        """Mark the pages of many ranges."""
        first = starts // PAGE
        self._state[expand_ranges(first, (starts + sizes - 1) // PAGE + 1 - first)] = _CHANGED

    def mark_fields(self, starts: Ints, size: int) -> None:
        """Mark the pages of many ranges of one small size."""
        self._state[starts // PAGE] = self._state[(starts + size - 1) // PAGE] = _CHANGED

    def mark_differences(self, image: Bytes, offset: int, data: Bytes) -> bool:
        """Mark the pages in which `data` differs from the image at `offset`. Tell whether there are any."""
        old, whole = image[offset : offset + len(data)], len(data) - len(data) % PAGE
        if differs := old[whole:].tobytes() != data[whole:].tobytes():
            self.mark_range(offset + whole, len(data) - whole)
        if whole:
            is_changed = old[:whole].view(np.uint64) != data[:whole].view(np.uint64)
            pieces = where(is_changed.reshape(whole // PAGE, -1).any(axis=1))
            self.mark_fields(offset + PAGE * pieces, PAGE)
            differs |= len(pieces) > 0
        return differs

    def hashes(self, image: Bytes, style: str, digest: Callable[[memoryview, str], bytes]) -> bytes:
        """Return the hashes of all pages, end to end. `digest` makes one in a given style."""
        count = -(-len(image) // PAGE)
        if style != self._style:
            self._state |= _UNHASHED
            self._style = style
        for page in where(self._state[:count] & _UNHASHED).tolist():
            self._hashes[page] = digest(image.data[page * PAGE : (page + 1) * PAGE], style)
        self._state[:count] &= _UNWRITTEN
        return b"".join(self._hashes[:count])

    def unwritten(self) -> list[tuple[int, int]]:
        """Return the start and end of each run of pages that has changed since `note_written`."""
        is_unwritten = np.concatenate([[False], self._state & _UNWRITTEN != 0, [False]])
        edges = np.minimum(PAGE * where(is_unwritten[1:] != is_unwritten[:-1]), self._size).tolist()
        return list(zip(edges[::2], edges[1::2], strict=True))

    def note_written(self) -> None:
        """Note that a copy of the whole image is being made."""
        self._state &= _UNHASHED
