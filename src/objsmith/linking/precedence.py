"""What GNU ld does when a symbol meets a name that it already knows, as tables.

Each symbol has a role, and a name's state is the role that holds it. A role takes a name from a lower one, with the
exceptions in `_wins`. Flags are added to both. A state is kept shifted left, so that it and a symbol's role add up
to one number, an event, by which the tables are indexed.
"""

from functools import cache

import numpy as np

from objsmith.columns.arrays import Column, Mask


class Role:
    """What a symbol does with its name."""

    UNSEEN = 0x00  # nothing
    WEAK_REFERENCE = 0x08
    REQUEST = 0x10  # by -u, the entry point or a script's expression
    LIBRARY_REFERENCE = 0x18
    REFERENCE = 0x20
    IMPORT = 0x28  # a shared library's definition
    IMPORTED_VARIABLE = 0x30  # one that is strong, initialised and no function
    ASSIGNED = 0x38  # by --defsym or a script
    WEAK = 0x40
    COMMON = 0x48
    FUNCTION = 0x50
    VARIABLE = 0x58  # any other strong definition

    MASK, SHIFT = 0x78, 7
    UNDEFINED = (REQUEST, LIBRARY_REFERENCE, REFERENCE)


class Flag:
    """These are added to a symbol's role. Its name keeps the first two, whatever takes it later."""

    HIDDEN = 1  # its visibility is not the default one
    DISCARDED = 2  # it lies in a COMDAT group that an earlier file has too, and so counts as a reference
    ALIAS = 4  # this is a further name for it, as f is for f@@V
    OFFER = ALIAS | DISCARDED  # both: an archive's index lists the name, but the file does not define it
    IN_USE = 4  # a name's own, in the bit that only symbols need for ALIAS: it is on GNU ld's list of names in use


# The tables have a row for each state and a column for each symbol.
_STATE, _SYMBOL = np.arange(Role.VARIABLE + 8, dtype=np.int16)[:, None], np.arange(1 << Role.SHIFT, dtype=np.int16)


def _is_import(role: Column) -> Mask:
    is_import: Mask = (role == Role.IMPORT) | (role == Role.IMPORTED_VARIABLE)
    return is_import


def _wins(held: Column, role: Column, is_hidden: Mask) -> Mask:
    wins: Mask = role > held
    wins &= held != Role.FUNCTION  # the first strong definition stays
    wins &= (role != Role.REQUEST) | (held == Role.UNSEEN)  # -u does not strengthen a weak reference
    wins |= role == Role.ASSIGNED  # an assignment takes any name, though any later object takes it back
    # A common symbol only declares a variable that a library initialises. It also yields to a weak f@@V.
    wins &= (role != Role.COMMON) | (held != Role.IMPORTED_VARIABLE)
    wins |= (held == Role.COMMON) & ((role == Role.IMPORTED_VARIABLE) | (_SYMBOL & Flag.OFFER == Flag.ALIAS))
    wins &= ~(_is_import(role) & (_is_import(held) | is_hidden))  # the first library stays; none gets a hidden name
    return wins


def _tables() -> tuple[Column, Mask, Mask, Mask]:
    is_offer = _SYMBOL & Flag.OFFER == Flag.OFFER
    symbol = _SYMBOL * ~is_offer & ~Flag.ALIAS
    held, role, flags = _STATE & Role.MASK, symbol & Role.MASK, (_STATE | symbol) & ~Role.MASK
    lost = symbol & Flag.DISCARDED != 0
    role[lost] = np.where(role[lost] == Role.WEAK, Role.WEAK_REFERENCE, Role.REFERENCE)
    # A search passes for good the names that are defined, and those that were only offered. It ignores references.
    is_settled = (held >= Role.IMPORT) & (held != Role.COMMON) | (_STATE == Flag.IN_USE) | (_SYMBOL < Role.IMPORT)
    # A hidden symbol takes its name back from a library, and leaves it undefined if it is in use.
    is_hidden = flags & Flag.HIDDEN != 0
    held = np.where(is_hidden & _is_import(held), (_STATE & Flag.IN_USE != 0) * np.int16(Role.REFERENCE), held)

    wins = _wins(held, role, is_hidden)
    is_undefined_now = (role >= Role.REQUEST) & (role <= Role.REFERENCE) & (held < Role.REQUEST)
    asks = wins & (is_undefined_now | (role == Role.COMMON) & (held == Role.UNSEEN))
    # A name is in use once it is asked for, mentioned while a library holds it, or offered.
    is_mention = ~wins & (role != Role.UNSEEN) & (role != Role.REQUEST)
    is_in_use = asks | _is_import(held) & is_mention | is_offer & (held == Role.UNSEEN)
    state = np.where(wins, role, held) | flags | is_in_use * np.int16(Flag.IN_USE)
    return (state << Role.SHIFT).ravel().astype(np.intp), wins.ravel(), asks.ravel(), is_settled.ravel()


# By event: the name's next state; whether the symbol takes the name; whether that makes it undefined, so that
# archives are searched again; and whether the search of an archive passes the symbol for good.
NEXT_STATE, WINS, ASKS, IS_SETTLED = _tables()


@cache
def pulls(*states: int) -> Mask:
    """Flag the events for which a lazy file is linked, if the search is for the names in some states."""
    held, role = _STATE & Role.MASK, _SYMBOL & Role.MASK
    is_sought = (held == np.array(states)).any(axis=1, keepdims=True)
    is_pull: Mask = is_sought & ((role >= Role.IMPORT) & (role != Role.ASSIGNED))
    # A common symbol asks for a variable. A name in a discarded group is looked for only in libraries.
    is_pull &= (held != Role.COMMON) | ((role == Role.VARIABLE) | (role == Role.IMPORTED_VARIABLE))
    is_for_members = (_STATE & Flag.DISCARDED == 0) | (held == Role.COMMON)
    is_pull &= np.where(_is_import(role), _STATE & Flag.HIDDEN == 0, is_for_members)
    return is_pull.ravel()
