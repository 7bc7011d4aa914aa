"""Entry points: pick a command, run it, and turn errors into messages and exit codes."""

import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

from objsmith import __version__
from objsmith.errors import ObjsmithError

# Each command is the module cli/<name>.py, with `run(arguments: list[str]) -> int`.
_SUMMARY_OF_COMMAND = {
    "link": "link objects into a program or shared library, with no toolchain",
    "dump": "show what an object, archive, program or library holds",
    "embed": "turn data files into an object",
    "export": "read, compare and link export data",
}
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `objsmith COMMAND ...` and return its exit code."""
    import argparse

    words = list(sys.argv[1:] if arguments is None else arguments)
    parser = argparse.ArgumentParser(
        prog="objsmith", description="Write, link, load and inspect ELF files for x86-64 and AArch64."
    )
    parser.add_argument("--version", action="version", version=f"objsmith {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in _SUMMARY_OF_COMMAND.items():
        commands.add_parser(name, help=summary)
    return _run("objsmith", parser.parse_args(words[:1]).command, words[1:])


def ld_main(arguments: Sequence[str] | None = None) -> int:
    """Run `ld.objsmith ...` and return its exit code."""
    return _run("ld.objsmith", "ld", list(sys.argv[1:] if arguments is None else arguments))


def _run(program: str, command: str, arguments: list[str]) -> int:
    # NumPy would start BLAS threads that we never use, at 50 ms of CPU time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        run: Callable[[list[str]], int] = import_module(f"objsmith.cli.{command}").run
        status = run(arguments)
        sys.stdout.flush()
    except ObjsmithError as error:
        for diagnostic in error.diagnostics:
            print(f"{program}: error: {diagnostic}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    return status
