"""`ld.objsmith`: the linker behind GNU ld's command line."""

from objsmith.cli.ld.response import expand_response_files
from objsmith.cli.ld.words import recognise


def run(arguments: list[str]) -> int:
    """Link as the command line says, and return the exit code."""
    words, response_files = expand_response_files(arguments)
    uses = recognise(words)
    # Build systems ask through the compiler, so these come amid a whole link's options.
    for use in uses:
        if use.option.name in ("--help", "--version"):
            from objsmith.cli.ld.manual import VERSION, help_text

            print(help_text() if use.option.name == "--help" else VERSION)
            return 0

    from objsmith.cli.ld.job import carry_out
    from objsmith.cli.ld.request import read_request

    carry_out(read_request(uses, response_files))
    return 0
