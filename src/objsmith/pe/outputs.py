"""Decide which output section each input section goes to, and the order within it."""

from typing import NamedTuple

from objsmith.coff import constants as coff
from objsmith.coff.groups import RESOURCES, UNWIND_TABLE, group_of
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
    """An output section, before it has an address. It holds a *run* for each name: the input sections so named."""

    name: bytes
    permissions: int
    runs: list[bytes]


def choose_outputs(kinds: list[tuple[bytes, int]], settings: Settings) -> tuple[list[Output], list[int]]:
    """Sort kinds of input section, each a name and permissions, into outputs.

    Return the outputs, and the run of each kind, counting through all the outputs.
    """
    permissions: dict[tuple[bytes, int], int] = {}
    members: dict[tuple[bytes, int], dict[bytes, tuple[bool, bool, bytes, bytes]]] = {}
    keys = []
    for name, own in kinds:
        group = group_of(name)
        output, own = _output_of(group, own, settings)
        # Sections of one name share an output, unless that would change a usual one, or mix code and data.
        keys.append(key := (output, own if output in _STANDARD else own & coff.IMAGE_SCN_MEM_EXECUTE))
        permissions[key] = permissions.get(key, 0) | own
        # Zeros come last, where they take no room in the file.
        members.setdefault(key, {})[name] = (group == ZEROS, group != output, group, name)

    outputs = []
    run_of: dict[tuple[tuple[bytes, int], bytes], int] = {}
    for key in sorted(members, key=lambda key: (_RANK.get(key[0], 0), key)):
        runs = sorted(members[key], key=members[key].__getitem__)
        outputs.append(Output(key[0], settings.permissions.get(key[0], permissions[key]), runs))
        for name in runs:
            run_of[key, name] = len(run_of)
    return outputs, [run_of[key, name] for key, (name, _) in zip(keys, kinds, strict=True)]


def _output_of(group: bytes, permissions: int, settings: Settings) -> tuple[bytes, int]:
    output = group
    if group in _OUTPUT_OF_GROUP:
        output, permissions = _OUTPUT_OF_GROUP[group], 0
    permissions |= _STANDARD.get(output, READ)
    output = settings.merges.get(group) or settings.merges.get(output, output)
    return output, permissions | _STANDARD.get(output, READ)
