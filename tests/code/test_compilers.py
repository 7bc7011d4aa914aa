"""Derived and checked rows on what gcc, clang and rustc emit, judged by single-stepping.

These are the small sources. `python -m support.step_judge`, in tests/, judges tens of thousands of functions.
"""

import random

import pytest

from support.following import assemble
from support.machines import ARM, HOST, X86
from support.step_judge.compiling import LEVELS, PROGRAMS, compile_to
from support.step_judge.judging import Compiled, Verdict, judge_derived, judge_given
from support.step_judge.tables import Rule


@pytest.fixture(
    scope="module",
    params=[("gcc", X86), ("gcc", ARM), ("clang", X86), ("clang", ARM), ("rustc", HOST)],
    ids=lambda param: f"{param[0]}-{param[1].name}",
)
def files(request, tmp_path_factory):
    """One compiler's objects at -O0 to -O3."""
    (compiler, machine), output = request.param, tmp_path_factory.mktemp("compiled") / "f.o"
    sources = ["frames.rs"] if compiler == "rustc" else ["frames.c", "exceptions.cc"]
    return [
        Compiled(compile_to(output, PROGRAMS / source, compiler, machine, level).read_bytes())
        for source in sources
        for level in LEVELS
    ]


def test_nearly_all_functions_get_rows_and_none_is_wrong(files):
    verdict = Verdict()
    for seed, file in enumerate(files):
        judge_derived(file, verdict, sampled=0.5, seed=seed)
    assert not verdict.under("derived wrongly", "not reached")
    # Where every call pushes arguments and the landing pad never returns, nothing shows how deep its frame is.
    declined = [line for line in verdict.under("declined") if "only_pushes_arguments" not in line]
    assert len(declined) <= verdict.counts["functions"] // 100, declined
    assert verdict.counts["differing, stepped"] > 100
    assert verdict.counts["equal, stepped"] > 500


def test_damaged_tables_are_caught_and_no_right_one_is_refused(files):
    verdict = Verdict()
    for seed, file in enumerate(files * 2):
        judge_given(file, verdict, damaged=1, seed=seed)
    assert not verdict.under("refused wrongly")
    assert verdict.counts["damage caught"] > 50
    assert verdict.counts["damage missed"] <= verdict.counts["damage caught"] // 50, verdict.under("damage missed")


def test_the_judge_sees_a_wrong_rule_at_any_instruction(files):
    """Every row gets a wrong CFA, also those of landing pads and of a jump table's cases."""
    rng, tried = random.Random(2), 0
    for file in files[2::4]:
        for theirs in rng.sample(file.called, min(len(file.called), 30)):
            rows = [row._replace(rules=frozenset(map(shifted, row.rules))) for row in theirs.rows]
            instructions = file.listing.instructions[theirs.start]
            walk = file.walk(theirs, theirs._replace(rows=rows), set(instructions))
            assert all(address in walk.wrong or walk.is_dead(address) for address in instructions), theirs.name
            tried += len(walk.wrong)
    assert tried > 500


def shifted(rule):
    if rule.kind == "from":
        return rule._replace(argument=(rule.argument[0], rule.argument[1] + 4))
    return rule._replace(kind="at") if rule.kind == "value" else rule


def test_the_judge_sees_a_rule_that_fails_on_one_path_only(tmp_path):
    """After the paths meet, "x19 is unchanged" is true on whichever is walked first, and false on the other."""
    for branches in ("cbz x0, 1f; mov x19, 1; 1:", "cbz x0, 2f; 1: nop; b 3f; 2: mov x19, 1; b 1b; 3:"):
        body = f"str x19, [sp, -16]!; @def_cfa_offset 16; @offset x19, -16; {branches} ldr x19, [sp], 16"
        file = Compiled(assemble(ARM, tmp_path, f"{body}; @def_cfa_offset 0; @restore x19; ret").read_bytes())
        (theirs,), load = file.called, file.called[0].end - 8
        rows = [
            row._replace(rules=frozenset(one for one in row.rules if one.kind != "offset") | {Rule(19, "same")})
            for row in theirs.rows
        ]
        walk = file.walk(theirs, theirs._replace(rows=rows), {load})
        assert (walk.wrong, walk.theirs_wrong) == ({load: "r19: same"}, {})
