"""The stage that reads the inputs, chooses among them, and binds every name."""

from itertools import repeat

import numpy as np

from objsmith.errors import Diagnostic, UsageError
from objsmith.linker.input.ingest import ingest
from objsmith.linker.input.join import batch_key, join
from objsmith.linker.input.locate import Located
from objsmith.linker.input.sources import in_batches
from objsmith.linker.model.memo import Runner
from objsmith.linker.model.relocation_types import kinds_of
from objsmith.linker.relocs.classify import Mode
from objsmith.linker.sections.comdat import keep_sections
from objsmith.linker.stages.results import Resolved
from objsmith.linker.symbols.exports import decide_exports, follow_shadows, pin, symbols_reached_directly
from objsmith.linker.symbols.names import intern_names, match_libraries
from objsmith.linker.symbols.requests import request_object
from objsmith.linker.symbols.resolution import resolve
from objsmith.linker.symbols.selection import select


def resolve_inputs(located: Located, runner: Runner) -> Resolved:
    """Return the inputs as tables, with what each name means."""
    options, target = located.options, located.options.target
    if not target or not (linking := target.linking):
        raise UsageError(Diagnostic("", f"{target} does not describe how to link", "give the target a `linking` value"))
    kinds = kinds_of(target, linking)
    requests = request_object(located, target.machine)
    is_lazy = (*located.is_lazy, *[False] * len(requests))
    groups = in_batches((*located.sources, *requests), is_lazy)
    keys = list(map(batch_key, groups))
    objects, spans, batches = join(runner, runner.keep_each(ingest, keys, zip(groups, repeat(target))))

    names = runner.keep(intern_names, objects.pool, objects.keys, objects.symbols, objects.versioned, options.wrapped)
    graph = located.graph
    matches = runner.keep(match_libraries, graph, names, objects.versioned)
    selection = runner.keep(select, objects.files, objects.symbols, names, located.operands, graph, matches, options)
    kept = runner.keep(keep_sections, objects, names.of_key, selection.is_selected, options, linking)
    resolution = runner.keep(resolve, objects, names, selection, kept.is_kept, graph, matches, options)

    mode, pinned = Mode.of(options, bool(selection.needed)), selection.roots[:0]
    if options.symbolic == "direct" and mode.is_shared:
        masks = [kept.is_kept[span.sections] for span in spans]
        reached = runner.keep_each(symbols_reached_directly, keys, zip(batches, masks, repeat(kinds)))
        symbols = np.concatenate([span.symbols.start + rows for span, rows in zip(spans, reached, strict=True)])
        resolution, pinned = runner.run(pin, objects, names, resolution, symbols)
    exports = runner.keep(
        decide_exports, objects, names, resolution, graph, matches, selection.is_loaded, pinned, options
    )
    if len(exports.shadowed):
        resolution = resolution.replace(definition=runner.keep(follow_shadows, resolution, exports))
    return Resolved(
        located=located,
        options=options,
        target=target,
        linking=linking,
        kinds=kinds,
        mode=mode,
        batches=batches,
        batch_keys=keys,
        spans=spans,
        objects=objects,
        names=names,
        root_names=selection.roots,
        selection=selection,
        kept=kept,
        resolution=resolution,
        exports=exports,
    )
