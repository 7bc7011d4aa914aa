"""The rules for packages, and for the constants, variables, functions and type names that they declare."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

from objsmith.exportdata.go import gotypes
from objsmith.exportdata.go.compatibility.comparison import OTHER_SIGNATURE, OTHER_TYPE, Comparison
from objsmith.exportdata.go.compatibility.constraints import ConstraintRules, TypeParams
from objsmith.exportdata.go.compatibility.findings import Subject, Verdict, breaking, compatible
from objsmith.exportdata.go.compatibility.matching import is_hidden_literal
from objsmith.exportdata.go.compatibility.scope import Scope
from objsmith.exportdata.go.compatibility.shapes import Key, Shape
from objsmith.exportdata.go.paths import owner_of
from objsmith.exportdata.go.payload_codes import BUILTIN
from objsmith.exportdata.scalars import Complex

_KIND_OF_CLASS = {
    gotypes.Const: "constant",
    gotypes.Var: "variable",
    gotypes.Func: "function",
    gotypes.TypeDecl: "type",
    gotypes.Alias: "type",
}


class _Declared(NamedTuple):
    """A declaration, without what Go's identity ignores."""

    kind: str
    type: Shape
    constraints: tuple[Shape, ...] = ()
    value: object = None


def compare_packages(comparison: Comparison) -> None:
    """Compare the packages that clients import, and each name that they offer."""
    old, new, add = comparison.old, comparison.new, comparison.report.add
    old.note_aliases()
    replaced_types: list[tuple[Subject, Shape, Shape]] = []
    old_types_of_new: dict[Shape, set[Shape]] = defaultdict(set)
    for path in sorted({*old.roots, *new.roots}):
        package = Subject((path, ""), *(side.files[path] if path in side.roots else None for side in (old, new)))
        if path not in old.roots or path not in new.roots:
            add(package, breaking("the package is gone") if path in old.roots else compatible("a new package"))
            continue
        if old.files[path].name != new.files[path].name and old.files[path].path == new.files[path].path:
            add(package, breaking("the package has another name"))
        for name in sorted({*old.visible_names(path), *new.visible_names(path)}):
            key = path, name
            was, now = _declared(old, key), _declared(new, key)
            subject = Subject(key, was and key, now and key)
            _compare(comparison, subject, was, now)
            if was and now and was.kind == now.kind == "type":
                old_types_of_new[now.type].add(was.type)
                if was.type is not now.type:
                    replaced_types.append((subject, was.type, now.type))
    for subject, before, after in replaced_types:
        is_shared = len(old_types_of_new[after]) > 1
        comparison.check_last(subject, partial(_judge_merger, comparison, subject, before, after, is_shared))


def _declared(scope: Scope, key: Key) -> _Declared | None:
    found = scope.find(key)
    if found is None:
        return None
    declaration, file = found
    kind = _KIND_OF_CLASS[type(declaration)]
    if isinstance(declaration, gotypes.Const):
        # Go stores a complex constant with no imaginary part in either form.
        value = declaration.value
        parts = tuple(value) if isinstance(value, Complex) else (value, 0)
        return _Declared(kind, scope.shape(declaration.type, file), (), parts)
    if isinstance(declaration, gotypes.Var):
        return _Declared(kind, scope.shape(declaration.type, file))
    shape = scope.shape(declaration.signature, file) if isinstance(declaration, gotypes.Func) else scope.meaning(key)
    assert shape is not None
    return _Declared(kind, shape, scope.constraints(declaration.type_params, file))


def _compare(comparison: Comparison, subject: Subject, old: _Declared | None, new: _Declared | None) -> None:
    add = comparison.report.add
    if old is None or new is None:
        add(subject, breaking(f"the {old.kind} is gone") if old else new and compatible(f"a new {new.kind}"))
    elif old.kind != new.kind and (old.kind, new.kind) != ("function", "variable"):
        add(subject, breaking(f"was a {old.kind}, and is a {new.kind}"))
    elif old.value != new.value:
        # It can be an array's length, or collide with another case of a switch.
        add(subject, breaking("its value changed"))
    elif old.type.label in ("string", "bool") and new.type.label == f"untyped {old.type.label}":
        # Not so for numbers: `C / 3.0` is an integer only while C has an integer type.
        add(subject, compatible("the constant is now untyped"))
    elif old.kind == "variable" and old.type.kind == "struct" and old.type is not new.type:
        comparison.check_last(subject, partial(_judge_struct_variable, comparison, subject, old.type, new.type))
    elif old.kind == "function":
        _compare_function(comparison, subject, old, new)
    elif comparison.compare_type_params(subject, TypeParams(old.constraints), TypeParams(new.constraints)):
        comparison.expect_same(subject, old.type, new.type, OTHER_TYPE)


def _compare_function(comparison: Comparison, subject: Subject, old: _Declared, new: _Declared) -> None:
    before, after = TypeParams(old.constraints, old.type), TypeParams(new.constraints, new.type)
    verdict = compatible("was a function, and is a variable") if new.kind == "variable" else None
    if len(new.constraints) > len(old.constraints):
        after = ConstraintRules(comparison.matcher, subject.name).without_inferred_additions(before, after)
        verdict = compatible("a new type parameter, which Go infers")
    if comparison.compare_type_params(subject, before, after):
        comparison.expect_same(subject, old.type, after.signature or new.type, OTHER_SIGNATURE, verdict)


def _judge_struct_variable(comparison: Comparison, subject: Subject, old: Shape, new: Shape) -> Verdict | None:
    """The struct in `var Settings struct{...}` may grow as a named one does, unless it is used elsewhere too."""
    if not comparison.matcher.has_met(old):
        comparison.old.unspelled_structs.add(old)
    return None if comparison.matcher.match(old, new, subject.name) else OTHER_TYPE


def _judge_merger(comparison: Comparison, subject: Subject, old: Shape, new: Shape, is_shared: bool) -> Verdict | None:
    """A name now means another type. If clients could name both, a type switch may have a case for each."""
    if old.kind not in ("named", "struct") or not comparison.matcher.match(old, new, subject.name):
        return None
    if is_shared or _could_be_named(comparison, new, old, subject.name):
        return breaking("now identical to another type, which a switch may list too")
    return None


def _could_be_named(comparison: Comparison, new: Shape, old: Shape, alias: Key) -> bool:
    """Tell whether the type that `alias` now means was there for clients to name in the old version."""
    if new.kind != "named":
        return not is_hidden_literal(new, comparison.matcher.new)
    path, _ = key = new.label
    if key == old.label or not comparison.old.public_name(key):
        return False
    if found := comparison.old.find(key):
        return isinstance(found.declaration, gotypes.TypeDecl)
    # The old files do not mention it. A type of someone else's, such as the standard library's, is hardly new.
    return path not in comparison.new.files and (path == BUILTIN or owner_of(path) != owner_of(alias[0]))
