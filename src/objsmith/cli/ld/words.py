"""Recognise options in every spelling that GNU ld takes, and apply them in turn."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from objsmith.cli.ld.actions import Option
from objsmith.cli.ld.arguments import BadOption
from objsmith.cli.ld.table import INPUT_FILE, OPTIONS_OF_TOPIC
from objsmith.errors import Diagnostic, UsageError

if TYPE_CHECKING:
    from objsmith.cli.ld.request import Request

_OPTION_OF_SPELLING = {
    spelling: option for options in OPTIONS_OF_TOPIC.values() for option in options for spelling in option.spellings
}
_KEYWORDS = {name: option for name, option in _OPTION_OF_SPELLING.items() if not name.startswith("-")}
_NAMED = {name.lstrip("-"): option for name, option in _OPTION_OF_SPELLING.items() if name.startswith("-")}
_SHORT = {name: option for name, option in _NAMED.items() if len(name) == 1}
_LONG = {name: option for name, option in _NAMED.items() if len(name) > 1}
# After one dash, these are always a letter and its argument: -omagic writes the file "magic".
_NEVER_LONG = ("l", "o", "L")
_LONG_ALL_THE_SAME = ("orphan-handling", "out-implib")


class Use(NamedTuple):
    """An option as it stands on the command line."""

    option: Option
    argument: str
    spelling: str  # for messages


def recognise(words: Iterable[str]) -> list[Use]:
    """Return the options and input files that `words` hold, in order."""
    uses: list[Use] = []
    remaining = iter(words)
    for word in remaining:
        if word == "--":
            uses += [Use(INPUT_FILE, name, name) for name in remaining]
        elif word.startswith("-") and word != "-":
            uses += [_keyword(use) if use.option.name == "-z" else use for use in _options(word, remaining)]
        else:
            uses.append(Use(INPUT_FILE, word, word))
    return uses


def read_request(uses: Iterable[Use], response_files: Iterable[str] = ()) -> "Request":
    """Apply each option in turn."""
    from objsmith.cli.ld.request import Request  # it loads the linker's options, which --help does not need

    request = Request()
    request.files_read += response_files
    for option, argument, request.where in uses:
        try:
            if "\0" in argument:
                raise BadOption("the argument holds a NUL")
            for action in option.actions:
                action(request, argument)
        except BadOption as fault:
            raise UsageError(Diagnostic(request.where, *fault.args)) from None
    return request


def _options(word: str, remaining: Iterator[str]) -> list[Use]:
    has_two_dashes = word.startswith("--")
    body = word[1 + has_two_dashes :]
    name, equals, joined = body.partition("=")
    is_short = name in _SHORT or (name.startswith(_NEVER_LONG) and name not in _LONG_ALL_THE_SAME)
    if name and (has_two_dashes or not is_short) and (option := _long_option(name, word)):
        return [_with_argument(option, word, joined if equals else None, remaining)]
    if has_two_dashes:
        raise _unknown(word, name, _LONG, "--")
    uses: list[Use] = []
    for position, letter in enumerate(body):
        option, rest = _SHORT.get(letter), body[position + 1 :]
        # Among letters that run together, only the first takes an argument: -static-pie is no -s -t -a.
        if option is None or (option.needs_argument and position and rest):
            raise _unknown(word, name, _LONG, "--")
        if option.needs_argument:
            # In -L=/lib, the sign stands for the sysroot.
            argument = rest if letter == "L" else rest.removeprefix("=")
            return [*uses, _with_argument(option, word, argument if rest else None, remaining)]
        uses.append(Use(option, "", f"-{letter}"))
    return uses


def _long_option(name: str, word: str) -> Option | None:
    if name in _LONG:
        return _LONG[name]
    names = [full for full, option in _LONG.items() if full.startswith(name) and not option.is_extension]
    if len({_LONG[full] for full in names}) > 1:
        choices = ", ".join(f"--{full}" for full in sorted(names))
        raise UsageError(Diagnostic("", f"option '{word}' is ambiguous", f"write out one of {choices}"))
    return _LONG[names[0]] if names else None


def _with_argument(option: Option, word: str, joined: str | None, remaining: Iterator[str]) -> Use:
    if joined is not None and not option.argument:
        raise UsageError(Diagnostic(word, "the option takes no argument"))
    if joined is not None or not option.needs_argument:
        return Use(option, joined or "", word)
    argument = next(remaining, None)
    if argument is None:
        raise UsageError(Diagnostic(word, f"the option needs an argument: {option.argument}"))
    return Use(option, argument, f"{word} {argument}")


def _keyword(use: Use) -> Use:
    name, equals, joined = use.argument.partition("=")
    spelling = f"-z {use.argument}"
    if name not in _KEYWORDS:
        raise _unknown(spelling, name, _KEYWORDS, "-z ")
    return _with_argument(_KEYWORDS[name], spelling, joined if equals else None, iter(()))


def _unknown(word: str, name: str, known: Iterable[str], prefix: str) -> UsageError:
    from difflib import get_close_matches

    near = get_close_matches(name, known, n=1, cutoff=0.75)
    hint = f"did you mean {prefix}{near[0]}?" if near else "--help lists the options"
    return UsageError(Diagnostic("", f"unknown option '{word}'", hint))
