"""Linker scripts, version scripts, dynamic lists and --defsym, through to evaluating and matching."""

from contextlib import suppress

from objsmith.binary import decode_name
from objsmith.errors import ObjsmithError
from objsmith.linker.input.scripts.evaluate import Value, evaluate
from objsmith.linker.input.scripts.parse import parse_defsym, parse_script
from objsmith.linker.input.scripts.versions import check_nodes, parse_dynamic_list, parse_version_script
from objsmith.linker.model.options import Assignment
from objsmith.linker.symbols.patterns import match_any, match_versions

_NAMES = [b"foo", b"bar1", b"b-r", b"\xff", b"_Z1fi", b"_ZN2ns1gEv"]


def _look_up(function: str, name: str) -> Value:
    return Value(len(name) % 2 * 4096, ".text" if function == "symbol" else None)


def seeds() -> list[bytes]:
    """Return one text or more of each kind."""
    return [
        b'/* c */ OUTPUT_FORMAT("elf64-x86-64", b, c) GROUP ( /lib/a.so -lm, AS_NEEDED ( "b c.so" ) )\n',
        b"SEARCH_DIR(=/lib); ENTRY(go) EXTERN(a b) INCLUDE more.ld # note\nVERSION { V { a; }; }",
        b"PROVIDE(a = DEFINED(b) ? ALIGN(b, 4K) - 0x10 : ~SIZEOF(.bss) % 7); c <<= MAX(1, 17o) / (d >= 2);",
        b'V1 { global: foo; b[^x-z]r?; extern "C++" { "f(int)"; ns::*; }; local: *; };\r\nV2 { \\b*; } V1;',
        b'\xef\xbb\xbf{ foo; [a-c]*; extern "C" { bar1 } };',
        b"start=-LOG2CEIL(end)+CONSTANT(MAXPAGESIZE)*010",
    ]


def _script(data: bytes) -> None:
    script = parse_script(data, "fuzz.ld")
    match_versions(_NAMES, script.versions)
    for item in script.inputs:
        if isinstance(item.statement, Assignment):
            item.statement.value.symbols()
            assert 0 <= evaluate(item.statement.value, _look_up, "fuzz").number < 1 << 64


def _version_script(data: bytes) -> None:
    versions = parse_version_script(data, "fuzz.map")
    assert match_versions(_NAMES, versions)[0].max() < len(versions)
    check_nodes(versions, "fuzz.map")


def check(data: bytes) -> None:
    """Read `data` as each kind of text."""
    with suppress(ObjsmithError):
        _version_script(data)
    with suppress(ObjsmithError):
        match_any(_NAMES, parse_dynamic_list(data, "fuzz.list"))
    with suppress(ObjsmithError):
        evaluate(parse_defsym(decode_name(data)).value, _look_up, "fuzz")
    _script(data)
