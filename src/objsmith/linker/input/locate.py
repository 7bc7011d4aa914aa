"""From the inputs as named to the files that they mean: library search, scripts and thin archives."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from objsmith.binary import decode_name, encode_name
from objsmith.columns.arrays import NONE
from objsmith.elf import constants as elf
from objsmith.elf.archive import THIN_MAGIC, is_archive
from objsmith.elf.identify import known_other_kind
from objsmith.errors import Diagnostic, FormatError, LinkError, UsageError
from objsmith.files import read_bytes
from objsmith.frozen import Frozen
from objsmith.linker.input.library import SharedLibrary, read_library
from objsmith.linker.input.library_graph import LibraryGraph, library_graph
from objsmith.linker.input.peek import (
    MAX_SCRIPT_BYTES,
    guess_target,
    header_field,
    is_for_target,
    library_head,
    read_head,
    thin_members,
    wrong_machine,
)
from objsmith.linker.input.sources import Source
from objsmith.linker.model.memo import Runner
from objsmith.linker.model.options import Input, LinkOptions
from objsmith.linker.model.tables import Table
from objsmith.targets.model import Target

MAX_SCRIPT_DEPTH = 32
MAX_SCRIPT_USES = 10_000


class LibraryUse(Frozen):
    """A shared library, and how it came into the link."""

    library: SharedLibrary
    needed_name: bytes  # for DT_NEEDED
    position: int  # how many object sources come before it


class Operand(NamedTuple):
    """What stands at one place of the command line: some objects, an archive, or a shared library."""

    sources: range
    library: int  # or NONE
    is_lazy: bool  # only what is needed of it is linked
    groups: tuple[int, ...]  # as in `Input`


class Located(Table):
    """The files of a link."""

    options: LinkOptions  # with what scripts added, and with its target
    sources: tuple[Source, ...]  # objects and archives
    is_lazy: tuple[bool, ...]  # by source: its objects are linked only if needed
    libraries: tuple[LibraryUse, ...]
    operands: tuple[Operand, ...]
    graph: LibraryGraph  # of these, and then the libraries that only they name
    attempts: tuple[tuple[str, bool], ...]  # each path that was tried, and whether it was there


def locate(options: LinkOptions, runner: Runner) -> Located:
    """Find every input file and tell objects, archives, libraries and scripts apart."""
    if not options.inputs:
        raise UsageError(Diagnostic("", "no input files", "name at least one object"))
    finder = _Finder(options, runner)
    for item in options.inputs:
        finder.add(item, ())
    if finder.options.versions:
        from objsmith.linker.input.scripts.versions import check_nodes

        check_nodes(finder.options.versions, "the version script")
    dependencies = finder.find_dependencies() if options.needs_dependencies else ()
    everything = (*(use.library for use in finder.libraries.values()), *dependencies)
    if options.check_library:
        for library in everything:
            options.check_library(library)
    return Located(
        options=finder.options.replace(target=finder.target),
        sources=tuple(finder.sources),
        is_lazy=tuple(finder.is_lazy),
        libraries=tuple(finder.libraries.values()),
        operands=tuple(finder.operands),
        graph=library_graph(everything, tuple(finder.libraries)),
        attempts=tuple(finder.attempts),
    )


class _Finder:
    def __init__(self, options: LinkOptions, runner: Runner) -> None:
        self.options, self.runner = options, runner
        self.sources: list[Source] = []
        self.is_lazy: list[bool] = []
        self.libraries: dict[bytes, LibraryUse] = {}
        self.attempts: list[tuple[str, bool]] = []
        self.operands: list[Operand] = []
        self.sources_of_archive: dict[object, range] = {}  # one that is searched several times is read once
        self.takes_more = False  # the last operand is loose objects
        self.script_uses = 0
        self.output = _identity(options.output)
        self.target = options.target or guess_target(options.inputs)
        self.folders = [self._rooted(path) for path in options.library_paths]
        self.default_folders = default_folders(self.target, options.sysroot) if options.default_library_paths else []

    def add(self, item: Input, scripts: tuple[Source, ...]) -> None:
        if item.library:
            self._add_library(item.library, item)
            return
        source = self._open(item, scripts)
        if source.identity is not None and source.identity == self.output:
            raise UsageError(
                Diagnostic(source.name, "the file is both an input and the output", "choose another output")
            )
        if item.is_raw:
            from objsmith.linker.input.raw import wrap_raw

            source = Source.in_memory(source.name, wrap_raw(item.name, source.read(), self.target.machine))
        if source.data == b"" and item.data is None:
            return  # /dev/null, which build systems use as an empty script
        head = library_head(source) if item.is_library else self.runner.cached(read_head, source, key=source.name)
        if is_archive(head):
            self._add_archive(source, head, item)
        elif fault := known_other_kind(source.name, head):
            raise FormatError(fault)
        elif not head.startswith(elf.MAGIC):
            self._add_script(source, item, scripts)
        elif header_field(head, "type") == elf.ET_DYN:
            self._add_library(read_library(source), item)
        else:
            self._add_object(source, item)

    def find_dependencies(self) -> tuple[SharedLibrary, ...]:
        """Follow DT_NEEDED as far as the files can be found."""
        seen, queue = set(self.libraries), [use.library for use in self.libraries.values()]
        options = self.options
        for library in queue:
            for name in library.needed:
                if name in seen:
                    continue
                seen.add(name)
                origin = os.path.dirname(library.name) or "."
                own = [path.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for path in library.runpath]
                rooted = [options.sysroot + path for paths in options.rpath for path in paths.split(":") if path]
                nearby = [*options.rpath_link, *rooted, *own, origin, *self.folders]
                configured = configured_folders(options.sysroot) if options.configured_library_paths else ()
                folders = chain(nearby, configured, self.default_folders)
                source = self._first_usable(os.path.join(folder, decode_name(name)) for folder in folders)
                if source and library_head(source).startswith(elf.MAGIC):
                    found = read_library(source)
                    queue.append(found if found.soname == name else found.replace(soname=name))
        return tuple(queue[len(self.libraries) :])

    def _rooted(self, path: str) -> str:
        for mark in ("=", "$SYSROOT"):
            if path.startswith(mark):
                return self.options.sysroot + path.removeprefix(mark)
        return path

    def _open(self, item: Input, scripts: tuple[Source, ...]) -> Source:
        if item.data is not None:
            return Source.in_memory(item.name, item.data)
        folders = self.folders + self.default_folders
        if item.is_library:
            suffixes = (".a",) if item.is_static or self.options.kind == "relocatable" else (".so", ".a")
            names = [item.name[1:]] if item.name.startswith(":") else [f"lib{item.name}{end}" for end in suffixes]
            paths = [os.path.join(folder, name) for folder in folders for name in names]
            what = f"cannot find -l{item.name}: no {' or '.join(names)} for {self.target.name}"
        elif scripts:
            paths = self._script_paths(self._rooted(item.name), scripts[-1], folders)
            what = f"cannot find {item.name}"
        else:
            self.attempts.append((item.name, True))
            return Source.on_disk(self._rooted(item.name))
        if source := self._first_usable(paths):
            return source
        notes = [f"skipped {path}, which is for another machine" for path in paths if os.path.isfile(path)]
        notes += [f"searched {folder or '.'}" for folder in dict.fromkeys(map(os.path.dirname, paths))]
        hint = "install it, or add its folder to the library path (-L)"
        raise LinkError(Diagnostic(scripts[-1].name if scripts else "", what, hint, tuple(notes)))

    def _script_paths(self, path: str, script: Source, folders: list[str]) -> list[str]:
        if not os.path.isabs(path):
            return [os.path.join(folder, path) for folder in (os.path.dirname(script.path), "", *folders)]
        root = os.path.realpath(self.options.sysroot or os.sep).rstrip(os.sep)
        if not root or not os.path.realpath(script.path).startswith(root + os.sep):
            return [path]
        return [root + path, path] if path.startswith(root + os.sep) else [root + path]

    def _first_usable(self, paths: Iterable[str]) -> Source | None:
        """Return the first file that exists and is not for another machine."""
        for path in paths:
            self.attempts.append((path, is_there := os.path.isfile(path)))
            if is_there:
                source = Source.on_disk(path)
                if is_for_target(source, self.target):
                    return source
        return None

    def _add_sources(self, sources: list[Source], is_lazy: bool) -> range:
        self.sources += sources
        self.is_lazy += [is_lazy] * len(sources)
        return range(len(self.sources) - len(sources), len(self.sources))

    def _add_object(self, source: Source, item: Input) -> None:
        """Neighbouring objects make one operand; under --start-lib, they are searched as one archive."""
        is_lazy = item.is_lazy and not item.whole_archive
        sources = self._add_sources([source], is_lazy)
        if self.takes_more and (self.operands[-1].is_lazy, self.operands[-1].groups) == (is_lazy, item.groups):
            sources = range(self.operands.pop().sources.start, sources.stop)
        self.operands.append(Operand(sources, NONE, is_lazy, item.groups))
        self.takes_more = True

    def _add_archive(self, source: Source, head: bytes, item: Input) -> None:
        is_lazy = not item.whole_archive
        sources = self.sources_of_archive.get(source.identity) if is_lazy else None
        if sources is None:
            sources = self._add_sources(thin_members(source) if head.startswith(THIN_MAGIC) else [source], is_lazy)
            if source.identity is not None:
                self.sources_of_archive[source.identity] = sources
        self.operands.append(Operand(sources, NONE, is_lazy, item.groups))
        self.takes_more = False

    def _add_library(self, library: SharedLibrary, item: Input) -> None:
        if item.is_static or self.options.kind == "relocatable":
            what = f"a shared library cannot go into a {'static' if item.is_static else 'relocatable'} link"
            raise LinkError(Diagnostic(library.name, what, "use its static archive instead"))
        if fault := wrong_machine(library.name, library.machine, self.target):
            raise LinkError(fault)
        name = library.soname or encode_name(os.path.basename(library.name) if item.is_library else library.name)
        self.libraries.setdefault(name, LibraryUse(library, name, len(self.sources)))
        self.operands.append(Operand(range(0), list(self.libraries).index(name), item.as_needed, item.groups))
        self.takes_more = False

    def _add_script(self, source: Source, item: Input, scripts: tuple[Source, ...]) -> None:
        from objsmith.linker.input.scripts.parse import parse_script

        self.script_uses += 1
        if source.identity is not None and source.identity in [script.identity for script in scripts]:
            cycle = " -> ".join(script.name for script in (*scripts, source))
            raise LinkError(Diagnostic(source.name, f"the script includes itself: {cycle}", "remove the cycle"))
        if len(scripts) >= MAX_SCRIPT_DEPTH or self.script_uses > MAX_SCRIPT_USES:
            what = f"scripts nest deeper than {MAX_SCRIPT_DEPTH} or are used more than {MAX_SCRIPT_USES} times"
            raise LinkError(Diagnostic(source.name, what, "name the files directly"))
        if source.size > MAX_SCRIPT_BYTES:
            what = f"not an object, archive or library, and too large for a linker script ({source.size} bytes)"
            raise FormatError(Diagnostic(source.name, what, "check the path"))
        script = parse_script(source.read(), source.name)
        linking = self.target.linking
        if linking and script.output_format not in (None, linking.format_name):
            what = f"OUTPUT_FORMAT is {script.output_format}, but the link is for {linking.format_name}"
            raise LinkError(Diagnostic(source.name, what, f"use the script or library for {self.target.name}"))
        self.folders += [self._rooted(path) for path in script.search_dirs]
        options = self.options
        self.options = options.replace(
            entry=options.entry or script.entry,
            undefined=(*options.undefined, *script.undefined),
            versions=(*options.versions, *script.versions),
            assignments=(*options.assignments, *script.assignments),
        )
        first_group = -(self.script_uses << 32)  # numbers that neither the command line nor another script has
        for named in (*map(Input, script.includes), *script.inputs):
            as_needed = named.as_needed or item.as_needed
            groups = (*item.groups, *(first_group - number for number in named.groups))
            self.add(
                item.replace(
                    name=named.name, data=None, is_library=named.is_library, as_needed=as_needed, groups=groups
                ),
                (*scripts, source),
            )


def _identity(path: str) -> object:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def default_folders(target: Target, sysroot: str) -> list[str]:
    """Return the folders in which a system keeps its libraries."""
    triple = target.linking.triple if target.linking else ""
    prefixes = ("/usr/local", "", "/usr")
    folders = [f"{prefix}/{end}" for end in (f"lib/{triple}", "lib64", "lib") for prefix in prefixes]
    return [sysroot.rstrip("/") + folder for folder in (*folders, f"/usr/{triple}/lib")]


def configured_folders(sysroot: str) -> Iterator[str]:
    """Yield the folders that /etc/ld.so.conf has the dynamic linker search, following its `include` lines."""
    from glob import escape, glob

    root, seen = sysroot.rstrip("/"), set()

    def read(path: str) -> Iterator[str]:
        if not (os.path.isfile(path) and os.access(path, os.R_OK)) or os.path.realpath(path) in seen:
            return
        seen.add(os.path.realpath(path))
        for line in os.fsdecode(read_bytes(path)).splitlines():
            text = line.partition("#")[0].strip()
            if text.startswith("/"):
                yield root + text
            elif text.startswith("include"):
                for pattern in text.split()[1:]:
                    folder = root if pattern.startswith("/") else os.path.dirname(path) + "/"
                    yield from chain.from_iterable(map(read, sorted(glob(escape(folder) + pattern))))

    yield from read(f"{root}/etc/ld.so.conf")
