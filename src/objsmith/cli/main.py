"""Entry points: pick a command, run it, and turn errors into messages and exit codes."""

import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import TextIO

from objsmith.cli.printing import print_diagnostics
from objsmith.cli.signals import KILLED_BY, STOP_SIGNALS
from objsmith.errors import Diagnostic, ObjsmithError
from objsmith.version import VERSION

# Each command is the module cli/<name>.py, with `run(arguments: list[str]) -> int`.
_SUMMARY_OF_COMMAND = {
    "link": "link objects into a program or shared library, with no toolchain",
    "dump": "show what an object, archive, program or library holds",
    "check": "compare unwind tables with the machine code",
    "embed": "turn data files into an object",
    "export": "read, compare and link export data",
    "server": "show or stop the processes that --incremental keeps alive",
}
_SIGPIPE = 13


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `objsmith COMMAND ...` and return its exit code."""
    import argparse

    words = list(sys.argv[1:] if arguments is None else arguments)
    parser = argparse.ArgumentParser(
        prog="objsmith", description="Link and inspect ELF, COFF and PE files, and Go export data."
    )
    parser.add_argument("--version", action="version", version=f"objsmith {VERSION}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in _SUMMARY_OF_COMMAND.items():
        commands.add_parser(name, help=summary)
    return _run("objsmith", parser.parse_args(words[:1]).command, words[1:])


def ld_main(arguments: Sequence[str] | None = None) -> int:
    """Run `ld.objsmith ...` and return its exit code."""
    return _run("ld.objsmith", "ld", list(sys.argv[1:] if arguments is None else arguments))


def _run(program: str, command: str, arguments: list[str]) -> int:
    return guarded(program, lambda: import_module(f"objsmith.cli.{command}").run(arguments))


def limit_numpy() -> None:
    """Turn off what NumPy would start for nothing. Call this before it is imported."""
    # NumPy would start BLAS threads that we never use, at 50 ms of CPU time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Huge pages that are used once cost more than they save in a virtual machine that gives free memory back.
    os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")


def guarded(program: str, command: Callable[[], int]) -> int:
    """Run a command, and turn its errors and the signals that stop it into messages and an exit code."""
    limit_numpy()
    # A stream that was closed at start-up is None. Reserve its descriptor, or the next file opened would get it.
    sys.stdout = sys.stdout or os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")  # so that writing fails
    sys.stderr = sys.stderr or os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    try:
        with _unwinding_on_signals():
            status = command()
            sys.stdout.flush()
    except ObjsmithError as error:
        print_diagnostics(program, "error", error.diagnostics)
        return 1
    except KeyboardInterrupt as interrupt:
        return KILLED_BY + int(interrupt.args[0] if interrupt.args else signal.SIGINT)
    except BrokenPipeError:
        return KILLED_BY + _SIGPIPE
    except OSError as error:  # the failures of named files arrive as our own errors
        print_diagnostics(program, "error", [Diagnostic("standard output", f"cannot write: {error.strerror}")])
        return 1
    finally:
        _flush_or_close(sys.stdout)
    return status


def _flush_or_close(stream: TextIO) -> None:
    """Drop what a stream cannot take, or Python would try to write it again as it exits."""
    try:
        stream.flush()
    except OSError:
        with suppress(OSError):
            stream.close()


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Treat a build tool's request to stop like Ctrl-C, so that no temporary file stays behind."""

    def interrupt(number: int, _: object) -> None:
        raise KeyboardInterrupt(number)

    with ExitStack() as handlers:
        with suppress(ValueError):  # only the main thread can handle signals
            for number in STOP_SIGNALS:
                if signal.getsignal(number) == signal.SIG_DFL:
                    handlers.callback(signal.signal, number, signal.signal(number, interrupt))
        yield
