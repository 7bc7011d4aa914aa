"""Settle where each undefined symbol of a module's parts comes from, before anything is placed."""

from objsmith.columns.arrays import where
from objsmith.errors import MAX_FAULTS
from objsmith.loader.binding import Binder
from objsmith.loader.explain import undefined
from objsmith.loader.part import CODE, CannotPlace, NameClash, Part
from objsmith.loader.tripwires import KEEP_POINTERS, are_calls


def bind_imports(parts: list[Part], binder: Binder, origin_name: bytes) -> None:
    """Have the binder find every name that no part defines, or add a part that does to the list."""
    binder.parts, own = parts, parts[0].definitions
    if len(parts) > 1:
        own = {}
        for part in parts:
            _add_definitions(own, part)
    missing = []
    for part in parts:  # the list may grow meanwhile
        names = []
        for _, name, is_weak, _ in part.imports:
            if name in own or name == origin_name:
                continue
            if binder.bind(name, name in KEEP_POINTERS and _is_only_called(name, parts)) is None:
                names.append(name)
                missing += [] if is_weak else [(name, part.label)]
        for supplied in binder.supply(names) if names else ():
            if own.keys().isdisjoint(supplied.definitions):
                own = own | supplied.definitions
                supplied.hidden = list(supplied.definitions)
                parts.append(supplied)
    if missing and (label_of_name := {name: label for name, label in reversed(missing) if name not in own}):
        raise CannotPlace(*(undefined(*item) for item in sorted(label_of_name.items())[:MAX_FAULTS]))


def _is_only_called(name: bytes, parts: list[Part]) -> bool:
    for part in parts:
        for symbol in (symbol for symbol, imported, _, _ in part.imports if imported == name):
            if part.relocations:
                rows = where(part.relocations[3] == symbol)
                code = {number: contents for number, region, _, _, contents in part.sections if region == CODE}
                if not are_calls(zip(*(column[rows].tolist() for column in part.relocations[:3]), strict=True), code):
                    return False
    return True


def _add_definitions(own: dict[bytes, int], part: Part) -> None:
    expected = len(own) + len(part.definitions)
    own.update(part.definitions)
    if len(own) != expected:
        raise NameClash.because(part.label, "it defines a name that another object defines too")
