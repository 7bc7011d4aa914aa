"""`ld.objsmith`: the linker behind GNU ld's command line."""

from typing import TYPE_CHECKING

from objsmith.cli.ld.response import expand_response_files
from objsmith.cli.ld.words import read_request, recognise

if TYPE_CHECKING:
    from objsmith.linking.memo import Runner


def run(arguments: list[str], runner: "Runner | None" = None) -> int:
    """Link as the command line says, and return the exit code. A `runner` may remember earlier links."""
    words, response_files = expand_response_files(arguments)
    uses = recognise(words)
    # Build systems ask through the compiler, so these come amid a whole link's options.
    for use in uses:
        if use.option.name in ("--help", "--version"):
            from objsmith.cli.ld.manual import VERSION, help_text

            print(help_text() if use.option.name == "--help" else VERSION)
            return 0

    from objsmith.cli.ld.job import carry_out

    carry_out(read_request(uses, response_files), runner)
    return 0
