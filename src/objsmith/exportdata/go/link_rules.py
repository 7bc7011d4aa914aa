"""Go's rules for the linker."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from objsmith.columns.arrays import where
from objsmith.errors import Diagnostic, FormatError, UsageError
from objsmith.exportdata.container import Container
from objsmith.exportdata.decoder import ExportData
from objsmith.exportdata.encoder import Encoder
from objsmith.exportdata.go.directory import OBJECT_SECTIONS, Directory, InlineBody, write_roots
from objsmith.exportdata.go.gotypes import is_exported
from objsmith.exportdata.go.payload_codes import PREDECLARED_PACKAGES, STUB, GoSync
from objsmith.exportdata.linker.graph import Graph
from objsmith.exportdata.linker.pipeline import Attachment, open_inputs, run_link
from objsmith.exportdata.linker.schema import Identify, Identity, Schema
from objsmith.exportdata.opening import Source, read
from objsmith.exportdata.reader import ElementReader
from objsmith.exportdata.wire_format import GoSection, Reference, Section
from objsmith.sources import as_list

_BATCH_BYTES = 1 << 19  # the arrays of a larger batch would not fit in the processor's cache


def link(
    main: Source, imports: Iterable[Source] = (), *, package: str | None = None, merge_types: bool = True
) -> ExportData:
    """Return a self-contained file for the package `main`, with its stubs defined from `imports`.

    `package` is the import path, which the compiler's unlinked output lacks. Every inlinable body that
    an input has for a kept function or type comes along.
    """
    first, *others = open_inputs(main, imports, GoSection)
    own = Directory(first, package)
    if own.is_unlinked:
        own = Directory(_as_linked(own))
    graph = Graph([own.data, *others])
    if not others and own.data is first and not _has_stubs(graph, [own]):
        return run_link(graph, keyless_schema(merge_types)).outputs[0]

    directories = [own, *map(_import_directory, others)]
    bodies = _first_bodies(directories)
    attachments = [Attachment(GoSection.Name, body.owner, input, body.body) for input, body in bodies]
    linked = run_link(graph, _schema(directories, merge_types), attachments)

    own_package = linked.placed(0, Reference(GoSection.Pkg, own.own_package))
    assert own_package is not None
    kept = [body._replace(body=placed) for input, body in bodies if (placed := linked.placed(input, body.body))]
    (output,) = linked.outputs
    encoder = Encoder.editing(output)
    write_roots(encoder, own_package.index, output.indices(GoSection.Obj), own.private_contents()[0], kept)
    return encoder.finish(first.name)


def link_each(files: Iterable[Source], *, merge_types: bool = True) -> list[ExportData]:
    """Return what `link` makes of each file alone, with no imports. For many small files it beats a loop."""
    outputs = []
    for batch in _batches(map(read, as_list(files, "files"))):
        directories, graph = list(map(Directory, batch)), Graph(batch, apart=True)
        if any(directory.is_unlinked for directory in directories) or _has_stubs(graph, directories):
            outputs += [link(data, merge_types=merge_types) for data in batch]
        else:
            outputs += run_link(graph, keyless_schema(merge_types)).outputs
    return outputs


def _batches(files: Iterable[ExportData]) -> Iterator[list[ExportData]]:
    """Group neighbours whose tables have one form."""
    batch: list[ExportData] = []
    size = 0
    for data in files:
        size += len(data.to_bytes())
        if batch and (size > _BATCH_BYTES or data.markers != batch[0].markers):
            yield batch
            batch, size = [], len(data.to_bytes())
        batch.append(data)
    if batch:
        yield batch


@cache
def keyless_schema(merge_types: bool) -> Schema:
    """Return the schema that copies what one file's roots lead to, stubs as they are.

    It is enough for a file without stubs: its keys are distinct, and its roots already list all that it holds.
    """
    # Positions are part of a type, so equal types from two files need one PosBase.
    merged = (GoSection.PosBase, GoSection.Type) if merge_types else ()
    return Schema(GoSection, parallel=[OBJECT_SECTIONS], merged=merged)


def _schema(directories: Sequence[Directory], merge_types: bool) -> Schema:
    directory_of_data: dict[Container, Directory] = {directory.data: directory for directory in directories}

    def identify_package(reader: ElementReader) -> Identity:
        # Go adds to a Pkg's table at every hop, so copies differ in their bytes.
        reader.sync(GoSync.PkgDef)
        path = reader.string()
        return Identity(path, summary=path if path in PREDECLARED_PACKAGES else reader.string())

    def identify_object(reader: ElementReader) -> Identity:
        path, name, kind = directory_of_data[reader.data].read_name(reader)
        if path in PREDECLARED_PACKAGES:
            return Identity((path, name), summary="predeclared")
        return Identity((path, name), kind == STUB)

    keyless = keyless_schema(merge_types)
    keyed: dict[Section, Identify] = {GoSection.Pkg: identify_package, GoSection.Name: identify_object}
    return Schema(GoSection, keyed=keyed, parallel=keyless.parallel, merged=keyless.merged)


def _has_stubs(graph: Graph, directories: Sequence[Directory]) -> bool:
    """Tell whether any object needs a definition. A Name ends with its kind, and its table names its package."""
    names, packages = graph.nodes_of(GoSection.Name), graph.nodes_of(GoSection.Pkg)
    kinds = graph.source.take(graph.payload_starts[names] + graph.payload_sizes[names] - 1)
    bounds, targets = graph.edge_bounds[names.start :].data, graph.target_of_edge.data
    used = {node for stub in where(kinds == STUB).tolist() for node in targets[bounds[stub] : bounds[stub + 1]]}
    directory_of_data = {directory.data: directory for directory in directories}
    return any(
        directory_of_data[data].package_path(package.index) not in PREDECLARED_PACKAGES
        for data, package in (graph.element(node) for node in used if packages.start <= node < packages.stop)
    )


def _as_linked(unlinked: Directory) -> ExportData:
    """Give an unlinked file its path, and the roots of a linked one: only exported names are roots."""
    data, own = unlinked.data, Reference(GoSection.Pkg, unlinked.own_package)
    if not unlinked.path:
        what = "does not record its package's import path"
        raise UsageError(Diagnostic(data.name, what, "give it with --package PATH, or package= in Python"))
    encoder = Encoder.editing(data)
    unnamed, path = encoder.intern(""), encoder.intern(unlinked.path)
    table = [path if target == unnamed else target for target in data.table(*own)]
    encoder.rewrite(*own).copy(table, data.payload(*own))
    try:
        has_init_task, bodies = unlinked.private_contents()
    except FormatError:
        # The compiler's own layout, which holds source code and is of no use to importers.
        has_init_task, bodies = False, []
    exported = [index for index in unlinked.public_objects() if is_exported(unlinked.object_name(index)[1])]
    write_roots(encoder, own.index, exported, has_init_task, bodies)
    return encoder.finish(data.name)


def _import_directory(data: ExportData) -> Directory:
    directory = Directory(data)
    if directory.is_unlinked:
        what = "cannot be an import: it does not record its package's import path"
        raise UsageError(Diagnostic(data.name, what, "link it first, with --package PATH"))
    return directory


def _first_bodies(directories: Sequence[Directory]) -> list[tuple[int, InlineBody]]:
    """Return each symbol's body from the first input that has one, with that input's number."""
    found: dict[tuple[str, str], tuple[int, InlineBody]] = {}
    for input, directory in enumerate(directories):
        for body in directory.private_contents()[1]:
            found.setdefault((body.package, body.symbol), (input, body))
    return list(found.values())
