"""One version of an API: the declarations that its files hold, as shapes, and which of them clients can name."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from objsmith.errors import Diagnostic, UsageError
from objsmith.exportdata.go import gotypes
from objsmith.exportdata.go.compatibility.shapes import Key, Shape, Shapes
from objsmith.exportdata.go.gotypes import Declaration, is_exported
from objsmith.exportdata.go.package import Package
from objsmith.exportdata.go.paths import is_internal
from objsmith.exportdata.go.payload_codes import BUILTIN
from objsmith.frozen import cached_property

COMPARABLE: Key = (BUILTIN, "comparable")
_ERROR: Key = (BUILTIN, "error")
_OTHER_NAMES = {(BUILTIN, "byte"): "uint8", (BUILTIN, "rune"): "int32", ("unsafe", "Pointer"): "unsafe.Pointer"}


class Found(NamedTuple):
    """A declaration, and the file in which to look up the names that it uses."""

    declaration: Declaration
    file: Package


class Scope:
    """Looks up declarations in `files`, and turns their types into shapes.

    Both versions must call a package by one path, which `common_path` gives. `files` and `roots` go by that path,
    and the roots are the packages that clients import. With `sees_all`, unexported names count as exported.
    `other_version` stands in for the dependencies of which `files` have only stubs.
    """

    def __init__(
        self,
        files: Mapping[str, Package],
        roots: Collection[str],
        common_path: Callable[[str], str],
        shapes: Shapes,
        sees_all: bool,
        other_version: Collection[Package],
    ) -> None:
        self.files, self.roots, self.shapes, self.sees_all = files, roots, shapes, sees_all
        self._common_path, self._other_version = common_path, other_version
        self._mentions: dict[Key, tuple[Package, str]] = {}  # a file that uses the name, and the real path there
        self._found: dict[Key, Found | None] = {}
        self._alias_of_key: dict[Key, Key] = {}
        self.unspelled_structs: set[Shape] = set()  # literals that clients need not copy, and so may grow
        self._shape_of_type: dict[int, Shape] = {}  # by id; the files keep their types alive
        self._underlying: dict[Shape, Shape] = {}
        self._held_parameters: dict[Shape, frozenset[Shape]] = {}
        self._comparable_if: dict[Shape, frozenset[Shape] | None] = {}
        make = shapes.make
        self._predeclared = {key: make("basic", name) for key, name in _OTHER_NAMES.items()}
        self._predeclared[BUILTIN, "any"] = make("interface", ())
        error_method = make("func", (0, False), (make("basic", "string"),))
        self._underlying[make("named", _ERROR)] = make("interface", (("", "Error"),), (error_method,))

    def visible_names(self, path: str) -> list[str]:
        """Return the names that a root package offers."""
        return [name for name in self.files[path] if self.sees_all or is_exported(name)]

    def note_aliases(self) -> None:
        """Learn which unexported and internal types the root packages give a public name."""
        for path in sorted(self.roots):
            file = self.files[path]
            for name in self.visible_names(path):
                if file.may_be_alias(gotypes.Named(file.path, name)):
                    self.meaning((path, name))

    def find(self, key: Key) -> Found | None:
        """Return a declaration from its own package's file, or else from any file that has a copy."""
        if key not in self._found:
            self._found[key] = self._search(key)
        return self._found[key]

    def public_name(self, key: Key) -> Key | None:
        """Return the name by which a client can spell a declared type: its own, or that of an alias."""
        return key if self._is_public(key) else self._alias_of_key.get(key)

    def has_literals(self, shape: Shape) -> bool:
        """Tell whether a client can write a literal of a type: by its name, or as in `List{{Field: 1}}`."""
        if shape.kind == "named":
            return self.public_name(shape.label) is not None or shape.label in self._inside_public_types
        return shape in self._inside_public_types

    def member_key(self, package: str, name: str) -> Key:
        """Return what tells a field or method from others: unexported names of two packages differ."""
        return ("", name) if is_exported(name) else (self._common_path(package) or BUILTIN, name)

    def meaning(self, key: Key) -> Shape | None:
        """Return the type that a name stands for, with its type parameters as they are; None if it is no type."""
        match self.find(key):
            case Found(gotypes.TypeDecl(type_params=params)):
                return self.shapes.generic(key, len(params))
            case Found(gotypes.Alias(type_params=params, type=of), file):
                shape = self.shape(of, file)
                is_whole = shape.kind == "named" and shape is self.shapes.generic(shape.label, len(params))
                if is_whole and self._is_public(key):
                    self._alias_of_key.setdefault(shape.label, key)
                elif shape.kind == "struct" and shape.parts and not params and self._is_public(key):
                    self.unspelled_structs.add(shape)
                return shape
        return None

    def shape(self, of: gotypes.Type, file: Package) -> Shape:
        """Return the shape of a type from `file`."""
        shape = self._shape_of_type.get(id(of))
        if shape is None:
            shape = self._shape_of_type[id(of)] = self._convert(of, file)
        return shape

    def constraints(self, params: tuple[gotypes.TypeParam, ...], file: Package) -> tuple[Shape, ...]:
        """Return the shape of each type parameter's constraint."""
        return tuple([self.shape(param.constraint, file) for param in params])

    def underlying(self, shape: Shape) -> Shape:
        """Return a type's underlying type. A name that no file defines, and `comparable`, stay as they are."""
        if shape.kind != "named":
            return shape
        if shape not in self._underlying:
            found, underlying = self.find(shape.label), shape
            if found and isinstance(found.declaration, gotypes.TypeDecl):
                declared = self.underlying(self.shape(found.declaration.underlying, found.file))
                underlying = self.shapes.substitute(declared, shape.parts)
            self._underlying[shape] = underlying
        return self._underlying[shape]

    def comparable_if(self, shape: Shape) -> frozenset[Shape] | None:
        """Return the type parameters and undefined names on which it depends that `==` works; None if it never does."""
        if shape not in self._comparable_if:
            underlying = self.underlying(shape)
            needs: frozenset[Shape] | None = frozenset()
            if underlying.kind in ("slice", "map", "func"):
                needs = None
            elif underlying.kind in ("parameter", "named"):
                needs = frozenset([underlying])
            elif underlying.kind in ("struct", "array"):
                for part in underlying.parts:
                    more = self.comparable_if(part)
                    if more is None or needs is None:
                        needs = None
                        break
                    needs |= more
            self._comparable_if[shape] = needs
        return self._comparable_if[shape]

    def held_parameters(self, shape: Shape) -> frozenset[Shape]:
        """Return the type parameters whose values lie inside a value of a type, and not behind a pointer."""
        if shape not in self._held_parameters:
            underlying = self.underlying(shape)
            parts = underlying.parts if underlying.kind in ("struct", "array") and shape.has_parameters else ()
            own = [underlying] if underlying.kind == "parameter" else []
            self._held_parameters[shape] = frozenset(own).union(*map(self.held_parameters, parts))
        return self._held_parameters[shape]

    @cached_property
    def has_promoted_keys(self) -> bool:
        """Whether a literal can set a promoted field that is behind no pointer. That came with generic methods."""
        return any(file.data.fields.generic_methods for file in self.files.values())

    @cached_property
    def _inside_public_types(self) -> set[Key | Shape]:
        seen: set[Shape] = set()
        pending = [self.meaning((path, name)) for path in self.roots for name in self.visible_names(path)]
        while pending:
            if (shape := pending.pop()) and shape not in seen:
                seen.add(shape)
                if (underlying := self.underlying(shape)).kind in ("pointer", "array", "slice", "map"):
                    pending += underlying.parts
        return {shape.label if shape.kind == "named" else shape for shape in seen}

    def _search(self, key: Key) -> Found | None:
        path, name = key
        places = [(self.files[path], self.files[path].path)] if path in self.files else []
        places += [self._mentions[key]] if key in self._mentions else []
        for file, real_path in places or [(file, path) for file in self.files.values()]:
            if declaration := file.lookup(real_path, name):
                return Found(declaration, file)
        if key not in self._mentions or path == BUILTIN:
            return None
        # A file that was never linked has only a stub. A dependency can be taken as unchanged, but not our own code.
        file, real_path = self._mentions[key]
        if is_internal(path):
            what = f"has only a stub of {real_path}.{name}, which clients may reach"
            raise UsageError(Diagnostic(file.data.name, what, "link it first, with `objsmith export link`"))
        copies = (Found(found, file) for file in self._other_version if (found := file.lookup(real_path, name)))
        return next(copies, None)

    def _is_public(self, key: Key) -> bool:
        path, name = key
        return self.sees_all or path == BUILTIN or (is_exported(name) and (path in self.roots or not is_internal(path)))

    def _convert(self, of: gotypes.Type, file: Package) -> Shape:
        make, shape = self.shapes.make, self.shape
        match of:
            case gotypes.Signature(params, results, variadic):
                parts = tuple([shape(param.type, file) for param in params + results])
                return make("func", (len(params), variadic), parts)
            case gotypes.Named():
                return self._named(of, file)
            case gotypes.Pointer(element):
                return make("pointer", None, (shape(element, file),))
            case gotypes.Basic(name):
                return make("basic", name)
            case gotypes.Struct(fields):
                label = tuple([(self.member_key(f.package, f.name), f.tag, f.embedded) for f in fields])
                return make("struct", label, tuple([shape(field.type, file) for field in fields]))
            case gotypes.Slice(element):
                return make("slice", None, (shape(element, file),))
            case gotypes.TypeParamUse(number):
                return make("parameter", number)
            case gotypes.Interface(methods, embedded):
                signatures = {self.member_key(method.package, method.name): method.signature for method in methods}
                keys = tuple(sorted(signatures))
                return make(
                    "interface",
                    keys,
                    tuple([shape(of, file) for of in (*map(signatures.__getitem__, keys), *embedded)]),
                )
            case gotypes.Array(length, element):
                return make("array", length, (shape(element, file),))
            case gotypes.Map(key, element):
                return make("map", None, (shape(key, file), shape(element, file)))
            case gotypes.Chan(direction, element):
                return make("chan", direction, (shape(element, file),))
            case gotypes.Union(terms):
                tildes = tuple([term.tilde for term in terms])
                return make("union", tildes, tuple([shape(term.type, file) for term in terms]))

    def _named(self, use: gotypes.Named, file: Package) -> Shape:
        if predeclared := self._predeclared.get((use.package, use.name)):
            return predeclared
        key = self._common_path(use.package), use.name
        if key not in self._mentions:
            self._mentions[key] = file, use.package
            if key in self._found and not self._found[key]:
                del self._found[key]  # this file may have what the others lacked
        arguments = tuple([self.shape(argument, file) for argument in use.arguments])
        if file.may_be_alias(use) and (meaning := self.meaning(key)):
            return self.shapes.substitute(meaning, arguments)
        return self.shapes.make("named", key, arguments)
