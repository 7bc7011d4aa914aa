"""Comparing two packages, or two modules."""

import posixpath
import re
from collections.abc import Callable, Mapping
from functools import cache

from objsmith.collector import collector_paused
from objsmith.errors import Diagnostic, FormatError, UsageError
from objsmith.exportdata.go.compatibility.comparison import Comparison
from objsmith.exportdata.go.compatibility.declaration_rules import compare_packages
from objsmith.exportdata.go.compatibility.findings import Change
from objsmith.exportdata.go.compatibility.scope import Scope
from objsmith.exportdata.go.compatibility.sealed import find_lost_implementations
from objsmith.exportdata.go.compatibility.shapes import Shapes, TooManyShapesError
from objsmith.exportdata.go.compatibility.type_rules import compare_types, find_lost_conversions
from objsmith.exportdata.go.package import Package
from objsmith.exportdata.go.paths import is_internal, is_within
from objsmith.exportdata.go.payload_codes import COMMAND_PATH

Api = Package | Mapping[str, Package]
_Rename = Callable[[str], str]
_SHAPE_ALLOWANCE = 1 << 16  # and one more for each byte of the files


def diff(old: Api, new: Api, *, unexported: bool = False) -> list[Change]:
    """Return what differs for clients, by package and name, and whether each change can stop one from compiling.

    Pass two packages from `read`, or two modules from `read_module`. Types are compared by identity, as Go
    compares them, through all that a client can reach. `unexported` adds the changes that clients cannot see.
    """
    before, after = _packages_of(old, "old"), _packages_of(new, "new")
    if isinstance(old, Package) != isinstance(new, Package):
        raise UsageError(Diagnostic("diff", "cannot compare a package with a module", "pass two of one kind"))
    renames = _common_paths(before, after, are_single=isinstance(old, Package))
    changes = _compare((before, after), renames, sees_all=False)
    if unexported:
        known = {(change.package, change.name) for change in changes}
        own = {package.path for package in (*before, *after)}
        changes += [
            change._replace(breaking=False, reason="clients cannot see it")
            for change in _compare((before, after), renames, sees_all=True)
            if change.package in own and (change.package, change.name) not in known
        ]
    return sorted(set(changes), key=lambda change: (change.package, change.name, not change.breaking, change.reason))


def _packages_of(api: object, argument: str) -> list[Package]:
    if isinstance(api, Package):
        return [api]
    if not (isinstance(api, Mapping) and api and all(isinstance(package, Package) for package in api.values())):
        what = f"{argument} is neither a package nor a module"
        raise UsageError(Diagnostic("diff", what, "open it with go.read() or go.read_module()"))
    return list(api.values())


def _compare(
    versions: tuple[list[Package], list[Package]], renames: tuple[_Rename, _Rename], *, sees_all: bool
) -> list[Change]:
    shapes = Shapes(_SHAPE_ALLOWANCE + sum(len(file.data.to_bytes()) for files in versions for file in files))
    # If no package can be imported from outside, the caller must mean those that it named.
    takes_all = sees_all or not any(map(_is_importable, versions[0]))
    old, new = (
        Scope(
            {rename(file.path): file for file in files},
            {rename(file.path) for file in files if takes_all or _is_importable(file)},
            rename,
            shapes,
            sees_all,
            others,
        )
        for files, others, rename in zip(versions, versions[::-1], renames, strict=True)
    )
    try:
        with collector_paused():
            return _apply_rules(Comparison(old, new))
    except (RecursionError, TooManyShapesError):
        where = " or ".join(files[0].data.name + " and others" * (len(files) > 1) for files in versions)
        raise FormatError(Diagnostic(where, "a type contains itself, or types nest too deep to compare")) from None


def _apply_rules(comparison: Comparison) -> list[Change]:
    compare_packages(comparison)
    for pair in comparison.reached_types():
        compare_types(comparison, pair)
    find_lost_conversions(comparison)
    find_lost_implementations(comparison)
    return comparison.report.changes


def _is_importable(package: Package) -> bool:
    return not is_internal(package.path) and package.name != "main"


def _common_paths(old: list[Package], new: list[Package], *, are_single: bool) -> tuple[_Rename, _Rename]:
    """Return, for each version, a function from its import paths to ones that both versions share.

    `m` and `m/v2` are versions of one module. So are any two single packages, whatever their paths.
    """
    old_paths, new_paths = (
        {file.path for file in files if are_single or file.path != COMMAND_PATH} for files in (old, new)
    )
    if old_paths & new_paths:
        return str, str
    old_rename, new_rename = _without_major_version(old_paths), _without_major_version(new_paths)
    if not are_single:
        return old_rename, new_rename
    shared = old_rename(old[0].path)
    return old_rename, cache(lambda path: shared if path == new[0].path else _kept_apart(new_rename(path), shared))


def _without_major_version(paths: set[str]) -> _Rename:
    shared = posixpath.commonprefix([f"{path}/" for path in paths])
    match = re.match(r"(.*?)[/.]v[0-9]+(?=/)", shared)
    if match is None:
        return str
    versioned, plain = match[0], match[1]

    @cache
    def rename(path: str) -> str:
        if is_within(path, versioned):
            return plain + path.removeprefix(versioned)
        return _kept_apart(path, path) if is_within(path, plain) else path

    return rename


def _kept_apart(path: str, taken: str) -> str:
    """One version may import the other, whose path it has taken."""
    return f"{path} (imported)" if path == taken else path
