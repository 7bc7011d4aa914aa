"""Decide which output section each group of input sections goes to, and the order of the groups."""

from typing import NamedTuple

from objsmith.coff import constants as coff
from objsmith.coff.groups import RESOURCES, UNWIND_TABLE
from objsmith.pe.settings import Settings

READ = coff.IMAGE_SCN_MEM_READ
READ_WRITE, READ_EXECUTE = READ | coff.IMAGE_SCN_MEM_WRITE, READ | coff.IMAGE_SCN_MEM_EXECUTE
ZEROS = b".bss"

# The usual output sections, in their order, with their permissions. Others follow by name.
_STANDARD = {b".text": READ_EXECUTE, b".rdata": READ, b".data": READ_WRITE, UNWIND_TABLE: READ}
_RANK = {name: rank for rank, name in enumerate(_STANDARD, -len(_STANDARD))} | {RESOURCES: 1}
# Groups that go into one of those, whatever permissions the objects give them.
_OUTPUT_OF_GROUP = {
    ZEROS: b".data",
    **dict.fromkeys((b".xdata", b".idata", b".edata", b".CRT", b".ctors", b".dtors"), b".rdata"),
}


class Output(NamedTuple):
    """An output section, before it has an address."""

    name: bytes
    permissions: int
    groups: list[bytes]  # in their order


def choose_outputs(kinds: list[tuple[bytes, int]], settings: Settings) -> tuple[list[Output], list[int]]:
    """Sort kinds of input section, each a group and permissions, into outputs.

    Return the outputs, and for each kind the position of its group, counting through all the outputs.
    """
    permissions: dict[tuple[bytes, int], int] = {}
    members: dict[tuple[bytes, int], dict[bytes, tuple[bool, bool, bytes]]] = {}
    keys = []
    for group, own in kinds:
        output, own = _output_of(group, own, settings)
        # Sections of one name share an output, unless that would change a usual one, or mix code and data.
        keys.append(key := (output, own if output in _STANDARD else own & coff.IMAGE_SCN_MEM_EXECUTE))
        permissions[key] = permissions.get(key, 0) | own
        # Zeros come last, where they take no room in the file.
        members.setdefault(key, {})[group] = (group == ZEROS, group != output, group)

    outputs = []
    position: dict[tuple[tuple[bytes, int], bytes], int] = {}
    for key in sorted(members, key=lambda key: (_RANK.get(key[0], 0), key)):
        groups = sorted(members[key], key=members[key].__getitem__)
        outputs.append(Output(key[0], settings.permissions.get(key[0], permissions[key]), groups))
        for group in groups:
            position[key, group] = len(position)
    return outputs, [position[key, group] for key, (group, _) in zip(keys, kinds, strict=True)]


def _output_of(group: bytes, permissions: int, settings: Settings) -> tuple[bytes, int]:
    output = group
    if group in _OUTPUT_OF_GROUP:
        output, permissions = _OUTPUT_OF_GROUP[group], 0
    permissions |= _STANDARD.get(output, READ)
    output = settings.merges.get(group) or settings.merges.get(output, output)
    return output, permissions | _STANDARD.get(output, READ)
