"""What the server needs to know of a command line before it links: whether it is wanted, and for which output."""

import os

from objsmith.cli.ld.response import expand_response_files
from objsmith.cli.ld.words import recognise
from objsmith.cli.server.descriptors import NeedsClient, only_plain_files
from objsmith.errors import ObjsmithError

_DEFAULT_OUTPUT = "a.out"


def session_name(command: str, arguments: list[str]) -> str | None:
    """Return the output's path, or None unless the command asks for `--incremental`. The link itself reports errors."""
    output = _output_of_ld(arguments) if command == "ld" else _output_of_link(arguments)
    return output and os.path.abspath(output)


def _output_of_ld(arguments: list[str]) -> str | None:
    try:
        with only_plain_files:
            uses = recognise(expand_response_files(arguments)[0])
    except (ObjsmithError, NeedsClient):
        return None
    switches = [use.option.name for use in uses if use.option.name in ("--incremental", "--no-incremental")]
    outputs = [_DEFAULT_OUTPUT, *(use.argument for use in uses if use.option.name == "--output")]
    return outputs[-1] if switches[-1:] == ["--incremental"] else None


def _output_of_link(arguments: list[str]) -> str | None:
    import argparse

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-o", "--output", nargs="?", default=_DEFAULT_OUTPUT)
    return parser.parse_known_args(arguments)[0].output if "--incremental" in arguments else None
