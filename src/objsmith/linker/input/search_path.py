"""Where libraries are looked for: -l, the files that a script names, and a shared library's own dependencies."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain

from objsmith.errors import Diagnostic, LinkError
from objsmith.files import read_bytes
from objsmith.linker.input.peek import is_for_target
from objsmith.linker.model.library import SharedLibrary
from objsmith.linker.model.options import Input, LinkOptions
from objsmith.linking.disk.input_files import Source
from objsmith.targets.model import Target


class SearchPath:
    """The folders of one link, to which scripts may add."""

    def __init__(self, options: LinkOptions, target: Target) -> None:
        self._options, self._target = options, target
        self._given = list(map(self._rooted, options.library_paths))
        self._defaults = default_folders(target, options.sysroot) if options.default_library_paths else []
        self.attempts: list[tuple[str, bool]] = []

    def add(self, folders: Iterable[str]) -> None:
        """Search these after the folders given so far."""
        self._given += map(self._rooted, folders)

    def find(self, item: Input, script: Source | None) -> Source:
        """Return the file that an input of the command line, or of a script, means."""
        if item.data is not None:
            return Source.in_memory(item.name, item.data)
        folders, earlier = self._given + self._defaults, len(self.attempts)
        if item.is_library:
            suffixes = (".a",) if item.is_static or self._options.kind == "relocatable" else (".so", ".a")
            names = [item.name[1:]] if item.name.startswith(":") else [f"lib{item.name}{end}" for end in suffixes]
            paths: Iterable[str] = (os.path.join(folder, name) for folder in folders for name in names)
            what = f"cannot find -l{item.name}: no {' or '.join(names)} for {self._target.name}"
        elif script:
            paths, what = self._script_paths(self._rooted(item.name), script, folders), f"cannot find {item.name}"
        else:
            self.attempts.append((item.name, True))
            return Source.on_disk(self._rooted(item.name))
        if source := self._first_usable(paths):
            return source
        tried = dict(self.attempts[earlier:])
        notes = [f"skipped {path}, which is for another machine" for path, is_there in tried.items() if is_there]
        notes += [f"searched {folder or '.'}" for folder in dict.fromkeys(map(os.path.dirname, tried))]
        hint = "install it, or add its folder to the library path (-L)"
        where = script.name if script else ""
        raise LinkError(Diagnostic(where, what, hint, tuple(notes), "library-not-found", {"name": item.name}))

    def find_dependency(self, name: str, user: SharedLibrary) -> Source | None:
        """Return the file for one of a library's DT_NEEDED entries, if there is one."""
        options, origin = self._options, os.path.dirname(user.name) or "."
        rpath = [options.sysroot + path for paths in options.rpath for path in paths.split(":") if path]
        own = [path.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for path in user.runpath]
        root, is_configured = options.sysroot.rstrip("/"), options.configured_library_paths
        configured = _configured_folders(root, f"{root}/etc/ld.so.conf", set()) if is_configured else ()
        folders = chain(options.rpath_link, rpath, own, [origin], self._given, configured, self._defaults)
        return self._first_usable(os.path.join(folder, name) for folder in folders)

    def _rooted(self, path: str) -> str:
        mark = "=" if path.startswith("=") else "$SYSROOT"
        return self._options.sysroot + path.removeprefix(mark) if path.startswith(mark) else path

    def _script_paths(self, path: str, script: Source, folders: list[str]) -> Iterable[str]:
        """An absolute path in a script that lies in the sysroot starts from there."""
        if not os.path.isabs(path):
            return (os.path.join(folder, path) for folder in (os.path.dirname(script.path), "", *folders))
        root = os.path.realpath(self._options.sysroot or os.sep).rstrip(os.sep)
        if not root or not os.path.realpath(script.path).startswith(root + os.sep):
            return [path]
        return [root + path, path] if path.startswith(root + os.sep) else [root + path]

    def _first_usable(self, paths: Iterable[str]) -> Source | None:
        """Return the first file that exists and is not for another machine."""
        for path in paths:
            self.attempts.append((path, is_there := os.path.isfile(path)))
            if is_there and is_for_target(source := Source.on_disk(path), self._target):
                return source
        return None


def default_folders(target: Target, sysroot: str) -> list[str]:
    """Return the folders in which a system keeps its libraries."""
    triple = target.linking.triple if target.linking else ""
    prefixes = ("/usr/local", "", "/usr")
    folders = [f"{prefix}/{end}" for end in (f"lib/{triple}", "lib64", "lib") for prefix in prefixes]
    return [sysroot.rstrip("/") + folder for folder in (*folders, f"/usr/{triple}/lib")]


def _configured_folders(root: str, path: str, seen: set[str]) -> Iterator[str]:
    """Yield the folders that /etc/ld.so.conf has the dynamic linker search, following its `include` lines."""
    from glob import escape, glob

    if os.path.isfile(path) and os.access(path, os.R_OK) and os.path.realpath(path) not in seen:
        seen.add(os.path.realpath(path))
        for line in os.fsdecode(read_bytes(path)).splitlines():
            if (text := line.partition("#")[0].strip()).startswith("/"):
                yield root + text
            for pattern in text.split()[1:] if text.startswith("include") else ():
                for other in sorted(glob(escape(root if pattern[0] == "/" else os.path.dirname(path) + "/") + pattern)):
                    yield from _configured_folders(root, other, seen)
