"""Linking for x86-64: the PLT, and the psABI's GOT and TLS relaxations."""

from objsmith.targets.linker_abi import DynamicTypes, Linking, Patch, Plt, Rewrite, Shortcut, Template
from objsmith.targets.relocations import WORD, Base, Bits, Operand, Pattern, RelocType, signed
from objsmith.targets.x86_64.relocations import R

_hex = bytes.fromhex
_ANY32 = ".. .. .. .."


def _rip(offset: int, operand: str, addend: int = 0) -> Patch:
    return Patch(offset, R["PC32"], operand, addend - 4)


_PLT = Plt(
    # push got+8(%rip); jmp *got+16(%rip)
    header=Template(_hex("ff3500000000 ff2500000000 0f1f4000"), (_rip(2, "got", 8), _rip(8, "got", 16))),
    # jmp *slot(%rip); push $index; jmp header
    entry=Template(
        _hex("ff2500000000 6800000000 e900000000"),
        (_rip(2, "slot"), Patch(7, R["32"], "index"), _rip(12, "header")),
    ),
    lazy_offset=6,
    # The CFA is rsp+16, then rsp+24 in the header; in an entry rsp + 8 + ((rip & 15) >= 11) * 8.
    unwind=_hex("0e10 46 0e18 4a 0f0b 7708 8000 3f 1a 3b 2a 33 24 22"),
)
# With IBT. It is laid out as by GNU ld, because debuggers and disassemblers recognise entries by their bytes.
_GUARDED_PLT = Plt(
    header=_PLT.header,
    # endbr64; push $index; jmp header
    entry=Template(_hex("f30f1efa 6800000000 e900000000 6690"), (Patch(5, R["32"], "index"), _rip(10, "header"))),
    lazy_offset=0,
    unwind=_hex("0e10 46 0e18 4a 0f0b 7708 8000 3f 1a 39 2a 33 24 22"),  # as above, from byte 9
    # endbr64; jmp *slot(%rip)
    call=Template(_hex("f30f1efa ff2500000000 660f1f440000"), (_rip(6, "slot"),)),
)


def _direct(name: str, old: str, new: str, copied_bits: tuple[Bits, ...] = (), field_shift: int = 0) -> Rewrite:
    pattern = Pattern.of_bytes(-2, f"{old} {_ANY32}")
    return Rewrite(Shortcut.DIRECT, R[name], pattern, _hex(new), R["PC32"], copied_bits, -4, -4, field_shift)


_GOT_REWRITES = (
    # mov slot(%rip), %reg -> lea symbol(%rip), %reg
    *(
        _direct(name, "8b 05/c7", "8d00", (Bits(8, 8, 8),))
        for name in ("REX_GOTPCRELX", "GOTPCRELX", "CODE_4_GOTPCRELX")
    ),
    _direct("GOTPCRELX", "ff 15", "67e8"),  # call *slot(%rip) -> addr32 call symbol
    _direct("GOTPCRELX", "ff 25", "e9 00000000 90", field_shift=-1),  # jmp *slot(%rip) -> jmp symbol; nop
)

# The ways to follow `lea index(%rip), %rdi` with a call of __tls_get_addr.
_LEA_RDI = f"48 8d 3d {_ANY32}"
_LARGE_CALL = f"48 b8 {_ANY32} {_ANY32} 48/fb 01 c0/c7 ff d0"  # movabs $callee, %rax; add %got, %rax; call *%rax
# Each: where the sequence starts, its bytes, and where the call's relocation is.
_GENERAL_DYNAMIC = (
    (-4, f"66 {_LEA_RDI} 66 66 48 e8 {_ANY32}", 8),
    (-4, f"66 {_LEA_RDI} 66 48 ff 15 {_ANY32}", 8),
    (-3, f"{_LEA_RDI} {_LARGE_CALL}", 6),
)
_LOCAL_DYNAMIC = (
    (-3, f"{_LEA_RDI} e8 {_ANY32}", 5),
    (-3, f"{_LEA_RDI} ff 15 {_ANY32}", 6),
    (-3, f"{_LEA_RDI} {_LARGE_CALL}", 6),
)
_NOP_OF_SIZE = {0: "", 1: "90", 6: "660f1f440000", 10: "662e0f1f840000000000"}
_LOAD_THREAD_POINTER = "64488b042500000000"  # mov %fs:0, %rax
_BLOCK_OFFSET = RelocType(-1, "R_X86_64_TLSLD (relaxed)", Operand.TLS_BLOCK, Base.ZERO, WORD, signed(32))


def _without_call(
    shortcut: Shortcut, name: str, sequence: tuple[int, str, int], new: str, becomes: RelocType
) -> Rewrite:
    """Replace a call of __tls_get_addr by `new`, which ends in a 4-byte field, and fill up with a no-op."""
    start, old, call = sequence
    pattern, code = Pattern.of_bytes(start, old), _hex(new) + bytes(4)
    padded = code + _hex(_NOP_OF_SIZE[len(pattern.value) - len(code)])
    new_addend = -4 if becomes.base == Base.PLACE else 0
    return Rewrite(shortcut, R[name], pattern, padded, becomes, (), -4, new_addend, start + len(code) - 4, call)


def _to_immediate(name: str, old: str, new: str, *, is_step: bool = False) -> Rewrite:
    """Turn `op slot(%rip), %reg` into `op $offset, %reg`: the register moves from ModRM.reg to ModRM.rm."""
    has_rex2 = name.startswith("CODE_4")
    copied_bits = (Bits(10, 1, 8), Bits(14, 1, 12), Bits(27, 3, 24)) if has_rex2 else (Bits(2, 1, 0), Bits(19, 3, 16))
    old_prefix, new_prefix = ("d5 08/bb", "d508") if has_rex2 else ("48/fb", "48")
    pattern = Pattern.of_bytes(-3 - has_rex2, f"{old_prefix} {old} 05/c7 {_ANY32}")
    code = _hex(f"{new_prefix}{new}c0")
    return Rewrite(Shortcut.LOCAL_EXEC, R[name], pattern, code, R["TPOFF32"], copied_bits, -4, is_step=is_step)


_DESCRIPTOR_LOADS = ("GOTPC32_TLSDESC", "CODE_4_GOTPC32_TLSDESC")
_TLS_REWRITES = (
    # ...; lea offset(%rax), %rax
    *(
        _without_call(Shortcut.LOCAL_EXEC, "TLSGD", old, f"{_LOAD_THREAD_POINTER} 488d80", R["TPOFF32"])
        for old in _GENERAL_DYNAMIC
    ),
    # ...; add slot(%rip), %rax
    *(
        _without_call(Shortcut.INITIAL_EXEC, "TLSGD", old, f"{_LOAD_THREAD_POINTER} 480305", R["GOTTPOFF"])
        for old in _GENERAL_DYNAMIC
    ),
    # xor %eax, %eax; mov %fs:(%rax), %rax; add $block, %rax. The result is the block's address, as after
    # the call. So the DTPOFF relocations that follow are right whether or not this sequence was relaxed.
    *(_without_call(Shortcut.LOCAL_EXEC, "TLSLD", old, "31c0 64488b00 4805", _BLOCK_OFFSET) for old in _LOCAL_DYNAMIC),
    *(
        _to_immediate(name, old, new)
        for name in ("GOTTPOFF", "CODE_4_GOTTPOFF")
        for old, new in (("8b", "c7"), ("03", "81"))
    ),
    *(_to_immediate(name, "8d", "c7", is_step=True) for name in _DESCRIPTOR_LOADS),
    # lea descriptor(%rip), %reg -> mov slot(%rip), %reg
    *(
        Rewrite(
            Shortcut.INITIAL_EXEC,
            R[name],
            Pattern.of_bytes(-2, "8d 05/c7"),
            b"\x8b",
            R["GOTTPOFF"],
            (),
            -4,
            -4,
            is_step=True,
        )
        for name in _DESCRIPTOR_LOADS
    ),
    # call *(%rax) -> nop
    *(
        Rewrite(shortcut, R["TLSDESC_CALL"], Pattern.of_bytes(0, "ff 10"), _hex("6690"), R["NONE"], is_step=True)
        for shortcut in (Shortcut.LOCAL_EXEC, Shortcut.INITIAL_EXEC)
    ),
)

LINKING = Linking(
    emulations=("elf_x86_64",),
    format_name="elf64-x86-64",
    triple="x86_64-linux-gnu",
    interpreter="/lib64/ld-linux-x86-64.so.2",
    page_size=0x1000,
    image_base=0x400000,
    separate_code=True,
    dynamic=DynamicTypes(
        absolute=1,
        relative=8,
        indirect=37,
        got=6,
        plt=7,
        copy=5,
        tls_module=16,
        dtp_offset=17,
        tp_offset=18,
        tls_descriptor=36,
    ),
    plt=_PLT,
    guarded_plt=_GUARDED_PLT,
    guard="ibt",
    got_base=".got.plt",
    tls_gap=None,
    rewrites=(*_GOT_REWRITES, *_TLS_REWRITES),
    direct_reach=1 << 31,
    large_flag=0x10000000,
    large_common_index=0xFF02,
    property_rules={
        range(0xC0000002, 0xC0008000): "and",
        range(0xC0008000, 0xC0010000): "or",
        range(0xC0010000, 0xC0018000): "or_and",
    },
    isa_property=0xC0008002,
    isa_levels={"x86-64-baseline": 1, "x86-64-v2": 2, "x86-64-v3": 4, "x86-64-v4": 8},
)
