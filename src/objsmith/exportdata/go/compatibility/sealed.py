"""The rule for sealed interfaces: those with an unexported method, which clients cannot implement from scratch.

Such an interface may grow, as long as the package's types keep up. A type serves it if it has the unexported
methods: the type either implements it, or a client can embed the type and write the exported ones.
Open interfaces need no such check, since a change to any of their methods is reported by itself.
"""

from collections.abc import Iterator

from objsmith.exportdata.go.compatibility.matching import Matcher, Partners
from objsmith.exportdata.go.compatibility.members import Member
from objsmith.exportdata.go.compatibility.shapes import Key, Shape, arguments_for
from objsmith.exportdata.go.compatibility.type_sets import TypeSet


def lost_implementations(matcher: Matcher) -> Iterator[tuple[Partners, Partners]]:
    """Yield each type that no longer serves a sealed interface, with that interface."""
    old, new = matcher.old, matcher.new
    types_of_method: dict[Key, list[Partners]] = {}
    interfaces = list(matcher.sealed_constraints)
    for pair in matcher.partners.values():
        for key, member in old.of(pair.old).items():
            if key[0] and member and member.is_method:
                types_of_method.setdefault(key, []).append(pair)
        if old.scope.underlying(pair.old).kind == new.scope.underlying(pair.new).kind == "interface":
            interfaces.append(pair)
    for interface in interfaces:
        before, after = old.type_sets.of(interface.old), new.type_sets.of(interface.new)
        seal = next((key for key in before.methods if key[0]), None)
        for pair in types_of_method.get(seal, ()) if seal else ():
            if any(_stops_serving(pair, as_pointer, before, after, matcher) for as_pointer in (False, True)):
                yield pair, interface


def _stops_serving(pair: Partners, as_pointer: bool, before: TypeSet, after: TypeSet, matcher: Matcher) -> bool:
    can_be_embedded = pair.old.kind == "named" and matcher.old.scope.public_name(pair.old.label)
    had = [key for key in before.methods if key[0] or not can_be_embedded]
    old_arguments = _arguments_to_fit(matcher.old.of(pair.old), as_pointer, before, had)
    if old_arguments is None:
        return False
    needs = [key for key in after.methods if key[0] or key not in before.methods]
    new_arguments = _arguments_to_fit(matcher.new.of(pair.new), as_pointer, after, needs)
    return new_arguments is None or not all(
        matcher.match(old_arguments[number], new_arguments[number], pair.name)
        for number in sorted(old_arguments.keys() & new_arguments.keys())
    )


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
