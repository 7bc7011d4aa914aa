"""The symbols that a linker defines when something refers to them."""

from collections.abc import Iterable

from objsmith.elf import constants as elf
from objsmith.frozen import Frozen
from objsmith.linker.model.layout_rules import is_c_identifier
from objsmith.linker.model.options import LinkOptions


class Builtin(Frozen):
    """Where a symbol goes: at one end of an output section, or at one of `Layout.landmarks`."""

    section: bytes = b""
    is_end: bool = False
    landmark: str = ""
    visibility: int = elf.STV_HIDDEN
    type: int = elf.STT_NOTYPE


def _public(landmark: str, *names: bytes) -> dict[bytes, Builtin]:
    return dict.fromkeys(names, Builtin(landmark=landmark, visibility=elf.STV_DEFAULT))


_FIXED = {
    **dict.fromkeys((b"__ehdr_start", b"__executable_start", b"__dso_handle"), Builtin(landmark="start")),
    **_public("end of code", b"_etext", b"etext", b"__etext"),
    **_public("data", b"__data_start", b"data_start"),
    **_public("end of data", b"_edata", b"edata"),
    **_public("bss", b"__bss_start", b"__bss_start__"),
    **_public("end", b"_end", b"end", b"__end__", b"__bss_end__", b"_bss_end__"),
    b"_GLOBAL_OFFSET_TABLE_": Builtin(landmark="got", type=elf.STT_OBJECT),
    b"_TLS_MODULE_BASE_": Builtin(landmark="tls", type=elf.STT_TLS),
    b"_PROCEDURE_LINKAGE_TABLE_": Builtin(b".plt"),
    **{
        b"__%s_array_%s" % (kind, end): Builtin(b".%s_array" % kind, end == b"end")
        for kind in (b"preinit", b"init", b"fini")
        for end in (b"start", b"end")
    },
}


def builtins(section_names: Iterable[bytes], options: LinkOptions, *, is_dynamic: bool) -> dict[bytes, Builtin]:
    """Return every symbol that this link could define."""
    table = dict(_FIXED)
    if options.kind == "shared":  # a collector in a library asks these for the program's data
        del table[b"__data_start"], table[b"data_start"]
    # Without a dynamic section the C library applies IFUNC relocations itself; with one it must find none.
    table[b"__rela_iplt_start"] = Builtin(b".rela.plt")
    table[b"__rela_iplt_end"] = Builtin(b".rela.plt", not is_dynamic)
    if is_dynamic:
        table[b"_DYNAMIC"] = Builtin(b".dynamic", type=elf.STT_OBJECT)
    if options.eh_frame_header:
        table[b"__GNU_EH_FRAME_HDR"] = Builtin(b".eh_frame_hdr")
    visibility = elf.VISIBILITIES[options.start_stop_visibility]
    for name in filter(is_c_identifier, section_names):
        table[b"__start_" + name] = Builtin(name, False, visibility=visibility)
        table[b"__stop_" + name] = Builtin(name, True, visibility=visibility)
    return table


def is_linker_defined(name: bytes) -> bool:
    """Tell whether some link would define a name."""
    return name.startswith((b"__start_", b"__stop_")) or name in _FIXED
