"""Immutable records that cost nothing to declare.

A frozen dataclass generates code when its class is made, about half a millisecond each.
A link declares dozens, which would outweigh linking a small program.
"""

from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform


@dataclass_transform(frozen_default=True, eq_default=False)
class Frozen:
    """Declare fields as in a dataclass. Instances compare and hash by identity."""

    field_names: ClassVar[tuple[str, ...]] = ()
    _allowed: ClassVar[frozenset[str]] = frozenset()
    _required: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls) -> None:
        cls.field_names = (*cls.field_names, *cls.__annotations__)
        cls._allowed = frozenset(cls.field_names)
        cls._required = frozenset(name for name in cls.field_names if not hasattr(cls, name))

    def __init__(self, *values: Any, **named: Any) -> None:
        fields = self.__dict__
        fields.update(zip(self.field_names, values))  # noqa: B905
        if len(values) == len(self.field_names) and not named:
            return
        fields.update(named)
        if len(fields) != len(values) + len(named):
            twice = [name for name in self.field_names[: len(values)] if name in named]
            raise TypeError(
                f"{type(self).__name__}: " + (f"fields given twice {twice}" if twice else "too many values")
            )
        if not self._required <= fields.keys() <= self._allowed:
            wrong = sorted((self._required - fields.keys()) | (fields.keys() - self._allowed))
            raise TypeError(f"{type(self).__name__}: missing or unknown fields {wrong}")

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is frozen; use replace(record, {name}=...)")

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in self.field_names)
        return f"{type(self).__name__}({fields})"

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed. Prefer the function `replace`, whose arguments mypy checks."""
        if not changes.keys() <= self._allowed:
            raise TypeError(f"{type(self).__name__}: unknown fields {sorted(changes.keys() - self._allowed)}")
        own, copy = self.__dict__, object.__new__(type(self))
        # Anything else in the dictionary is a cached property, which was worked out from the old fields.
        kept = own if own.keys() <= self._allowed else {name: getattr(self, name) for name in self.field_names}
        copy.__dict__.update(kept, **changes)
        return copy


def fields_of(record: Frozen) -> list[Any]:
    """Return the values of all fields, in the order of their declaration."""
    return [getattr(record, name) for name in record.field_names]


if TYPE_CHECKING:  # mypy checks the names and types of the changes only for a function of this name
    from dataclasses import replace as replace
else:
    replace = Frozen.replace


class Table(Frozen):
    """A record of columns or options. A session skips a pass while the fields that it read stay equal."""


if TYPE_CHECKING:
    from functools import cached_property as cached_property  # noqa: TID251
else:

    class cached_property:
        """As in `functools`, but without Python 3.11's lock, on which a forked child can wait for ever."""

        def __init__(self, compute: Any) -> None:
            self._compute, self.__doc__ = compute, compute.__doc__

        def __get__(self, instance: object, owner: type | None = None) -> Any:
            if instance is None:
                return self
            value = instance.__dict__[self._compute.__name__] = self._compute(instance)
            return value
