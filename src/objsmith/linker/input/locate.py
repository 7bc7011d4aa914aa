"""From the inputs as named to the files that they mean, with libraries found and scripts and thin archives read."""

import os
import re
from typing import cast

from objsmith.binary import decode_name, encode_name
from objsmith.elf import constants as elf
from objsmith.elf.archive import THIN_MAGIC, is_archive
from objsmith.elf.identify import kind_of, known_other_kind
from objsmith.errors import Diagnostic, FormatError, LinkError, UsageError
from objsmith.files import refuse_overwriting
from objsmith.frozen import Frozen, Table, replace
from objsmith.linker.input.library_graph import LibraryGraph, library_graph
from objsmith.linker.input.library_reader import read_library
from objsmith.linker.input.peek import MAX_SCRIPT_BYTES, guess_target, thin_members, wrong_machine
from objsmith.linker.input.search_path import SearchPath
from objsmith.linker.model.library import SharedLibrary
from objsmith.linker.model.options import Assignment, Expression, Input, LinkOptions
from objsmith.linking.disk.input_files import Source

# How a linker script starts: with a comment, a command or an assignment.
_SCRIPT_START = rb"(\xef\xbb\xbf)?\s*(/\*|#|[A-Z_]+\s*[({]|INCLUDE\s|[\w.$]+\s*=|$)"
MAX_SCRIPT_DEPTH = 32
MAX_SCRIPT_USES = 10_000


class LibraryUse(Frozen):
    """A shared library, and how it came into the link."""

    library: SharedLibrary
    needed_name: bytes  # for DT_NEEDED
    position: int  # how many objects and archives come before it


class Operand(Frozen):
    """What stands at one place of the command line."""

    subject: range | int | Assignment | str  # some sources, a shared library's number, or an `Input.statement`
    is_lazy: bool  # only what is needed of it is linked
    groups: tuple[int, ...]  # as in `Input`


class Located(Table):
    """The files of a link."""

    options: LinkOptions  # with what scripts added, and with its target
    sources: tuple[Source, ...]  # objects and archives
    libraries: tuple[LibraryUse, ...]
    operands: tuple[Operand, ...]  # the last is for the object that the linker may add, only to have some names
    graph: LibraryGraph  # of the libraries, and then those that only they name
    attempts: tuple[tuple[str, bool], ...]  # each path that was tried, and whether it was there


def locate(options: LinkOptions) -> Located:
    """Find every input file and tell objects, archives, libraries and scripts apart."""
    if not options.inputs:
        raise UsageError(Diagnostic("", "no input files", "name at least one object", code="no-inputs"))
    finder = _Finder(options)
    for item in options.inputs:
        finder.add(item, ())
    if finder.versions:
        from objsmith.linker.input.scripts.versions import check_nodes

        check_nodes(tuple(finder.versions), "the version script")
    libraries = [use.library for use in finder.libraries.values()]
    if options.needs_dependencies:
        finder.add_dependencies(libraries)
    if options.check_library:
        for library in libraries:
            options.check_library(library)
    options = replace(options, target=finder.target, entry=finder.entry, versions=tuple(finder.versions))
    return Located(
        options=replace(options, undefined=tuple(finder.undefined), assignments=tuple(finder.assignments)),
        sources=tuple(finder.sources),
        libraries=tuple(finder.libraries.values()),
        operands=(*finder.operands, Operand(range(len(finder.sources), len(finder.sources) + 1), False, ())),
        graph=library_graph(tuple(libraries), tuple(finder.libraries)),
        attempts=tuple(finder.path.attempts),
    )


class _Finder:
    def __init__(self, options: LinkOptions) -> None:
        self.options, self.target = options, options.target or guess_target(options.inputs)
        self.path = SearchPath(options, self.target)
        self.sources: list[Source] = []
        self.libraries: dict[bytes, LibraryUse] = {}
        self.entry, self.versions, self.undefined = options.entry, list(options.versions), list(options.undefined)
        self.assignments: list[Assignment] = []
        self.operands: list[Operand] = []
        self._sources_of_archive: dict[object, range] = {}  # one that is searched several times is read once
        self._run_of_objects: Operand | None = None
        self._script_uses, self._wrapping = 0, options.wrapping
        self._output = os.stat(options.output) if os.path.isfile(options.output) else None

    def add(self, item: Input, scripts: tuple[Source, ...]) -> None:
        """Add what an input means. `scripts` are those that lead to it, the innermost last."""
        if item.statement:
            return self._add_statement(item.statement, item)
        if item.library:
            return self._add_library(item.library, item)
        source = self.path.find(item, scripts[-1] if scripts else None)
        if self._output and source.identity == (self._output.st_dev, self._output.st_ino):
            refuse_overwriting(self.options.output, [source.path])
        if item.is_raw:
            from objsmith.linker.input.raw import wrap_raw

            source = Source.in_memory(source.name, wrap_raw(item.name, source.read(), self.target.machine))
        if source.data == b"" and item.data is None:
            return None  # /dev/null, which build systems use as an empty script
        if is_archive(source.head):
            return self._add_archive(source, item)
        if fault := known_other_kind(source.name, source.head):
            raise FormatError(fault)
        if not source.head.startswith(elf.MAGIC):
            return self._add_script(source, item, scripts)
        if kind_of(source.head)[0] == elf.ET_DYN:
            return self._add_library(read_library(source), item)
        return self._add_object(source, item)

    def add_dependencies(self, libraries: list[SharedLibrary]) -> None:
        """Follow DT_NEEDED as far as the files can be found, and append them to the list."""
        seen = set(self.libraries)
        for library in libraries:
            for name in [name for name in dict.fromkeys(library.needed) if name not in seen]:
                seen.add(name)
                source = self.path.find_dependency(decode_name(name), library)
                if source and source.head.startswith(elf.MAGIC):
                    found = read_library(source)
                    libraries.append(found if found.soname == name else replace(found, soname=name))

    def _add_sources(self, sources: list[Source], is_lazy: bool) -> range:
        self.sources += [source._replace(is_lazy=True) for source in sources] if is_lazy else sources
        return range(len(self.sources) - len(sources), len(self.sources))

    def _add_object(self, source: Source, item: Input) -> None:
        """Neighbouring objects make one operand; under --start-lib, they are searched as one archive."""
        is_lazy, run = item.is_lazy and not item.whole_archive, self._run_of_objects
        sources = self._add_sources([source], is_lazy)
        if run and run is self.operands[-1] and (run.is_lazy, run.groups) == (is_lazy, item.groups):
            sources = range(cast(range, self.operands.pop().subject).start, sources.stop)
        self._run_of_objects = Operand(sources, is_lazy, item.groups)
        self.operands.append(self._run_of_objects)

    def _add_statement(self, statement: Assignment | str, item: Input) -> None:
        if isinstance(statement, str):
            self.undefined.append(statement)
        else:
            self.assignments.append(statement := replace(statement, value=statement.value.rewritten(self._wrapped)))
        if isinstance(statement, Assignment) or not item.is_main_script:
            self.operands.append(Operand(statement, False, item.groups))

    def _wrapped(self, part: Expression) -> Expression:
        is_wrapped = part.operator in ("symbol", "DEFINED") and part.name in self._wrapping
        return replace(part, name=self._wrapping[part.name]) if is_wrapped else part

    def _add_archive(self, source: Source, item: Input) -> None:
        sources = None if item.whole_archive else self._sources_of_archive.get(source.identity)
        if sources is None:
            files = thin_members(source) if source.head.startswith(THIN_MAGIC) else [source]
            sources = self._add_sources(files, not item.whole_archive)
            if source.identity:
                self._sources_of_archive[source.identity] = sources
        self.operands.append(Operand(sources, not item.whole_archive, item.groups))

    def _add_library(self, library: SharedLibrary, item: Input) -> None:
        if item.is_static or self.options.kind == "relocatable":
            what = f"a shared library cannot go into a {'static' if item.is_static else 'relocatable'} link"
            hint = "use its static archive instead"
            raise LinkError(Diagnostic(library.name, what, hint, code="library-not-allowed"))
        if fault := wrong_machine(library.name, library.machine, self.target):
            raise LinkError(fault)
        path = os.path.basename(library.name) if item.is_library or item.by_file_name else library.name
        name = library.soname or encode_name(path)
        self.libraries.setdefault(name, LibraryUse(library, name, len(self.sources)))
        self.operands.append(Operand(list(self.libraries).index(name), item.as_needed, item.groups))

    def _add_script(self, source: Source, item: Input, scripts: tuple[Source, ...]) -> None:
        from objsmith.linker.input.scripts.parse import parse_script

        self._script_uses += 1
        if item.data is not None and not re.match(_SCRIPT_START, item.data):
            what = "these bytes are no object file, archive or library"
            hint = "put machine code into an ObjectWriter, with obj.function(name, code); for LLVM IR, use emit_object"
            raise FormatError(Diagnostic(source.name, what, hint, code="not-an-object"))
        if source.size > MAX_SCRIPT_BYTES:
            what = f"not an object, archive or library, and too large for a linker script ({source.size} bytes)"
            raise FormatError(Diagnostic(source.name, what, "check the path", code="not-an-object"))
        if source.identity and source.identity in [script.identity for script in scripts]:
            what = f"the script includes itself: {' -> '.join(script.name for script in (*scripts, source))}"
            raise LinkError(Diagnostic(source.name, what, "remove the cycle", code="script-cycle"))
        if len(scripts) >= MAX_SCRIPT_DEPTH or self._script_uses > MAX_SCRIPT_USES:
            what = f"scripts nest deeper than {MAX_SCRIPT_DEPTH} or are used more than {MAX_SCRIPT_USES} times"
            raise LinkError(Diagnostic(source.name, what, "name the files directly", code="limit"))
        script, linking = parse_script(source.read(), source.name), self.target.linking
        if linking and script.output_format not in (None, linking.format_name):
            what = f"OUTPUT_FORMAT is {script.output_format}, but the link is for {linking.format_name}"
            hint = f"use the script or library for {self.target.name}"
            raise LinkError(Diagnostic(source.name, what, hint, code="wrong-format"))
        self.path.add(script.search_dirs if self.options.script_library_paths else ())
        self.entry, self.versions = self.entry or script.entry, self.versions + script.versions
        first_group = self._script_uses << 32  # numbers that neither the command line nor another script has
        for named in script.inputs:
            inner = replace(item, name=named.name, data=None, is_library=named.is_library, statement=named.statement)
            groups = (*item.groups, *(first_group + number for number in named.groups))
            self.add(replace(inner, as_needed=named.as_needed or item.as_needed, groups=groups), (*scripts, source))
