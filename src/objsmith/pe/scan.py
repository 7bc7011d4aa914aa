"""Look at each relocation before addresses are known: is it possible, and what must happen to it at load time?"""

import numpy as np

from objsmith.coff.groups import THREAD_LOCALS, in_groups
from objsmith.coff.tables import Objects, Relocations
from objsmith.columns.arrays import NONE, Column, Ints, Mask, lookup, mask_of, where
from objsmith.frozen import Frozen, cached_property
from objsmith.pe.externals import Externals, Kind
from objsmith.pe.resolution import Resolution
from objsmith.targets.relocations import Base
from objsmith.targets.windows_x86_64.relocations import R

_ADDR64, _ADDR32, _SECTION, _SECREL = (R[name].number for name in ("ADDR64", "ADDR32", "SECTION", "SECREL"))
_IS_RELATIVE = np.array([row.base == Base.PLACE for row in R.values()])
_CALL, _JMP, _LEA, _TWO_BYTE_ESCAPE, _JCC = 0xE8, 0xE9, 0x8D, 0x0F, 0x80
_REFERENCE_POINTER = b".rdata$.refptr."

# By code: what is wrong with a relocation, and the way out.
FAULTS = {
    "discarded-section": (
        "its section is not in the output",
        "refer to a COMDAT from outside by a global name; debug and linker-only sections cannot be referred to",
    ),
    "needs-fixed-address": (
        "a 32-bit address does not work in an image that Windows may load anywhere",
        "address it relative to %rip",
    ),
    "absolute-symbol": (
        "it is an absolute symbol, whose distance from the image changes when Windows moves that",
        "load its value as an immediate, or from a 64-bit pointer",
    ),
    "absent-symbol": (
        "it is weak and undefined, and this reference cannot give the address 0",
        "load its address from a pointer (Ref.GOT), or define it",
    ),
    "imported-variable": (
        "it is a variable of a DLL, which may be too far away to reach directly",
        "declare it dllimport, or load its address from a pointer (Ref.GOT)",
    ),
    "imported-function": (
        "the code reads or writes it, but it is imported as a function",
        "if it is a variable, mark it DATA in the .def file, and declare it dllimport or use Ref.GOT",
    ),
    "thread-local-mismatch": (
        "only one of the reference and the definition is thread-local",
        "declare it in the same way everywhere; a thread-local cannot be shared with a DLL",
    ),
    "gnu-weak-definition": (
        "GNU as gives such a reference to a weak symbol of the same file a wrong addend",
        "move the weak definition to a file of its own, or compile with -ffunction-sections -fdata-sections",
    ),
    "thread-local-pointer": (
        "a thread-local cannot start out as a pointer to a DLL's variable",
        "set it in code",
    ),
}


class Uses(Frozen):
    """The relocations of the sections in the image."""

    relocations: Relocations  # all that were read
    row: Ints  # in those
    target: Ints

    @cached_property
    def section(self) -> Ints:
        """The section that holds each field."""
        return self.relocations.section.take(self.row)

    @cached_property
    def offset(self) -> Column:
        """Each field's offset in its section."""
        return self.relocations.offset.take(self.row)

    @cached_property
    def type(self) -> Column:
        """IMAGE_REL_AMD64_*."""
        return self.relocations.type.take(self.row)

    def take(self, rows: Ints | slice) -> "Uses":
        """Return some of the relocations."""
        return Uses(self.relocations, self.row[rows], self.target[rows])


class Scanned(Frozen):
    """What the relocations call for. Positions are rows of `Uses`."""

    rebased: Ints  # addresses that Windows adjusts when it moves the image
    patched: Ints  # addresses of DLLs' variables, which the start-up code finishes
    # MinGW's `.refptr.X` is a section that holds the address of X. If X is a DLL's, its slot does just that.
    replaced: Ints
    to_absent: Ints  # branches to a weak function that is not there
    faults: dict[str, Ints]  # by code of `FAULTS`


def find_uses(objects: Objects, resolution: Resolution, sections: Ints) -> Uses:
    """Return the relocations in some sections."""
    relocations = objects.relocations
    is_in_image = mask_of(sections, len(objects.sections.file))
    rows = where(is_in_image[relocations.section] & (relocations.type != R["ABSOLUTE"].number))
    target_of_symbol = resolution.target_of_symbol.astype(np.int32)
    return Uses(relocations, rows, target_of_symbol[relocations.symbol.take(rows)])


def scan(objects: Objects, uses: Uses, externals: Externals, tls: int) -> Scanned:
    """Sort the relocations by what they need. `tls` is the target of the TLS directory, or NONE."""
    kind, is_pointer = externals.kind[uses.target], uses.type == _ADDR64
    is_thread_local = in_groups(objects, THREAD_LOCALS)
    faults = {
        "needs-fixed-address": where((uses.type == _ADDR32) & (kind != Kind.NUMBER) & (kind != Kind.ABSENT)),
        "thread-local-mismatch": _thread_local_mismatches(objects, uses, is_thread_local, tls),
        "gnu-weak-definition": miscounted_by_gnu_as(objects, uses),
    }
    rebased = where(is_pointer & ((kind == Kind.PLACED) | (kind == Kind.FUNCTION)))

    rows = where(kind != Kind.PLACED)
    odd, kind, is_pointer = uses.take(rows), kind[rows], is_pointer[rows]
    is_relative, is_absolute = _IS_RELATIVE[odd.type], is_pointer | (odd.type == _ADDR32)
    is_branch, is_lea = instructions(objects, odd)
    is_instruction = is_relative & objects.is_code(odd.section)
    is_branch &= is_instruction
    is_variable, is_absent = kind == Kind.VARIABLE, kind == Kind.ABSENT
    faults |= {
        "discarded-section": rows[kind == Kind.DROPPED],
        "absolute-symbol": rows[(kind == Kind.NUMBER) & ~is_absolute],
        "absent-symbol": rows[is_absent & ~is_absolute & ~is_branch],
        "imported-variable": rows[is_variable & ~is_pointer],
        "imported-function": rows[(kind == Kind.FUNCTION) & is_instruction & ~is_branch & ~is_lea],
        "thread-local-pointer": rows[is_variable & is_pointer & is_thread_local[odd.section]],
    }
    is_replaced = np.zeros(len(uses.row), np.bool_)
    if len(pointers := rows[(is_variable | (kind == Kind.FUNCTION)) & is_pointer]):
        is_replaced[pointers] = _is_reference_pointer(objects, uses.take(pointers))
    patched = rows[is_variable & is_pointer]
    return Scanned(
        rebased=rebased[~is_replaced[rebased]],
        patched=patched[~is_replaced[patched]],
        replaced=pointers[is_replaced[pointers]],
        to_absent=rows[is_absent & is_branch],
        faults={code: rows for code, rows in faults.items() if len(rows)},
    )


def _thread_local_mismatches(objects: Objects, uses: Uses, is_thread_local: Mask, tls: int) -> Ints:
    """Code reaches a thread-local by its offset in .tls, and nothing else so. Only the TLS directory points there."""
    is_offset = uses.type == _SECREL
    if not np.count_nonzero(is_offset) and not np.count_nonzero(is_thread_local):
        return uses.row[:0]
    is_symbol_thread_local = np.append(lookup(is_thread_local, objects.symbols.section, False), False)
    is_to_thread_local = is_symbol_thread_local.take(uses.target, mode="clip")
    is_in_directory = uses.section == (NONE if tls == NONE else objects.symbols.section[tls])
    rows = where((is_offset != is_to_thread_local) & (uses.type != _SECTION) & ~is_in_directory)
    return rows[where(objects.is_code(uses.section[rows]) | is_to_thread_local[rows])]


def miscounted_by_gnu_as(objects: Objects, uses: Uses) -> Ints:
    """GNU as adds a weak definition's offset to some addends and subtracts it from others, which cannot be undone.

    A plain call or pointer is right. Its objects are known by their fallbacks' names, which lack LLVM's ".default".
    """
    symbols = objects.symbols
    weak = where(symbols.is_weak)
    weak = weak[(symbols.section[weak] >= 0) & (symbols.value[weak] != 0) & (symbols.fallback[weak] != NONE)]
    names = objects.symbol_names(symbols.fallback[weak]).tolist() if len(weak) else []
    weak = weak[np.array([name.startswith(b".weak.") and b".default" not in name for name in names], np.bool_)]
    if not len(weak):
        return uses.row[:0]
    rows = where(mask_of(weak, len(symbols.file))[objects.relocations.symbol[uses.row]])
    return rows[where(objects.addends(uses.row[rows]) != np.where(_IS_RELATIVE[uses.type[rows]], -4, 0))]


def instructions(objects: Objects, uses: Uses) -> tuple[Mask, Mask]:
    """Flag the fields that end a branch, and those of a `lea`. No ModRM byte for %rip looks like a branch's opcode."""
    field = objects.sections.start[uses.section] + uses.offset
    last, before = objects.data[field - 1], objects.data[field - 2]
    is_branch = (last == _CALL) | (last == _JMP) | ((before == _TWO_BYTE_ESCAPE) & (last & 0xF0 == _JCC))
    return is_branch, before == _LEA


def _is_reference_pointer(objects: Objects, uses: Uses) -> Mask:
    sections = objects.sections
    names = [objects.section_names[name] for name in sections.name[uses.section].tolist()]
    is_named = np.array([name.startswith(_REFERENCE_POINTER) for name in names], np.bool_)
    is_alone = np.bincount(objects.relocations.section, minlength=len(sections.file))[uses.section] == 1
    is_plain = (uses.offset == 0) & (objects.addends(uses.row) == 0)
    is_replaced: Mask = is_named & is_alone & is_plain
    return is_replaced
