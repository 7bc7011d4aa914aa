"""Compile a source file in each way that the judge covers."""

from pathlib import Path

from support.machines import ARM, X86
from support.tools import need, run

PROGRAMS = Path(__file__).parents[2] / "code" / "programs"
LEVELS = range(4)
_HARDENED = {X86: "-fcf-protection", ARM: "-mbranch-protection=standard"}


def compilers_for(source):
    return ["rustc"] if source.suffix == ".rs" else ["gcc", "clang"]


def has_rust_library(machine):
    target = f"--target={machine.name}-unknown-linux-gnu"
    return Path(run(need("rustc", "rustc"), "--print=target-libdir", target).stdout.strip()).exists()


def compile_to(output, source, compiler, machine, level, options=()):
    """Write an object. C and C++ are also hardened at the odd levels, as distributions do."""
    if compiler == "rustc":
        command = [need("rustc", "rustc"), f"--target={machine.name}-unknown-linux-gnu", f"-Copt-level={level}"]
        command += ["--edition=2021", "--crate-type=lib", "--emit=obj", "-Ccodegen-units=1"]
    else:
        clang = [need("clang-16", "clang-16"), f"--target={machine.name}-linux-gnu"] if compiler == "clang" else None
        command = [*(clang or [machine.tool("gcc")]), f"-O{level}", "-fasynchronous-unwind-tables", "-c", *options]
        command += ["-fstack-clash-protection", "-fstack-protector-strong", _HARDENED[machine]] * (level % 2)
    run(*command, "-o", output, source)
    return output
