"""Derived and checked rows on what gcc, clang and rustc emit, judged by their own tables and by single-stepping."""

import random
from pathlib import Path

import pytest

from support.following import Functions, damage, disagreement, step_at_random
from support.machines import ARM, HOST, X86
from support.stepping import Stepper
from support.tools import need, run

PROGRAMS = Path(__file__).parent / "programs"
HARDENED = {X86: ["-fcf-protection"], ARM: ["-mbranch-protection=standard"]}


def compile_c(compiler, machine, level, output):
    command = [machine.tool("gcc")]
    if compiler == "clang":
        command = [need("clang-16", "clang-16"), f"--target={machine.name}-linux-gnu"]
    command += [f"-O{level}", "-fasynchronous-unwind-tables", "-c", "-o", output]
    if level % 2:
        command += ["-fstack-clash-protection", "-fstack-protector-strong", *HARDENED[machine]]
    for source in ("frames.c", "exceptions.cc"):
        run(*command, PROGRAMS / source)
        yield Functions(output, machine.target)


@pytest.fixture(
    scope="module",
    params=[("gcc", X86), ("gcc", ARM), ("clang", X86), ("clang", ARM), ("rustc", HOST)],
    ids=lambda param: f"{param[0]}-{param[1].name}",
)
def files(request, tmp_path_factory):
    """One compiler's objects at -O0 to -O3."""
    (compiler, machine), output = request.param, tmp_path_factory.mktemp("compiled") / "f.o"
    if compiler != "rustc":
        return [file for level in range(4) for file in compile_c(compiler, machine, level, output)]
    found = []
    for level in range(4):
        options = f"--crate-type=lib --emit=obj -Copt-level={level} -Ccodegen-units=1".split()
        run(need("rustc", "rustc"), *options, "-o", output, PROGRAMS / "frames.rs")
        found.append(Functions(output, machine.target))
    return found


def called(file):
    return [function for function in file.derive() if ".cold" not in function.record.name]


def test_nearly_all_functions_get_rows_and_none_is_wrong(files):
    functions = [function for file in files for function in called(file)]
    declined = [(function.record.name, function.declined) for function in functions if not function.derived]
    # Where every call pushes arguments, nothing shows how deep the frame of a landing pad is.
    declined = [one for one in declined if "only_pushes_arguments" not in one[0]]
    assert len(declined) <= len(functions) // 100, declined
    stepper, steps = Stepper(files[0].target), 0
    for number, function in enumerate(one for one in functions if one.derived):
        assert not disagreement(function), function.record.name
        if len(functions) < 200 or number % 4 == 0:
            visited, fault = step_at_random(stepper, function, walks=2, limit=120)
            assert not fault, function.record.name
            steps += len(visited)
    assert steps > 1000


def test_the_compilers_tables_are_refused_only_where_stepping_shows_them_wrong(files):
    stepper = Stepper(files[0].target)
    for file in files:
        functions = file.derive()
        for number, finding in file.check().items():
            assert finding.offset in stepper.wrong_offsets(functions[number], functions[number].record), finding


def test_damaged_tables_are_caught(files):
    rng, stepper, caught, missed = random.Random(1), Stepper(files[0].target), 0, []
    for file in files:
        functions, refused = file.derive(), file.check()
        for _ in range(2):
            tables = [damage(function.record, rng) for function in functions]
            findings = file.check(tables)
            for number, function in enumerate(functions):
                if number in refused or ".cold" in function.record.name or tables[number] == function.record.rows:
                    continue
                if number in findings:
                    caught += 1
                elif stepper.wrong_offsets(function, file.record_with(function, tables[number]), walks=2):
                    missed.append((function.record.name, tables[number]))
    assert caught > 100
    assert len(missed) <= caught // 50, missed
