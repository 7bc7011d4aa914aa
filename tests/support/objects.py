"""Small functions for both machines, and objects as pyelftools sees them."""

import io

from objsmith import Ref
from support.tools import need, need_module, run

LINKERS = ["bfd", "gold", "lld", "mold"]

_RET = "c0035fd6"
# By purpose and machine: code, then (offset, kind) for each reference to the target.
_SNIPPETS = {
    "address": {
        "x86_64": ("488d0500000000 c3", (3, Ref.ADDRESS)),
        "aarch64": (f"00000090 00000091 {_RET}", (0, Ref.ADDRESS)),
    },
    "load": {
        "x86_64": ("8b0500000000 c3", (2, Ref.ADDRESS)),
        "aarch64": (f"00000090 000040b9 {_RET}", (0, Ref.ADDRESS)),
    },
    "store 42": {
        "x86_64": ("c70500000000 2a000000 c3", (2, Ref.ADDRESS_IMM32)),
        "aarch64": (f"41058052 00000090 010000b9 {_RET}", (4, Ref.ADDRESS)),
    },
    "got": {"x86_64": ("488b0500000000 c3", (3, Ref.GOT)), "aarch64": (f"00000090 000040f9 {_RET}", (0, Ref.GOT))},
    "jump": {"x86_64": ("e900000000", (1, Ref.CALL)), "aarch64": ("00000014", (0, Ref.CALL))},
    "jump by got": {"x86_64": ("ff2500000000", (2, Ref.GOT)), "aarch64": ("10000090 100240f9 00021fd6", (0, Ref.GOT))},
    # These return a thread-local's address.
    "local exec": {
        "x86_64": ("64488b042500000000 488d8000000000 c3", (12, Ref.TLS_LOCAL_EXEC)),
        "aarch64": (f"40d03bd5 00004091 00000091 {_RET}", (4, Ref.TLS_LOCAL_EXEC)),
    },
    "initial exec": {
        "x86_64": ("488b0500000000 644803042500000000 c3", (3, Ref.TLS_INITIAL_EXEC)),
        "aarch64": (f"00000090 000040f9 41d03bd5 0000018b {_RET}", (0, Ref.TLS_INITIAL_EXEC)),
    },
    "descriptor": {
        "x86_64": ("50 488d0500000000 ff10 644803042500000000 59 c3", (4, Ref.TLS_DESCRIPTOR)),
        "aarch64": (
            f"fe0f1ff8 00000090 010040f9 00000091 20003fd6 41d03bd5 0000018b fe0741f8 {_RET}",
            (4, Ref.TLS_DESCRIPTOR),
        ),
    },
    "general dynamic": {
        "x86_64": ("50 66488d3d00000000 666648e800000000 59 c3", (13, None), (5, Ref.TLS_GENERAL_DYNAMIC)),
        "aarch64": (
            f"fe0f1ff8 00000090 00000091 00000094 1f2003d5 fe0741f8 {_RET}",
            (12, None),
            (4, Ref.TLS_GENERAL_DYNAMIC),
        ),
    },
    "local dynamic": {
        "x86_64": (
            "50 488d3d00000000 e800000000 488d8000000000 59 c3",
            (4, Ref.TLS_LOCAL_DYNAMIC),
            (16, Ref.TLS_OFFSET),
            (9, None),
        ),
        "aarch64": (
            f"fe0f1ff8 00000090 00000091 00000094 1f2003d5 00004091 00000091 fe0741f8 {_RET}",
            (4, Ref.TLS_LOCAL_DYNAMIC),
            (20, Ref.TLS_OFFSET),
            (12, None),
        ),
    },
}


def snippet(machine, purpose, target, addend=0):
    """Return the `code` and `refs` arguments for a function that does one thing with `target`."""
    code, *places = _SNIPPETS[purpose][machine.name]
    refs = [(at, kind, target, addend) if kind else (at, Ref.CALL, "__tls_get_addr") for at, kind in places]
    return {"code": bytes.fromhex(code), "refs": refs}


def returning(machine, value):
    """Return the code of a function that returns a 16-bit number."""
    if machine.name == "x86_64":
        return b"\xb8" + value.to_bytes(4, "little") + b"\xc3"
    return (0x52800000 | value << 5).to_bytes(4, "little") + bytes.fromhex(_RET)


def link_with(machine, linker, output, *arguments, compiler="gcc"):
    """Link through the compiler's driver, and require that the linker has nothing to say."""
    folder = output.parent / f"use-{linker}"
    if not folder.exists():
        folder.mkdir()
        is_gnu = linker in ("bfd", "gold")
        (folder / "ld").symlink_to(machine.tool(f"ld.{linker}") if is_gnu else need(f"ld.{linker}", linker))
    done = run(machine.tool(compiler), f"-B{folder}", "-Wl,--fatal-warnings", "-o", output, *arguments)
    assert done.stderr == ""
    return output


def lint(path):
    """Require that elfutils finds no fault."""
    assert run(need("eu-elflint", "elfutils"), "--gnu-ld", path, status=None).stdout == "No errors\n"


def describe(data):
    """Return an object's sections, symbols and relocations in the terms of pyelftools."""
    file = need_module("elftools.elf.elffile").ELFFile(io.BytesIO(data))
    sections = list(file.iter_sections())
    names = [section.name for section in sections]
    symbols = [
        [
            symbol.name,
            symbol["st_info"]["bind"],
            symbol["st_info"]["type"],
            symbol["st_other"]["visibility"],
            names[symbol["st_shndx"]] if isinstance(symbol["st_shndx"], int) else symbol["st_shndx"],
            symbol["st_value"],
            symbol["st_size"],
        ]
        for symbol in file.get_section_by_name(".symtab").iter_symbols()
    ]
    targets = [symbol[4] if symbol[2] == "STT_SECTION" else symbol[0] for symbol in symbols]
    relocations = {}
    for section in file.iter_sections("SHT_RELA"):
        relocations.setdefault(section.name, []).extend(
            [entry["r_offset"], entry["r_info_type"], targets[entry["r_info_sym"]], entry["r_addend"]]
            for entry in section.iter_relocations()
        )
    return {
        "sections": names,
        "contents": {
            one.name: [
                *(one[field] for field in ("sh_type", "sh_flags", "sh_addralign", "sh_size")),
                "" if one["sh_type"] == "SHT_NOBITS" else one.data().hex(),
            ]
            for one in sections
            if one["sh_flags"] & 2
        },
        "symbols": symbols,
        "relocations": relocations,
    }
