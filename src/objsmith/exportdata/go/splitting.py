"""The inverse of linking: one file for each package, with stubs for the objects of the others."""

from objsmith.exportdata.decoder import ExportData
from objsmith.exportdata.encoder import Encoder
from objsmith.exportdata.go.directory import OBJECT_SECTIONS, Directory, write_roots
from objsmith.exportdata.go.link_rules import keyless_schema
from objsmith.exportdata.go.payload_codes import PREDECLARED_PACKAGES, STUB, GoSync
from objsmith.exportdata.linker.graph import Graph
from objsmith.exportdata.linker.pipeline import run_link
from objsmith.exportdata.opening import Source, read
from objsmith.exportdata.wire_format import GoSection, Reference, RelIndex

# Implicit parameters, own parameters, derived types, and the compiler's four lists.
_DICTIONARY_COUNTS = 7


def split(source: Source) -> dict[str, ExportData]:
    """Return a stubbed file for each package with objects in a linked file, by path; its own is first."""
    whole = Directory(read(source))
    data = whole.data
    has_init_task, bodies = whole.private_contents()
    package_of_path = {whole.package_path(index): index for index in data.indices(GoSection.Pkg)}
    objects_of_path: dict[str, list[RelIndex]] = {whole.path: []}
    for index in data.indices(GoSection.Obj):
        path, _, kind = whole.object_name(index)
        if path not in PREDECLARED_PACKAGES and kind != STUB:
            objects_of_path.setdefault(path, []).append(index)

    all_stubs = Encoder.editing(data)
    for path, objects in objects_of_path.items():
        for index in objects:
            _write_stub(all_stubs, index, package_of_path[path], whole.object_name(index)[1])
    stubbed = all_stubs.finish()

    parts = {}
    for path, objects in objects_of_path.items():
        encoder = Encoder.editing(stubbed)
        for index in objects:
            for section in OBJECT_SECTIONS:
                encoder.rewrite(section, index).copy(data.table(section, index), data.payload(section, index))
        own_bodies = [body for body in bodies if body.package == path]
        write_roots(encoder, package_of_path[path], objects, has_init_task and path == whole.path, own_bodies)
        parts[path] = run_link(Graph([encoder.finish(path)]), keyless_schema(merge_types=False)).outputs[0]
    return parts


def _write_stub(encoder: Encoder, index: RelIndex, package: RelIndex, name: str) -> None:
    _, name_part, _, dictionary = (encoder.rewrite(section, index, GoSync.ObjectPart) for section in OBJECT_SECTIONS)
    name_part.sync(GoSync.GlobalName)
    name_part.sync(GoSync.Pkg)
    name_part.ref(Reference(GoSection.Pkg, package))
    name_part.string(name)
    name_part.code(GoSync.ObjectKind, STUB)
    for _ in range(_DICTIONARY_COUNTS + encoder.fields.generic_methods):  # those add the receiver's parameters
        dictionary.uint(0)
