"""What GNU ld does when a symbol meets a name that it already knows, as tables.

Each symbol has a role, and a name's state is the role that holds it. A role takes a name from a lower one, with the
exceptions in `_tables`. A shifted state and a role add up to an event, by which the tables are indexed.
"""

from functools import cache

import numpy as np

from objsmith.columns.arrays import Column, Mask, is_among


class Role:
    """What a symbol does with its name."""

    UNSEEN = 0x00  # nothing
    WEAK_REFERENCE = 0x08
    REQUEST = 0x10  # by -u, the entry point or a script's expression
    LIBRARY_REFERENCE = 0x18
    REFERENCE = 0x20
    IMPORT = 0x28  # a shared library's definition
    IMPORTED_VARIABLE = 0x30  # one that is strong, initialised and no function
    ASSIGNED = 0x38  # by --defsym or a script: it takes any name, and yields to any object
    WEAK = 0x40
    COMMON = 0x48
    FUNCTION = 0x50
    VARIABLE = 0x58  # any other strong definition
    MASK, SHIFT, UNDEFINED = 0x78, 7, (REQUEST, LIBRARY_REFERENCE, REFERENCE)


class Flag:
    """These are added to a role. A name keeps the first two, whatever takes it."""

    HIDDEN = 1  # its visibility is not the default one
    DISCARDED = 2  # it lies in a COMDAT group that an earlier file has too, and so counts as a reference
    ALIAS = 4  # of a symbol: this is a further name for it, which is void if it is discarded
    USED = 4  # of a name: it has been undefined, offered in vain, or mentioned while a library held it
    OFFER = ALIAS | DISCARDED  # an archive's index lists it, but it defines nothing


_STATE, _SYMBOL = np.arange(Role.VARIABLE + 8, dtype=np.int16)[:, None], np.arange(1 << Role.SHIFT, dtype=np.int16)
_IMPORTS = np.array([Role.IMPORT, Role.IMPORTED_VARIABLE])


def _tables() -> tuple[Column, Mask, Mask, Mask]:
    symbol = np.where(_SYMBOL & Flag.OFFER == Flag.OFFER, Role.UNSEEN, _SYMBOL & ~Flag.ALIAS)
    held, role, flags = _STATE & Role.MASK, symbol & Role.MASK, (_STATE | symbol) & ~Role.MASK
    is_settled = (held >= Role.IMPORT) & (held != Role.COMMON) | (_STATE == Flag.USED) | (_SYMBOL < Role.IMPORT)
    lost = symbol & Flag.DISCARDED != 0
    role[lost] = np.where(role[lost] == Role.WEAK, Role.WEAK_REFERENCE, Role.REFERENCE)
    # No library satisfies a hidden reference, even if it had the name first.
    is_hidden, was_imported = flags & Flag.HIDDEN != 0, is_among(held, _IMPORTS)
    held = np.where(is_hidden & was_imported, (_STATE & Flag.USED != 0) * np.int16(Role.REFERENCE), held)

    wins = (role > held) & (held != Role.FUNCTION) & ((role != Role.REQUEST) | (held == Role.UNSEEN))
    # A common symbol only declares a variable that a library initialises.
    wins &= (role != Role.COMMON) | (held != Role.IMPORTED_VARIABLE)
    wins |= (held == Role.COMMON) & ((role == Role.IMPORTED_VARIABLE) | (_SYMBOL & Flag.OFFER == Flag.ALIAS))
    wins = (wins | (role == Role.ASSIGNED)) & ~(is_among(role, _IMPORTS) & (is_hidden | was_imported))
    is_new = (role >= Role.REQUEST) & (role <= Role.REFERENCE) & (held < Role.REQUEST)
    asks = wins & (is_new | (role == Role.COMMON) & (held == Role.UNSEEN))
    is_used = asks | was_imported & ~is_hidden & ~wins & (role != Role.UNSEEN) & (role != Role.REQUEST)
    is_used |= (_SYMBOL & Flag.OFFER == Flag.OFFER) & (held == Role.UNSEEN)
    state = np.where(wins, role, held) | flags | is_used * np.int16(Flag.USED)
    return state.ravel().astype(np.intp) << Role.SHIFT, wins.ravel(), asks.ravel(), is_settled.ravel()


# By event: the name's next state; whether the symbol takes the name; whether that makes it undefined, so that
# archives are searched again; and whether the search of an archive passes the symbol for good.
NEXT_STATE, WINS, ASKS, IS_SETTLED = _tables()


@cache
def pulls(*states: int) -> Mask:
    """Flag the events for which a lazy file is linked, if the search is for the names in some states."""
    held, role = _STATE & Role.MASK, _SYMBOL & Role.MASK
    is_pull: Mask = is_among(held, np.array(states)) & (role >= Role.IMPORT) & (role != Role.ASSIGNED)
    # A common symbol asks for a variable. A name in a discarded group is looked for only in libraries.
    is_pull &= (held != Role.COMMON) | (role == Role.VARIABLE) | (role == Role.IMPORTED_VARIABLE)
    is_for_members = (_STATE & Flag.DISCARDED == 0) | (held == Role.COMMON)
    is_pull &= np.where(is_among(role, _IMPORTS), _STATE & Flag.HIDDEN == 0, is_for_members)
    return is_pull.ravel()
