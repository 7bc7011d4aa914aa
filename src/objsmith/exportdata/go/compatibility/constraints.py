"""The rules for type parameters and their constraints."""

from collections.abc import Sequence
from typing import NamedTuple

from objsmith.exportdata.go.compatibility.findings import Verdict, breaking, compatible
from objsmith.exportdata.go.compatibility.matching import Matcher, Partners
from objsmith.exportdata.go.compatibility.members import Members
from objsmith.exportdata.go.compatibility.shapes import Key, Shape, arguments_for, is_private, parameters_in
from objsmith.exportdata.go.compatibility.type_sets import Term, TypeSet

# Only constants of their own kind convert to these. An int is another matter: `F(1.0)` would infer float64.
_INFERRED_FROM_CONSTANTS = ("string", "bool")


class TypeParams(NamedTuple):
    """The type parameters of a type, a function or a method."""

    constraints: Sequence[Shape]
    signature: Shape | None = None
    """That of a function or method, whose callers may leave type arguments for Go to infer."""
    of_method: bool = False
    """Whether they are a generic method's own, which have negative numbers."""

    def numbers_in(self, *shapes: Shape) -> set[int]:
        """Return the places, in this list, of the parameters that the shapes mention."""
        numbers = parameters_in(*shapes)
        return {~number for number in numbers if number < 0} if self.of_method else numbers


class ConstraintRules:
    """Compares the type sets of the old version with those of the new, on behalf of the declaration `user`."""

    def __init__(self, matcher: Matcher, user: Key) -> None:
        self._old, self._new, self._matcher, self._user = matcher.old, matcher.new, matcher, user

    def judge_type_params(self, old: TypeParams, new: TypeParams) -> Verdict | None:
        """Judge two lists of one length. Every type argument that was allowed, or inferred, must still be."""
        is_loosened = False
        for was, now in zip(old.constraints, new.constraints, strict=True):
            before, after = self._old.type_sets.of(was), self._new.type_sets.of(now)
            if before.is_sealed:
                # Only types with the package's own methods fit, and `sealed` checks that each of them still does.
                path, name = self._user
                self._matcher.sealed_constraints.append(Partners(was, now, (path, f"a constraint of {name}")))
                before, after = _exported_part(before, before), _exported_part(after, before)
            if not self._allows_all_of(before, after):
                return breaking("a constraint allows fewer types")
            is_loosened |= not self.have_same_types(before, after) or before.methods.keys() != after.methods.keys()
        if not is_loosened:
            return None
        if old.signature and new.signature and self._infers_less(old, new):
            return breaking("a type argument is no longer inferred")
        return compatible("a constraint allows more types")

    def without_inferred_additions(self, old: TypeParams, new: TypeParams) -> TypeParams:
        """Drop a function's new last type parameters if Go infers them, as when `S ~[]int` becomes `S ~[]E, E any`."""
        assert new.signature is not None
        shapes, count = self._new.scope.shapes, len(old.constraints)
        inferred: dict[int, Shape] = {}
        for was, now in zip(old.constraints, new.constraints, strict=False):
            match list(self._old.type_sets.of(was).terms or ()), list(self._new.type_sets.of(now).terms or ()):
                case [Term(True, core)], [Term(True, pattern)]:
                    inferred |= arguments_for(pattern, core) or {}
        added = range(count, len(new.constraints))
        if not added or not inferred.keys() >= set(added):
            return new
        arguments = (*(shapes.make("parameter", number) for number in range(count)), *map(inferred.__getitem__, added))
        signature, *constraints = (shapes.substitute(shape, arguments) for shape in (new.signature, *new.constraints))
        in_call = new.numbers_in(*new.signature.parts[: new.signature.label[0]])
        for number in added:
            argument = arguments[number]
            allowed = old.constraints[argument.label] if argument.kind == "parameter" else argument
            fits = self._allows_all_of(self._old.type_sets.of(allowed), self._new.type_sets.of(constraints[number]))
            # Otherwise a call may pass a value that is only assignable, from which Go would infer another type.
            if not fits or (number in in_call and argument.kind != "basic"):
                return new
        return TypeParams(constraints[:count], signature)

    def have_same_types(self, before: TypeSet, after: TypeSet) -> bool:
        """Tell whether two type sets allow the same types, leaving their methods aside."""
        if before.terms is None or after.terms is None:
            return before[1:] == after[1:]
        return self._allows_terms_of(before, after) and all(
            any(self._is_within(term, wider, flipped=True) for wider in before.terms) for term in after.terms
        )

    def _allows_all_of(self, before: TypeSet, after: TypeSet) -> bool:
        return self._allows_terms_of(before, after) and all(
            self._has_method(before, key, demand.signature) for key, demand in after.methods.items()
        )

    def _allows_terms_of(self, before: TypeSet, after: TypeSet) -> bool:
        if after.needs_comparable and not self._old.type_sets.is_comparable(before):
            return False
        if before.terms is None:
            return after.terms is None
        return after.terms is None or all(
            any(self._is_within(term, wider) for wider in after.terms) for term in before.terms
        )

    def _is_within(self, term: Term, wider: Term, *, flipped: bool = False) -> bool:
        """Tell whether a term of the new version has all the types of an old one; if `flipped`, the other way."""
        if term.tilde > wider.tilde:
            return False
        shape = (self._new if flipped else self._old).scope.underlying(term.shape) if wider.tilde else term.shape
        old, new = (wider.shape, shape) if flipped else (shape, wider.shape)
        return self._matcher.match(old, new, self._user, may_rename=False)

    def _has_method(self, before: TypeSet, key: Key, signature: Shape) -> bool:
        if key in before.methods:
            return self._match(before.methods[key].signature, signature)
        members = [None if tilde else self._old.of(shape).get(key) for tilde, shape in before.terms or ()]
        return bool(members) and all(
            member and member.is_method and not member.needs_pointer and self._match(member.type, signature)
            for member in members
        )

    def _match(self, old: Shape, new: Shape) -> bool:
        return self._matcher.match(old, new, self._user)

    def _infers_less(self, old: TypeParams, new: TypeParams) -> bool:
        """Try each way to use a function: with some type arguments written out, and called or not."""
        assert old.signature is not None
        parameter_count, _ = old.signature.label
        from_call = old.numbers_in(*old.signature.parts[:parameter_count])
        for count in range(len(old.constraints)):
            for known in [{*range(count), *from_call}] + [set(range(count))] * (count > 0):
                before, after = _inferred(known, old, self._old), _inferred(known, new, self._new)
                if len(before) == len(old.constraints) > len(after):
                    return True
        # A constraint of one type settles the parameter even in `F(nil)` and `F(1.0)`.
        return any(
            (only := _only_type(self._old.type_sets.of(was)))
            and not _only_type(self._new.type_sets.of(now))
            and not self._is_told_by_every_call(old, number, only)
            for number, (was, now) in enumerate(zip(old.constraints, new.constraints, strict=True))
        )

    def _is_told_by_every_call(self, old: TypeParams, number: int, only: Shape) -> bool:
        """Tell whether some argument must have a type from which Go infers a type parameter as `only`."""
        assert old.signature is not None
        count, is_variadic = old.signature.label
        return any(
            only.label in _INFERRED_FROM_CONSTANTS
            if shape.kind == "parameter"
            else self._old.scope.underlying(shape).kind in ("struct", "array")
            for shape in old.signature.parts[: count - is_variadic]
            if number in old.numbers_in(shape)
        )


def _exported_part(type_set: TypeSet, old: TypeSet) -> TypeSet:
    """Return a type set with only those of its exported methods that `old` has too."""
    methods = {key: demand for key, demand in type_set.methods.items() if not is_private(key) and key in old.methods}
    return type_set._replace(methods=methods)


def _inferred(known: set[int], params: TypeParams, members: Members) -> set[int]:
    """Return `known`, and the type parameters that Go then infers from the constraints, as E from `S ~[]E`."""
    known, count = set(known), -1
    while count < len(known):
        count = len(known)
        for number, constraint in enumerate(params.constraints):
            methods, terms, _ = members.type_sets.of(constraint)
            cores = {members.scope.underlying(term.shape) for term in terms or ()}
            if number in known:
                signatures = [demand.signature for demand in methods.values()]
                known |= params.numbers_in(*signatures, *(cores if len(cores) == 1 else ()))
            elif (only := _only_type(members.type_sets.of(constraint))) and params.numbers_in(only) <= known:
                known.add(number)
    return known


def _only_type(type_set: TypeSet) -> Shape | None:
    match list(type_set.terms or ()):
        case [Term(False, shape)]:
            return shape
    return None
