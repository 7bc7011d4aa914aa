import random
import re
from pathlib import Path

import numpy as np
import pytest

import objsmith
from objsmith import AARCH64, X86_64, Line, ObjectWriter, UsageError
from objsmith.dwarf.line_reader import read_lines
from objsmith.elf.view import File
from support.machines import X86
from support.tools import need, run

FILES = [None, None, None, "main.toy", "lib/util.toy", "/abs/with space.toy", "größe.toy"]


def random_functions(seed, target, count=40):
    """Return (name, size, rows) for some functions."""
    generator, step = random.Random(seed), target.instruction_align
    functions = []
    for number in range(count):
        offset, line, rows = 0, generator.randrange(1, 3000), []
        for _ in range(generator.choice([0, 1, 2, 6, 30])):
            column = generator.choice([0, 0, 1, 127, 128, 9000])
            marks = generator.random() < 0.8, generator.random() < 0.2
            rows.append(Line(offset, line, column, generator.choice(FILES), *marks))
            offset += step * generator.choice([0, 1, 3, 4, 16, 17, 18, 127, 128, 300])
            line = max(line + generator.choice([0, 1, 1, 8, 9, -5, -6, 63, 64, -64, -65, 100_000]), 1)
        functions.append((f"f{number}", offset + step * generator.choice([1, 200]), rows))
    return functions


def write(target, functions, place=lambda number: {}):
    obj = ObjectWriter(target, source="main.toy")
    for number, (name, size, rows) in enumerate(functions):
        obj.function(name, bytes(size), lines=rows, **place(number))
    return obj


def scattered(number):
    return [{}, {}, {"section": ".text.cold"}, {"comdat": True}][number % 4]


def dwarfdump(*arguments):
    return run(need("llvm-dwarfdump", "llvm"), *arguments).stdout


def dwarfdump_rows(path):
    """Return (address, file, line, column, is_statement, prologue_end, is_end) for each row."""
    rows = []
    for unit in dwarfdump("--debug-line", path).split("debug_line[")[1:]:
        names = dict(re.findall(r'file_names\[ *(\d+)\]:\n +name: "(.*)"', unit))
        for address, line, column, file, flags in re.findall(r"^0x(\w{16}) +(\d+) +(\d+) +(\d+)(.*)", unit, re.M):
            name = names[file].encode().decode("unicode_escape").encode("latin-1").decode()
            marks = [flag in flags for flag in ("is_stmt", "prologue_end", "end_sequence")]
            rows.append((int(address, 16), name, int(line), int(column), *marks))
    return rows


def link_library(machine, linker, output, *inputs):
    if linker == "objsmith":
        objsmith.link(list(inputs), output, kind="shared", sysroot=machine.sysroot)
    else:
        program = machine.tool("ld") if linker == "ld" else need("ld.lld", "lld")
        assert not run(program, "-shared", "-o", output, *inputs).stderr
    symbols = (line.split() for line in run(machine.tool("nm"), "--defined-only", output).stdout.splitlines())
    return {name: int(address, 16) for address, _, name in symbols}


@pytest.mark.parametrize("linker", ["ld", "lld", "objsmith"])
def test_other_tools_read_the_rows_that_were_given(machine, linker, tmp_path):
    functions = random_functions(linker, machine.target)
    write(machine.target, functions, scattered).write(tmp_path / "a.o")
    output = tmp_path / "a.so"
    address = link_library(machine, linker, output, tmp_path / "a.o")
    for path in (tmp_path / "a.o", output):
        report = dwarfdump("--verify", path)
        assert report.endswith("No errors.\n")
        assert "warning" not in report

    found = dwarfdump_rows(output)
    given = [(address[name] + row.offset, row) for name, _, rows in functions for row in rows]
    assert [row[:-1] for row in found if not row[-1]] == [
        (at, row.file or "main.toy", row.line, row.column, *row[4:]) for at, row in given
    ]
    assert [row[0] for row in found if row[-1]] == [address[name] + size for name, size, rows in functions if rows]
    assert [(row.address, *row[3:]) for row in read_lines(File.of(output.read_bytes(), ""))] == found

    # Of rows at one address, the last counts.
    expected = {address[name] + row.offset: (name, row) for name, _, rows in functions for row in rows}
    for tool in (machine.tool("addr2line"), need("eu-addr2line", "elfutils")):
        answers = run(tool, "-f", "-e", output, input="".join(f"{at:#x}\n" for at in expected)).stdout.splitlines()
        for (name, row), function, place in zip(expected.values(), answers[::2], answers[1::2], strict=True):
            assert function == name
            assert re.fullmatch(rf"(\./)*{re.escape(row.file or 'main.toy')}:{row.line}(:\d+)?", place)


@pytest.mark.parametrize("linker", ["ld", "lld", "objsmith"])
def test_a_dropped_comdat_copy_leaves_no_false_lines(machine, linker, tmp_path):
    for name in "ab":
        obj = ObjectWriter(machine.target, source=f"{name}.toy")
        obj.function("shared", bytes(16), lines=[Line(0, 7, file="inline.toy")], comdat=True)
        obj.function(name, bytes(16), lines=[(0, 1), (8, 2)])
        obj.write(tmp_path / f"{name}.o")
    output = tmp_path / "ab.so"
    address = link_library(machine, linker, output, tmp_path / "a.o", tmp_path / "b.o")
    queries = [hex(address[name] + 8) for name in ("a", "b", "shared")]
    answers = run(machine.tool("addr2line"), "-s", "-e", output, *queries).stdout.split()
    assert answers == ["a.toy:2", "b.toy:2", "inline.toy:7"]


def as_batch(target, functions, source="main.toy"):
    obj = ObjectWriter(target, source=source)
    rows = [(number, *Line(*row)) for number, (*_, rows) in enumerate(functions) for row in rows]
    columns = [list(column) if n == 4 else np.array(column) for n, column in enumerate(zip(*rows, strict=True))]
    obj.functions([name for name, *_ in functions], [bytes(size) for _, size, _ in functions], lines=columns)
    return obj


def test_columns_give_the_same_bytes_as_rows(machine):
    for seed in range(10):
        functions = random_functions(seed, machine.target)
        assert as_batch(machine.target, functions).to_bytes() == write(machine.target, functions).to_bytes()


def test_no_path_is_written_that_the_caller_did_not_give(tmp_path, monkeypatch):
    functions = [("f", 4, [(0, 1)])]
    here = write(X86_64, functions).to_bytes()
    monkeypatch.chdir(tmp_path)
    assert write(X86_64, functions).to_bytes() == here
    assert b"/" not in here


@pytest.mark.parametrize("directory", [".", "src", "/home/me/src"])
def test_relative_files_count_from_the_directory(directory, tmp_path):
    obj = ObjectWriter(X86_64, source="main.toy", directory=directory)
    obj.function("f", bytes(4), lines=[(0, 7)])
    obj.write(tmp_path / "a.o")
    address = link_library(X86, "ld", tmp_path / "a.so", tmp_path / "a.o")["f"]
    for tool in (X86.tool("addr2line"), need("llvm-addr2line", "llvm"), need("eu-addr2line", "elfutils")):
        assert Path(run(tool, "-e", tmp_path / "a.so", hex(address)).stdout) == Path(directory, "main.toy:7\n")


def test_a_refused_call_leaves_no_file_name_behind():
    obj = ObjectWriter(X86_64, source="main.toy")
    with pytest.raises(UsageError):
        obj.function("f", bytes(4), lines=[Line(0, 1, file="ghost.toy"), (9, 1)])
    obj.function("f", bytes(4), lines=[(0, 1)])
    assert obj.to_bytes() == write(X86_64, [("f", 4, [(0, 1)])]).to_bytes()


@pytest.mark.parametrize("form", [write, as_batch])
@pytest.mark.parametrize(
    ("target", "rows", "message"),
    [
        (X86_64, [(16, 1)], "the function has 16 bytes"),
        (X86_64, [(-1, 1)], "the function has 16 bytes"),
        (X86_64, [(4, 1), (3, 2)], "it follows a row at offset 4"),
        (AARCH64, [(2, 1)], "instructions start at multiples of 4"),
        (X86_64, [(0, -1)], "lines and columns go from 0"),
        (X86_64, [(0, 1, 1 << 31)], "lines and columns go from 0"),
        (X86_64, [Line(0, 1, file="")], "'' is no file name"),
        (X86_64, [Line(0, 1, file="a\0b")], "is no file name"),
        (X86_64, [Line(0, 1, file=3)], "3 is no file name"),
    ],
)
def test_bad_rows_are_refused(form, target, rows, message):
    with pytest.raises(UsageError, match=f"function 'bad': .*{message}"):
        form(target, [("good", 16, [(8, 1)]), ("bad", 16, rows)])


@pytest.mark.parametrize("rows", [[1], [(0,)], [(0, 1.5)], [(0, "1")], [(0, 1, 2, None, 1, 1, 1)], 5])
def test_what_is_no_row_is_refused(rows):
    with pytest.raises(UsageError, match=r"function 'f': .* is no source line"):
        write(X86_64, [("f", 4, rows)])


def test_lines_need_a_file():
    obj = ObjectWriter(X86_64)
    with pytest.raises(UsageError, match="belong to no file"):
        obj.function("f", bytes(4), lines=[(0, 1)])
    obj.function("f", bytes(4), lines=[Line(0, 1, file="given.toy")])
    assert read_lines(File.of(obj.to_bytes(), ""))[0].file == "given.toy"


def test_a_file_may_be_a_path(tmp_path):
    by_path, by_name = ([("f", 4, [Line(0, 1, file=file)])] for file in (tmp_path, str(tmp_path)))
    assert write(X86_64, by_path).to_bytes() == write(X86_64, by_name).to_bytes()
    assert as_batch(X86_64, by_path).to_bytes() == write(X86_64, by_name).to_bytes()


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("options", ["-gdwarf-3 -c", "-gdwarf-4 -shared", "-gdwarf-5 -c -gz", "-gdwarf-5 -gdwarf64 -c"])
def test_reader_agrees_with_llvm_on_compiled_code(machine, compiler, options, tmp_path):
    source = 'int g(int);\nint f(int n) {\n  int s = 0;\n  while (n--)\n#line 900 "b.h"\n '
    source += "s += g(n);\n return s; }\n"
    (tmp_path / "a.c").write_text(source + "int h(void) { return g(3) + 1; }\n")
    clang = [need("clang", "clang"), f"--target={machine.name}-linux-gnu"]
    command = [machine.tool("gcc")] if compiler == "gcc" else clang
    run(*command, "-O2", "-fPIC", "-nostdlib", *options.split(), "a.c", "-o", "out", cwd=tmp_path)
    ours = read_lines(File.of((tmp_path / "out").read_bytes(), "out"))
    assert len(ours) > 8
    assert [(row.address, row.file.split("/")[-1], *row[4:]) for row in ours] == dwarfdump_rows(tmp_path / "out")
