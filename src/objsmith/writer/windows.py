"""What the writer does otherwise for Windows: a trap after a last call, destructors, pointers for a GOT, names."""

import numpy as np

from objsmith.columns.arrays import Ints, bounds_of, distinct, mask_of, where
from objsmith.columns.buffers import as_bytes
from objsmith.elf import constants as elf
from objsmith.elf.objectfile import Section
from objsmith.seh.epilogue import may_follow_call
from objsmith.targets.references import Ref
from objsmith.writer.arguments import binding_of, check_integer
from objsmith.writer.draft import Draft
from objsmith.writer.layout import Layout
from objsmith.writer.sections import DEFAULT_PRIORITY, RELRO, SHAPE_OF_STEM, A, Shape, stem_of

_POINTER_SIZE = 8
_RETURN, _TRAP = b"\xc3", b"\xcc"
# lea rcx, [rip + destructor]; jmp atexit. Then the offsets of those two fields.
_REGISTER_DESTRUCTOR = bytes.fromhex("488d0d00000000 e900000000"), (3, 8)
# Linkers put ".a$b" into ".a", sorted by name. Thread-locals must sort before ".tls$ZZZ", which ends them.
_NAME_OF_STEM = {
    ".text": (".text", ".text$"),
    ".rodata": (".rdata", ".rdata$"),
    RELRO: (".rdata", ".rdata$"),
    ".data": (".data", ".data$"),
    ".bss": (".bss", ".bss$"),
    ".tdata": (".tls$", ".tls$$"),
    ".tbss": (".tls$", ".tls$$"),
    ".init_array": (".CRT$XCU", ".CRT$XCT"),
}


def with_return_address_inside(code: bytes) -> bytes:
    """Add a trap after a last instruction that may be a call. Windows would find the next function's frame there."""
    return code + _TRAP if not code.endswith(_RETURN) and may_follow_call(code, len(code)) else code


def with_return_addresses_inside(code: bytes, size: Ints) -> tuple[bytes, Ints]:
    """Do the same for functions that lie end to end. Return the code, and their sizes."""
    bounds = bounds_of(size)
    doubtful = where(size > 0)
    doubtful = doubtful[as_bytes(code).take(bounds[1:][doubtful] - 1) != _RETURN[0]]
    pieces = (code[bounds[function] : bounds[function + 1]] for function in doubtful.tolist())
    grown = doubtful[np.array([with_return_address_inside(piece) is not piece for piece in pieces], np.bool_)]
    if not len(grown):
        return code, size
    return np.insert(as_bytes(code), bounds[1:][grown], _TRAP[0]).tobytes(), size + mask_of(grown, len(size))


def add_destructor(draft: Draft, function: str, priority: int) -> None:
    """Add a constructor that gives a function to `atexit`: not every start-up code runs a table of destructors.

    These run before all other constructors, by rising priority, so destructors run in the order that they do for ELF.
    """
    priority = check_integer(priority, "priority", 0, DEFAULT_PRIORITY)
    draft.ids.mention(function, "name")
    code, (address_offset, call_offset) = _REGISTER_DESTRUCTOR
    name = draft.ids.anonymous()
    symbol, text = draft.ids.claim(name), draft.section(".text", SHAPE_OF_STEM[".text"])
    references = [(address_offset, Ref.ADDRESS, function), (call_offset, Ref.CALL, "atexit")]
    draft.references.pending += draft.check_references(references, symbol, len(code), code)
    draft.define(symbol, text.id, draft.put(text, code, 1, is_code=True), len(code), elf.STT_FUNC)
    draft.add_pointer(draft.section(f".CRT$XCB{priority:05}", Shape(A)), name)


def through_pointers(layout: Layout) -> Ints:
    """Return the references' targets, with a pointer to the target in place of each GOT slot.

    As in MinGW's objects, the pointer to NAME is a COMDAT called `.refptr.NAME`, so that a program has one of each.
    """
    kinds = layout.draft.kinds
    _, _, code, target, _ = layout.draft.references.columns()
    rows = where(kinds.is_through_pointer.take(code))
    if not len(rows):
        return target
    pointed = distinct(target[rows])
    names = [f".refptr.{layout.describe(symbol)}" for symbol in pointed.tolist()]
    is_global = binding_of(layout.attributes[pointed]) != elf.STB_LOCAL
    first_id = len(layout.names) + len(names)  # the sections' symbols come first
    # A local target is this object's own, and its pointer must go if the target's group does.
    groups = [
        first_id + number if is_shared else layout.sections[max(section, 0)].group
        for number, (is_shared, section) in enumerate(
            zip(is_global.tolist(), layout.section[pointed].tolist(), strict=True)
        )
    ]
    zeros = bytes(_POINTER_SIZE)
    first = layout.add_sections(
        [
            Section(f".rdata${name}", elf.SHT_PROGBITS, A, _POINTER_SIZE, _POINTER_SIZE, zeros, group=group)
            for name, group in zip(names, groups, strict=True)
        ]
    )
    sections, nothing = first + np.arange(len(names)), np.zeros(len(names), np.int64)
    pointers = layout.add_symbols(names, sections, _POINTER_SIZE, is_global * (elf.STB_GLOBAL << 4) | elf.STT_OBJECT)
    layout.relocate(sections, nothing, layout.target.unwinding.absolute_types[_POINTER_SIZE].number, pointed, nothing)
    pointer_of_id = np.zeros(len(layout.names), np.int64)
    pointer_of_id[pointed] = pointers
    target = target.copy()
    target[rows] = pointer_of_id.take(target[rows])
    return target


def renamed(sections: list[Section]) -> list[Section]:
    """Return the sections under the names that Windows' linkers know."""
    return [_renamed(section) for section in sections]


def _renamed(section: Section) -> Section:
    name = section.name
    stem = RELRO if f"{name}.".startswith(f"{RELRO}.") else stem_of(name)
    if stem in _NAME_OF_STEM:
        plain, prefix = _NAME_OF_STEM[stem]
        name = plain if name == stem or name == ".rodata.str1.1" else prefix + name[len(stem) + 1 :]
    if section.flags & elf.SHF_TLS:
        name = name if name.startswith(".tls$") else f".tls$${name}"
        if section.type == elf.SHT_NOBITS:  # a thread's variables start as a copy of what the file holds
            return section._replace(name=name, type=elf.SHT_PROGBITS, data=bytes(section.size))
    return section if name == section.name else section._replace(name=name)
