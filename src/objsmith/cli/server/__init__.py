"""`--incremental`: relink in a process that remembers the last link. `objsmith server` manages those processes.

The client (`client.py`) connects to a supervisor (`supervisor.py`), and starts one if need be (`launch.py`).
The supervisor hands the connection to the worker (`worker.py`) that holds the output's session.
"""


def run(arguments: list[str]) -> int:
    """Run `objsmith server`. Its code is imported only now, because the client passes through this module."""
    from objsmith.cli.server.manage import manage

    return manage(arguments)
