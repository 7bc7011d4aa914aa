"""Decide what the dynamic linker sees of each name: whether it is exported, its version, and if it is preemptible.

A name is preemptible if another file's definition may take its place at run time, even for this output's references.
"""

import os

import numpy as np

from objsmith.binary import encode_name
from objsmith.columns.arrays import Column, Ints, Mask, distinct, lookup, where
from objsmith.elf import constants as elf
from objsmith.elf.versions import Version
from objsmith.errors import Diagnostic, LinkError, printable
from objsmith.frozen import Table, replace
from objsmith.linker.input.contents import read_section_relocations
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.relocation_types import Kinds
from objsmith.linker.model.tables import UNDEFINED, Batch, Objects, is_code, is_other_sort
from objsmith.linker.symbols.names import Matches, Names
from objsmith.linker.symbols.resolution import Origin, Resolution
from objsmith.targets.relocations import Base, Operand

MAX_VERSIONS = elf.VERSYM_HIDDEN - 1


class Exports(Table):
    """By name."""

    is_local: Mask  # defined here, and hidden by its visibility or by an option
    is_exported: Mask
    is_preemptible: Mask  # exported, and even this library's references are bound at run time
    version: Column  # of an exported name, as .gnu.version has it
    versions: tuple[Version, ...]  # those that the output defines, its base version first
    # `.symver f, f@V` leaves both names in the object; only the versioned one is exported.
    shadowed: Ints
    shadowing: Ints


def decide_exports(
    objects: Objects, names: Names, resolution: Resolution, matches: Matches, is_loaded: Mask, options: LinkOptions
) -> Exports:
    """Apply visibility, version scripts, dynamic lists and -Bsymbolic.

    A program exports what the libraries in `is_loaded` mention.
    """
    is_defined = resolution.origin <= Origin.BUILTIN
    is_visible = is_defined & (resolution.visibility != elf.STV_HIDDEN) & (resolution.visibility != elf.STV_INTERNAL)
    if options.exclude_libs:
        own, listed = where(resolution.origin <= Origin.COMMON), set(options.exclude_libs)
        is_excluded = [bool(path and listed & {"ALL", os.path.basename(path)}) for path in objects.files.archive]
        is_visible[own[np.array(is_excluded, np.bool_)[objects.symbols.file[resolution.symbol[own]]]]] = False
    versions = _define_versions(objects, resolution, options)
    default = len(versions) if options.default_symver else elf.VER_NDX_GLOBAL
    version = np.full(names.count, default, np.uint16)
    if options.versions:
        _apply_script(names, where(is_visible if options.undefined_version else is_defined), version, options)
    shadowed = shadowing = np.zeros(0, np.int64)
    if len(objects.versioned.symbol):
        shadowed, shadowing = _apply_symvers(objects, names, resolution, is_visible, version, versions, options)
    is_visible &= version != elf.VER_NDX_LOCAL

    is_listed = (resolution.type == elf.STT_OBJECT) & options.dynamic_list_data
    if patterns := (*options.exported, *(options.dynamic_list or ())):
        from objsmith.linker.symbols.patterns import match_any

        rows = where(is_visible)
        is_listed[rows[match_any(names.index.strings.take(rows).tolist(), patterns)]] = True
    is_exported = is_visible.copy()
    is_exported[shadowed] = False
    if options.kind != "shared" and not options.export_dynamic:
        rows = where(is_loaded[matches.library] & (matches.name < names.count))
        name, symbol = matches.name[rows], matches.symbol[rows]
        # A program's variable `times` is not meant to take the place of the C library's function.
        is_apart = is_other_sort(resolution.type[name], matches.graph.type[symbol])
        is_listed[name[~is_apart | (matches.graph.version[symbol] == 0)]] = True
        is_listed[names.spellings.whole] |= is_listed[names.spellings.plain]  # an f@@V that stands beside f
        if options.wrapped:  # at run time, a library's reference is not wrapped
            is_listed |= is_listed[names.wrapped]
        is_exported &= is_listed
    is_preemptible = np.zeros(names.count, np.bool_)
    if options.kind == "shared":
        is_open = is_listed | ~_binds_locally(resolution, options) | (resolution.binding == elf.STB_GNU_UNIQUE)
        if options.symbolic == "direct":  # only the dynamic linker can give an IFUNC the address that a program sees
            is_ifunc = resolution.type == elf.STT_GNU_IFUNC
            is_ifunc[matches.defined] = False
            is_open |= is_ifunc
        is_preemptible = is_exported & is_open & (resolution.visibility == elf.STV_DEFAULT)
        is_preemptible[resolution.pinned] = False
    return Exports(is_defined & ~is_visible, is_exported, is_preemptible, version, versions, shadowed, shadowing)


def follow_shadows(resolution: Resolution, exports: Exports) -> Ints:
    """Return `resolution.definition` with f@V in place of f, so that the library sees a program's copy of it."""
    is_open = exports.is_preemptible[exports.shadowing]
    successor = np.arange(len(resolution.definition))
    successor[resolution.symbol[exports.shadowed[is_open]]] = resolution.symbol[exports.shadowing[is_open]]
    return successor.take(resolution.definition)


def symbols_reached_directly(batch: Batch, is_kept: Mask, kinds: Kinds) -> Ints:
    """Return the symbols that a batch reaches by PC-relative relocations, and not through the GOT or PLT."""
    table = read_section_relocations(batch, is_kept & (batch.objects.sections.flags & elf.SHF_ALLOC != 0), kinds)
    is_distance = np.array([item.operand == Operand.SYMBOL and item.base != Base.ZERO for item in kinds.types])
    return table.symbol[where(is_distance[table.kind])]


def pin(objects: Objects, names: Names, resolution: Resolution, symbols: Ints) -> Resolution:
    """Pin those names of `symbols` that the output defines. They are bound within it, and cannot be preempted.

    The variables and functions among them become protected, so that no program gives one an address of its own.
    """
    pinned = distinct(names.of_symbols(symbols[objects.symbols.binding[symbols] != elf.STB_LOCAL]))
    pinned = pinned[resolution.origin[pinned] <= Origin.BUILTIN]
    flags = lookup(objects.sections.flags, objects.symbols.section[resolution.symbol[pinned]], elf.SHF_WRITE)
    own, visibility = pinned[flags & (elf.SHF_WRITE | elf.SHF_EXECINSTR) != 0], resolution.visibility.copy()
    visibility[own[visibility[own] == elf.STV_DEFAULT]] = elf.STV_PROTECTED
    return replace(resolution, visibility=visibility, pinned=pinned)


def _binds_locally(resolution: Resolution, options: LinkOptions) -> Mask:
    binds = np.full(len(resolution.type), options.has_dynamic_list or options.symbolic != "none")
    symbolic = "non-weak-functions" if options.symbolic == "direct" else options.symbolic
    if symbolic.endswith("functions") and options.dynamic_list is None:
        # Like GNU ld, the option takes a label without a type for code.
        binds &= is_code(resolution.type) | ((resolution.type == elf.STT_NOTYPE) & (options.symbolic == "functions"))
    if symbolic.startswith("non-weak") and not options.has_dynamic_list:
        binds &= resolution.binding != elf.STB_WEAK
    return binds


def _define_versions(objects: Objects, resolution: Resolution, options: LinkOptions) -> tuple[Version, ...]:
    """List the base version, the script's, and then the one of --default-symver."""
    nodes = {encode_name(node.name): tuple(map(encode_name, node.parents)) for node in options.versions if node.name}
    if options.kind != "shared" and not options.versions:
        # A program may define versions by .symver alone.
        rows = objects.versioned.symbol
        is_winner = (resolution.definition[rows] == rows) & (objects.symbols.section[rows] != UNDEFINED)
        nodes = dict.fromkeys(filter(None, objects.versioned.version[is_winner]), ())
    if not nodes and not options.default_symver:
        return ()
    base = encode_name(options.soname or os.path.basename(options.output))
    listed = [*nodes.items(), *([(base, ())] if options.default_symver else [])]
    if len(listed) >= MAX_VERSIONS:
        what = f"{len(listed)} versions pass ELF's limit of {MAX_VERSIONS}"
        raise LinkError(Diagnostic("", what, "merge some", code="limit"))
    others = (Version(number, name, 0, parents) for number, (name, parents) in enumerate(listed, 2))
    return Version(elf.VER_NDX_GLOBAL, base, elf.VER_FLG_BASE), *others


def _apply_script(names: Names, rows: Ints, version: Column, options: LinkOptions) -> None:
    from objsmith.linker.symbols.patterns import LOCAL, match_versions

    node, unmatched = match_versions(texts := names.index.strings.take(rows).tolist(), options.versions)
    if options.versions[0].name:  # one without a name is the only one
        version[rows[node >= 0]] = 2 + node[node >= 0]
    version[rows[node == LOCAL]] = elf.VER_NDX_LOCAL
    if not options.undefined_version:
        bases, faults = {text.partition(b"@")[0] for text in texts}, []
        for pattern in unmatched:
            what, symbol = f"'{pattern.text}' is to be exported, but is not defined", encode_name(pattern.text)
            hint = "define it, take it out of the script, or pass --undefined-version"
            if symbol not in bases:
                faults.append(Diagnostic(pattern.where, what, hint, (), "undefined-export", {"symbol": symbol}))
        if faults:
            raise LinkError(*faults)


def _apply_symvers(
    objects: Objects,
    names: Names,
    resolution: Resolution,
    is_visible: Mask,
    version: Column,
    versions: tuple[Version, ...],
    options: LinkOptions,
) -> tuple[Ints, Ints]:
    """Give names the versions that .symver asked for. Return the names that f@V replaces, and each f@V."""
    versioned, name = objects.versioned, names.of_symbols(objects.versioned.symbol)
    is_linked = resolution.definition[versioned.symbol] == resolution.symbol[name]
    # A reference to f@V gives no version to the f that it has come to mean.
    is_giver = objects.symbols.section[versioned.symbol] != UNDEFINED
    is_giver |= name == names.spellings.exact[names.spellings.of_versioned]
    own = where(is_linked & is_giver & (resolution.origin[name] <= Origin.ASSIGNED))
    # Where several symbols share a name, the last decides: a default version, and of those the one that won.
    own = own[np.lexsort([resolution.symbol[name[own]] == versioned.symbol[own], versioned.is_default[own]])]
    number_of_version = {b"": elf.VER_NDX_GLOBAL, **{item.name: item.number for item in versions[1:]}}
    for row in own.tolist():
        if number := number_of_version.get(versioned.version[row]):
            version[name[row]] = number | elf.VERSYM_HIDDEN * (not versioned.is_default[row])
        elif options.kind == "shared" and is_visible[name[row]]:
            what = printable(
                b"symbol '%s' has the undefined version %s" % (versioned.base[row], versioned.version[row])
            )
            hint = "define the version in a version script (--version-script)"
            raise LinkError(Diagnostic(objects.file_of(versioned.symbol[row]), what, hint, code="undefined-version"))
    for node in options.versions:  # only a `local:` in f@V's own version V can still hide it
        if node.name and node.local and len(rows := own[versioned.version[own] == encode_name(node.name)]):
            from objsmith.linker.symbols.patterns import LOCAL, match_versions

            version[name[rows[match_versions(versioned.base[rows].tolist(), [node])[0] == LOCAL]]] = elf.VER_NDX_LOCAL
    plain = names.find(versioned.base[own])
    is_beside = (plain != name[own]) & (lookup(resolution.origin, plain, Origin.UNUSED) <= Origin.COMMON)
    own, plain, name = own[is_beside], plain[is_beside], name[own[is_beside]]
    # f yields to an f@@V of its own version, and to an f@V at its own address.
    version[plain[(version[plain] == version[name]) & (version[name] > elf.VER_NDX_GLOBAL)]] = elf.VER_NDX_LOCAL
    is_shadowed = (version[plain] == elf.VER_NDX_GLOBAL) | (version[plain] | elf.VERSYM_HIDDEN == version[name])
    is_shadowed &= objects.symbols.coincide(resolution.symbol[name], resolution.symbol[plain])
    return plain[is_shadowed], name[is_shadowed]
