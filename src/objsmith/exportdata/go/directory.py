"""The names in a Go file: its packages, its objects, and the roots that list them."""

from collections.abc import Iterable
from typing import NamedTuple

from objsmith.errors import Diagnostic, FormatError, UsageError
from objsmith.exportdata.decoder import ExportData
from objsmith.exportdata.encoder import Encoder
from objsmith.exportdata.go.payload_codes import PREDECLARED_PACKAGES, STUB, UNUSED_FLAG_IS_SET, GoSync
from objsmith.exportdata.reader import ElementReader
from objsmith.exportdata.versions import SUPPORTED
from objsmith.exportdata.wire_format import PRIVATE_ROOT, PUBLIC_ROOT, GoSection, Reference, RelIndex, Sync

_PKG, _NAME, _OBJ = GoSection.Pkg, GoSection.Name, GoSection.Obj
_OBJECT, _OBJECT_PART, _OBJECT_KIND = GoSync.Object, GoSync.ObjectPart, GoSync.ObjectKind
OBJECT_SECTIONS = (GoSection.Obj, GoSection.Name, GoSection.ObjExt, GoSection.ObjDict)

ObjectName = tuple[str, str, int]  # package path, name, kind


class InlineBody(NamedTuple):
    """An entry of the private root: the body of a function or method that importers may inline."""

    package: str
    symbol: str  # `F`, `T.M` or `(*T).M`
    body: Reference

    @property
    def owner(self) -> tuple[str, str]:
        """The package and name of the function, or of the method's type."""
        return self.package, self.symbol.partition(".")[0].strip("(*)")


class Directory:
    """Reads names on demand, and remembers them.

    The compiler's unlinked output leaves its own package's path empty; `path` supplies it.
    """

    def __init__(self, data: ExportData, path: str | None = None) -> None:
        _check_container(data)
        self.data = data
        self._paths: dict[RelIndex, str] = {}
        self._names: dict[RelIndex, ObjectName] = {}
        try:
            _check_object_counts(data)
            self.own_package = self._find_own_package()
            recorded = self._read_own_path()
        except FormatError as error:
            if data.hash is None:
                raise
            # The fingerprint shows that the file is as its writer made it.
            what = "export data, but not a Go package: it has ten sections, and other contents than Go's"
            notes = tuple(f"{fault.where}: {fault.what}" for fault in error.diagnostics)
            raise FormatError(Diagnostic(data.name, what, "`objsmith export dump` shows any language", notes)) from None
        if recorded and path not in (None, recorded):
            raise UsageError(Diagnostic(data.name, f"is package {recorded!r}, not {path!r}"))
        self.is_unlinked = not recorded
        self.path = self._paths[self.own_package] = recorded or path or ""

    def package_path(self, index: RelIndex) -> str:
        """Return the import path of a Pkg element."""
        path = self._paths.get(index)
        if path is None:
            path = self._paths[index] = self.data.element(_PKG, index, GoSync.PkgDef).string() or self.path
        return path

    def file_name(self, index: RelIndex) -> str:
        """Return the source file of a PosBase element."""
        return self.data.element(GoSection.PosBase, index, GoSync.PosBase).string()

    def package_details(self, index: RelIndex) -> tuple[str, list[RelIndex]]:
        """Return the name of a Pkg element, and the packages that it imports."""
        reader = self.data.element(_PKG, index, GoSync.PkgDef)
        if (path := reader.string()) in PREDECLARED_PACKAGES:
            return path, []
        return reader.string(), [_package_use(reader) for _ in range(reader.length())]

    def object_name(self, index: RelIndex) -> ObjectName:
        """Return the package, name and kind of an object."""
        name = self._names.get(index)
        if name is None:
            name = self._names[index] = self.read_name(self.data.element(_NAME, index))
        return name

    def read_name(self, reader: ElementReader) -> ObjectName:
        """Read a Name element."""
        if self.data.markers:
            reader.sync(_OBJECT_PART)
            reader.sync(GoSync.GlobalName)
            reader.sync(GoSync.Pkg)
        package, name, kind = reader.ref(_PKG), reader.string(), reader.code(_OBJECT_KIND)
        if kind > STUB:
            raise reader.error(f"unknown kind of object {kind}")
        return self.package_path(package), name, kind

    def find(self, package: str, name: str) -> RelIndex | None:
        """Return the object of that name, by searching bytes: the format has no index of names."""
        string = self.data.find_string(name)
        if string is not None:
            for index in self.data.referrers(_NAME, Reference(GoSection.String, string)):
                if self.object_name(index)[:2] == (package, name):
                    return index
        return None

    def public_objects(self) -> list[RelIndex]:
        """Return the objects that the public root lists."""
        reader = self.data.public_root(GoSync.Public)
        if _package_use(reader) != self.own_package:
            raise reader.error("the public root's table names more than one package")
        self._skip_unused_flag(reader)
        objects = []
        for _ in range(reader.length()):
            reader.sync(_OBJECT)
            self._skip_unused_flag(reader)
            objects.append(reader.ref(_OBJ))
            if reader.uint():
                raise reader.error("an object of the public root has type arguments")
        reader.sync(Sync.End)
        return objects

    def private_contents(self) -> tuple[bool, list[InlineBody]]:
        """Return whether the package has an init task, and the bodies that the private root lists."""
        reader = self.data.private_root(GoSync.Private)
        has_init_task = reader.bool()
        bodies = [
            InlineBody(
                reader.string() or self.path,
                reader.string(),
                Reference(GoSection.Body, reader.ref(GoSection.Body)),
            )
            for _ in range(reader.length())
        ]
        reader.sync(Sync.End)
        if reader.remaining:
            raise reader.error("the private root goes on after its list of bodies")
        return has_init_task, bodies

    def _skip_unused_flag(self, reader: ElementReader) -> None:
        if self.data.fields.unused_flags and reader.bool():
            raise reader.error(UNUSED_FLAG_IS_SET)

    def _read_own_path(self) -> str:
        reader = self.data.element(_PKG, self.own_package, GoSync.PkgDef)
        path = reader.string()
        if path not in PREDECLARED_PACKAGES:
            reader.string()  # the name
            if reader.length() != reader.remaining and not self.data.markers:
                raise reader.error("the package goes on after its list of imports")
        return path

    def _find_own_package(self) -> RelIndex:
        # The root's table may be long, and its only package comes first.
        root = self.data.root(PUBLIC_ROOT)
        for section, index in self.data.references(*root):
            if section == _PKG:
                return index
        raise self.data.cursor(*root).error("the public root names no package")


def write_roots(
    encoder: Encoder,
    package: RelIndex,
    objects: Iterable[RelIndex],
    has_init_task: bool,
    bodies: list[InlineBody],
) -> None:
    """Replace both roots, in the layout of a linked file."""
    public = encoder.rewrite(GoSection.Meta, PUBLIC_ROOT, GoSync.Public)
    public.sync(GoSync.Pkg)
    public.ref(Reference(_PKG, package))
    if encoder.fields.unused_flags:
        public.bool(False)
    listed = list(objects)
    public.uint(len(listed))
    for index in listed:
        public.sync(_OBJECT)
        if encoder.fields.unused_flags:
            public.bool(False)
        public.ref(Reference(_OBJ, index))
        public.uint(0)
    public.sync(Sync.End)

    private = encoder.rewrite(GoSection.Meta, PRIVATE_ROOT, GoSync.Private)
    private.bool(has_init_task)
    private.uint(len(bodies))
    for body in sorted(bodies, key=lambda body: body.body):
        private.string(body.package)
        private.string(body.symbol)
        private.ref(body.body)
    private.sync(Sync.End)


def _package_use(reader: ElementReader) -> RelIndex:
    reader.sync(GoSync.Pkg)
    return reader.ref(_PKG)


def _check_container(data: ExportData) -> None:
    if data.sections is not GoSection:
        raise UsageError(Diagnostic(data.name, f"was opened with {data.sections.__name__}, not Go's sections"))
    if not data.fields.go_payloads:
        what = f"version {data.version} holds the payloads of Go 1.19 or of another language, not those of a later Go"
        raise FormatError(Diagnostic(data.name, what, SUPPORTED))


def _check_object_counts(data: ExportData) -> None:
    for section in OBJECT_SECTIONS:
        if data.counts[section] != data.counts[_OBJ]:
            what = f"has {data.counts[_OBJ]} elements in Obj, but {data.counts[section]} in {section.name}"
            raise FormatError(Diagnostic(data.name, what))
