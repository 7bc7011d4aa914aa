"""Opening all the packages of a Go module, from a folder of archives or from an `importcfg` file."""

import os
from collections.abc import Iterator

from objsmith.errors import Diagnostic, FileError, FormatError, UsageError
from objsmith.exportdata.go.package import Package, read
from objsmith.exportdata.go.paths import domain_of, is_within
from objsmith.exportdata.go.payload_codes import COMMAND_PATH
from objsmith.exportdata.wrapper import GO_ARCHIVE_START
from objsmith.files import StrPath, read_bytes, reporting

_SUFFIXES = (".a", ".x", ".uir")
_OTHER_DIRECTIVES = ("importmap", "packageshlib", "modinfo")
_HOW_TO_LIST = "go list -export -f '{{if .Export}}packagefile {{.ImportPath}}={{.Export}}{{end}}' ./... > importcfg"


def read_module(source: StrPath | bytes, *, module: str | None = None) -> dict[str, Package]:
    """Open the packages in a folder and its subfolders, or those that an `importcfg` lists, by import path.

    Bytes are the contents of an `importcfg`. With `module`, only packages at or below that path are kept.
    Without it, all are, except for commands and for the standard library where it is listed as a dependency.
    """
    if isinstance(source, bytes):
        name, found = "<importcfg>", _in_config(source, "<importcfg>")
    else:
        name = os.fspath(source)
        found = _in_folder(name) if os.path.isdir(name) else _in_config(read_bytes(name), name)
    packages: dict[str, Package] = {}
    for package in found:
        if package.path == COMMAND_PATH:
            continue
        if not package.path:
            what = "does not record its package's import path"
            raise UsageError(Diagnostic(package.data.name, what, "link it first, with --package PATH"))
        rival = packages.setdefault(package.path, package)
        if rival.data.fingerprint != package.data.fingerprint:
            what = f"is package {package.path!r}, and so is {rival.data.name}, which differs"
            raise UsageError(Diagnostic(package.data.name, what, "remove the one that is out of date"))
    if not packages:
        what = f"cannot find a compiled Go package in this {'folder' if os.path.isdir(name) else 'list'}"
        raise UsageError(Diagnostic(name, what, f"list them with: {_HOW_TO_LIST}"))
    if module is None:
        standard = _standard_dependencies(packages)
        return {path: package for path, package in packages.items() if path not in standard}
    kept = {path: package for path, package in packages.items() if is_within(path, module.rstrip("/"))}
    if not kept:
        raise UsageError(
            Diagnostic(name, f"has no package in the module {module!r}", f"one that it has is {max(packages)}")
        )
    return kept


def starts_import_config(head: bytes) -> bool:
    """Tell whether a file's first bytes are those of an `importcfg`, in whatever encoding."""
    words = head.decode("ascii", "ignore").replace("\0", "").split()
    return bool(words) and words[0] in ("#", "packagefile", *_OTHER_DIRECTIVES)


def _in_folder(folder: str) -> Iterator[Package]:
    """A file with a package's suffix must be one, so that a damaged file is not taken for a removed package."""
    with reporting(folder, "read"):
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.startswith("."):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from _in_folder(entry.path)
        elif entry.name.endswith(_SUFFIXES) or (entry.is_file() and _is_go_archive(entry.path)):
            yield read(entry.path)


def _is_go_archive(path: str) -> bool:
    with reporting(path, "read"), open(path, "rb") as file:
        return file.read(len(GO_ARCHIVE_START)) == GO_ARCHIVE_START


def _in_config(contents: bytes, config: str) -> Iterator[Package]:
    text = contents.decode("utf-8-sig", "surrogateescape")
    if "\0" in text:
        raise FormatError(Diagnostic(config, "is not an importcfg file in UTF-8", "if it is in UTF-16, save it again"))
    for number, line in enumerate(text.splitlines(), start=1):
        directive, rest = [*line.split(maxsplit=1), "", ""][:2]
        if not directive or directive.startswith("#") or directive in _OTHER_DIRECTIVES:
            continue
        path, equals, file = (part.strip() for part in rest.partition("="))
        if directive != "packagefile" or not path or not equals:
            what = f"expected `packagefile PATH=FILE`, found {line[:60]!r}"
            raise FormatError(Diagnostic(f"{config}:{number}", what, f"write the file with: {_HOW_TO_LIST}"))
        if file:  # `unsafe` has none, and neither has a package of tests alone
            found = next(filter(os.path.exists, (os.path.join(os.path.dirname(config), file), file)), None)
            if found is None:
                hint = "Go trims its build cache: list the packages again, or keep copies of their files in a folder"
                raise FileError(Diagnostic(f"{config}:{number}", f"{file}: cannot read: no such file", hint))
            package = read(found)
            yield package if package.path else read(package.data, package=path)


def _standard_dependencies(packages: dict[str, Package]) -> set[str]:
    """Return the packages without a domain that those with one import, however indirectly."""
    has_domain = {path for path in packages if domain_of(path)}
    pending, reached = [*has_domain, "runtime"] if has_domain else [], set()
    while pending:
        if (path := pending.pop()) in packages and path not in reached:
            reached.add(path)
            pending += packages[path].imports
    return reached - has_domain
