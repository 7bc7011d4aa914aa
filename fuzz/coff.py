"""Windows' inputs: objects, import libraries, DLLs and .def files. Each is linked, and the result must read back."""

from objsmith import WINDOWS_X86_64, ObjectWriter, Ref, link
from objsmith.coff.image import read_image
from objsmith.elf.archive import THIN_MAGIC

DEFINITIONS = b'LIBRARY "a.dll" BASE=0x1000\nEXPORTS\n f @2 NONAME ; one\n v DATA\n g = b.g\n h == i\nSTACKSIZE 9,8\n'


def _user() -> ObjectWriter:
    obj = ObjectWriter(WINDOWS_X86_64)
    obj.function("use", bytes.fromhex("e900000000"), refs=[(1, Ref.CALL, "f")])
    return obj


def _library() -> ObjectWriter:
    obj = ObjectWriter(WINDOWS_X86_64, "a.toy")
    code = bytes.fromhex("4883ec28 488d0d00000000 e800000000 4883c428 c3")
    obj.function("f", code, refs=[(7, Ref.ADDRESS, obj.string("text")), (12, Ref.CALL, "puts")], comdat=True)
    obj.function("a_weak_function", b"\xc3", binding="weak")
    obj.data("v", bytes(16), refs=[(0, Ref.POINTER, "f"), (8, Ref.POINTER, "_Py_NoneStruct")])
    obj.zeros("t", 4, thread_local=True)
    obj.common("c", 4)
    obj.constructor("f")
    return obj


def seeds() -> list[bytes]:
    """Return a file of each kind."""
    directed = _library()
    text = b"/EXPORT:f,@3 /INCLUDE:v /ALTERNATENAME:x=f -aligncomm:c,3 /MERGE:.a=.data /STACK:9 /DEFAULTLIB:libcmt"
    directed.section(".drectve", "").append(text)
    dll = link([_library()], kind="shared", soname="a.dll")
    return [_library().to_bytes(), directed.to_bytes(), dll.to_bytes(), dll.import_library(), DEFINITIONS]


def check(data: bytes) -> None:
    """Link `data` into a DLL."""
    if data.startswith(THIN_MAGIC):
        return  # it would name files to open
    linked = link([_user(), data], kind="shared", soname="out.dll", gc_sections=len(data) % 2 == 0)
    linked.link_map()
    linked.import_library()
    try:
        image = read_image(linked.to_bytes(), "out.dll")
        image.exports(), image.imports(), image.base_relocations()
    except Exception as error:
        raise AssertionError("what was linked cannot be read") from error
