"""What an interface demands of a type, with all that it embeds spelled out. Go calls this its type set."""

from typing import NamedTuple

from objsmith.exportdata.go.compatibility.scope import COMPARABLE, Scope
from objsmith.exportdata.go.compatibility.shapes import Key, Shape, is_private


class Term(NamedTuple):
    """The type `shape`, or with `tilde` every type whose underlying type it is."""

    tilde: bool
    shape: Shape


class Demand(NamedTuple):
    """A method that an interface demands, and the interface that lists it."""

    signature: Shape
    owner: Shape


class TypeSet(NamedTuple):
    """The types that have these methods, fit one of the terms (if there are terms), and are comparable if need be."""

    methods: dict[Key, Demand]
    terms: frozenset[Term] | None = None
    needs_comparable: bool = False

    @property
    def is_sealed(self) -> bool:
        """Whether an unexported method keeps other packages from writing an implementation of their own."""
        return any(map(is_private, self.methods))


class TypeSets:
    """Works out the type sets of one version."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._known: dict[Shape, TypeSet] = {}

    def of(self, shape: Shape) -> TypeSet:
        """Return the type set of an interface, a union, or any other type when it is used as a constraint."""
        if shape not in self._known:
            underlying = self._scope.underlying(shape)
            if underlying.kind == "interface":
                self._known[shape] = self._intersection(underlying, shape)
            elif underlying.kind == "union":
                self._known[shape] = self._union(underlying)
            elif underlying.label == COMPARABLE:
                self._known[shape] = TypeSet({}, None, True)
            else:
                self._known[shape] = TypeSet({}, frozenset([Term(False, shape)]))
        return self._known[shape]

    def is_comparable(self, type_set: TypeSet) -> bool:
        """Tell whether `==` works on every type of the set."""
        return type_set.needs_comparable or (
            type_set.terms is not None
            and all(self._scope.comparable_if(term.shape) == frozenset() for term in type_set.terms)
        )

    def _intersection(self, interface: Shape, owner: Shape) -> TypeSet:
        methods = {
            key: Demand(signature, owner) for key, signature in zip(interface.label, interface.parts, strict=False)
        }
        terms, needs_comparable = None, False
        for embedded in map(self.of, interface.parts[len(interface.label) :]):
            methods = embedded.methods | methods
            needs_comparable |= embedded.needs_comparable
            if terms is None:
                terms = embedded.terms
            elif embedded.terms is not None:
                terms = self._within(terms, embedded.terms) | self._within(embedded.terms, terms)
        if terms is not None:
            terms = frozenset(term for term in terms if self._can_fit(term, bool(methods), needs_comparable))
        return TypeSet(methods, terms, needs_comparable)

    def _can_fit(self, term: Term, needs_methods: bool, needs_comparable: bool) -> bool:
        if needs_methods and not term.tilde and term.shape.kind not in ("named", "pointer", "struct"):
            return False
        return not needs_comparable or self._scope.comparable_if(term.shape) is not None

    def _within(self, terms: frozenset[Term], others: frozenset[Term]) -> frozenset[Term]:
        """Return those of `terms` whose types `others` all have."""
        underlying = self._scope.underlying
        return frozenset(term for term in terms if term in others or Term(True, underlying(term.shape)) in others)

    def _union(self, union: Shape) -> TypeSet:
        terms: set[Term] = set()
        for tilde, part in zip(union.label, union.parts, strict=True):
            more = [Term(True, part)] if tilde else self.of(part).terms
            if more is None:
                return TypeSet({})
            terms.update(more)
        return TypeSet({}, frozenset(terms))
