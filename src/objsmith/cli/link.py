"""`objsmith link`: make a program or shared library, with no toolchain."""

import argparse
import sys
from typing import TYPE_CHECKING

from objsmith import targets
from objsmith.cli.printing import print_diagnostics, print_lines

if TYPE_CHECKING:
    from objsmith.driver.link import Session


def run(arguments: list[str], session: "Session | None" = None) -> int:
    """Run the command; with a `session`, as one of its links."""
    options = vars(_parser().parse_intermixed_args(arguments))
    subjects, shows_map, shows_times = options.pop("why"), options.pop("map"), options.pop("time_passes")

    from objsmith.driver.arguments import gather
    from objsmith.driver.link import link

    if options["output"] is None:
        is_for_windows = gather(options["inputs"], options["target"])[1].platform.format == "coff"
        options["output"] = ("a.dll" if options["kind"] == "shared" else "a.exe") if is_for_windows else "a.out"
    linked = (session.link if session else link)(**options)
    print_diagnostics("objsmith", "warning", linked.warnings)
    for subject in subjects:
        print_lines(linked.why(subject))
    if shows_map:
        print_lines(linked.link_map())
    if shows_times:
        print_lines(linked.pass_times(), sys.stderr)
    return 0


def _parser() -> argparse.ArgumentParser:
    """Each option is stored under the name of `link`'s argument."""
    parser = argparse.ArgumentParser(
        prog="objsmith link",
        description="Link objects, archives and libraries, with the start-up code and C library that they need.",
        allow_abbrev=False,
    )
    either = argparse.BooleanOptionalAction
    parser.set_defaults(kind="program")
    parser.add_argument("inputs", nargs="+", metavar="INPUT")
    parser.add_argument("-o", "--output", metavar="OUT", help="the file to write (default: a.out; a.exe or a.dll)")

    group = parser.add_argument_group("kind of output")
    add, choose = group.add_argument, group.add_mutually_exclusive_group().add_argument
    choose("--shared", "-shared", dest="kind", action="store_const", const="shared", help="a library or an extension")
    choose("-r", "--relocatable", dest="kind", action="store_const", const="relocatable", help="one joined object")
    choose("--static", "-static", action="store_true", help="a program that uses no shared library")
    add("--pie", action=either, help="insist on a PIE or a fixed address (default: a PIE if the code allows)")
    add("--target", metavar="NAME", help=f"{', '.join(targets.ALL_NAMES)} (default: that of the first input)")
    add("--incremental", action="store_true", help="relink through a process that stays alive")

    add = parser.add_argument_group("libraries").add_argument
    add("-l", dest="libraries", action="append", default=[], metavar="NAME", help="link libNAME.so, .a or .so.N")
    add("-L", dest="library_paths", action="append", default=[], metavar="DIR", help="look for libraries here first")
    add("--rpath", "-rpath", action="append", metavar="DIR", help="where they will be when the output runs")
    add("--no-rpath", dest="rpath", action="store_const", const=[], help="do not record where they are now")
    add("--glibc", metavar="RELEASE", help="run on this glibc, such as 2.17, and later ones; it need not be installed")
    add("--sysroot", metavar="DIR", help="the root of the system that the output is for")
    add("--libc", choices=("glibc", "musl"), help="the C library, where both are installed")

    add = parser.add_argument_group("contents").add_argument
    add("-e", "--entry", metavar="NAME", help="where the program starts (default: _start, which calls main)")
    add("--soname", "-soname", metavar="NAME", help="the name that programs record for this library")
    add("--export", dest="exports", action="append", metavar="GLOB", help="export these names, and no others")
    add("--export-dynamic", "-export-dynamic", dest="exports", action="append_const", const="*", help="export all")
    add("--allow-undefined", action="store_true", help="let a library leave names to the program that loads it")
    add("--gc-sections", action="store_true", help="drop the sections that nothing uses")
    add("-s", "--strip", action="store_true", help="leave out the symbol table and debug information")
    add("--executable-stack", action=either, help="answer an object that asks for an executable stack")

    add = parser.add_argument_group("Windows").add_argument
    add("--subsystem", choices=("console", "windows"), help="whether the program opens a console")
    add("--import-library", metavar="FILE", help="also write the DLL's import library")
    add("--stack-size", type=int, metavar="BYTES", help="the room to reserve for the stack")

    add = parser.add_argument_group("reports").add_argument
    add("--why", action="append", default=[], metavar="NAME", help="show what kept a symbol or an archive member")
    add("--map", action="store_true", help="show the address of every section and global symbol")
    add("--time-passes", action="store_true", help="show the time of each pass")
    return parser
