"""The linker's readers and passes: the input is an object or a shared library, linked in several ways."""

from functools import cache

from objsmith import AARCH64, X86_64, ObjectWriter, ObjsmithError, Ref, cfi
from objsmith.linker.api import link_image
from objsmith.linker.model.options import Input, LinkOptions, SymbolPattern, VersionNode

_CODE = {
    X86_64: ("55 488d3d00000000 e800000000 488b0500000000 5d c3", 4, 9, 16),
    AARCH64: ("fd7bbfa9 00000090 00000091 00000094 00000090 000040f9 c0035fd6", 4, 12, 16),
}
_VERSIONS = (VersionNode("V1", (SymbolPattern("*", "versions", is_glob=True),)),)
_WAYS = (
    {"kind": "pie", "gc_sections": True, "pack_relative_relocations": True, "errata": ("cortex-a53-843419",)},
    {"kind": "program", "emit_relocations": True, "hash_style": "both"},
    {"kind": "shared", "versions": _VERSIONS, "symbolic": "direct"},
    {"kind": "relocatable"},
)


def _object(target) -> bytes:
    code, address, call, got = _CODE[target]
    obj = ObjectWriter(target, source="a.toy", features=list(target.features)[:1], check=False)
    references = [(address, Ref.ADDRESS, obj.string("text")), (call, Ref.CALL, "imported"), (got, Ref.GOT, "table")]
    rows = [(4, cfi.def_cfa_offset(16))]
    obj.function("_start", bytes.fromhex(code), refs=references, unwind=rows, lines=[(0, 1), (4, 2)])
    obj.function("inline", target.nop * 4, unwind=[], binding="weak", comdat="inline", personality="_start")
    obj.data("table", bytes(16), refs=[(0, Ref.POINTER, "inline"), (8, Ref.POINTER, "variable")])
    obj.data("local", bytes(8), thread_local=True)
    obj.rodata("copied", bytes(8), refs=[(0, Ref.POINTER, "variable")])
    obj.common("shared", 8)
    obj.constructor("inline", 200)
    return obj.to_bytes()


@cache
def _library(target) -> bytes:
    obj = ObjectWriter(target)
    obj.function("imported", target.nop * 4)
    obj.data("variable", bytes(8))
    inputs = (Input("library.o", data=obj.to_bytes()),)
    options = LinkOptions(inputs=inputs, kind="shared", soname="liba.so", versions=_VERSIONS, max_page_size=64)
    return link_image(options).to_bytes()


@cache
def _partners(machine: bytes) -> tuple[Input, Input]:
    target = AARCH64 if machine == AARCH64.machine.to_bytes(1, "little") else X86_64
    return Input("a.o", data=_object(target)), Input("liba.so", data=_library(target))


def seeds() -> list[bytes]:
    return [make(target) for target in _CODE for make in (_object, _library)]


def check(data: bytes) -> None:
    given, (an_object, a_library) = Input("given", data=data), _partners(data[18:19])
    if not data.startswith(b"\x7fELF"):
        given = given.replace(name="given.c")  # any other text would be a script, which may name real files
    is_library, errors = data[16:17] == b"\3", []
    for way in _WAYS:
        partners = (an_object,) if is_library else () if way["kind"] == "relocatable" else (a_library,)
        try:
            link_image(LinkOptions(inputs=(given, *partners), default_library_paths=False, **way)).link_map()
        except ObjsmithError as error:
            errors.append(error)
    if len(errors) == len(_WAYS):
        raise errors[0]
