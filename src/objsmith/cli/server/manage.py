"""`objsmith server status` and `objsmith server stop`, for this user's servers of every version."""

import argparse
import os
import select
import signal
import sys
from collections.abc import Iterator
from contextlib import closing, suppress

from objsmith.cli.printing import print_lines
from objsmith.errors import Diagnostic, FileError

_STOP_SECONDS = 1


def manage(arguments: list[str]) -> int:
    """Run the command."""
    parser = argparse.ArgumentParser(
        prog="objsmith server", description="Show or stop the processes that --incremental keeps alive."
    )
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    actions.add_parser("status", help="list each server, with the outputs that it remembers")
    actions.add_parser("stop", help="end every server; links that are under way finish first")
    action = parser.parse_args(arguments).action
    lines = list(_visit_servers(action == "stop")) if sys.platform == "linux" else []
    print_lines(lines or ["no server is running"])
    return 0


def _visit_servers(should_stop: bool) -> Iterator[str]:
    from objsmith.cli.server import connection

    try:
        folder = connection.open_folder()
    except FileNotFoundError:
        return
    except OSError as error:
        what = f"cannot hold the server's socket: {error.strerror}"
        raise FileError(Diagnostic(connection.folder_path(), what, "remove it, or set XDG_RUNTIME_DIR")) from None
    try:
        for name in sorted(os.listdir(folder)):
            with suppress(ConnectionError, FileNotFoundError), closing(connection.connect(folder, name)) as server:
                process = connection.peer_process(server)
                if should_stop:
                    yield _stop(process)
                    continue
                try:
                    connection.send(server, (connection.STATUS, None))
                    yield from connection.receive(server)[0]
                except TimeoutError:
                    yield f"process {process} does not answer; `objsmith server stop` ends it"
    finally:
        os.close(folder)


def _stop(process: int) -> str:
    if not process:
        return "a server runs in another container: stop it from there"
    with suppress(ProcessLookupError):
        handle = os.pidfd_open(process)
        for number in (signal.SIGTERM, signal.SIGKILL):
            signal.pidfd_send_signal(handle, number)
            if select.select([handle], [], [], _STOP_SECONDS)[0]:
                break
        os.close(handle)
    return f"stopped process {process}"
