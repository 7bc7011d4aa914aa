"""Compile, link in process, run, and read the result with GNU readelf.

OBJSMITH_TEST_LINKER=bfd or lld runs the linker's tests on that linker, to check what they expect.
"""

import contextlib
import io
import os
import re
import shlex
from collections import namedtuple
from functools import cache, cached_property
from pathlib import Path

from objsmith.cli.main import ld_main
from support.machines import X86
from support.tools import SCRIPTS, need, run

LINKER = SCRIPTS / "ld.objsmith"
# For each kind of program: what to compile with, and what to link with.
PROGRAMS = {
    "static": ("-fno-pie", "-static"),
    "static-pie": ("-fPIE", "-static-pie"),
    "no-pie": ("-fno-pie", "-no-pie"),
    "pie": ("-fPIE", "-pie"),
}
MAIN = "int main(void) { return 0; }"
HELLO = 'int main(void) { puts("hello"); }'

_HEADERS = "".join(f"#include <{name}.h>\n" for name in ("assert", "stdint", "stdio", "stdlib", "string"))
_EXIT = {"x86_64": "mov %eax, %edi; mov $60, %eax; syscall", "aarch64": "mov x8, 93; svc 0"}
_PEER = os.environ.get("OBJSMITH_TEST_LINKER")
_objects = {}

Section = namedtuple("Section", "index name type address offset size entry_size flags link info align")
Segment = namedtuple("Segment", "type offset address file_size size flags align")
Symbol = namedtuple("Symbol", "value size type binding visibility section name")
Relocation = namedtuple("Relocation", "table offset type symbol")


class Elf:
    """A linked file, as readelf sees it."""

    def __init__(self, machine, path, stdout="", stderr=""):
        self.machine, self.path, self.stdout, self.stderr = machine, Path(path).absolute(), stdout, stderr

    def readelf(self, options):
        done = run(self.machine.tool("readelf"), "-W", *options.split(), self.path)
        assert not done.stderr
        return done.stdout

    def run(self, *arguments, status=0, **environment):
        """Run the program, with the libraries beside it, and return what it prints."""
        environment = {"LD_LIBRARY_PATH": str(self.path.parent), **environment}
        return self.machine.run(self.path, *arguments, status=status, env=environment).stdout

    def contents(self, name):
        section = self.sections[name]
        return self.path.read_bytes()[section.offset : section.offset + section.size]

    def code(self, function):
        """The disassembly of one function."""
        text = run(self.machine.tool("objdump"), f"--disassemble={function}", self.path).stdout
        return text.partition(f"<{function}>:")[2].partition("Disassembly")[0]

    def segment(self, kind):
        return next((segment for segment in self.segments if segment.type == kind), None)

    def segment_of(self, section):
        address = self.sections[section].address
        return next(load for load in self.loads if 0 <= address - load.address < load.size)

    def relocation_types(self, symbol=None):
        """The types, without their machine's prefix, of all relocations or those against `symbol`."""
        return {row.type for row in self.relocations if symbol in (None, row.symbol)}

    @cached_property
    def header(self):
        return dict(re.findall(r"^ +(.+?): +(\S+)", self.readelf("-h"), re.M))

    @property
    def entry(self):
        return int(self.header["Entry point address"], 16)

    @cached_property
    def section_list(self):
        pattern = r"\[ *(\d+)\] (\S+) +(.+?) +(\w{16}) (\w+) (\w+) (\w+) +([A-Za-z]*) +(\d+) +(\d+) +(\d+)$"
        return [
            Section(int(row[0]), *row[1:3], *map(_hex, row[3:7]), row[7], *map(int, row[8:]))
            for row in re.findall(pattern, self.readelf("-S"), re.M)
        ]

    @cached_property
    def sections(self):
        return {section.name: section for section in self.section_list}

    @cached_property
    def segments(self):
        pattern = r"^  (\S+) +(0x\w+) (0x\w+) 0x\w+ (0x\w+) (0x\w+) (...) (\w+)"
        return [
            Segment(row[0], *map(_hex, row[1:5]), row[5].replace(" ", ""), _hex(row[6]))
            for row in re.findall(pattern, self.readelf("-l"), re.M)
        ]

    @property
    def loads(self):
        return [segment for segment in self.segments if segment.type == "LOAD"]

    @cached_property
    def symbols(self):
        return self._symbols(self.readelf("-s").partition("'.symtab'")[2])

    @cached_property
    def dynamic_symbols(self):
        """By name, with the version if there is one: `puts@GLIBC_2.17`."""
        return self._symbols(self.readelf("--dyn-syms"))

    @property
    def exports(self):
        """The names that the file defines for others, without those of its versions."""
        return {
            name
            for name, symbol in self.dynamic_symbols.items()
            if symbol.section != "UND" and symbol.binding != "LOCAL" and (symbol.section, symbol.value) != ("ABS", 0)
        }

    @cached_property
    def dynamic(self):
        """For each tag, its values."""
        tags = {}
        for tag, value in re.findall(r"^ 0x\w+ \((\w+)\) *(.*)", self.readelf("-d"), re.M):
            tags.setdefault(tag, []).append(value.partition("[")[2].removesuffix("]") or value)
        return tags

    @property
    def needed(self):
        return [name for name in self.dynamic.get("NEEDED", []) if not name.startswith(("libc.so", "ld-"))]

    @property
    def flags(self):
        """The words of DT_FLAGS and DT_FLAGS_1."""
        return {word for tag in ("FLAGS", "FLAGS_1") for text in self.dynamic.get(tag, []) for word in text.split()}

    @cached_property
    def relocations(self):
        pattern = r"^(\w{16}) +\w{16} R_(?:X86_64|AARCH64)_(\w+)(?: +\S+ +([^\s@]+))?"
        return [
            Relocation(table.partition("'")[0], _hex(offset), kind, symbol)
            for table in self.readelf("-r").split("Relocation section '")[1:]
            for offset, kind, symbol in re.findall(pattern, table, re.M)
        ]

    def check_segments(self):
        """Check what a loader relies on, and what qemu would let pass."""
        for load in self.loads:
            assert (load.address - load.offset) % load.align == 0
            assert load.file_size <= load.size
            assert not load.file_size or load.offset + load.file_size <= self.path.stat().st_size
            assert "WE" not in load.flags
        for first, second in zip(self.loads, self.loads[1:], strict=False):
            assert first.address + first.size <= second.address

    def lint(self):
        """Return elfutils' complaints, but for those that GNU ld's output also draws."""
        done = run(need("eu-elflint", "elfutils"), "--gnu-ld", "--quiet", self.path, status=None)
        known = ["unknown object file note type", "__ehdr_start", "unique symbol not of object type"]
        if self.relocation_types() & ({"DTPOFF64"} if self.machine == X86 else {"IRELATIVE"}):
            known += ["invalid type", "type invalid for the file type"]
        lines = (done.stdout + done.stderr).splitlines()
        return [line for line in lines if not any(phrase in line for phrase in known)]

    @staticmethod
    def _symbols(text):
        pattern = r"^ *\d+: (\w{16}) +(\w+) (\w+) +(\w+) +(\w+) +(?:\[.*\] +)?(\w+) (\S+)"
        rows = re.findall(pattern, text, re.M)
        return {row[6]: Symbol(_hex(row[0]), int(row[1], 0), *row[2:]) for row in rows}


class Workshop:
    """One machine's tools at work in the current folder. Command lines are written as for a shell."""

    def __init__(self, machine):
        self.machine = machine
        self.is_x86 = machine == X86

    def pick(self, x86, arm):
        return x86 if self.is_x86 else arm

    def tool(self, line, **options):
        """Run one of this machine's GNU tools."""
        name, *words = shlex.split(line)
        return run(self.machine.tool(name), *words, **options).stdout

    def compile(self, name, source, flags="", compiler="gcc"):
        """Turn `source` into the object named after `name`. C and C++ get the commonest headers."""
        path = Path(name)
        if path.suffix == ".s":
            source = f'{source}\n.section .note.GNU-stack,"",%progbits\n'
        else:
            source = f"{_HEADERS}#line 1\n{source}\n"
        path.write_text(source)
        key, output = (self.machine, name, source, flags, compiler), path.with_suffix(".o")
        if key not in _objects:
            run(*_driver(self.machine, compiler), "-c", *shlex.split(flags), path, "-o", output)
            _objects[key] = output.read_bytes()
        output.write_bytes(_objects[key])

    def start(self, body="", rest=""):
        """Make start.o, which needs no library: it runs `body`, and exits with the result register."""
        clear = self.pick("xor %eax, %eax", "mov x0, 0")
        exit_ = _EXIT[self.machine.name]
        self.compile("start.s", f".text\n.globl _start\n_start: {clear}\n{body}\n{exit_}\n{rest}")

    def library(self, name, source, options="", flags=""):
        """Make lib<name>.so from C source."""
        self.compile(f"{name}.c", source, f"-fPIC {flags}")
        return self.link(f"-shared {name}.o {options}", f"lib{name}.so")

    def program(self, source, options="", flags="", kind="pie"):
        """Make a program from C source."""
        self.compile("main.c", source, f"{PROGRAMS[kind][0]} {flags}")
        return self.link(f"{PROGRAMS[kind][1]} main.o {options}")

    def line(self, line, driver="gcc"):
        """The linker's arguments for a compiler's command line, without an output."""
        return list(_link_line(self.machine, driver, f"-L. {line}"))

    def link(self, line, output="out", driver="gcc", **options):
        """Link as the compiler `driver` would."""
        return self.ld(self.line(line, driver), output, **options)

    def ld(self, line, output="out", warns=False, linker=None):
        """Run the linker itself. It must succeed, and warn only if `warns`."""
        status, stdout, stderr = self.attempt(line, output, linker)
        assert status == 0, stderr
        result = Elf(self.machine, output, stdout, stderr)
        if not (linker or _PEER):
            assert bool(stderr) == warns, stderr
            result.check_segments()
        return result

    def refuse(self, line, *phrases, driver="gcc"):
        """Check that a link fails with all the phrases. With no `driver`, the line is the linker's own."""
        status, _, stderr = self.attempt(self.line(line, driver) if driver else line, "refused")
        assert status == 1, stderr
        assert not Path("refused").exists()
        if not _PEER:
            assert [phrase for phrase in phrases if phrase not in stderr] == [], stderr
        return stderr

    def attempt(self, line, output, linker=None):
        """Return a link's exit code, standard output and standard error."""
        words = ["-o", output, *(shlex.split(line) if isinstance(line, str) else line)]
        if linker := linker or _PEER:
            program = self.machine.tool("ld") if linker == "bfd" else need(f"ld.{linker}", linker)
            done = run(program, *words, status=None)
            return done.returncode, done.stdout, done.stderr
        stdout, stderr = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
            status = ld_main(words)
        return status, stdout.getvalue(), stderr.getvalue()

    def linker_folder(self):
        """Make the folder for a compiler's -B."""
        folder = Path("tools").absolute()
        folder.mkdir()
        (folder / "ld").symlink_to(LINKER)
        return folder


def _hex(text):
    return int(text, 16)


@cache
def _driver(machine, name):
    if name.startswith("clang"):
        return need(name, "clang"), f"--target={machine.name}-linux-gnu"
    return (need(name, "musl-tools"),) if name == "musl-gcc" else (machine.tool(name),)


@cache
def _link_line(machine, driver, line):
    printed = run(*_driver(machine, driver), "-###", *shlex.split(line)).stderr
    words = shlex.split([row for row in printed.splitlines() if row.startswith(" ")][-1].replace("\\$", "$"))[1:]
    if "-o" in words:
        del words[words.index("-o") : words.index("-o") + 2]
    return words
