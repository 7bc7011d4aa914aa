"""Find libraries on a system that may have only their runtime files."""

import os
import re
import sys
from collections.abc import Iterator
from functools import lru_cache

from objsmith.elf import constants as elf
from objsmith.elf.identify import kind_of
from objsmith.errors import Diagnostic, LinkError
from objsmith.frozen import Frozen
from objsmith.runtime.peek import is_shared, read_start
from objsmith.targets.model import Target

_MAX_STEPS = 256  # links may form a cycle
_VERSIONED = re.compile(r"(.+\.so)((?:\.[0-9]+)+)")


class Search(Frozen):
    """Where one link looks for libraries."""

    target: Target
    folders: tuple[str, ...]
    root: str = ""  # absolute symbolic links below it start from it
    notes: tuple[str, ...] = ()  # what to add to the message if a search fails

    def file(self, name: str) -> str | None:
        """Return the first file of this name that is not for another machine."""
        return next(filter(None, (self.usable(os.path.join(folder, name)) for folder in self.folders)), None)

    def library(self, name: str, *, static: bool = False, scripts: bool = True) -> str:
        """Return the path of a library that is given as "z", as "libz.so.1" or by its path."""
        if os.path.dirname(name):
            return name
        is_file_name = name.startswith(":") or name.endswith((".so", ".a")) or _VERSIONED.fullmatch(name)
        if is_file_name:
            wanted, found = name.removeprefix(":"), self.file(name.removeprefix(":"))
        else:
            wanted = f"lib{name}.a" if static else f"lib{name}.so, lib{name}.a or lib{name}.so.N"
            paths = filter(None, map(self.usable, self._candidates(name, static)))
            found = next((path for path in paths if scripts or path.endswith(".a") or is_shared(path)), None)
        if found:
            return found
        hint = "install it, or name its folder in library_paths (-L)"
        if self.notes:  # the system's folders were left out, so installing it would not help
            hint = "name a copy that was built for the target by its path, or its folder in library_paths (-L)"
        if name.startswith(("lib", "-l")) and not is_file_name:
            hint = f"name it without its prefix, as '{name.removeprefix('-l').removeprefix('lib')}'"
        failure = self.failure(f"cannot find the library '{name}': no {wanted}", hint)
        raise LinkError(failure._replace(code="library-not-found", values={"name": name}))

    def failure(self, what: str, hint: str) -> Diagnostic:
        """Say that something is missing, and where it was looked for."""
        searched = tuple(f"searched {folder}" for folder in self.folders)
        return Diagnostic("", f"{what} for {self.target.name}", hint, (*searched, *self.notes))

    def usable(self, path: str) -> str | None:
        """Return the path by which to read a file, unless it is absent or for another machine."""
        if self.root and path.startswith(self.root + os.sep):
            path = _follow(path, self.root)
        head = read_start(path)
        if head is None or not head.startswith(elf.MAGIC):
            return None if head is None else path
        return path if kind_of(head)[1] == self.target.machine else None

    def _candidates(self, name: str, static: bool) -> Iterator[str]:
        for folder in self.folders:
            stem = os.path.join(folder, f"lib{name}")
            yield from [f"{stem}.a"] if static else [f"{stem}.so", f"{stem}.a"]
            for version in () if static else _versions(folder).get(f"lib{name}.so", ()):
                yield f"{stem}.so{version}"


def system_search(target: Target, root: str = "") -> Search:
    """Return the search of a Linux system's usual folders: those under `root`, or else this machine's."""
    from objsmith.linker.input.search_path import default_folders

    has_folders = root or sys.platform == "linux"
    return Search(target, tuple(default_folders(target, root)) if has_folders else (), root)


def gcc_folder(target: Target, root: str) -> str | None:
    """Return the folder of the archives of the newest gcc under `root` that compiles for Linux on `target`."""
    from glob import escape, glob

    triple = re.compile(rf"{re.escape(target.name)}(-\w+)?-linux(-gnu|-musl)?")
    folders = map(os.path.dirname, glob(f"{escape(root)}/usr/lib*/gcc*/*/*/libgcc.a"))
    ours = [folder for folder in folders if triple.fullmatch(os.path.basename(os.path.dirname(folder)))]
    return max(ours, key=lambda folder: (_numbers(os.path.basename(folder)), folder), default=None)


def _follow(path: str, root: str) -> str:
    """A root that was copied from another system has links such as libz.so -> /lib/libz.so.1."""
    current, parts, is_moved = root, path[len(root) :].split(os.sep), False
    for _ in range(_MAX_STEPS):
        if not parts:
            break
        step = os.path.join(current, parts.pop(0))
        if not os.path.islink(step):
            current = step
            continue
        text = os.readlink(step)
        if os.path.isabs(text):
            current, text, is_moved = root, text.removeprefix(os.path.abspath(root) + os.sep), True
        parts[:0] = text.split("/")
    return current if is_moved else path


def _versions(folder: str) -> dict[str, list[str]]:
    try:
        return _versions_among(tuple(os.listdir(folder)))
    except OSError:
        return {}


@lru_cache(maxsize=32)
def _versions_among(names: tuple[str, ...]) -> dict[str, list[str]]:
    """Return for each "libz.so" its suffixes: the newest major version first, and ".1" before ".1.2.13"."""
    found: dict[str, list[str]] = {}
    for match in filter(None, map(_VERSIONED.fullmatch, names)):
        found.setdefault(match[1], []).append(match[2])
    for suffixes in found.values():
        suffixes.sort(key=lambda suffix: (-_numbers(suffix)[0], suffix.count("."), [-n for n in _numbers(suffix)]))
    return found


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall("[0-9]+", version)]
