"""How long a server stays, and how much memory it may hold."""

import os
from typing import NamedTuple

from objsmith.errors import Diagnostic, UsageError

_IDLE_SECONDS = 600
_MOST_MEGABYTES = 4096
_SHARE_OF_MEMORY = 4  # by default, a quarter of the machine's


class Limits(NamedTuple):
    """A server's limits. It takes them from the environment of the link that starts it."""

    idle_seconds: int
    megabytes: int

    @classmethod
    def from_environment(cls) -> "Limits":
        """Return the defaults, or what the variables say."""
        physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
        return cls(
            _number("OBJSMITH_SERVER_IDLE_SECONDS", _IDLE_SECONDS),
            _number("OBJSMITH_SERVER_MEGABYTES", min(_MOST_MEGABYTES, physical // _SHARE_OF_MEMORY)),
        )


def _number(variable: str, default: int) -> int:
    text = os.environ.get(variable, "").strip() or str(default)
    if not (text.isascii() and text.isdigit() and len(text) < 7 and int(text)):
        what = f"{text!r} is not a whole number from 1 to 999999"
        raise UsageError(Diagnostic(variable, what, f"correct it, or unset it for the default of {default}"))
    return int(text)
