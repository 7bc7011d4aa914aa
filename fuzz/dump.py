"""`objsmith dump`: any file gives text with no control characters, and JSON that parses."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import objsmith
from objsmith import AARCH64, WINDOWS_X86_64, X86_64, Line, ObjectWriter, ObjsmithError, Ref, Target, cfi
from objsmith.dump import as_json, as_text
from objsmith.dump.inputs import open_bytes
from objsmith.dump.layout import Style
from objsmith.dump.parts import Request
from objsmith.dump.report import Report
from objsmith.elf.archive import THIN_MAGIC, Member, encode_archive

_PARTS = """header sections groups segments dynamic notes directories directives imports exports symbols relocations
unwind lines code"""


def _object(target: Target) -> ObjectWriter:
    obj = ObjectWriter(target, source="a.toy", features=list(target.features)[:1], check=False)
    call, offset = (bytes.fromhex("909090e800000000"), 4) if target is X86_64 else (b"\0\0\0\x94" * 2, 4)
    unwind = [(4, cfi.def_cfa_offset(16)), (4, cfi.offset(6, -16))]
    lines = [(0, 1), Line(4, 200, 3, "b.toy")]
    obj.function("f", call, refs=[(offset, Ref.CALL, "_Z1gv")], unwind=unwind, lines=lines)
    obj.function("_Z1gv", target.nop * 4, unwind=[], comdat=True)
    obj.data("table", bytes(8), refs=[(0, Ref.POINTER, "f")])
    return obj


def _library() -> bytes:
    with TemporaryDirectory() as folder:
        path = Path(folder) / "a.so"
        objsmith.link([_object(X86_64)], path, kind="shared")
        return path.read_bytes()


def _windows_files() -> list[bytes]:
    obj = ObjectWriter(WINDOWS_X86_64, source="a.toy")
    code = bytes.fromhex("53 4883ec20 e800000000 4883c420 5b c3")
    obj.function("f", code, refs=[(6, Ref.CALL, "puts")], lines=[(0, 1), (5, 2)])
    obj.function("_Z1gv", b"\xc3", comdat=True)
    obj.data("table", bytes(8), refs=[(0, Ref.POINTER, "f")])
    dll = objsmith.link([obj], kind="shared", soname="a.dll")
    return [obj.to_bytes(), dll.to_bytes(), dll.import_library()]


def seeds() -> list[bytes]:
    """Return an object for each machine, an archive of both, a library, and Windows' kinds of file."""
    objects = [_object(target).to_bytes() for target in (X86_64, AARCH64)]
    members = [Member("a.o", objects[0]), Member("note.txt", b"text"), Member("b.o", objects[1])]
    return [*objects, encode_archive(members), _library(), *_windows_files()]


def check(data: bytes) -> None:
    """Show all of `data`, and one function of it, in both forms."""
    if data.startswith(THIN_MAGIC):
        return  # it would name files to open
    parts, errors = _PARTS.split(), []
    for request in (Request(parts, top=5), Request(parts, function="f", demangle=True)):
        report = Report(request)
        text = "".join(as_text.render(report, report.files(open_bytes(data, "fuzz")), Style()))
        assert text.replace("\n", "").isprintable()
        report = Report(request)
        document = json.loads("".join(as_json.render(report, report.files(open_bytes(data, "fuzz")))))
        assert len(document["errors"]) == len(report.errors)
        errors += report.errors
    if errors:
        raise ObjsmithError(*errors)
