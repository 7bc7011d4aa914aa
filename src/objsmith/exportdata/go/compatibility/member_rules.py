"""The rules for fields and methods, promoted ones too."""

from objsmith.exportdata.go.compatibility.comparison import OTHER_SIGNATURE, OTHER_TYPE, Comparison
from objsmith.exportdata.go.compatibility.constraints import TypeParams
from objsmith.exportdata.go.compatibility.findings import Subject, Verdict, breaking, compatible
from objsmith.exportdata.go.compatibility.matching import Partners
from objsmith.exportdata.go.compatibility.members import Member
from objsmith.exportdata.go.compatibility.scope import Scope
from objsmith.exportdata.go.compatibility.shapes import Shape, is_private


def compare_members(comparison: Comparison, pair: Partners) -> None:
    """Compare all that `x.Name` selects on an old type with what it selects on the new one."""
    matcher, add = comparison.matcher, comparison.report.add
    before, after = matcher.old.of(pair.old), matcher.new.of(pair.new)
    is_interface = comparison.old.underlying(pair.old).kind == "interface"
    clients_implement = is_interface and not matcher.old.type_sets.of(pair.old).is_sealed
    path, type_name = pair.name
    for key in before | after:
        if is_private(key) and not comparison.old.sees_all:
            continue
        old, new, name = before.get(key), after.get(key), key[1]
        subject = Subject((path, f"{type_name}.{name}"), old and (old, name), new and (new, name))
        if old and new:
            _compare_member(comparison, subject, pair.old, old, new)
        elif old:
            add(subject, breaking(f"the {_kind_of(old)} is {'ambiguous' if key in after else 'gone'}"))
        elif new and clients_implement:
            add(subject, breaking("a new method, which clients' implementations lack"))
        elif new:
            add(subject, compatible(f"a new {_kind_of(new)}"))
    if comparison.old.has_promoted_keys:
        _compare_hidden_keys(comparison, pair)


def _compare_hidden_keys(comparison: Comparison, pair: Partners) -> None:
    """A method hides a promoted field from `x.Name`, but a literal can still set that field."""
    matcher, (path, type_name) = comparison.matcher, pair.name
    struct = comparison.old.underlying(pair.old)
    for key, selected in matcher.old.of(pair.old).items() if struct.kind == "struct" else ():
        old = selected and selected.is_method and not is_private(key) and matcher.old.of(struct).get(key)
        if old and _is_literal_key(old) and comparison.old.has_literals(pair.old):
            new = matcher.new.of(comparison.new.underlying(pair.new)).get(key)
            subject = Subject((path, f"{type_name}.{key[1]}"), (old, key[1]), new and (new, key[1]))
            if new and _is_literal_key(new):
                comparison.expect_same(subject, old.type, new.type, OTHER_TYPE)
            else:
                comparison.report.add(subject, breaking("literals can no longer set the promoted field"))


def _is_literal_key(member: Member) -> bool:
    return not (member.is_method or member.is_behind_pointer)


def _compare_member(comparison: Comparison, subject: Subject, holder: Shape, old: Member, new: Member) -> None:
    if old.is_method != new.is_method:
        comparison.report.add(subject, breaking(f"was a {_kind_of(old)}, and is a {_kind_of(new)}"))
    elif not old.is_method:
        comparison.expect_same(subject, old.type, new.type, OTHER_TYPE, _judge_place(old, new, holder, comparison.old))
    elif comparison.compare_type_params(
        subject,
        TypeParams(old.constraints, old.type, of_method=True),
        TypeParams(new.constraints, new.type, of_method=True),
    ):
        comparison.expect_same(subject, old.type, new.type, OTHER_SIGNATURE, _judge_receiver(old, new))


def _kind_of(member: Member) -> str:
    return f"{'promoted ' * member.is_promoted}{'method' if member.is_method else 'field'}"


def _judge_receiver(old: Member, new: Member) -> Verdict | None:
    if old.needs_pointer == new.needs_pointer:
        return None
    return (
        breaking("only pointers have the method now") if new.needs_pointer else compatible("values have the method too")
    )


def _judge_place(old: Member, new: Member, holder: Shape, scope: Scope) -> Verdict | None:
    """Judge a field that may have moved into or out of an embedded struct."""
    if (old.is_promoted, old.is_behind_pointer) == (new.is_promoted, new.is_behind_pointer):
        return None
    if old.is_behind_pointer and not new.is_behind_pointer:
        return breaking("no longer behind a pointer, so `m[key].Field = x` fails")
    # A client may still be written in an older Go, so a field that was not promoted must stay so.
    was_set_by_literals = not old.is_promoted or (scope.has_promoted_keys and new.is_behind_pointer)
    if was_set_by_literals and scope.has_literals(holder):
        return breaking("moved into an embedded type, so literals cannot set it")
    return compatible("moved, but is selected as before")
