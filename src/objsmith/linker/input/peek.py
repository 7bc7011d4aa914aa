"""A first look at input files: what kind each is, and for which machine."""

import os
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import chain

from objsmith import targets
from objsmith.elf import constants as elf
from objsmith.elf.archive import is_archive, read_archive, read_index
from objsmith.elf.identify import is_foreign_code, kind_of, known_other_kind
from objsmith.errors import Diagnostic, FileError, LinkError
from objsmith.linker.model.options import Input
from objsmith.linking.disk.input_files import HEAD_SIZE, Source
from objsmith.linking.disk.mapping import opened
from objsmith.targets.model import Target

MAX_SCRIPT_BYTES = 64 << 20
_MEMBERS_TO_PEEK_AT = 8


def guess_target(inputs: Iterable[Input]) -> Target:
    """Return the machine of the first input that is compiled code, or that a script names; or else this one."""
    scripts = []
    for item in inputs:
        if not item.is_library and not item.is_raw and (item.data is not None or os.path.isfile(item.name)):
            source = Source.on_disk(item.name) if item.data is None else Source.in_memory(item.name, item.data)
            if _may_be_script(source):
                scripts.append(source)
            elif target := _target_of(source):
                return target
    named = chain.from_iterable(map(_files_named_by, scripts))
    # On Windows too, the link is for Linux.
    return next(filter(None, map(_target_of, named)), None) or targets.by_name(targets.host_target().architecture)


def wrong_machine(name: str, machine: int, target: Target) -> Diagnostic | None:
    """Explain that a file is for another machine than the link, if it is."""
    if machine == target.machine:
        return None
    what = f"the file is for {targets.machine_name(machine)}, but the link is for {target.name}"
    return Diagnostic(
        name, what, f"compile every input for {target.name}", code="wrong-machine", values={"machine": machine}
    )


@lru_cache(maxsize=256)  # every link of a process searches for the same few libraries
def is_for_target(source: Source, target: Target) -> bool:
    """Tell whether a search should stop at a file. It passes over those for other machines, but not damaged ones."""
    if _may_be_script(source) and b"OUTPUT_FORMAT" in (text := source.read()):
        from objsmith.linker.input.scripts.parse import parse_script

        return not target.linking or parse_script(text, source.name).output_format in (None, target.linking.format_name)
    head = _first_object_head(source)
    return len(head) < HEAD_SIZE or (not known_other_kind(source.name, head) and kind_of(head)[1] == target.machine)


def thin_members(source: Source) -> list[Source]:
    """A thin archive names files, or places in ordinary archives."""
    archive, members, index = read_archive(source.read(), source.name), [], cache(lambda: thin_index(source))
    for name, start, size in zip(archive.names, archive.starts, archive.sizes, strict=True):
        try:
            member = Source.on_disk(os.path.join(os.path.dirname(source.path), name), label := f"{source.name}({name})")
        except FileError as error:  # it fails only a link that needs it, if the index can tell
            if not index():
                raise
            members.append(Source.in_memory(label, b"")._replace(missing=(error.diagnostics[0], index()[label])))
            continue
        if start:
            with opened(member) as data:
                member = Source.in_memory(f"{source.name}({name} at {start})", data[start : start + size].tobytes())
        if member.head.startswith(elf.MAGIC) or is_foreign_code(member.head) or is_archive(member.head):
            members.append(member._replace(archive=source.name))
    return members


def thin_index(source: Source) -> dict[str, tuple[bytes, ...]]:
    """Return what each member of a thin archive defines, by the name of its `Source`; nothing if there is no index."""
    archive, index = read_archive(text := source.read(), source.name), read_index(text)
    pairs = zip(archive.names, archive.header_ends, strict=True)
    return {f"{source.name}({name})": tuple(index.get(place, ())) for name, place in pairs if index}


def _first_object_head(source: Source) -> bytes:
    """Return the first bytes of an ELF file or of an archive's first ELF member, or nothing."""
    heads = [source.head]
    if is_archive(source.head):
        with opened(source) as data:
            archive = read_archive(data.data, source.name, limit=_MEMBERS_TO_PEEK_AT)
            heads = [data[start : start + HEAD_SIZE].tobytes() for start in archive.starts]
        if archive.is_thin:
            heads = [member.head for member in thin_members(source)]
    return next((head for head in heads if head.startswith(elf.MAGIC)), b"")


def _may_be_script(source: Source) -> bool:
    is_binary = (
        source.head.startswith(elf.MAGIC) or is_archive(source.head) or known_other_kind(source.name, source.head)
    )
    return not is_binary and source.size <= MAX_SCRIPT_BYTES


def _target_of(source: Source) -> Target | None:
    if known_other_kind(source.name, head := _first_object_head(source)):
        return None
    if target := targets.by_machine(machine := kind_of(head)[1]):
        return target
    what = f"the file is for machine {machine}, which is not supported"
    hint = f"objsmith links for {' and '.join(targets.NAMES)}; use GNU ld for other machines"
    raise LinkError(Diagnostic(source.name, what, hint, code="wrong-machine", values={"machine": machine}))


def _files_named_by(script: Source) -> Iterator[Source]:
    from objsmith.linker.input.scripts.parse import parse_script

    names = [item.name for item in parse_script(script.read(), script.name).inputs if not item.is_library]
    paths = (os.path.join(folder, name) for name in names for folder in (os.path.dirname(script.path), ""))
    return map(Source.on_disk, filter(os.path.isfile, paths))
