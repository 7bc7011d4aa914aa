"""Random edits to random APIs. A client tries every use of each, and Go's compiler says which uses an edit breaks.

All cases share one package, and each ends its names with its number.
"""

import copy
import os
import random
import re

import pytest

from objsmith.exportdata import go
from support import golang

pytestmark = pytest.mark.xdist_group("go")

SEEDS = range(int(os.environ.get("OBJSMITH_SEEDS", "1")))
STRUCTS = ("A", "B", "c", "d")  # of the unexported ones, the variable C hands out the first
NAMES, VALUES = ("X", "Y", "M"), ("int", "string", "[]int")


def edit_struct(chance, api):
    """Change one thing. A member is (kind, type), under its name."""
    owner = chance.choice([*STRUCTS, "I"])
    members, name = api[owner], chance.choice([*NAMES, "seal#"] + [*STRUCTS] * (owner != "I"))
    if name in members and chance.random() < 0.5:
        del members[name]
    elif name in STRUCTS:
        may_hold = STRUCTS.index(name) > STRUCTS.index(owner)
        members[name] = ("embedded", "*" * (not may_hold or chance.random() < 0.4) + name + "#")
    elif owner == "I":
        members[name] = ("value method", chance.choice(["int", "int", "string"]))
    else:
        kind = chance.choice(["field", "value method", "value method", "pointer method"])
        members[name] = (kind, chance.choice(["int", "int", "int", *VALUES]))


def structs_source(api):
    lines = ["var C# c#", f"type I# interface{{ {'; '.join(f'{name}() {of}' for name, (_, of) in api['I'].items())} }}"]
    for owner in STRUCTS:
        fields = []
        for name, (kind, of) in api[owner].items():
            if "method" in kind:
                lines.append(f"func ({'*' * ('pointer' in kind)}{owner}#) {name}() (_ {of}) {{ return }}")
            else:
                fields.append(of if kind == "embedded" else f"{name} {of}")
        lines.append(f"type {owner}# struct{{ {'; '.join(fields)} }}")
    return lines


def structs_client(api):
    values = ("p.A#{}", "p.B#{}", "p.C#")
    selectors = [(name, of) for name in NAMES for of in VALUES]
    selectors += [(f"{name}#", f"{star}p.{name}#") for name in "AB" for star in ("", "*")]
    for value in values:
        yield f"var _ = {value} == {value}"
        for name, of in selectors:
            yield f"var _ *{of} = &(&{value}).{name}"
            yield f"func _(x {of}) {{ table({value})[0].{name} = x }}"
            if "{}" in value and "method" not in api[value[2]].get(name, [""])[0]:
                yield f"func _(x {of}) {{ _ = {value[:-1]}{name}: x}} }}"
        for operand in (value, f"&{value}"):
            yield f"var _ p.I# = {operand}"
            yield from (f"var _ interface{{ {name}() {of} }} = {operand}" for name in NAMES for of in VALUES)
    yield from (f"var _ func(p.I#) {of} = p.I#.{name}" for name in NAMES for of in VALUES)
    for number, embedded in enumerate(["", "p.A#", "*p.A#", "p.B#", "*p.B#"]):
        own = f"own{number}x#"
        methods = [f"func ({own}) {name}() (_ {of}) {{ return }}" for name, (_, of) in api["I"].items()]
        yield "; ".join([f"type {own} struct{{ {embedded} }}", *methods, f"var _ p.I# = {own}{{}}"])


def structs_case(chance):
    old = {owner: {} for owner in (*STRUCTS, "I")}
    for _ in range(chance.randrange(4, 24)):
        edit_struct(chance, old)
    new = copy.deepcopy(old)
    for _ in range(chance.choice([1, 1, 2])):
        edit_struct(chance, new)
    return structs_source(old), structs_source(new), list(structs_client(old))


def constraint(chance, depth=0):
    """An interface that some type fits: each union has ~int."""
    parts = []
    for _ in range(chance.randrange(3)):
        terms = ["~int", *(chance.choice(["", "~"]) + of for of in VALUES[1:] if chance.random() < 0.5)]
        nested = constraint(chance, depth + 1) if depth < 2 else "any"
        parts.append(chance.choice([" | ".join(chance.sample(terms, len(terms)))] * 3 + ["comparable", "M()", nested]))
    return f"interface{{ {'; '.join(dict.fromkeys(parts))} }}"


def constraints_case(chance):
    old, new = ([f"type G#[T {constraint(chance)}] int"] for _ in range(2))
    arguments = [*VALUES, "bool", *(f"{kind}{number}" for kind in ("plain", "withM") for number in range(5))]
    return old, new, [f"var _ p.G#[{argument}]" for argument in arguments]


PREAMBLE = "; ".join(
    ['package client; import "p"', "func table[T any](T) map[int]T { return nil }"]
    + [
        f"type plain{number} {of}; type withM{number} {of}; func (withM{number}) M() {{}}"
        for number, of in enumerate([*VALUES, "bool", "func()"])
    ]
)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("make_case", "count"), [(structs_case, 80), (constraints_case, 200)])
def test_a_change_is_breaking_exactly_if_some_use_stops_compiling(make_case, count, seed, tmp_path):
    chance = random.Random(seed)
    cases = [
        [[line.replace("#", str(number)) for line in part] for part in make_case(chance)] for number in range(count)
    ]
    uses = [(number, line) for number, (_, _, client) in enumerate(cases) for line in client]
    (tmp_path / "client.go").write_text("\n".join([PREAMBLE, *(line for _, line in uses)]))
    for side in (0, 1):
        (tmp_path / "p.go").write_text("\n".join(["package p", *(line for case in cases for line in case[side])]))
        golang.go("tool", "compile", "-p", "p", "-o", f"{side}.a", "p.go", cwd=tmp_path)

    def refused(side, language):
        config = golang.write_config(tmp_path / "importcfg", {"p": tmp_path / f"{side}.a"})
        command = ("tool", "compile", "-e", f"-lang={language}", "-importcfg", config, "client.go")
        errors = golang.go(*command, cwd=tmp_path, status=None).stdout
        return {uses[int(line) - 2] for line in re.findall(r"^client\.go:(\d+):", errors, re.M)}

    languages = ["go1.24", "go1.27"] if golang.has_release("go1.27") else ["go1.24"]
    broken = dict(use for language in languages for use in sorted(refused(1, language) - refused(0, language)))
    packages = [go.read(tmp_path / f"{side}.a") for side in (0, 1)]
    blamed = {int(re.search(r"\d+", change.name)[0]): change for change in go.diff(*packages) if change.breaking}
    for number in sorted(broken.keys() ^ blamed.keys()):
        old, new, _ = cases[number]
        print(
            broken.get(number) or blamed[number][4:6] + blamed[number][:2],
            *old,
            "now",
            *sorted({*new} ^ {*old}),
            "",
            sep="\n",
        )
    assert blamed.keys() == broken.keys()
    assert count // 5 < len(broken) < count * 4 // 5
