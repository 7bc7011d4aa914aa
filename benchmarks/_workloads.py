"""Real link jobs, made from Debian 12's packages."""

import shlex
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.harness import tool

# EDIT 1 changes the body of main, its size and its calls; EDIT 2 adds a symbol and pulls in an archive member.
_EDITS = """
#include <stdio.h>
#include <stdlib.h>
#ifdef __cplusplus
extern "C"
#endif
int spare(int);
#if EDIT == 2
int added(int x) { return spare(x); }
#define BODY if (!getenv("PATH")) added(1);
#elif EDIT == 1
#define BODY for (volatile int i = 0; i < 3; i = i + 1) if (getenv("PATH") == getenv("PATH") + i + 1) return i;
#else
#define BODY if (!getenv("PATH")) return 1;
#endif
"""
_HELLO = 'int main(void) { BODY puts("hello"); }'
_THROW = """
#include <iostream>
#include <stdexcept>
int main() {
    BODY
    try { throw std::runtime_error("hello"); } catch (const std::exception &error) { std::cout << error.what(); }
}
"""
_PYTHON = (
    "int Py_BytesMain(int, char **); int main(int count, char **words) { BODY return Py_BytesMain(count, words); }"
)
_LLVM = """
#include "llvm/LinkAllIR.h"
#include "llvm/LinkAllPasses.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
int main() {
    BODY
    llvm::InitializeAllTargets();
    llvm::InitializeAllTargetMCs();
    llvm::InitializeAllAsmPrinters();
    llvm::InitializeAllAsmParsers();
    llvm::InitializeAllDisassemblers();
    llvm::ModulePassManager passes;
    llvm::consumeError(llvm::PassBuilder().parsePassPipeline(passes, "default<O2>"));
    llvm::TargetRegistry::printRegisteredTargetsForVersion(llvm::outs());
}
"""


@dataclass(frozen=True)
class Workload:
    """One program: how its edited object is compiled, how it is linked, and how to see that it works."""

    name: str
    label: str
    driver: str
    source: str
    flags: tuple[str, ...] = ("-O2",)
    archives: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    api: dict[str, object] = field(default_factory=dict)  # the same link, as arguments of objsmith.link
    arguments: tuple[str, ...] = ()
    prints: str = "hello"
    emulator: tuple[str, ...] = ()

    def object(self, work: Path, edit: int = 0) -> Path:
        """Compile one state of the program's own object."""
        path = work / f"{self.name}{edit}.o"
        if not path.exists():
            language = "c++" if self.driver.endswith("++") else "c"
            output(
                self.driver,
                *self.flags,
                f"-DEDIT={edit}",
                "-c",
                "-x",
                language,
                "-",
                "-o",
                path,
                given=_EDITS + self.source,
            )
        return path

    def response_file(self, work: Path, main: Path, *more: Path) -> str:
        """Return the argument that gives a linker the compiler's whole command line, less the output."""
        return response_file(work / f"{main.stem}.rsp", self.driver, main, *more, *self.archives, *self.link_flags)

    def check(self, program: Path) -> None:
        """Run a linked program."""
        assert self.prints in output(*self.emulator, program, *self.arguments)


def output(*command: str | Path, given: str | None = None, cwd: Path | None = None) -> str:
    """Run a tool and return what it prints."""
    words = [tool(command[0]) if isinstance(command[0], str) else command[0], *command[1:]]
    return subprocess.run(words, input=given, cwd=cwd, text=True, check=True, capture_output=True).stdout


def response_file(path: Path, driver: str, *arguments: str | Path) -> str:
    """Record what a compiler would tell its linker."""
    command = [tool(driver), "-###", "-fno-use-linker-plugin", *arguments]
    printed = subprocess.run(command, text=True, check=True, capture_output=True).stderr
    words = shlex.split(next(line for line in printed.splitlines() if "collect2" in line))[1:]
    path.write_text(shlex.join(words))
    return f"@{path}"


def hello() -> Workload:
    """(a)"""
    return Workload("a", "(a) C hello, PIE", "gcc", _HELLO)


def static_cxx() -> Workload:
    """(b)"""
    api = {"static": True, "libraries": ["stdc++", "m"]}
    return Workload("b", "(b) static C++, 2 MB", "g++", _THROW, link_flags=("-static",), api=api)


def static_cxx_aarch64() -> Workload:
    """(b) for the other machine."""
    driver, emulator = "aarch64-linux-gnu-g++", ("qemu-aarch64",)
    return Workload("arm", "static C++ for AArch64, 2 MB", driver, _THROW, link_flags=("-static",), emulator=emulator)


def cpython(work: Path) -> Workload:
    """(c)"""
    if not (work / "python").exists():
        output("apt-get", "download", "libpython3.11-dbg", cwd=work)
        output("dpkg", "-x", next(work.glob("libpython3.11-dbg*.deb")), work / "python")
    archive = next((work / "python").glob("usr/lib/python3.11/config-*/libpython3.11d.a"))
    return Workload(
        "c",
        "(c) CPython with DWARF, 24 MB",
        "gcc",
        _PYTHON,
        flags=("-Og", "-g"),
        archives=(str(archive),),
        link_flags=("-no-pie", "-Wl,-E", "-lexpat", "-lz", "-lm"),
        api={"pie": False, "exports": ["*"], "libraries": ["expat", "z", "m"]},
        arguments=("-c", "print('hel' + 'lo')"),
    )


def llvm() -> Workload:
    """(d)"""
    archives = output("llvm-config-16", "--link-static", "--libfiles", "all").split()
    system = output("llvm-config-16", "--link-static", "--system-libs").split()
    return Workload(
        "d",
        "(d) LLVM 16, --gc-sections, 114 MB",
        "g++",
        _LLVM,
        flags=tuple(output("llvm-config-16", "--cxxflags").split()),
        archives=tuple(archive for archive in archives if "Polly" not in archive),
        link_flags=("-Wl,--gc-sections", *system),
        api={"gc_sections": True, "libraries": ["stdc++", *(name.removeprefix("-l") for name in system)]},
        prints="Registered Targets",
    )
