"""A first look at input files: what kind each is, and for which machine."""

import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain

import numpy as np

from objsmith import targets
from objsmith.elf import constants as elf
from objsmith.elf.archive import is_archive, read_archive
from objsmith.elf.identify import is_foreign_code, known_other_kind
from objsmith.elf.records import FILE_HEADER
from objsmith.errors import Diagnostic, LinkError
from objsmith.linker.input.sources import Source
from objsmith.linker.model.options import Input
from objsmith.targets.model import Target

MAX_SCRIPT_BYTES = 64 << 20
_MEMBERS_TO_PEEK_AT = 8


def guess_target(inputs: Iterable[Input]) -> Target:
    """Return the machine of the first input that is compiled code, or that a script names; or else this one."""
    scripts = []
    for item in inputs:
        if not item.is_library and not item.is_raw and (item.data is not None or os.path.isfile(item.name)):
            source = Source.on_disk(item.name) if item.data is None else Source.in_memory(item.name, item.data)
            if _may_be_script(source, head := read_head(source)):
                scripts.append(source)
            elif target := _target_of(source, head):
                return target
    for source in chain.from_iterable(map(_files_named_by, scripts)):
        if target := _target_of(source, read_head(source)):
            return target
    return targets.host_target()


def wrong_machine(name: str, machine: int, target: Target) -> Diagnostic | None:
    """Explain that a file is for another machine than the link, if it is."""
    if machine == target.machine:
        return None
    what = f"the file is for {targets.machine_name(machine)}, but the link is for {target.name}"
    return Diagnostic(name, what, f"compile every input for {target.name}")


def read_head(source: Source) -> bytes:
    """Return the first bytes of a file, which tell its kind."""
    return source.read(FILE_HEADER.itemsize)


library_head = lru_cache(maxsize=256)(read_head)  # every link of a process searches for the same few


def header_field(head: bytes, name: str) -> int:
    """Return a field of an ELF file header."""
    return int(np.frombuffer(head, FILE_HEADER)[name][0])


def is_for_target(source: Source, target: Target) -> bool:
    """Tell whether a search should stop at a file. It passes over those for other machines, but not damaged ones."""
    head = library_head(source)
    if is_archive(head):
        head = _first_member_head(source)
    elif _may_be_script(source, head) and b"OUTPUT_FORMAT" in (text := source.read()):
        from objsmith.linker.input.scripts.parse import parse_script

        return not target.linking or parse_script(text, source.name).output_format in (None, target.linking.format_name)
    if not head.startswith(elf.MAGIC) or len(head) < FILE_HEADER.itemsize:
        return True
    return not known_other_kind(source.name, head) and header_field(head, "machine") == target.machine


def thin_members(source: Source) -> list[Source]:
    """A thin archive names files, or places in ordinary archives."""
    archive, members = read_archive(source.read(), source.name), []
    for name, start, size in zip(archive.names, archive.starts, archive.sizes, strict=True):
        member = Source.on_disk(os.path.join(os.path.dirname(source.path), name), f"{source.name}({name})")
        if start:
            member = Source.in_memory(f"{source.name}({name} at {start})", member.map()[start : start + size].tobytes())
        if (head := read_head(member)).startswith(elf.MAGIC) or is_foreign_code(head) or is_archive(head):
            members.append(member._replace(archive=source.name))
    return members


def _first_member_head(source: Source) -> bytes:
    data = source.map()
    archive = read_archive(data.data, source.name, limit=_MEMBERS_TO_PEEK_AT)
    if archive.is_thin:
        heads = map(read_head, thin_members(source))
    else:
        heads = map(bytes, (data[start : start + FILE_HEADER.itemsize] for start in archive.starts))
    return next((head for head in heads if head.startswith(elf.MAGIC)), b"")


def _may_be_script(source: Source, head: bytes) -> bool:
    is_binary = head.startswith(elf.MAGIC) or is_archive(head) or known_other_kind(source.name, head)
    return not is_binary and source.size <= MAX_SCRIPT_BYTES


def _target_of(source: Source, head: bytes) -> Target | None:
    if is_archive(head):
        head = _first_member_head(source)
    if not head.startswith(elf.MAGIC) or known_other_kind(source.name, head):
        return None
    if target := targets.by_machine(machine := header_field(head, "machine")):
        return target
    hint = f"objsmith links for {' and '.join(targets.NAMES)}; use GNU ld for other machines"
    raise LinkError(Diagnostic(source.name, f"the file is for machine {machine}, which is not supported", hint))


def _files_named_by(script: Source) -> Iterator[Source]:
    from objsmith.linker.input.scripts.parse import parse_script

    names = [item.name for item in parse_script(script.read(), script.name).inputs if not item.is_library]
    paths = (os.path.join(folder, name) for name in names for folder in (os.path.dirname(script.path), ""))
    return map(Source.on_disk, filter(os.path.isfile, paths))
