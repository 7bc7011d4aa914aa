"""The fields and methods that `x.name` can select on a type, by Go's rules for embedding."""

from typing import NamedTuple

from objsmith.exportdata.go import gotypes
from objsmith.exportdata.go.compatibility.scope import Found, Scope
from objsmith.exportdata.go.compatibility.shapes import Key, Shape
from objsmith.exportdata.go.compatibility.type_sets import TypeSets
from objsmith.exportdata.go.package import Package


class Member(NamedTuple):
    """A field or a method, as some type offers it."""

    is_method: bool
    type: Shape
    owner: Shape
    """The type that declares it."""
    needs_pointer: bool = False
    """Whether it is a method of `*T` alone, and not of `T`."""
    constraints: tuple[Shape, ...] = ()
    """Those of a generic method's own type parameters."""
    is_promoted: bool = False
    is_behind_pointer: bool = False
    """Whether it is promoted through an embedded pointer."""


class _Embedded(NamedTuple):
    is_behind_pointer: bool
    is_repeated: bool  # embedded twice at one depth, which makes all of its names ambiguous


class Members:
    """Works out the members of one version's types."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.type_sets = TypeSets(scope)
        self._declared: dict[Shape, tuple[dict[Key, Member], list[Shape]]] = {}
        self._selectable: dict[Shape, dict[Key, Member | None]] = {}

    def of(self, shape: Shape) -> dict[Key, Member | None]:
        """Return the members of a type. A name that is ambiguous, and so cannot be used, has None."""
        if shape not in self._selectable:
            self._selectable[shape] = self._search(shape)
        return self._selectable[shape]

    def _search(self, shape: Shape) -> dict[Key, Member | None]:
        """Go down through embedded fields, a depth at a time. A name hides those that lie deeper."""
        members: dict[Key, Member | None] = {**self._declared_by(shape)[0]}
        seen, level = {shape}, {shape: _Embedded(False, False)}
        while level := self._embedded_in(level, seen):
            seen.update(level)
            promoted: dict[Key, Member | None] = {}
            for embedded, (is_behind_pointer, is_repeated) in level.items():
                for key, member in self._declared_by(embedded)[0].items():
                    needs_pointer = member.needs_pointer and not is_behind_pointer
                    usable = Member(*member[:3], needs_pointer, member.constraints, True, is_behind_pointer)
                    promoted[key] = None if is_repeated or key in promoted else usable
            members = promoted | members
        return members

    def _embedded_in(self, level: dict[Shape, _Embedded], seen: set[Shape]) -> dict[Shape, _Embedded]:
        below: dict[Shape, _Embedded] = {}
        for shape, (is_behind_pointer, is_repeated) in level.items():
            for field in self._declared_by(shape)[1]:
                is_pointer = field.kind == "pointer"
                if (embedded := field.parts[0] if is_pointer else field) not in seen:
                    below[embedded] = _Embedded(is_behind_pointer or is_pointer, is_repeated or embedded in below)
        return below

    def _declared_by(self, shape: Shape) -> tuple[dict[Key, Member], list[Shape]]:
        """Return the members that are not promoted, and the types of the embedded fields."""
        if shape in self._declared:
            return self._declared[shape]
        members, embedded = {}, []
        underlying = self.scope.underlying(shape)
        if underlying.kind == "struct":
            for (key, _, is_embedded), of in zip(underlying.label, underlying.parts, strict=True):
                members[key] = Member(False, of, shape)
                if is_embedded:
                    embedded.append(of)
        elif underlying.kind == "interface":
            members = {key: Member(True, *demand) for key, demand in self.type_sets.of(shape).methods.items()}
        elif underlying.kind == "named":
            # No file defines it, so one made-up member stands for whatever it has.
            members["", f"({'.'.join(underlying.label)})"] = Member(True, underlying, shape)
        match shape.kind == "named" and self.scope.find(shape.label):
            case Found(gotypes.TypeDecl(methods=methods), file):
                for method in methods:
                    members[self.scope.member_key(method.package, method.name)] = self._method(method, shape, file)
        self._declared[shape] = members, embedded
        return members, embedded

    def _method(self, method: gotypes.Method, owner: Shape, file: Package) -> Member:
        scope, shapes = self.scope, self.scope.shapes
        signature = scope.shape(method.signature, file)
        constraints: tuple[Shape, ...] = ()
        if owner.parts or method.own_type_params:
            # A method's own parameters get numbers that do not depend on the type that it is promoted to.
            own = [shapes.make("parameter", ~number) for number in range(len(method.own_type_params))]
            declared = signature, *scope.constraints(method.own_type_params, file)
            signature, *rest = [shapes.substitute(shape, (*owner.parts, *own)) for shape in declared]
            constraints = tuple(rest)
        return Member(True, signature, owner, scope.shape(method.receiver.type, file).kind == "pointer", constraints)
