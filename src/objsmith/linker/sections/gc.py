"""--gc-sections: keep only the sections that the entry point, the exports and other roots lead to."""

import numpy as np

from objsmith.columns.arrays import NONE, Ints, Mask, distinct, first_of_group, is_among, lookup, where
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, UsageError
from objsmith.linker.input.stems import EH_FRAME, KNOWN_STEMS
from objsmith.linker.model.layout_rules import LayoutRules
from objsmith.linker.model.options import LinkOptions
from objsmith.linker.model.tables import Batch, Objects, Relocations, Sections, Span
from objsmith.linker.sections.comdat import traced_sections
from objsmith.linker.sections.unwind_records import Frames
from objsmith.linker.symbols.exports import Exports
from objsmith.linker.symbols.names import Names
from objsmith.linker.symbols.resolution import Origin, Resolution
from objsmith.linking.reachability import Edges, Graph, edges_of

_ROOT_TYPES = np.array([elf.SHT_NOTE, elf.SHT_INIT_ARRAY, elf.SHT_FINI_ARRAY, elf.SHT_PREINIT_ARRAY])


def root_symbols(names: Names, resolution: Resolution, exports: Exports, requested: Ints, options: LinkOptions) -> Ints:
    """Return the symbols that are live whatever refers to them. `requested` are the names that options ask for."""
    if options.kind == "relocatable" and not len(requested) and not options.gc_keep_exported:
        what = "--gc-sections with -r has nothing to start from"
        raise UsageError(Diagnostic("", what, "name what to keep with -e, -u or --gc-keep-exported"))
    origin = resolution.origin
    is_public = (origin == Origin.OBJECT) & ~exports.is_local if options.gc_keep_exported else exports.is_exported
    hooks = names.find((options.init, options.fini, options.entry_symbol))
    roots: Ints = np.concatenate([requested, hooks[hooks != NONE], where(is_public)])
    return resolution.symbol[roots[where(origin[roots] != Origin.UNUSED)]]


def list_references(batch: Batch, is_read: Mask, relocations: Relocations, is_incremental: bool) -> Edges:
    """Return how many symbols each of a batch's sections refers to, and those symbols.

    An incremental link lists each symbol once. The graph is then smaller, and stays the same while functions use
    the same names.
    """
    sections = batch.objects.sections
    if not is_incremental:
        return sections.reloc_count * (is_read & (sections.stem != EH_FRAME)), relocations.symbol
    rows = where(traced_sections(sections).take(relocations.holder))
    pairs = distinct(relocations.holder[rows].astype(np.int64) << 32 | relocations.symbol[rows])
    return np.bincount(pairs >> 32, minlength=len(is_read)), pairs & 0xFFFFFFFF


def build_graph(
    objects: Objects,
    resolution: Resolution,
    is_kept: Mask,
    roots: Ints,
    spans: list[Span],
    references: list[Edges],
    frames: list[Frames],
    options: LinkOptions,
) -> Graph:
    """Return what keeps what alive. The nodes are the sections, one for each stem (for `__start_X`), and a dead end.

    Unwind records are not edges into code; if they were, every function would survive.
    """
    sections = objects.sections
    section_count = len(is_kept)
    nothing = section_count + len(objects.stems)
    is_traced = is_kept & traced_sections(sections)
    node_of_symbol = _node_of_symbol(objects, resolution, is_traced, nothing, options.start_stop_gc)
    counts = np.concatenate([*(own for own, _ in references), np.zeros(nothing + 1 - section_count, np.int64)])
    targets = [node_of_symbol[span.symbols].take(symbols) for span, (_, symbols) in zip(spans, references, strict=True)]

    rare = where(is_traced & (sections.stem >= len(KNOWN_STEMS)))
    dependents = where(is_traced & (sections.link != NONE))
    ties = [  # sources and targets
        (section_count + sections.stem[rare], rare),  # from __start_X to the sections X
        (sections.link[dependents], dependents),
        _group_edges(sections, is_traced),
        *(_frame_edges(table, span, node_of_symbol) for span, table in zip(spans, frames, strict=True)),
    ]
    sources, tie_targets = (np.concatenate(side) for side in zip(*ties, strict=True))
    roots = np.concatenate([_root_sections(objects, is_traced, rare, options.layout), node_of_symbol[roots]])
    return Graph(roots, ((counts, np.concatenate(targets)), edges_of(sources, tie_targets, nothing + 1)))


def mark_live(graph: Graph, sections: Sections, is_kept: Mask) -> Mask:
    """Return one flag per input section. Sections that are not loaded stay, unless what they describe goes."""
    is_reached = graph.reachable()[: len(is_kept)]
    is_exempt = (sections.flags & elf.SHF_ALLOC == 0) | (sections.stem == EH_FRAME)
    is_live: Mask = is_kept & (is_reached | is_exempt)
    if len(grouped := where(is_exempt & is_kept & (sections.group != NONE))):
        dead_groups = sections.group[is_kept & ~is_live]
        is_live[grouped[is_among(sections.group[grouped], dead_groups)]] = False
    dependents = where(is_exempt & (sections.link != NONE))
    is_live[dependents] &= is_live[sections.link[dependents]]
    return is_live


def _node_of_symbol(
    objects: Objects, resolution: Resolution, is_traced: Mask, nothing: int, start_stop_gc: bool
) -> Ints:
    node_of_section = np.where(is_traced, np.arange(len(is_traced), dtype=np.int32), nothing)
    node = lookup(node_of_section, objects.symbols.section, nothing)
    node[resolution.symbol[resolution.origin == Origin.ASSIGNED]] = nothing
    number_of_stem = {stem: number for number, stem in enumerate(objects.stems)}
    for name, builtin in resolution.builtins.items():
        # glibc before 2.34 reaches its __libc_* sections only through __start_ symbols, so those always keep them.
        if builtin.section in number_of_stem and (not start_stop_gc or builtin.section.startswith(b"__libc_")):
            node[resolution.symbol[name]] = len(is_traced) + number_of_stem[builtin.section]
    return node.take(resolution.definition)


def _root_sections(objects: Objects, is_traced: Mask, rare: Ints, rules: LayoutRules) -> Ints:
    sections = objects.sections
    is_root_stem = np.array([rules.rule_of(rules.output_of(stem)[0]).is_root for stem in objects.stems])
    types = sections.type[rare]
    # A note that belongs to a group, or describes another section, is removed along with that.
    is_tied_note = (types == elf.SHT_NOTE) & ((sections.group[rare] != NONE) | (sections.link[rare] != NONE))
    is_root = (is_root_stem[sections.stem[rare]] | (types[:, None] == _ROOT_TYPES).any(axis=1)) & ~is_tied_note
    return np.concatenate([rare[is_root], where(is_traced & (sections.flags & elf.SHF_GNU_RETAIN != 0))])


def _group_edges(sections: Sections, is_traced: Mask) -> tuple[Ints, Ints]:
    """A group stays or goes as a whole: tie each traced member to its first, both ways."""
    members = where(is_traced & (sections.group != NONE))
    group = sections.group[members]
    first = first_of_group(group, members, int(group.max(initial=0)) + 1)[group]
    members, first = members[members != first], first[members != first]
    return np.concatenate([members, first]), np.concatenate([first, members])


def _frame_edges(frames: Frames, span: Span, node_of_symbol: Ints) -> tuple[Ints, Ints]:
    """A function keeps its LSDA and its personality routine."""
    record, targets = frames.relocations.holder, node_of_symbol[span.symbols][frames.relocations.symbol]
    if not len(record):
        return record, targets
    # A CIE has one personality routine, so its last relocation is its only one.
    target_of_cie = np.full(len(frames.cie), NONE)
    target_of_cie[record] = targets
    functions = np.concatenate([frames.function[record], frames.function])
    targets = np.concatenate([targets, lookup(target_of_cie, frames.cie, NONE)])
    edges = where((functions != NONE) & (targets != NONE))
    return functions[edges] + span.sections.start, targets[edges]
