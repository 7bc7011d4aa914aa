"""Read the arguments of options: choices, numbers and addresses."""


class BadOption(Exception):
    """What is wrong with the option at hand, and the way out. Whoever catches it knows the option."""


def one_of(text: str, *choices: str) -> str:
    """Return `text`, which must be one of `choices`."""
    if text not in choices:
        raise BadOption(f"unknown value '{text}'", f"use {', '.join(filter(None, choices))}")
    return text


def address(text: str) -> int:
    """Read an address, which is hexadecimal with or without 0x."""
    return _integer(text, 16)


def number(text: str, most: int = 2**64 - 1) -> int:
    """Read a number as C writes it."""
    value = _integer(text, 16 if text[:2] in ("0x", "0X") else 8 if text.startswith("0") else 10)
    if value > most:
        raise BadOption(f"{text} is more than the limit of {most}")
    return value


def thread_limit(text: str) -> int:
    """Read a number of threads."""
    if not (count := number(text)):
        raise BadOption("a link needs a thread", "give 1 or more")
    return count


def page_size(text: str) -> int:
    """Read a number that must be a power of two."""
    size = number(text)
    if size.bit_count() != 1:
        raise BadOption(f"{text} is not a power of two", "use a page size such as 4096 or 0x10000")
    return size


def _integer(text: str, base: int) -> int:
    try:
        value = int(text, base)
    except ValueError:
        raise BadOption(f"'{text}' is not a number in base {base}") from None
    if value >> 64:
        raise BadOption(f"{text} is not between 0 and 2**64 - 1")
    return value
