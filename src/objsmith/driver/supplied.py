"""Choose which of our start-up code and compiler helpers a link is offered.

They are archives, so the linker takes only what is used and what nothing before them defines. But reading a few
hundred idle members would double the time of a small link, so that one is offered only what its inputs mention.
"""

import re
from collections.abc import Iterable
from functools import cache

from objsmith.runtime.stored import KINDS, stored_archive
from objsmith.targets.model import Target

SMALL_LINK_SIZE = 1 << 16
# A string table may store a name as the end of a longer one, so matches overlap.
_RESERVED_NAME = re.compile(rb"_(?=(_\w{2,40}+))")


def routines_to_offer(
    target: Target, objects: Iterable[bytes | memoryview | None], asked: Iterable[bytes]
) -> frozenset[bytes] | None:
    """Return the names of our routines that the objects, or the names `asked` for, may need. None means all of them.

    An item of `objects` is None for any other input that can refer to a routine, such as an archive or a script.
    """
    pieces: list[bytes | memoryview] = [*asked]
    room = SMALL_LINK_SIZE
    for contents in objects:
        if contents is None or (room := room - len(contents)) <= 0:
            return None
        pieces.append(contents)
    text = b"\0".join(pieces)
    mentioned = {b"_" + rest for rest in _RESERVED_NAME.findall(text)}
    mentioned.update(name for name in _plain_names(target.name) if name in text)
    offered: set[bytes] = set()
    for kind in KINDS:
        archive = stored_archive(kind, target.name)
        mentioned.update(archive.needs_of(mentioned))
        offered.update(archive.names.intersection(mentioned))
    return frozenset(offered)


@cache
def _plain_names(target_name: str) -> list[bytes]:
    return [name for kind in KINDS for name in stored_archive(kind, target_name).names if not name.startswith(b"__")]
