"""The rules for packages, declarations and types. A change is breaking if some client no longer compiles."""

from collections import deque
from collections.abc import Callable
from functools import cached_property

from objsmith.exportdata.constants import Complex, Constant
from objsmith.exportdata.go import model
from objsmith.exportdata.go.codes import BUILTIN
from objsmith.exportdata.go.compatibility import member_rules
from objsmith.exportdata.go.compatibility.constraints import ConstraintRules, TypeParams
from objsmith.exportdata.go.compatibility.matching import Matcher, Partners
from objsmith.exportdata.go.compatibility.member_rules import kind_of
from objsmith.exportdata.go.compatibility.members import Member, Members
from objsmith.exportdata.go.compatibility.report import Change, Report, Subject, Verdict, breaking, compatible
from objsmith.exportdata.go.compatibility.scope import Found, Scope
from objsmith.exportdata.go.compatibility.sealed import lost_implementations
from objsmith.exportdata.go.compatibility.shapes import Key, Shape

_KIND_OF_CLASS = {
    model.Const: "constant",
    model.Var: "variable",
    model.Func: "function",
    model.TypeDecl: "type",
    model.Alias: "type",
}
_HAVE_LITERALS = ("struct", "array", "slice", "map")
_OTHER_TYPE, _OTHER_SIGNATURE = breaking("its type changed"), breaking("its signature changed")


class Comparison:
    """Compares the exported declarations of the root packages, and then each type that those lead to."""

    def __init__(self, old: Scope, new: Scope) -> None:
        self._old, self._new = old, new
        self._old_members, self._new_members = Members(old), Members(new)
        self._matcher = Matcher(self._old_members, self._new_members)
        self._report = Report(old, new)
        self._type_names: list[tuple[Subject, Shape, Shape]] = []  # with what each meant, and now means
        # A hidden type is paired where it is first met. Types that read the same in both versions go first,
        # so that the blame falls on what was edited. Constraints, which may not pair types, go last.
        self._edited_types: deque[Callable[[], None]] = deque()
        self._constraints: deque[Callable[[], None]] = deque()

    def changes(self) -> list[Change]:
        """Run the comparison."""
        self._compare_packages()
        while True:
            if self._matcher.unvisited:
                self._compare_partners(self._matcher.unvisited.popleft())
            elif waiting := self._edited_types or self._constraints:
                waiting.popleft()()
            else:
                break
        self._find_merged_types()
        self._find_lost_conversions()
        for pair, interface in lost_implementations(self._matcher):
            self._report.add(_subject_of(pair), breaking(f"no longer implements {interface.name[1]}"))
        return self._report.changes

    def _compare_packages(self) -> None:
        old, new, add = self._old, self._new, self._report.add
        for path in sorted(old.roots):
            for name in old.visible_names(path):
                if old.files[path].may_be_alias(model.Named(old.files[path].path, name)):
                    old.meaning((path, name))  # learns which hidden types have a public name after all
        for path in sorted({*old.roots, *new.roots}):
            package = Subject((path, ""), *(side.files[path] if path in side.roots else None for side in (old, new)))
            if path not in new.roots:
                add(package, breaking("the package is gone"))
            elif path not in old.roots:
                add(package, compatible("a new package"))
            else:
                if old.files[path].name != new.files[path].name and old.files[path].path == new.files[path].path:
                    add(package, breaking("the package has another name"))
                for name in sorted({*old.visible_names(path), *new.visible_names(path)}):
                    self._compare_declarations((path, name))

    def _compare_declarations(self, key: Key) -> None:
        old, new, add = self._old.find(key), self._new.find(key), self._report.add
        subject = Subject(key, old and key, new and key)
        if not old or not new:
            found = old or new
            assert found is not None
            kind = _KIND_OF_CLASS[type(found.declaration)]
            return add(subject, breaking(f"the {kind} is gone") if old else compatible(f"a new {kind}"))
        was, now = old.declaration, new.declaration
        before, after = _type_of(old, self._old, key), _type_of(new, self._new, key)
        if isinstance(was, model.Const) and isinstance(now, model.Const):
            return self._compare_constants(subject, was, now, before, after)
        old_kind, new_kind = _KIND_OF_CLASS[type(was)], _KIND_OF_CLASS[type(now)]
        is_func_to_var = (old_kind, new_kind) == ("function", "variable")
        if old_kind != new_kind and not is_func_to_var:
            return add(subject, breaking(f"was a {old_kind}, and is a {new_kind}"))
        signatures = (before, after) if old_kind == "function" else (None, None)
        old_params, new_params = (
            TypeParams(side.constraints(getattr(found.declaration, "type_params", ()), found.file), signature)
            for side, found, signature in zip((self._old, self._new), (old, new), signatures, strict=True)
        )
        if self._compare_type_params(subject, old_params, new_params):
            if old_kind == "type":
                self._type_names.append((subject, before, after))
            success = compatible("was a function, and is a variable") if is_func_to_var else None
            self._expect_same(subject, before, after, _OTHER_SIGNATURE if signatures[0] else _OTHER_TYPE, success)
        return None

    def _compare_constants(self, subject: Subject, old: model.Const, new: model.Const, was: Shape, now: Shape) -> None:
        if _parts_of(old.value) != _parts_of(new.value):
            # It can be an array's length, or collide with another case of a switch.
            self._report.add(subject, breaking("its value changed"))
        elif was.label in ("string", "bool") and now.label == f"untyped {was.label}":
            # Not so for numbers: `C / 3.0` is an integer only while C has an integer type.
            self._report.add(subject, compatible("the constant is now untyped"))
        else:
            self._expect_same(subject, was, now, _OTHER_TYPE)

    def _compare_type_params(self, subject: Subject, old: TypeParams, new: TypeParams) -> bool:
        """Tell whether the two lists are as long, and if so see to their constraints."""
        if len(old.constraints) != len(new.constraints):
            self._report.add(subject, breaking("the number of type parameters changed"))
            return False
        if old.constraints:
            rules = ConstraintRules(self._matcher, subject.name)
            self._constraints.append(lambda: self._report.add(subject, rules.judge_type_params(old, new)))
        return True

    def _expect_same(
        self, subject: Subject, old: Shape, new: Shape, otherwise: Verdict, if_so: Verdict | None = None
    ) -> None:
        if old is new and not if_so and self._matcher.match(old, new, subject.name):
            return
        self._edited_types.append(
            lambda: self._report.add(subject, if_so if self._matcher.match(old, new, subject.name) else otherwise)
        )

    def _compare_partners(self, pair: Partners) -> None:
        subject, add = _subject_of(pair), self._report.add
        old, new = self._old.underlying(pair.old), self._new.underlying(pair.new)
        other_type = breaking("its underlying type changed")
        if "named" in (old.kind, new.kind):  # predeclared, or a stub
            return add(subject, None if pair.old is pair.new else breaking("no file defines it, and it was replaced"))
        if old.kind == new.kind == "interface":
            self._compare_type_sets(subject, pair)
        elif old.kind == new.kind == "struct":
            add(subject, member_rules.judge_layout(old, new, sees_all=self._old.sees_all))
        elif old.kind == "struct" and self._may_replace_struct(pair, old, new):
            add(subject, compatible("its underlying type changed, but it was opaque"))
        elif old.kind == new.kind:
            # Even int32 to int64 breaks a client, which can pass the type for `[T ~int32]`.
            self._expect_same(subject, old, new, other_type)
        else:
            return add(subject, other_type)
        if old.kind == "struct":
            self._compare_comparability(subject, pair)
        return self._compare_members(pair, is_interface=old.kind == "interface")

    def _may_replace_struct(self, pair: Partners, old: Shape, new: Shape) -> bool:
        """All that clients can do with a struct of unexported fields is to write `T{}`, and use its methods."""
        if not all(package for (package, _), _, _ in old.label):
            return False
        return new.kind in _HAVE_LITERALS if self._has_literals(pair.old) else new.kind not in ("pointer", "interface")

    def _compare_type_sets(self, subject: Subject, pair: Partners) -> None:
        before, after = self._old_members.type_sets.of(pair.old), self._new_members.type_sets.of(pair.new)
        if before.is_sealed != after.is_sealed:
            sealed = breaking("has an unexported method, so clients cannot implement it")
            self._report.add(subject, sealed if after.is_sealed else compatible("clients can now implement it"))
        if any(of.terms is not None or of.needs_comparable for of in (before, after)):
            # With more types, a client's generic code may use an operator that one of them lacks.
            rules, changed = ConstraintRules(self._matcher, subject.name), breaking("the constraint allows other types")
            self._constraints.append(
                lambda: self._report.add(subject, None if rules.have_same_types(before, after) else changed)
            )

    def _compare_comparability(self, subject: Subject, pair: Partners) -> None:
        before, after = self._old.comparable_if(pair.old), self._new.comparable_if(pair.new)
        if before is None:
            self._report.add(subject, None if after is None else compatible("it is now comparable"))
        elif after is None or not after <= before | self._comparable_params(pair.old):
            self._report.add(subject, breaking("it is no longer comparable"))

    def _comparable_params(self, generic: Shape) -> set[Shape]:
        """Return the type parameters whose constraints let only comparable types in."""
        found = generic.kind == "named" and self._old.find(generic.label)
        constraints = self._old.constraints(getattr(found.declaration, "type_params", ()), found.file) if found else ()
        type_sets = self._old_members.type_sets
        return {
            param
            for param, of in zip(generic.parts, constraints, strict=False)
            if type_sets.is_comparable(type_sets.of(of))
        }

    def _compare_members(self, pair: Partners, *, is_interface: bool) -> None:
        before, after = self._old_members.of(pair.old), self._new_members.of(pair.new)
        is_open = is_interface and not self._old_members.type_sets.of(pair.old).is_sealed
        path, type_name = pair.name
        for key in before | after:
            if key[0] and not self._old.sees_all:
                continue
            old, new, name = before.get(key), after.get(key), key[1]
            subject = Subject((path, f"{type_name}.{name}"), old and (old, name), new and (new, name))
            if old and new:
                self._compare_member(subject, pair, old, new)
            elif old:
                self._report.add(subject, breaking(f"the {kind_of(old)} is {'ambiguous' if key in after else 'gone'}"))
            elif new and is_open:
                self._report.add(subject, breaking("a new method, which clients' implementations lack"))
            elif new:
                self._report.add(subject, compatible(f"a new {kind_of(new)}"))

    def _compare_member(self, subject: Subject, pair: Partners, old: Member, new: Member) -> None:
        if old.is_method != new.is_method:
            self._report.add(subject, breaking(f"was a {kind_of(old)}, and is a {kind_of(new)}"))
        elif old.is_method:
            params = [TypeParams(method.constraints, method.type, are_methods_own=True) for method in (old, new)]
            if self._compare_type_params(subject, *params):
                self._expect_same(subject, old.type, new.type, _OTHER_SIGNATURE, member_rules.judge_method(old, new))
        else:
            verdict = None
            if old.is_promoted or new.is_promoted:
                is_recent = any(file.data.fields.generic_methods for file in self._old.files.values())
                verdict = member_rules.judge_field(
                    old, new, keys_may_be_promoted=is_recent, has_literals=self._has_literals(pair.old)
                )
            self._expect_same(subject, old.type, new.type, _OTHER_TYPE, verdict)

    def _has_literals(self, shape: Shape) -> bool:
        return bool(shape.kind == "named" and self._old.public_name(shape.label)) or (
            (shape.label if shape.kind == "named" else shape) in self._elements_of_named_types
        )

    @cached_property
    def _elements_of_named_types(self) -> set[Key | Shape]:
        """The hidden types whose literals can be written inside another's, as in `List{{Field: 1}}`."""
        seen: set[Shape] = set()
        pending = [old for _, old, _ in self._type_names]
        while pending:
            if (shape := pending.pop()) not in seen:
                seen.add(shape)
                if (underlying := self._old.underlying(shape)).kind in ("pointer", "array", "slice", "map"):
                    pending += underlying.parts
        return {shape.label if shape.kind == "named" else shape for shape in seen}

    def _find_merged_types(self) -> None:
        """Two types that become one break a type switch that has a case for each."""
        old_meanings: dict[Shape, set[Shape]] = {}
        for _, old, new in self._type_names:
            old_meanings.setdefault(new, set()).add(old)
        for subject, old, new in self._type_names:
            is_replaced = old is not new and old.kind == "named" and self._matcher.match(old, new, subject.name)
            if is_replaced and (len(old_meanings[new]) > 1 or self._was_another_type(new, old)):
                self._report.add(subject, breaking("now identical to another type, which a type switch may list too"))

    def _was_another_type(self, new: Shape, old: Shape) -> bool:
        if new.kind != "named":
            return not self._matcher.is_hidden_literal(new, self._new_members)
        if new.label == old.label or not self._old.public_name(new.label):
            return False
        found = self._old.find(new.label)
        return new.label[0] == BUILTIN or bool(found and isinstance(found.declaration, model.TypeDecl))

    def _find_lost_conversions(self) -> None:
        """After `type B A`, clients may convert between the two. Their fields then have the same positions."""
        twins: dict[tuple[Shape, model.Position], list[Partners]] = {}
        for pair in self._matcher.partners.values():
            match pair.old.kind == "named" and self._old.find(pair.old.label):
                case Found(model.TypeDecl(underlying=model.Struct((model.Field(model.Position() as position), *_)))):
                    twins.setdefault((self._old.underlying(pair.old), position), []).append(pair)
        for first, *others in twins.values():
            for pair in others:
                if _without_tags(self._new.underlying(pair.new)) != _without_tags(self._new.underlying(first.new)):
                    self._report.add(_subject_of(pair), breaking(f"no longer converts to {first.name[1]}"))


def _type_of(found: Found, scope: Scope, key: Key) -> Shape:
    if isinstance(found.declaration, model.Const | model.Var):
        return scope.shape(found.declaration.type, found.file)
    if isinstance(found.declaration, model.Func):
        return scope.shape(found.declaration.signature, found.file)
    meaning = scope.meaning(key)
    assert meaning is not None
    return meaning


def _subject_of(pair: Partners) -> Subject:
    """A change to a literal shows the declaration that holds it."""
    path, name = pair.name
    holder = path, name.partition(".")[0]
    return Subject(pair.name, holder, pair.new.label if pair.new.kind == "named" else holder)


def _parts_of(value: Constant) -> tuple[object, object]:
    """Go stores a complex constant that is real either way."""
    return (value.real, value.imag) if isinstance(value, Complex) else (value, 0)


def _without_tags(shape: Shape) -> object:
    return (
        ([(key, is_embedded) for key, _, is_embedded in shape.label], shape.parts) if shape.kind == "struct" else shape
    )
