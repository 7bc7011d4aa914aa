"""The rules for each type that clients can reach: its underlying type, and what can be done with its values."""

from objsmith.exportdata.go import gotypes
from objsmith.exportdata.go.compatibility.comparison import Comparison, subject_of
from objsmith.exportdata.go.compatibility.constraints import ConstraintRules
from objsmith.exportdata.go.compatibility.findings import Verdict, breaking, compatible
from objsmith.exportdata.go.compatibility.matching import Partners
from objsmith.exportdata.go.compatibility.member_rules import compare_members
from objsmith.exportdata.go.compatibility.scope import Found
from objsmith.exportdata.go.compatibility.shapes import Shape, is_private
from objsmith.exportdata.go.compatibility.type_sets import TypeSet

_OTHER_UNDERLYING_TYPE = breaking("its underlying type changed")


def compare_types(comparison: Comparison, pair: Partners) -> None:
    """Compare an old type with the new one that stands for it."""
    subject, add = subject_of(pair), comparison.report.add
    old, new = comparison.old.underlying(pair.old), comparison.new.underlying(pair.new)
    if "named" in (old.kind, new.kind):  # `comparable`, or a stub
        add(subject, None if pair.old is pair.new else breaking("it was replaced, and no file defines one of the two"))
        return
    if old.kind == new.kind == "interface":
        _compare_type_sets(comparison, pair)
    elif old.kind == new.kind == "struct":
        add(subject, _judge_layout(old, new, sees_all=comparison.old.sees_all))
    elif old.kind == new.kind:
        # Even int32 to int64 breaks a client, which can pass the type for `[T ~int32]`.
        comparison.expect_same(subject, old, new, _OTHER_UNDERLYING_TYPE)
    elif _can_replace_struct(old, new, has_literals=comparison.old.has_literals(pair.old)):
        add(subject, compatible("no longer a struct, but it had no exported fields"))
    else:
        add(subject, _OTHER_UNDERLYING_TYPE)
        return
    if old.kind == "struct":
        add(subject, _judge_comparability(comparison, pair) or _judge_recursion(comparison, pair))
    compare_members(comparison, pair)


def find_lost_conversions(comparison: Comparison) -> None:
    """After `type B A`, clients may convert between the two structs. Their fields then have the same positions."""
    old, new = comparison.old, comparison.new
    twins: dict[tuple[Shape, gotypes.Position], list[Partners]] = {}
    for pair in comparison.matcher.partners.values():
        match pair.old.kind == "named" and old.find(pair.old.label):
            case Found(
                gotypes.TypeDecl(underlying=gotypes.Struct((gotypes.Field(gotypes.Position() as position), *_)))
            ):
                twins.setdefault((old.underlying(pair.old), position), []).append(pair)
    for first, *others in twins.values():
        for pair in others:
            if _without_tags(new.underlying(pair.new)) != _without_tags(new.underlying(first.new)):
                comparison.report.add(subject_of(pair), breaking(f"no longer converts to {first.name[1]}"))


def _without_tags(shape: Shape) -> object:
    if shape.kind != "struct":
        return shape
    return [(key, is_embedded) for key, _, is_embedded in shape.label], shape.parts


def _judge_layout(old: Shape, new: Shape, *, sees_all: bool) -> Verdict | None:
    """Judge the tags and the order of the fields that two structs share."""
    before, after = ({key: tag for key, tag, _ in of.label if sees_all or not is_private(key)} for of in (old, new))
    if any(after.get(key, tag) != tag for key, tag in before.items()):
        return compatible("a field's tag changed")
    if [key for key in before if key in after] != [key for key in after if key in before]:
        return compatible("the fields are in another order")
    return None


def _can_replace_struct(old: Shape, new: Shape, *, has_literals: bool) -> bool:
    """All that clients can do with a struct of unexported fields is to write `T{}`, and use its methods."""
    if old.kind != "struct" or not all(is_private(key) for key, _, _ in old.label):
        return False
    return new.kind in ("array", "slice", "map") or (not has_literals and new.kind in ("basic", "chan", "func"))


def _judge_comparability(comparison: Comparison, pair: Partners) -> Verdict | None:
    before, after = comparison.old.comparable_if(pair.old), comparison.new.comparable_if(pair.new)
    if before is None:
        return None if after is None else compatible("it is now comparable")
    if after is None or not (after <= before or after <= before | _comparable_params(comparison, pair.old)):
        return breaking("it is no longer comparable")
    return None


def _judge_recursion(comparison: Comparison, pair: Partners) -> Verdict | None:
    """A client may write `type Node struct{ next List[Node] }` only while `List[T]` holds no T by value."""
    added = comparison.new.held_parameters(pair.new) - comparison.old.held_parameters(pair.old)
    if added and any(param in added and its.terms is None for param, its in _param_type_sets(comparison, pair.old)):
        return breaking("it now holds its type argument by value, so that type cannot contain it")
    return None


def _comparable_params(comparison: Comparison, generic: Shape) -> set[Shape]:
    """Return the type parameters of an old type whose constraints let only comparable types in."""
    type_sets = comparison.matcher.old.type_sets
    return {param for param, type_set in _param_type_sets(comparison, generic) if type_sets.is_comparable(type_set)}


def _param_type_sets(comparison: Comparison, generic: Shape) -> list[tuple[Shape, TypeSet]]:
    match generic.kind == "named" and comparison.old.find(generic.label):
        case Found(gotypes.TypeDecl(type_params=params), file):
            type_sets, constraints = comparison.matcher.old.type_sets, comparison.old.constraints(params, file)
            return list(zip(generic.parts, map(type_sets.of, constraints), strict=False))
    return []


def _compare_type_sets(comparison: Comparison, pair: Partners) -> None:
    matcher, subject = comparison.matcher, subject_of(pair)
    before, after = matcher.old.type_sets.of(pair.old), matcher.new.type_sets.of(pair.new)
    if before.is_sealed != after.is_sealed:
        sealed = breaking("has an unexported method, so clients cannot implement it")
        comparison.report.add(subject, sealed if after.is_sealed else compatible("clients can now implement it"))
    # More types break clients too: their generic code may use an operator that one of those lacks.
    rules, changed = ConstraintRules(matcher, subject.name), breaking("the constraint allows other types")
    comparison.check_last(subject, lambda: None if rules.have_same_types(before, after) else changed)
