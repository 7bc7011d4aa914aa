"""Settle where each undefined symbol of a module's parts comes from, before anything is placed."""

from objsmith.loader.binding import Binder
from objsmith.loader.explain import undefined
from objsmith.loader.part import CannotPlace, NameClash, Part

_MOST_DIAGNOSTICS = 20


def bind_imports(parts: list[Part], binder: Binder, origin_name: bytes) -> None:
    """Have the binder find every name that no part defines, or add a part that does to the list."""
    own = parts[0].definitions
    if len(parts) > 1:
        own = {}
        for part in parts:
            _add_definitions(own, part)
    missing = []
    for part in parts:  # the list may grow meanwhile
        names = []
        for _, name, is_weak, _ in part.imports:
            if name not in own and name != origin_name and binder.bind(name) is None:
                names.append(name)
                missing += [] if is_weak else [(name, part.label)]
        for supplied in binder.supply(names) if names else ():
            if own.keys().isdisjoint(supplied.definitions):
                own = own | supplied.definitions
                supplied.hidden = list(supplied.definitions)
                parts.append(supplied)
    if missing and (label_of_name := {name: label for name, label in reversed(missing) if name not in own}):
        raise CannotPlace(*(undefined(*item) for item in sorted(label_of_name.items())[:_MOST_DIAGNOSTICS]))


def _add_definitions(own: dict[bytes, int], part: Part) -> None:
    expected = len(own) + len(part.definitions)
    own.update(part.definitions)
    if len(own) != expected:
        raise NameClash.because(part.label, "it defines a name that another object defines too")
