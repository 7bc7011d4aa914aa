"""Judge derived and checked unwind rows on compiled code: in tests/, run `python -m support.step_judge [FILE...]`.

A file is an object or an archive, or a source in C, C++ or Rust, which each compiler builds for both machines at -O0 to
-O3. The default is the sources in tests/code/programs. The exit code is 1 if a derived record is wrong, a right table
is refused, or a differing instruction is neither reached nor shown to be dead.
"""

import argparse
import itertools
import sys
import tempfile
from collections import Counter
from pathlib import Path

from support.machines import ARM, X86
from support.step_judge.compiling import LEVELS, PROGRAMS, compile_to, compilers_for, has_rust_library
from support.step_judge.image import members
from support.step_judge.judging import FAILURES, Compiled, Verdict, judge_derived, judge_given


def objects_for(path, folder, options):
    if path.suffix not in (".c", ".cc", ".cpp", ".rs"):
        yield path
        return
    for compiler, machine, level in itertools.product(compilers_for(path), (X86, ARM), LEVELS):
        output = folder / f"{path.name}-{compiler}-{machine.name}-O{level}.o"
        if compiler != "rustc" or has_rust_library(machine):
            yield compile_to(output, path, compiler, machine, level, options)
        else:
            print(f"{output.name}: left out, as rustc has no library for {machine.name}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path, default=sorted(PROGRAMS.iterdir()), metavar="FILE")
    parser.add_argument("--sampled", type=float, default=0.1, help="the share of functions to step through in full")
    parser.add_argument("--damaged", type=float, default=0.1, help="the share of functions whose rows get damaged")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cflags", default="", help="more options for gcc and clang")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the objects")
    arguments, total = parser.parse_args(), Counter()
    with tempfile.TemporaryDirectory() as scratch:
        folder, options = arguments.keep or Path(scratch), arguments.cflags.split()
        for path in (one for file in arguments.files for one in objects_for(file, folder, options)):
            verdict = Verdict()
            for number, member in enumerate(members(path.read_bytes())):
                if (compiled := Compiled(member)).called:
                    judge_derived(compiled, verdict, arguments.sampled, f"{arguments.seed} {path.name} {number}")
                    judge_given(compiled, verdict, arguments.damaged, f"{path.name} {number} {arguments.seed}")
            print(f"{path.name}:", ", ".join(f"{count} {what}" for what, count in verdict.counts.items() if count))
            print("".join(f"    {heading}: {text}\n" for heading, text in verdict.lines), end="", flush=True)
            total += verdict.counts
    print("".join(f"{count:>12,} {what}\n" for what, count in sorted(total.items())), end="")
    return any(total[heading] for heading in FAILURES)


sys.exit(main())
