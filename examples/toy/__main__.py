"""Compile Toy modules, and run them in this process, link them, or keep their objects."""

import argparse
import ctypes
import sys
from pathlib import Path

import objsmith

from .compiler import compile_module


def parse_arguments() -> argparse.Namespace:
    """Return the command line's options, or exit with a message."""
    parser = argparse.ArgumentParser(prog="toy", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="a source or a .o file, after its imports")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("-c", dest="compile_only", action="store_true", help="write NAME.o for each source")
    action.add_argument("-o", dest="output", type=Path, metavar="PROGRAM", help="link a program")
    parser.add_argument("--target", help="x86_64, aarch64 or windows_x86_64 (default: this machine)")
    parser.add_argument("--sysroot", metavar="DIR", help="the root of the target's C library")
    options = parser.parse_args()
    if options.output and options.output.resolve() in [file.resolve() for file in options.files]:
        parser.error(f"the output {options.output} is also an input")
    return options


def build(options: argparse.Namespace) -> int:
    """Do what the options say, and return the exit status."""
    target = objsmith.target_named(options.target) if options.target else objsmith.host_target()
    objects: list[objsmith.Linkable] = []
    for file in options.files:
        if file.suffix == ".o":
            objects.append(file)
        else:
            obj = compile_module(file, target, objects)
            objects.append(obj)
            if options.compile_only:
                obj.write(f"{file.stem}.o")
    if options.output:
        objsmith.link(objects, options.output, sysroot=options.sysroot)
    elif not options.compile_only:
        with objsmith.load(objects) as module:
            if "main" not in module:
                sys.exit("no module has a function named main")
            return int(module.function("main", ctypes.c_int)())
    return 0


if __name__ == "__main__":
    try:
        sys.exit(build(parse_arguments()))
    except objsmith.ObjsmithError as error:
        sys.exit(str(error))
