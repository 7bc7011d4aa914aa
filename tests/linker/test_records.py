"""The records that passes hand on cannot be changed, or built wrongly, without an error."""

import re
from pathlib import Path

import numpy as np
import pytest

from objsmith import frozen
from objsmith.frozen import Frozen, Table, replace
from objsmith.linking.memo import Memo
from support.tools import SCRIPTS, need_file, run


class Point(Frozen):
    x: int
    y: int = 0


@pytest.mark.parametrize(
    ("values", "named", "phrase"),
    [((1,), {"x": 2}, "twice"), ((1, 2), {"y": 2}, "twice"), ((1, 2, 3), {}, "too many"), ((), {"y": 1}, "missing")],
)
def test_wrong_fields_are_refused(values, named, phrase):
    with pytest.raises(TypeError, match=phrase):
        Point(*values, **named)


def test_replace_copies():
    point = Point(1)
    assert (replace(point, y=2).x, replace(point, y=2).y, point.y) == (1, 2, 0)


def test_mypy_checks_what_replace_is_given(tmp_path):
    lines = ["from objsmith.frozen import Frozen, replace", "class P(Frozen):", "    x: int"]
    lines += ["replace(P(1), x=2)", "replace(P(1), y=2)", "replace(P(1), x='2')"]
    (tmp_path / "use.py").write_text("\n".join(lines))
    environment = {"MYPYPATH": str(Path(frozen.__file__).parents[1])}
    said = run(need_file(SCRIPTS / "mypy", "mypy"), "use.py", cwd=tmp_path, status=1, env=environment).stdout
    assert re.findall(r"use.py:(\d): error", said) == ["5", "6"]


def test_arrays_that_a_memo_keeps_are_read_only():
    class Result(Table):
        columns: list

    def step(count):
        return Result([np.arange(count), (np.zeros(count),)])

    memo = Memo()
    for count in (3, 3, 4):
        first, (second,) = memo.cached(step, count).columns
        for column in (first, second):
            with pytest.raises(ValueError, match="read-only"):
                column[0] = 1
