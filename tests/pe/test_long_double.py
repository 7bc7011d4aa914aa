"""MinGW's `long double` has 80 bits, and ucrtbase.dll's has 64."""

from pathlib import Path

import pytest

from objsmith import LinkError, archive, link
from support import wine
from support.tools import run

HEADERS = "#include <math.h>\n#include <stdio.h>\n#include <stdlib.h>\n#include <wchar.h>\n"
USES = {
    "'%.1Lf'": 'printf("%.1Lf", value);',
    "'%Lg'": 'wprintf(L"%Lg", value);',
    "'%Lf'": 'sscanf("1.5", "%Lf", &other), printf("%g", (double)other);',
    "strtold": 'printf("%g", (double)strtold("1.5", 0));',
    "cbrtl": 'printf("%g", (double)cbrtl(value * value * value));',
}


def mingw(name, statements, *options, function="main"):
    source = (
        f"{HEADERS}static volatile long double value = 1.5, other; int {function}(void) {{ {statements} return 0; }}"
    )
    flags = ["-w", "-O2", "-D_UCRT", "-D__USE_MINGW_ANSI_STDIO=0", *options]
    run(wine.mingw("gcc"), *flags, "-c", "-xc", "-", "-o", name, input=source)
    return name


@pytest.mark.parametrize("use", USES)
def test_80_bits_are_refused_and_64_work(output_of, use):
    with pytest.raises(LinkError, match=rf"(?s)wide.obj:\(.text.*80-bit long double, but {use}.*-mlong-double-64"):
        link([mingw("wide.obj", USES[use])])
    assert output_of([mingw("narrow.obj", USES[use], "-mlong-double-64")]) == "1.5"


def test_80_bits_that_stay_in_the_program_are_left_alone(output_of):
    archive([mingw("idle.obj", USES["'%.1Lf'"], function="idle")], "idle.lib")
    assert output_of([mingw("own.obj", 'printf("%g", (double)(value * 3));'), "idle.lib"]) == "4.5"


def test_bytes_that_only_look_like_such_an_instruction(output_of):
    statements = '__asm__("mov $0x2ddb, %%eax" ::: "eax");' + USES["'%.1Lf'"]
    assert b"\xdb\x2d" in Path(mingw("a.obj", statements, "-mlong-double-64")).read_bytes()
    assert output_of(["a.obj"]) == "1.5"
