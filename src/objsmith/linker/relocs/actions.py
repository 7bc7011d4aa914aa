"""What a relocation needs: nothing, a GOT slot, a PLT entry, a copy, a dynamic relocation, or an error.

That depends on three small numbers: its kind, its symbol's class and the sort of section that holds it. The
functions here decide it once for each combination, and the scan looks the answers up in a grid.
"""

from functools import cache

import numpy as np

from objsmith.columns.arrays import Column, Ints, where
from objsmith.linker.model.relocation_types import UNKNOWN, Kinds
from objsmith.linker.relocs.classify import Mode, SymbolClass
from objsmith.targets.linker_abi import Shortcut
from objsmith.targets.relocations import Base, Operand, RelocType

C = SymbolClass
_CLASS_COUNT, _SITE_COUNT = 16, 8
_UNFILLED = 255
SKIP = UNKNOWN  # the kind of a relocation that is not applied


class Site:
    """The sort of section that holds a relocation."""

    DEAD = 0
    READ_ONLY = 1
    CODE = 2
    WRITABLE = 3
    EXCEPTION_TABLE = 4  # read-only; old compilers leave references to discarded code in it
    UNLOADED = 5  # debug information and the like


class Action:
    """What the linker must provide for a relocation, or why it cannot."""

    NONE = 0
    RELATIVE = 1  # a dynamic relocation that adds the load address
    # From here on, the scan records the symbol for later passes.
    NOTE = 2  # as NONE, but the symbol may be undefined, or need an entry in some table
    NOTE_RELATIVE = 3  # the same for RELATIVE
    SYMBOLIC = 4  # a dynamic relocation that names the symbol
    COPY = 5  # a copy relocation, which moves a library's variable into the program
    CANONICAL_PLT = 6  # a PLT entry that is the function's address in the whole process
    PLT = 7
    GOT = 8
    TP_OFFSET_SLOT = 9
    TLS_INDEX_SLOT = 10  # this and the next two ask for a pair of slots
    TLS_DESCRIPTOR_SLOT = 11
    TLS_MODULE_SLOT = 12
    # From here on, the errors that report/bad_relocations.py explains.
    NOT_PIC = 13
    TEXT_RELOCATION = 14
    PREEMPTIBLE = 15
    NOT_IN_IMAGE = 16
    NO_COPY = 17
    LOCAL_EXEC = 18
    NOT_TLS = 19
    IS_TLS = 20
    DISCARDED = 21
    UNSUPPORTED = 22
    SLOT_ADDEND = 23
    OVERFLOW = 24


FIRST_FAULT = Action.NOT_PIC
NEEDS_FIXED_ADDRESS = (Action.NOT_PIC, Action.TEXT_RELOCATION, Action.NOT_IN_IMAGE)
_IN_IMAGE = (C.LOCAL, C.FAR, C.MERGED, C.IFUNC)
_TLS = (C.LOCAL_TLS, C.IMPORTED_TLS)
_CONSTANT = (C.ABSOLUTE, C.BOUND, C.ABSENT)
_LOOKED_UP = (C.UNRESOLVED, C.IMPORTED_DATA, C.IMPORTED_CODE, C.IMPORTED_TLS)
_NOTEWORTHY = (C.IFUNC, C.ABSENT, *_LOOKED_UP)
_TLS_SLOTS = (Operand.TP_OFFSET_SLOT, Operand.TLS_INDEX_SLOT, Operand.TLS_DESCRIPTOR_SLOT)
SLOTS = (Operand.GOT_SLOT, *_TLS_SLOTS, Operand.TLS_MODULE_SLOT)  # in the order of their actions, and of the GOT

# What a distance and an address need, by the symbol's class, in a fixed-address program, a PIE and a shared library.
# A program can take over a library's symbol: data by a copy, a function by its PLT entry.
_FOR_DISTANCE = {
    **dict.fromkeys((*_IN_IMAGE, C.OWN_CODE), (Action.NONE, Action.NONE, Action.NONE)),
    **dict.fromkeys(_CONSTANT, (Action.NONE, Action.NOT_IN_IMAGE, Action.NOT_IN_IMAGE)),
    C.UNRESOLVED: (Action.NONE, Action.NOT_IN_IMAGE, Action.PREEMPTIBLE),
    C.IMPORTED_DATA: (Action.COPY, Action.COPY, Action.PREEMPTIBLE),
    C.IMPORTED_CODE: (Action.CANONICAL_PLT, Action.CANONICAL_PLT, Action.PREEMPTIBLE),
}
_FOR_ADDRESS = {
    **dict.fromkeys((*_IN_IMAGE, C.OWN_CODE), (Action.NONE, Action.NOT_PIC, Action.NOT_PIC)),
    **dict.fromkeys(_CONSTANT, (Action.NONE, Action.NONE, Action.NONE)),
    C.UNRESOLVED: (Action.NONE, Action.NONE, Action.NOT_PIC),
    C.IMPORTED_DATA: (Action.COPY, Action.NOT_PIC, Action.NOT_PIC),
    C.IMPORTED_CODE: (Action.CANONICAL_PLT, Action.NOT_PIC, Action.NOT_PIC),
}


class Grid:
    """Tables by cell. A link meets a few dozen of some ten thousand cells, so each is filled when first met."""

    def __init__(self, kinds: Kinds, mode: Mode) -> None:
        self.kinds, self.mode = kinds, mode
        size = len(kinds.types) * _CLASS_COUNT * _SITE_COUNT
        # `shortcut` is 0 for none; `applied_kind` is SKIP, the relocation's own, or one of the linker's.
        self.action, self.shortcut, self.applied_kind = np.full((3, size), _UNFILLED, np.uint8)

    def look_up(self, kind: Column, symbol_class: Column, site: Column) -> tuple[Ints, Column]:
        """Return each relocation's cell, which is valid in all three tables, and its action."""
        narrow = kind * np.uint16(_CLASS_COUNT * _SITE_COUNT) + (symbol_class * np.uint8(_SITE_COUNT) + site)
        cells = narrow.astype(np.int64)
        actions = self.action.take(cells)
        if len(cells) and np.maximum.reduce(actions) == _UNFILLED:
            for cell in where(np.bincount(cells[actions == _UNFILLED])).tolist():
                self._fill(cell)
            actions = self.action.take(cells)
        return cells, actions

    def _fill(self, cell: int) -> None:
        kind, rest = divmod(cell, _CLASS_COUNT * _SITE_COUNT)
        symbol, site = divmod(rest, _SITE_COUNT)
        reloc, kinds = self.kinds.types[kind], self.kinds
        if site == Site.DEAD or reloc.operand == Operand.NONE:
            action, kind = Action.NONE, SKIP
        elif symbol == C.DISCARDED and site >= Site.EXCEPTION_TABLE:
            action = Action.NONE
            kind = SKIP if reloc.field.bits else kinds.tombstone_of_size.get(reloc.field.size, SKIP)
        elif site == Site.UNLOADED:
            is_static = reloc.operand in (Operand.SYMBOL, Operand.DTP_OFFSET, Operand.SIZE, Operand.GOT_BASE)
            action = Action.NONE if is_static else Action.UNSUPPORTED
        else:
            is_pointer = reloc.number == kinds.linking.dynamic.absolute
            action = _decide(reloc, is_pointer, symbol, site == Site.WRITABLE, self.mode)
            if action in (Action.RELATIVE, Action.SYMBOLIC):
                kind = kinds.relative if action == Action.RELATIVE else kinds.symbolic[kind]
            if symbol in _NOTEWORTHY:
                action = {Action.NONE: Action.NOTE, Action.RELATIVE: Action.NOTE_RELATIVE}.get(action, action)
        self.shortcut[cell] = _shortcut(reloc, symbol, self.mode) if site == Site.CODE else 0
        self.applied_kind[cell] = kind
        self.action[cell] = action  # last, because another thread may be reading


grid_of = cache(Grid)


def _decide(reloc: RelocType, is_pointer: bool, symbol: int, is_writable: bool, mode: Mode) -> int:
    operand = reloc.operand
    if operand == Operand.LOADER_ONLY:
        return Action.UNSUPPORTED
    if symbol == C.DISCARDED:
        return Action.DISCARDED
    if operand == Operand.SIZE and reloc.field.size and symbol in _LOOKED_UP:
        if is_writable or mode.text_relocations:
            return Action.SYMBOLIC
        return Action.TEXT_RELOCATION if mode.is_shared else Action.NONE
    if operand in (Operand.SIZE, Operand.GOT_BASE, Operand.TLS_BLOCK):
        return Action.NONE
    if operand == Operand.TLS_MODULE_SLOT:
        return Action.TLS_MODULE_SLOT
    if operand in (Operand.TP_OFFSET, Operand.DTP_OFFSET, *_TLS_SLOTS):
        return _thread_local(operand, symbol, mode)
    if symbol in _TLS:
        return Action.IS_TLS
    if operand == Operand.GOT_SLOT:
        return Action.UNSUPPORTED if symbol == C.MERGED else Action.GOT
    if operand == Operand.CALLEE:
        if symbol == C.ABSOLUTE:  # noted, because it may need a thunk however small the image is
            return Action.NOT_IN_IMAGE if mode.is_pic else Action.NOTE
        return Action.NONE if symbol in (C.LOCAL, C.FAR, C.MERGED, C.ABSENT, C.OWN_CODE) else Action.PLT
    action = (_FOR_ADDRESS if reloc.base == Base.ZERO else _FOR_DISTANCE)[symbol][mode.is_pic + mode.is_shared]
    if action == Action.NOT_IN_IMAGE and reloc.base == Base.WITHIN_PAGE:  # an image moves by whole pages
        return Action.NONE
    if action == Action.COPY and not mode.copy_relocations:
        action = Action.NO_COPY
    if not is_pointer or symbol in _CONSTANT:
        return action
    # A pointer is a whole address, so the dynamic linker can fill it in wherever it may write.
    if mode.is_pic or (symbol not in _IN_IMAGE and (is_writable or action == Action.NO_COPY)):
        if is_writable or mode.text_relocations:
            return Action.RELATIVE if symbol in _IN_IMAGE else Action.SYMBOLIC
        return Action.TEXT_RELOCATION if mode.is_pic else action
    return action


def _thread_local(operand: Operand, symbol: int, mode: Mode) -> int:
    if symbol not in (*_TLS, C.ABSENT, C.UNRESOLVED):
        return Action.NOT_TLS
    if operand == Operand.TP_OFFSET:
        return Action.LOCAL_EXEC if mode.is_shared or symbol == C.IMPORTED_TLS else Action.NONE
    if operand == Operand.DTP_OFFSET:
        return Action.LOCAL_EXEC if symbol == C.IMPORTED_TLS and not mode.is_shared else Action.NONE
    if operand == Operand.TLS_DESCRIPTOR_SLOT and not mode.has_loader:
        return Action.UNSUPPORTED
    return Action.GOT + SLOTS.index(operand)


def _shortcut(reloc: RelocType, symbol: int, mode: Mode) -> int:
    operand = reloc.operand
    if operand == Operand.CALLEE:
        return Shortcut.ABSENT if symbol == C.ABSENT else 0
    if not mode.relax:
        return 0
    if operand == Operand.GOT_SLOT:
        return Shortcut.DIRECT if symbol == C.LOCAL else 0
    if mode.is_shared or operand not in (Operand.TLS_MODULE_SLOT, *_TLS_SLOTS):
        return 0
    if operand == Operand.TLS_MODULE_SLOT or symbol in (C.LOCAL_TLS, C.ABSENT):
        return Shortcut.LOCAL_EXEC
    is_import = symbol in (C.IMPORTED_TLS, C.UNRESOLVED)
    return Shortcut.INITIAL_EXEC if is_import and operand != Operand.TP_OFFSET_SLOT else 0
