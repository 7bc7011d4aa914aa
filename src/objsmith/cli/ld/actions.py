"""What a row of the option table is, and the effects that rows share."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeAlias

from objsmith.cli.ld.arguments import BadOption, one_of

if TYPE_CHECKING:
    from objsmith.cli.ld.request import Request

Action: TypeAlias = "Callable[[Request, str], object]"  # takes the option's argument, or ""


class Option:
    """One row: `Option("-e, --entry SYMBOL", "what it does", action, ...)`.

    An argument in brackets is optional, and can only be joined on with "=". An option that GNU ld lacks
    is an extension, and is never abbreviated: it must not change what a GNU command line means.
    """

    __slots__ = ("actions", "argument", "is_extension", "spellings", "summary", "usage")

    def __init__(self, usage: str, summary: str, *actions: Action, is_extension: bool = False) -> None:
        self.usage = usage
        self.summary = summary
        self.actions = actions
        self.is_extension = is_extension
        self.spellings = usage.split(", ")
        last, bracket, optional = self.spellings[-1].partition("[")
        self.spellings[-1], _, required = last.partition(" ")
        self.argument = required or bracket + optional

    @property
    def name(self) -> str:
        """The last spelling, which is the longest."""
        return self.spellings[-1]

    @property
    def needs_argument(self) -> bool:
        """Whether the option takes the next word if nothing is joined on."""
        return self.argument[:1] not in ("", "[")


def put(**fields: object) -> Action:
    """Give fields of the link's options fixed values."""
    return lambda request, _: request.fields.update(fields)


def store(field: str, convert: Callable[[str], object] = str) -> Action:
    """Set a field to the argument."""
    return lambda request, text: request.fields.update({field: convert(text)})


def collect(field: str, separator: str | None = None) -> Action:
    """Add the argument, or each of its parts, to a field that is a tuple."""
    return lambda request, text: request.extend(field, text.split(separator) if separator else [text])


def include(field: str, *items: str) -> Action:
    """Add fixed items to a field that is a tuple."""
    return lambda request, _: request.extend(field, items)


def exclude(field: str, item: str) -> Action:
    """Take an item out of a field that is a tuple."""
    return lambda request, _: request.fields.update(
        {field: [old for old in request.fields.get(field, ()) if old != item]}
    )


def set_flags(field: str, bits: int) -> Action:
    """Set bits in a field."""
    return lambda request, _: request.fields.update({field: request.fields.get(field, 0) | bits})


def from_here(**state: bool) -> Action:
    """Change the state that applies to the inputs that follow."""
    return lambda request, _: request.state.update(state)


def switch(name: str, is_on: bool = True) -> Action:
    """Turn on or off something that is the command's own business and not the link's."""
    return lambda request, _: (request.switches.add if is_on else request.switches.discard)(name)


def remember(name: str) -> Action:
    """Keep the argument for the command itself."""
    return lambda request, text: request.arguments.setdefault(name, []).append(text)


def choose(actions: Mapping[str, Action]) -> Action:
    """Act by the argument, which must be one of the keys."""
    return lambda request, text: actions[one_of(text, *actions)](request, "")


def refuse(way_out: str) -> Action:
    """Stop, because the option asks for what objsmith does not do."""

    def act(_request: "Request", _text: str) -> None:
        raise BadOption("not supported", way_out)

    return act
