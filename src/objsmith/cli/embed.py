"""`objsmith embed`: turn data files into an object."""

import argparse

from objsmith import targets


def run(arguments: list[str]) -> int:
    """Run the command."""
    parser = argparse.ArgumentParser(
        prog="objsmith embed",
        description="Turn data files into an object. logo.png gives logo_png_start, logo_png_end and logo_png_size.",
    )
    parser.add_argument("files", nargs="+", metavar="FILE")
    parser.add_argument("-o", "--output", required=True, metavar="OUT.o", help="the object to write")
    parser.add_argument("--header", metavar="OUT.h", help="also write C declarations")
    parser.add_argument(
        "--name", action="append", help="the start of a file's symbols; give one for each file, in order"
    )
    parser.add_argument("--align", type=int, default=16, metavar="BYTES", help="each file's alignment (default: 16)")
    parser.add_argument("--target", metavar="NAME", help=f"{', '.join(targets.ALL_NAMES)} (default: this machine)")
    options = parser.parse_intermixed_args(arguments)
    files = options.files
    if options.name:
        if not len(files) == len(options.name) == len(set(options.name)):
            parser.error(f"give one --name for each file, and no name twice: there are {len(files)} files")
        files = dict(zip(options.name, files, strict=True))

    from objsmith.writer.embed import embed

    embed(files, options.output, target=options.target, align=options.align, header=options.header)
    return 0
