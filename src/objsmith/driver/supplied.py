"""The start-up code and compiler helpers that we offer to a link for Linux.

They are archives, so the linker takes only what is used and what nothing before them defines. Reading a few
hundred idle members would double the time of a small link, so that one is offered only what its inputs mention.
"""

import re
from collections.abc import Sequence
from functools import cache, lru_cache

from objsmith.driver.guessing import start_of
from objsmith.elf import constants as elf
from objsmith.elf.archive import encode_archive
from objsmith.frozen import replace
from objsmith.linker.model.options import Input
from objsmith.runtime.search import starts_shared
from objsmith.runtime.stored import LABEL_OF_KIND, stored_archive

_SMALL = 1 << 17
# A string table may store a name as the end of a longer one, so matches overlap.
_RESERVED_NAME = re.compile(rb"_(?=(_\w{2,40}+)\0)")


def small_objects(inputs: Sequence[Input]) -> bytes | None:
    """Return the contents of all objects together, or None if they are large or there are archives or scripts too."""
    contents, room = [], _SMALL
    for item in (item for item in inputs if not item.library):
        data = start_of(replace(item, name=item.name[1:]) if item.is_library else item, room)
        if starts_shared(data):
            continue
        if not data.startswith(elf.MAGIC) or len(data) == room:
            return None
        contents.append(data)
        room -= len(data)
    return b"".join(contents)


def supplied_archive(kind: str, machine: str, objects: bytes | None, roots: Sequence[bytes] = ()) -> list[Input]:
    """Return the "startup" or "helpers" archive: whole, or the part of it that `objects` and `roots` may need."""
    stored = stored_archive(kind, machine)
    if objects is None:
        return [Input(LABEL_OF_KIND[kind], data=stored.data)]
    mentioned = {*roots, *(b"_" + rest for rest in _RESERVED_NAME.findall(objects))}
    mentioned.update(name for name in _plain_names(kind, machine) if name in objects)
    wanted = stored.names & mentioned
    return [_part(kind, machine, wanted)] if wanted else []


@cache
def _plain_names(kind: str, machine: str) -> list[bytes]:
    return [name for name in stored_archive(kind, machine).names if not name.startswith(b"__")]


@lru_cache(maxsize=64)
def _part(kind: str, machine: str, names: frozenset[bytes]) -> Input:
    return Input(LABEL_OF_KIND[kind], data=encode_archive(stored_archive(kind, machine).members_for(names)))
