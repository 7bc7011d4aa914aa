"""Which type of the new version stands for each type of the old.

A type that clients can name must be whatever that name now means. Any other is hidden: it is unexported, or in
an internal package, or a literal with an unexported field or method. A client cannot tell if a hidden type is
renamed or replaced, so it is paired with the type that takes its place where it is first met, and must have that
same partner everywhere.
"""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from objsmith.exportdata.go.compatibility.members import Members
from objsmith.exportdata.go.compatibility.shapes import Key, Shape, arguments_for, have_same_head, is_private

_Pairs = Iterable[tuple[Shape, Shape]]


class Partners(NamedTuple):
    """An old type and the new one that stands for it. Their members have yet to be compared."""

    old: Shape
    new: Shape
    name: Key
    """The old type's name; for a literal, that of the declaration or member in which it was met."""


class Matcher:
    """Compares old types with new ones, and gathers in `partners` all the pairs that it meets on the way."""

    def __init__(self, old: Members, new: Members) -> None:
        self.old, self.new = old, new
        self.partners: dict[Shape, Partners] = {}
        self.unvisited: deque[Partners] = deque()
        self.sealed_constraints: list[Partners] = []  # no value has these types, so they have no members to compare
        self._matched: set[tuple[Shape, Shape]] = set()

    def match(self, old: Shape, new: Shape, user: Key, *, may_rename: bool = True) -> bool:
        """Tell whether `new` is the same type as `old` to a client. A failure leaves no pairs behind."""
        if (old, new) in self._matched:
            return True
        proposed: dict[Shape, Shape] = {}
        pending, seen = [(old, new)], set()
        while pending:
            if (pair := pending.pop()) not in self._matched and pair not in seen:
                seen.add(pair)
                parts = self._parts_to_match(*pair, proposed, may_rename)
                if parts is None:
                    return False
                pending += parts
        self._matched |= seen
        for old, new in proposed.items():
            self.partners[old] = partners = Partners(old, new, old.label if old.kind == "named" else user)
            self.unvisited.append(partners)
        return True

    def has_met(self, old: Shape) -> bool:
        """Tell whether an old type was part of any successful match."""
        return any(shape is old for shape, _ in self._matched)

    def _parts_to_match(self, old: Shape, new: Shape, proposed: dict[Shape, Shape], may_rename: bool) -> _Pairs | None:
        if old.kind == "named":
            return self._named(old, new, proposed, may_rename)
        if is_hidden_literal(old, self.old):
            return self._pair_up(old, new, proposed, may_rename)
        if old.kind == new.kind == "interface":
            # The order of methods does not count, and neither does how they are spread over embedded interfaces.
            before, after = self.old.type_sets.of(old), self.new.type_sets.of(new)
            if before.methods.keys() != after.methods.keys() or before[1:] != after[1:]:
                return None
            return [(demand.signature, after.methods[key].signature) for key, demand in before.methods.items()]
        return zip(old.parts, new.parts, strict=True) if have_same_head(old, new) else None

    def _named(self, old: Shape, new: Shape, proposed: dict[Shape, Shape], may_rename: bool) -> _Pairs | None:
        """A generic type is paired as a whole, `List[T]` with `Vector[T]`, and then the arguments must match."""
        shapes = self.old.scope.shapes
        generic = shapes.generic(old.label, len(old.parts)) if old.parts else old
        template = self._partner(generic, proposed)
        if name := self.old.scope.public_name(old.label):
            if template is None:
                template = proposed[generic] = self.new.scope.meaning(name) or generic
        elif not old.parts:
            return self._pair_up(old, new, proposed, may_rename)
        elif template is None:
            # A hidden instance may become a plain type, as long as nothing needs the generic type as a whole.
            has_paired_instance = any(shape.label == old.label for shape in (*self.partners, *proposed))
            if has_paired_instance or new.kind != "named" or len(new.parts) != len(old.parts):
                return None if old.has_parameters else self._pair_up(old, new, proposed, may_rename)
            template = shapes.generic(new.label, len(new.parts))
            if self._pair_up(generic, template, proposed, may_rename) is None:
                return None
        arguments = arguments_for(template, new)
        if arguments is None or not arguments.keys() <= set(range(len(old.parts))):
            return None
        return [(old.parts[number], argument) for number, argument in arguments.items()]

    def _pair_up(self, old: Shape, new: Shape, proposed: dict[Shape, Shape], may_rename: bool) -> _Pairs | None:
        partner = self._partner(old, proposed)
        if partner is None and (old is new or may_rename) and old.has_parameters == new.has_parameters:
            partner = proposed[old] = new
        return () if partner is new else None

    def _partner(self, old: Shape, proposed: dict[Shape, Shape]) -> Shape | None:
        return self.partners[old].new if old in self.partners else proposed.get(old)


def is_hidden_literal(shape: Shape, members: Members) -> bool:
    """Tell whether a type has no name, and clients cannot or need not spell it out."""
    if members.scope.sees_all:
        return False
    if shape.kind == "struct":
        return shape in members.scope.unspelled_structs or any(is_private(key) for key, _, _ in shape.label)
    return shape.kind == "interface" and members.type_sets.of(shape).is_sealed
