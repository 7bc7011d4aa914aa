"""Byte-level pieces that every format shares: names, alignment and LEB128."""


def encode_name(name: str) -> bytes:
    """Return the bytes of a name; one that `decode_name` made of any bytes comes back as it was."""
    return name.encode("utf-8", "surrogateescape")


def decode_name(name: bytes) -> str:
    """Return a name as a string, even if it is not UTF-8."""
    return name.decode("utf-8", "surrogateescape")


def align_up(value: int, alignment: int) -> int:
    """Round `value` up to a multiple of `alignment`, a power of two."""
    return (value + alignment - 1) & -alignment


def is_power_of_two(value: int) -> bool:
    """Tell whether `value` is 1, 2, 4, 8 and so on."""
    return value > 0 and value & (value - 1) == 0
