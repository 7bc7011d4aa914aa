"""The rules for fields and methods. Their types are compared by the caller."""

from objsmith.exportdata.go.compatibility.members import Member
from objsmith.exportdata.go.compatibility.report import Verdict, breaking, compatible
from objsmith.exportdata.go.compatibility.shapes import Shape


def kind_of(member: Member) -> str:
    """Return what messages call a member."""
    return f"{'promoted ' * member.is_promoted}{'method' if member.is_method else 'field'}"


def judge_method(old: Member, new: Member) -> Verdict | None:
    """Judge the receiver of a method that both versions have."""
    if old.needs_pointer == new.needs_pointer:
        return None
    if new.needs_pointer:
        return breaking("only pointers have the method now")
    return compatible("values have the method too")


def judge_field(old: Member, new: Member, *, keys_may_be_promoted: bool, has_literals: bool) -> Verdict | None:
    """Judge the place of a field that both versions have.

    `has_literals` tells whether clients can write `T{Field: x}`, and `keys_may_be_promoted` whether
    their Go, like 1.27, allows that for a promoted field.
    """
    was_key, is_key = (
        not field.is_behind_pointer if keys_may_be_promoted else not field.is_promoted for field in (old, new)
    )
    if has_literals and (was_key > is_key or new.is_promoted > old.is_promoted):
        return breaking("moved into an embedded type, so literals cannot set it")
    if old.is_behind_pointer > new.is_behind_pointer:
        return breaking("no longer behind a pointer, so `m[key].Field = x` fails")
    if old.is_promoted != new.is_promoted or old.is_behind_pointer != new.is_behind_pointer:
        return compatible("moved, but is selected as before")
    return None


def judge_layout(old: Shape, new: Shape, *, sees_all: bool) -> Verdict | None:
    """Judge the tags and the order of the fields that two structs share."""
    before, after = ({key: tag for key, tag, _ in of.label if sees_all or not key[0]} for of in (old, new))
    if any(after.get(key, tag) != tag for key, tag in before.items()):
        return compatible("a field's tag changed")
    if [key for key in before if key in after] != [key for key in after if key in before]:
        return compatible("the fields are in another order")
    return None
