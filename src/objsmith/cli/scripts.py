"""The installed commands. Each owns its process, so it can skip work that only a long-lived one needs."""

import gc
import os
import sys

TYPE_CHECKING = False  # importing `typing` takes longer than a small relink
if TYPE_CHECKING:
    from typing import NoReturn

_SEARCHED_BYTES = 1 << 20


def objsmith() -> "NoReturn":
    """Be the `objsmith` command."""
    if sys.argv[1:2] == ["link"]:
        _try_server("link", sys.argv[2:])
    from objsmith.cli.main import main

    _exit_with(main())


def ld() -> "NoReturn":
    """Be the `ld.objsmith` command. A link makes few cycles, and looking for them slows the imports."""
    gc.disable()
    _try_server("ld", sys.argv[1:])
    from objsmith.cli.main import ld_main

    _exit_with(ld_main())


def _try_server(command: str, arguments: list[str]) -> None:
    """Exit with the server's status if `--incremental` is given and the server does the link."""
    if sys.platform == "linux" and any(map(_may_ask_for_server, arguments)):
        from objsmith.cli.server.client import link_on_server

        if (status := link_on_server(command, arguments)) is not None:
            _exit_with(status)


def _may_ask_for_server(word: str) -> bool:
    """Only look for the option's name, or for a further response file. The server reads the command line properly."""
    if not (word.startswith("@") and os.path.isfile(word[1:])):  # a pipe could not be read again
        return "-incremental" in word
    try:
        with open(word[1:], "rb", buffering=0) as file:
            text = file.read(_SEARCHED_BYTES)
    except OSError:
        return False
    return b"-incremental" in text or b"@" in text or len(text) == _SEARCHED_BYTES


def _exit_with(status: int) -> "NoReturn":
    """Taking NumPy and the link's tables apart would take longer than a small link."""
    for stream in (sys.stdout, sys.stderr):
        if stream and not stream.closed:
            stream.flush()
    os._exit(status)
