"""A PE link, as one list of passes.

The first half settles names: which archive members are linked, and which definition each name gets. The second
settles the image: which sections stay, what comes from DLLs, where everything is, and at last the bytes.
"""

import numpy as np

from objsmith.columns.arrays import NONE
from objsmith.frozen import replace
from objsmith.linking.memo import Runner
from objsmith.pe.checks import (
    check_defined,
    check_entry,
    check_import_lists,
    check_relocations,
    check_start_up,
    check_thread_locals,
)
from objsmith.pe.emit import emit, target_addresses
from objsmith.pe.export_table import plan_exports
from objsmith.pe.exports import choose_exports, exported_names
from objsmith.pe.externals import bind_externals
from objsmith.pe.headers import image_base
from objsmith.pe.inputs import read_inputs
from objsmith.pe.layout import lay_out
from objsmith.pe.link_report import LinkedImage
from objsmith.pe.liveness import reference_graph
from objsmith.pe.long_double import check_long_double
from objsmith.pe.names import number_names
from objsmith.pe.options import Options
from objsmith.pe.plan import plan_image
from objsmith.pe.resolution import resolve
from objsmith.pe.resolved import Resolved
from objsmith.pe.scan import find_uses, scan
from objsmith.pe.selection import select
from objsmith.pe.settings import KNOWN_NAMES, POINTER_PATCHER, TLS_DIRECTORY, choose_entry, settle


def link_image(options: Options) -> LinkedImage:
    """Link a program or a DLL in memory."""
    return _link(options, Runner(), [])


def _link(options: Options, runner: Runner, included: list[bytes]) -> LinkedImage:
    run = runner.run
    link = _resolve(options, runner, included)
    inputs, names, resolution, settings = link.inputs, link.names, link.resolution, link.settings
    objects = inputs.objects
    tls = resolution.target_of(TLS_DIRECTORY) if resolution.defines(TLS_DIRECTORY) else NONE
    check_import_lists(inputs, names, resolution)
    exports = run(choose_exports, options, inputs, names, resolution, settings)
    roots = resolution.target_of_name[np.concatenate([link.roots, exports.name[exports.name != NONE]])]

    sections, graph = resolution.sections, None
    if options.gc_sections:
        graph = run(reference_graph, inputs, names, resolution, roots if tls == NONE else np.append(roots, tls))
        sections = sections[run(graph.reachable)[sections]]
    uses = run(find_uses, objects, resolution, sections)
    externals = run(bind_externals, inputs, names, resolution, sections, uses.target, roots)
    check_defined(inputs, names, resolution, link.roots, link.missing_libraries, uses, externals)
    scanned = run(scan, objects, uses, externals, tls)
    check_relocations(objects, uses, scanned)
    if len(scanned.patched) and not included:
        # Pointers to DLLs' variables need more start-up code. They are rare, so simply start over with it.
        return _link(options, runner, [POINTER_PATCHER])
    check_entry(objects, resolution, externals, settings.entry)
    check_thread_locals(objects, resolution, sections)
    check_long_double(
        objects, sections, [item.name for item in (*externals.imports.values(), *externals.slots.values())]
    )
    warnings = check_start_up(inputs, resolution, sections, settings.entry, options.is_dll)

    dll = options.name or next((item.module for item in inputs.definitions if item.module), b"")
    export_table = run(plan_exports, dll, exports, inputs, names, resolution, externals)
    plan = run(plan_image, objects, sections, uses, scanned, externals, export_table, resolution.commons)
    layout = run(lay_out, objects, plan.sections, plan.parts, settings, plan.has_rebasing)
    address = run(target_addresses, objects, plan, layout, image_base(options.is_dll))
    entry = resolution.target_of(settings.entry)
    data = run(emit, objects, plan, layout, address, entry, tls, settings, options.is_dll)
    return LinkedImage(data, options.is_dll, tuple(warnings), runner.seconds, link, graph, plan, layout, address)


def _resolve(options: Options, runner: Runner, included: list[bytes]) -> Resolved:
    run = runner.run
    missing_libraries: list[str] = []
    searched: set[str] = set()
    while True:
        inputs = run(read_inputs, options)
        listed = [*included, *exported_names(options, [item for file in inputs.definitions for item in file.exports])]
        names = run(number_names, inputs, [*KNOWN_NAMES, options.entry, *listed])
        entry = choose_entry(options, inputs, names)
        selection = run(select, inputs, names, names.requested([entry, *listed]))
        settings = settle(options, inputs, selection, entry)

        # The objects that were selected may ask for libraries, which means starting over with those too.
        asked = dict.fromkeys(name for directives in settings.directives for name in directives.libraries)
        found = {name: options.find_libraries(name) for name in asked if name not in searched}
        searched.update(found)
        missing_libraries += [name for name, files in found.items() if files is None]
        added = [file for files in found.values() for file in files or () if file.path not in inputs.paths]
        if not added:
            break
        options = replace(options, files=[*options.files, *added])
    needed = [name for directives in settings.directives for name in directives.needed_names()]
    resolution = run(resolve, inputs, names, selection)
    return Resolved(
        inputs, names, selection, resolution, settings, names.requested([entry, *listed, *needed]), missing_libraries
    )
