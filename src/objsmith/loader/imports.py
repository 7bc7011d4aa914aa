"""Settle where each undefined symbol of a module's parts comes from, before anything is placed."""

from objsmith.binary import decode_name
from objsmith.errors import Diagnostic
from objsmith.loader.binding import Binder
from objsmith.loader.part import CannotPlace, NameClash, Part

UNDEFINED_HINT = "define it, or pass it in symbols=, modules= or libraries="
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
    if missing and (undefined := {name: label for name, label in reversed(missing) if name not in own}):
        raise CannotPlace(*(_undefined(*item) for item in sorted(undefined.items())[:_MOST_DIAGNOSTICS]))


def _add_definitions(own: dict[bytes, int], part: Part) -> None:
    expected = len(own) + len(part.definitions)
    own.update(part.definitions)
    if len(own) != expected:
        raise NameClash.because(part.label, "it defines a name that another object defines too")


def _undefined(name: bytes, label: str) -> Diagnostic:
    what, notes = f"undefined symbol: {decode_name(name)}", (f"referenced by {label}",)
    return Diagnostic("", what, UNDEFINED_HINT, notes, "undefined-symbol", {"symbol": name})
