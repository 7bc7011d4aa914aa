import random
from itertools import product

import pytest

from objsmith.linker.input.scripts.versions import parse_dynamic_list, parse_version_script
from objsmith.linker.model.options import SymbolPattern, VersionNode
from objsmith.linker.symbols.patterns import LOCAL, UNMATCHED, match_any, match_versions
from objsmith.linking.spelling import demangle
from support.machines import X86
from support.tools import run

NAMES = ["".join(letters) for size in (1, 2, 3) for letters in product("abi", repeat=size)] + [
    "a*",
    "_Z1ai",
    "_ZN1a1bEv",
    "_ZN1aC1Ev",
    "_ZN1aC2Ev",
    "_Z1fI1AI1BIS0_IiEEEEvv",
    "_ZN1arsEi",
]
C_PATTERNS = ["*", "a*", "*b", "?", "a?", "*i*", "[ab]i*", "[!a]?", "[^b]*a", "[a-b]", "**", "_Z*", r"a\*"]
C_PATTERNS += ["a", "ab", "bia", '"a*"', "_Z1ai", r"\a?b"]
CXX_PATTERNS = ["*", "a::*", "b?", '"a(int)"', '"a::a()"', "i", '"void f<A<B<A<int> > > >()"', "int"]
CXX_PATTERNS += ['"a::operator>>(int)"']


def random_script(generator):
    # GNU ld refuses a pattern that is both global and local, so each stands once.
    patterns = generator.sample(C_PATTERNS + [f'extern "C++" {{ {text}; }}' for text in CXX_PATTERNS], 12)
    if '"a*"' in patterns:
        patterns = [text for text in patterns if text not in ("a*", r"a\*")]
    nodes = []
    for number in range(3):
        blocks = []
        for scope in ("global", "local"):
            chosen = [patterns.pop() for _ in range(min(generator.randrange(3), len(patterns)))]
            blocks += [f"{scope}: {'; '.join(chosen)};"] * bool(chosen)
        nodes.append(f"V{number} {{ {' '.join(blocks)} }};")
    return "\n".join(nodes)


def test_precedence_agrees_with_gnu_ld(tmp_path):
    source = "".join(f'.globl "{name}"\n"{name}": nop\n' for name in NAMES)
    run(X86.tool("as"), "-o", "a.o", input=source, cwd=tmp_path)
    generator = random.Random(1)
    fixed = [
        "V0 { a*; }; V1 { a*; };",
        "V0 { a; }; V1 { a; };",
        "V0 { *; }; V1 { *; };",
        "V0 { global: a; local: a; };",
    ]
    for script in fixed + [random_script(generator) for _ in range(100)]:
        (tmp_path / "v.map").write_text(script)
        run(X86.tool("ld"), "-shared", "a.o", "--version-script=v.map", cwd=tmp_path)
        theirs = dict.fromkeys(NAMES, LOCAL)
        for line in run(X86.tool("nm"), "-D", tmp_path / "a.out").stdout.splitlines():
            name, _, version = line.split()[2].partition("@@V")
            if name in theirs:
                theirs[name] = int(version) if version else UNMATCHED
        ours, _ = match_versions([name.encode() for name in NAMES], parse_version_script(script.encode(), ""))
        assert dict(zip(NAMES, ours.tolist(), strict=True)) == theirs, script


def test_exact_exports_that_match_nothing_are_returned():
    script = b'V { a; gone; gone*; extern "C++" { "f()"; "g()"; }; local: lost; }; W { a; };'
    versions, unused = match_versions([b"a", b"_Z1fv", b"\xff"], parse_version_script(script, ""))
    assert versions.tolist() == [0, 0, UNMATCHED]
    assert [pattern.text for pattern in unused] == ["gone", "g()"]


def test_match_any():
    patterns = parse_dynamic_list(b'{ a; b*; \xff?; extern "C++" { "void f<A<B<A<int>>>>()"; }; };', "")
    names = [b"a", b"aa", b"bb", b"\xff\xfe", b"_Z1fI1AI1BIS0_IiEEEEvv"]
    assert match_any(names, patterns).tolist() == [True, False, True, True, True]
    assert match_any([], patterns).tolist() == []
    assert not match_any(names, []).any()


def test_many_patterns_and_many_stars_do_not_take_for_ever():
    names = [b"name%d_" % number for number in range(50_000)]
    exact = tuple(SymbolPattern(name.decode(), "") for name in names[::2])
    globs = tuple(SymbolPattern(name.decode() + "*", "", is_glob=True) for name in names[1::2])
    versions, _ = match_versions(names, [VersionNode("A", exact), VersionNode("B", globs)])
    assert versions.tolist() == [0, 1] * 25_000
    assert not match_any([b"a" * 500], [SymbolPattern("*a" * 50 + "b", "", is_glob=True)]).any()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (b"_ZN2ns1fEi", "ns::f(int)"),
        (b"_Z1fv@V1", "f()@V1"),
        (b"_RNvCs1234_5crate3foo", "crate::foo"),
        (b"i", "i"),
        (b"_Zx", "_Zx"),
        (b"_Z1\xffv", "_Z1\udcffv"),
        pytest.param(b"_Z1f" + b"P" * 1000 + b"i", "f(int" + "*" * 1000 + ")", id="deep"),
        pytest.param(b"_Z1f" + b"P" * 100_000 + b"i", "_Z1f" + "P" * 100_000 + "i", id="too deep"),
    ],
)
def test_demangle(name, text):
    assert demangle(name) == text
