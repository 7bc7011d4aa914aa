"""Let go of open files, so that the server never holds a build's pipes."""

import os

from objsmith.cli.server.connection import STREAMS


def detach_streams() -> None:
    """Point standard input, output and error at /dev/null."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for number in STREAMS:
        os.dup2(nowhere, number)
    os.close(nowhere)


def close_above(kept: int) -> None:
    """Close every descriptor with a higher number than `kept`."""
    os.closerange(kept + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
