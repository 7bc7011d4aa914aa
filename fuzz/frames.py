"""Unwind tables: whatever is read can be looked up, and means the same once it is written again."""

from objsmith import AARCH64, X86_64, ObjectWriter, Target, cfi, read_unwind
from objsmith.elf.view import File

_MAX_REWRITTEN_SIZE = 1 << 16


def _table(target: Target) -> bytes:
    rows = [
        (4, cfi.def_cfa_offset(160)),
        (4, cfi.offset(6, -16)),
        (8, cfi.remember_state()),
        (8, cfi.def_cfa(6, -16)),
        (8, cfi.val_offset(3, 24)),
        (12, cfi.register(12, 13)),
        (400, cfi.expression(14, b"\x77\x08")),
        (400, cfi.def_cfa_expression(b"\x77\x10\x06")),
        (2000, cfi.restore_state()),
        (2004, cfi.restore(6)),
    ]
    obj = ObjectWriter(target, check=False)
    obj.function("plain", bytes(2048), unwind=rows)
    obj.function("handler", bytes(16), unwind=rows[:2], personality="p", lsda="plain", signal_frame=True)
    file = File.of(obj.to_bytes(), "seed")
    return file.contents(*file.named(".eh_frame"))


def seeds() -> list[bytes]:
    """Return tables, each after a byte that picks the machine."""
    return [b"\0" + _table(X86_64), b"\1" + _table(AARCH64)]


def check(data: bytes) -> None:
    """Read `data` as a machine's number and its `.eh_frame`."""
    target = AARCH64 if data[:1] == b"\1" else X86_64
    holder = ObjectWriter(target)
    holder.rodata("table", data[1:], section=holder.section(".eh_fram_", "a"))
    table = read_unwind(holder.to_bytes().replace(b".eh_fram_\0", b".eh_frame\0"))
    for record in table:
        table.rules_at(record.start)
        _ = record.name, record.personality, record.lsda
        offsets = [rules.offset for rules in record.rules]
        assert offsets == sorted(set(offsets))
        assert offsets[0] == 0
        rows = record.rows
        if 0 < record.size < _MAX_REWRITTEN_SIZE:
            again = ObjectWriter(target, check=False)
            again.function("f", bytes(record.size), unwind=rows)
            assert read_unwind(again)["f"].rows == rows
