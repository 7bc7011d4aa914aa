"""Tell Windows' kinds of file apart by their first bytes."""

from objsmith.coff import constants as coff

_NAME_OF_MACHINE = {
    coff.IMAGE_FILE_MACHINE_AMD64: "x86-64",
    coff.IMAGE_FILE_MACHINE_I386: "32-bit x86",
    coff.IMAGE_FILE_MACHINE_ARM64: "ARM64",
    0xA641: "ARM64EC",
    0x1C4: "32-bit ARM",
}
_OBJECT_MAGICS = tuple(machine.to_bytes(2, "little") for machine in _NAME_OF_MACHINE)
_IMPORT_MAGIC = coff.ANONYMOUS_MAGIC + b"\0\0"  # version 0


def is_object(head: bytes) -> bool:
    """Tell whether a file is a COFF object, of any machine."""
    return head.startswith(_OBJECT_MAGICS) or (head.startswith(coff.ANONYMOUS_MAGIC) and not is_import_member(head))


def is_import_member(head: bytes) -> bool:
    """Tell whether an archive member is the short record of one import, as in Microsoft's import libraries."""
    return head.startswith(_IMPORT_MAGIC)


def is_image(head: bytes) -> bool:
    """Tell whether a file is a Windows program or DLL."""
    return head.startswith(b"MZ")


def is_definition_file(name: str) -> bool:
    """Tell whether a file is a module definition. It is text, so only its name can say."""
    return name.lower().endswith(".def")


def is_windows_input(name: str, head: bytes) -> bool:
    """Tell whether a file or an archive member can only be meant for a Windows link."""
    return is_object(head) or is_import_member(head) or is_image(head) or is_definition_file(name)


def machine_name(machine: int) -> str:
    """Return what a header's machine number stands for."""
    return _NAME_OF_MACHINE.get(machine, f"machine {machine:#x}")
