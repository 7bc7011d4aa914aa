"""Gather the facts that were asked for, file by file."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

from objsmith.dump.elf_parts import ElfParts
from objsmith.dump.inputs import AnyFile, Other
from objsmith.dump.linkage import Linkage
from objsmith.dump.parts import Parts, Request
from objsmith.dump.sizes import Sizes
from objsmith.dump.table import Facts
from objsmith.dwarf.frame_reader import Dialects
from objsmith.elf.view import File
from objsmith.errors import Diagnostic, printable

_FILES_A_BATCH = 1000
_MAX_SUGGESTION_POOL = 20_000


class Report:
    """The facts about some files. `errors` and `sizes` are complete once `files` has run out."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.errors: list[Diagnostic] = []
        self._dialects: Dialects = {}
        self._linkage: Linkage | None = None
        self._sizes = Sizes()

    def files(self, inputs: Iterable[AnyFile | Other]) -> Iterator[Facts]:
        """Yield each file's facts; if one function was asked for, only of the files that have it."""
        request, shown = self.request, self._shown(inputs)
        while batch := list(islice(shown, _FILES_A_BATCH)):
            if request.checks and ("unwind" in request.parts or "code" in request.parts):
                Parts.check([item for item in batch if isinstance(item, Parts)])
            for item in batch:
                yield item.facts() if isinstance(item, Parts) else item

    def _shown(self, inputs: Iterable[AnyFile | Other]) -> Iterator[Parts | Facts]:
        """Yield the files to show, and the facts about those that are skipped. Count the sizes of all."""
        wanted, is_found = self.request.function, False
        candidates: list[str] = []
        for file in inputs:
            if isinstance(file, Other):
                self._sizes.add_other(file.size)
                if file.is_error:
                    self.errors.append(file.reason)
                elif wanted is None and self.request.parts:
                    yield {"name": printable(file.name), "skipped": printable(file.reason.what)}
                continue
            parts = self._parts_of(file)
            if self.request.top is not None:
                parts.attempt(partial(parts.count_sizes, self._sizes))
            if wanted is not None and not parts.attempt(lambda parts=parts: parts.chosen):
                candidates += [label.name for label in parts.attempt(lambda parts=parts: parts.labels) or ()]
            elif self.request.parts:
                is_found = True
                yield parts
        if wanted is not None and not is_found and not self.errors:
            self.errors.append(_no_such_function(wanted, candidates))

    @property
    def sizes(self) -> Facts | None:
        """The sizes over all files, if they were asked for."""
        return None if self.request.top is None else self._sizes.facts(self.request.top)

    def _parts_of(self, file: AnyFile) -> Parts:
        if not isinstance(file, File):
            from objsmith.dump.windows_parts import WindowsParts

            return WindowsParts(file, self.request, self.errors)
        # The members of an archive share a view, and come one after the other.
        if self._linkage is None or self._linkage.view is not file.view:
            self._linkage = Linkage(file.view, self.request.show if self.request.demangle else None)
        return ElfParts(file, self.request, self.errors, self._linkage, self._dialects)


def _no_such_function(wanted: str, names: list[str]) -> Diagnostic:
    from difflib import get_close_matches

    names = list(dict.fromkeys(names))
    similar = list(islice((name for name in names if wanted in name), 3))
    similar = similar or get_close_matches(wanted, names[:_MAX_SUGGESTION_POOL])
    hint = f"did you mean {', '.join(similar)}?" if similar else "--symbols lists the names"
    return Diagnostic("--function", f"no function '{wanted}' is defined", hint)
