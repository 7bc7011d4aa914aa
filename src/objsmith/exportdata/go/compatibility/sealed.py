"""The rule for sealed interfaces: those with an unexported method, which clients cannot implement from scratch.

Such an interface may grow, as long as the package's types keep up. A type serves it if it has the unexported
methods: the type either implements it, or a client can embed the type and write the exported ones.
Open interfaces need no such check, since a change to any of their methods is reported by itself.
"""

from objsmith.exportdata.go.compatibility.comparison import Comparison, subject_of
from objsmith.exportdata.go.compatibility.findings import breaking
from objsmith.exportdata.go.compatibility.matching import Matcher, Partners
from objsmith.exportdata.go.compatibility.members import Member
from objsmith.exportdata.go.compatibility.shapes import Key, Shape, arguments_for, is_private
from objsmith.exportdata.go.compatibility.type_sets import TypeSet


def find_lost_implementations(comparison: Comparison) -> None:
    """Report each type that no longer serves a sealed interface."""
    matcher, add = comparison.matcher, comparison.report.add
    old, new = matcher.old, matcher.new
    types_of_method: dict[Key, list[Partners]] = {}
    interfaces = list(matcher.sealed_constraints)
    for pair in matcher.partners.values():
        for key, member in old.of(pair.old).items():
            if is_private(key) and member and member.is_method:
                types_of_method.setdefault(key, []).append(pair)
        if old.scope.underlying(pair.old).kind == new.scope.underlying(pair.new).kind == "interface":
            interfaces.append(pair)
    for interface in interfaces:
        before, after = old.type_sets.of(interface.old), new.type_sets.of(interface.new)
        seals = [key for key in before.methods if is_private(key)]
        for pair in types_of_method.get(seals[0], ()) if seals else ():
            if _stops_serving(pair, list(before.methods), before, after, matcher):
                add(subject_of(pair), breaking(f"no longer implements {interface.name[1]}"))
            elif _can_be_embedded(pair.old, matcher) and _stops_serving(pair, seals, before, after, matcher):
                add(subject_of(pair), breaking(f"a type that embeds it no longer implements {interface.name[1]}"))


def _can_be_embedded(shape: Shape, matcher: Matcher) -> bool:
    return shape.kind == "named" and matcher.old.scope.public_name(shape.label) is not None


def _stops_serving(pair: Partners, had: list[Key], before: TypeSet, after: TypeSet, matcher: Matcher) -> bool:
    """Tell whether a type, or a pointer to it, had these methods of an interface, and lacks one that it now needs."""
    needs = [key for key in after.methods if is_private(key) or key not in before.methods]
    for as_pointer in (False, True):
        old_arguments = _arguments_to_fit(matcher.old.of(pair.old), as_pointer, before, had)
        if old_arguments is not None:
            new_arguments = _arguments_to_fit(matcher.new.of(pair.new), as_pointer, after, needs)
            if new_arguments is None or not all(
                matcher.match(old_arguments[number], new_arguments[number], pair.name)
                for number in sorted(old_arguments.keys() & new_arguments.keys())
            ):
                return True
    return False


def _arguments_to_fit(
    members: dict[Key, Member | None], as_pointer: bool, interface: TypeSet, keys: list[Key]
) -> dict[int, Shape] | None:
    """Return the type arguments with which a type has these methods of a generic interface, or None if it lacks one."""
    arguments: dict[int, Shape] = {}
    for key in keys:
        member = members.get(key)
        if not member or not member.is_method or member.constraints or member.needs_pointer > as_pointer:
            return None
        more = arguments_for(interface.methods[key].signature, member.type)
        if more is None or any(arguments.setdefault(number, shape) is not shape for number, shape in more.items()):
            return None
    return arguments
