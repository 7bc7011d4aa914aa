"""A Go package, decoded on demand."""

from collections.abc import Iterator, Mapping

from objsmith.collector import collector_paused
from objsmith.errors import FormatError
from objsmith.exportdata.decoder import ExportData
from objsmith.exportdata.go import gotypes
from objsmith.exportdata.go.directory import Directory
from objsmith.exportdata.go.gotypes import Declaration
from objsmith.exportdata.go.payload_codes import ALIAS, LOCAL_TYPE_MARK, METHOD_MARK, STUB
from objsmith.exportdata.go.payloads import FileCache, ObjectDecoder
from objsmith.exportdata.opening import Source
from objsmith.exportdata.opening import read as read_container
from objsmith.exportdata.wire_format import GoSection, RelIndex
from objsmith.frozen import cached_property

_SEARCHES_BEFORE_LISTING = 16  # after this many lookups, reading every name once is cheaper
_Key = tuple[str, str]  # package path and name


class Package(Mapping[str, Declaration]):
    """The package-level declarations that a file holds for its own package, by name, in sorted order.

    These are the exported ones, and the unexported ones that they or inlinable bodies need.
    """

    def __init__(self, data: ExportData, path: str | None = None) -> None:
        self.data = data
        self._directory = Directory(data, path)
        self._cache = FileCache(self._directory)
        self._declarations: dict[RelIndex, Declaration] = {}
        self._listed: dict[_Key, RelIndex] | None = None
        self._searches_left = _SEARCHES_BEFORE_LISTING

    @property
    def path(self) -> str:
        """The import path. It is empty in the compiler's unlinked output, unless the caller gave one."""
        return self._directory.path

    @cached_property
    def name(self) -> str:
        """The name in the package clause."""
        return self._directory.package_details(self._directory.own_package)[0]

    @cached_property
    def imports(self) -> tuple[str, ...]:
        """The paths of the packages that this one imports directly."""
        _, imports = self._directory.package_details(self._directory.own_package)
        return tuple(map(self._directory.package_path, imports))

    @cached_property
    def package_names(self) -> dict[str, str]:
        """The name of every package that the file mentions, by path."""
        directory = self._directory
        return {
            directory.package_path(index): directory.package_details(index)[0]
            for index in self.data.indices(GoSection.Pkg)
        }

    def __repr__(self) -> str:
        return f"<Package {self.path!r} from {self.data.name!r}>"

    def __getitem__(self, name: str) -> Declaration:
        declaration = self.lookup(self.path, name) if isinstance(name, str) else None
        if declaration is None:
            raise KeyError(name)
        return declaration

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._find(self.path, name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def lookup(self, package: str, name: str) -> Declaration | None:
        """Return a declaration of any package, or None if the file does not define it."""
        index = self._find(package, name)
        return None if index is None else self._decode(index)

    def resolve(self, use: gotypes.Named) -> gotypes.TypeDecl | gotypes.Alias | None:
        """Return the declaration of a named type; None for a predeclared type or a stub."""
        declaration = self.lookup(use.package, use.name)
        return declaration if isinstance(declaration, gotypes.TypeDecl | gotypes.Alias) else None

    def may_be_alias(self, use: gotypes.Named) -> bool:
        """Tell, without decoding it, whether a name is an alias or one that the file does not define."""
        index = self._find(use.package, use.name)
        return index is None or self._directory.object_name(index)[2] == ALIAS

    def declarations(self) -> list[Declaration]:
        """Decode every declaration in the file, those of other packages too, in the file's order."""
        self._cache.read_ahead()
        with collector_paused():
            declarations = {key: self._decode(index) for key, index in self._index_of_key().items()}
            self._refuse_endless_types(declarations)
        return list(declarations.values())

    @cached_property
    def _names(self) -> list[str]:
        return sorted(name for package, name in self._index_of_key() if package == self.path)

    def _find(self, package: str, name: str) -> RelIndex | None:
        # Searching the bytes is quicker for a few names, and listing them all for many.
        if self._listed is not None or not self._searches_left:
            return self._index_of_key().get((package, name))
        self._searches_left -= 1
        index = self._directory.find(package, name)
        return index if index is not None and self._is_declaration(index) else None

    def _index_of_key(self) -> dict[_Key, RelIndex]:
        if self._listed is None:
            listed = filter(self._is_declaration, self.data.indices(GoSection.Obj))
            self._listed = {self._directory.object_name(index)[:2]: index for index in listed}
        return self._listed

    def _is_declaration(self, index: RelIndex) -> bool:
        _, name, kind = self._directory.object_name(index)
        return kind != STUB and LOCAL_TYPE_MARK not in name and METHOD_MARK not in name and name not in ("_", "init")

    def _decode(self, index: RelIndex) -> Declaration:
        declaration = self._declarations.get(index)
        if declaration is None:
            declaration = self._declarations[index] = ObjectDecoder(self._cache, index).declaration()
        return declaration

    def _refuse_endless_types(self, declarations: Mapping[_Key, Declaration]) -> None:
        """Refuse `type T struct{ next T }` and its kin: a caller that follows names would never stop."""
        is_finished: dict[int, bool] = {}  # by the id of a value; False while it is on the path
        pending: list[tuple[object, _Key, bool]] = [
            (declaration, key, False)
            for key, declaration in declarations.items()
            if isinstance(declaration, gotypes.TypeDecl | gotypes.Alias)
        ]
        while pending:
            value, key, is_leaving = pending.pop()
            if is_leaving:
                is_finished[id(value)] = True
            elif id(value) not in is_finished:
                is_finished[id(value)] = False
                pending.append((value, key, True))
                if isinstance(value, gotypes.Named):
                    key = (value.package, value.name)
                    pending += [(declarations[key], key, False)] if key in declarations else []
                else:
                    pending += [(part, key, False) for part in _held_by_value(value) if isinstance(part, _HOLDERS)]
            elif not is_finished[id(value)]:
                raise self._contains_itself(key)

    def _contains_itself(self, key: _Key) -> FormatError:
        cursor = self.data.cursor(GoSection.Obj, self._index_of_key()[key])
        return cursor.error(f"the type {'.'.join(key)} contains itself")


_HOLDERS = (gotypes.Named, gotypes.Struct, gotypes.Array, gotypes.Interface)


def _held_by_value(value: object) -> tuple[gotypes.Type, ...]:
    match value:
        case gotypes.TypeDecl(underlying=part) | gotypes.Alias(type=part) | gotypes.Array(element=part):
            return (part,)
        case gotypes.Struct(fields):
            return tuple([field.type for field in fields])
        case gotypes.Interface(embedded=embedded):
            return embedded
    return ()


def read(source: Source, *, package: str | None = None) -> Package:
    """Open a Go package from an archive or a bare blob. `package` is the path of an unlinked one."""
    return Package(read_container(source), package)
