"""The installed commands. Each owns its process, so it can skip work that only a long-lived one needs."""

import gc
import os
import sys
from collections.abc import Callable
from typing import NoReturn


def objsmith() -> NoReturn:
    """Be the `objsmith` command."""
    from objsmith.cli.main import main

    _exit_with(main)


def ld() -> NoReturn:
    """Be the `ld.objsmith` command. A link makes few cycles, and looking for them slows the imports."""
    gc.disable()
    from objsmith.cli.main import ld_main

    _exit_with(ld_main)


def _exit_with(command: Callable[[], int]) -> NoReturn:
    """Taking NumPy and the link's tables apart would take longer than a small link."""
    status = command()
    for stream in (sys.stdout, sys.stderr):
        if stream and not stream.closed:
            stream.flush()
    os._exit(status)
