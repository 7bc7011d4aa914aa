"""A section that is being filled, and the attributes that usual names imply."""

from typing import Any, NamedTuple

from objsmith.elf import constants as elf
from objsmith.targets.model import Target
from objsmith.writer.arguments import MAX_SIZE, Refusal, check_integer, check_name, choose, shown
from objsmith.writer.names import Symbol

A, W, X, T = elf.SHF_ALLOC, elf.SHF_WRITE, elf.SHF_EXECINSTR, elf.SHF_TLS
MAX_STORED_ZEROS = 1 << 30
DEFAULT_PRIORITY = 65535
RELRO = ".data.rel.ro"  # read-only once the loader has set its pointers

_FLAG_OF_LETTER = {
    "a": A, "w": W, "x": X, "T": T,
    "M": elf.SHF_MERGE, "S": elf.SHF_STRINGS, "R": elf.SHF_GNU_RETAIN, "e": elf.SHF_EXCLUDE,
}  # fmt: skip
_TYPES = {
    "progbits": elf.SHT_PROGBITS,
    "nobits": elf.SHT_NOBITS,
    "note": elf.SHT_NOTE,
    "init_array": elf.SHT_INIT_ARRAY,
    "fini_array": elf.SHT_FINI_ARRAY,
    "preinit_array": elf.SHT_PREINIT_ARRAY,
}
_FIRST_OS_TYPE = 0x60000000
_GENERATED = frozenset({".symtab", ".symtab_shndx", ".strtab", ".shstrtab", ".note.GNU-stack", ".group"})


class Shape(NamedTuple):
    """The attributes of a section that do not change as it fills."""

    flags: int
    type: int = elf.SHT_PROGBITS
    entry_size: int = 0

    def __str__(self) -> str:
        letters = "".join(letter for letter, flag in _FLAG_OF_LETTER.items() if self.flags & flag)
        kind = next((word for word, number in _TYPES.items() if number == self.type), hex(self.type))
        return f"flags {letters!r}, type {kind}, entry size {self.entry_size}"


# In the order that they take in an object. A name may go on after a further dot.
SHAPE_OF_STEM = {
    ".text": Shape(A | X),
    ".rodata": Shape(A),
    ".data": Shape(A | W),
    RELRO: Shape(A | W),
    ".bss": Shape(A | W, elf.SHT_NOBITS),
    ".tdata": Shape(A | W | T),
    ".tbss": Shape(A | W | T, elf.SHT_NOBITS),
    ".gcc_except_table": Shape(A),
    ".note": Shape(A, elf.SHT_NOTE),
    ".preinit_array": Shape(A | W, elf.SHT_PREINIT_ARRAY, 8),
    ".init_array": Shape(A | W, elf.SHT_INIT_ARRAY, 8),
    ".fini_array": Shape(A | W, elf.SHT_FINI_ARRAY, 8),
    ".comment": Shape(elf.SHF_MERGE | elf.SHF_STRINGS, entry_size=1),
}
# The names that Windows' linkers know too. A name may go on after a "$".
_SHAPE_OF_COFF_STEM = {
    **{stem: SHAPE_OF_STEM[stem] for stem in (".text", ".data", ".bss")},
    **dict.fromkeys([".rdata", ".pdata", ".xdata", ".CRT"], Shape(A)),
    ".tls": SHAPE_OF_STEM[".tdata"],
    ".drectve": Shape(elf.SHF_EXCLUDE),
}
_RANK_OF_STEM = {stem: rank for rank, stem in enumerate(SHAPE_OF_STEM)}


class SectionDraft:
    """A section's attributes, and its contents as pieces that are joined when they are needed."""

    def __init__(self, name: str, shape: Shape, group: int, symbol_id: int, target: Target) -> None:
        if name in _GENERATED or name.startswith((".rela.", ".rel.")):
            raise Refusal(f"the writer makes section {name!r} itself", "choose another name")
        self.name, self.shape = name, shape
        self.group = group  # the id of its COMDAT group's signature, or 0
        self.symbol, self.id = Symbol(), symbol_id
        self.nop = target.nop if shape.flags & X else b"\0"
        self.pieces: list[bytes] = []
        self.size = 0
        self.align = target.instruction_align if shape.flags & X else shape.entry_size & -shape.entry_size or 1
        self.marker: str | None = None  # the mapping symbol that is in force at its end
        self.is_inferred = False  # whether its flags come only from the first thing put in it
        self.is_separate = False  # whether it is there so that a linker can drop its one symbol

    def check_contents(self, contents: bytes | int) -> None:
        """Refuse bytes, or a number of zeros, that this section cannot hold."""
        size = contents if isinstance(contents, int) else len(contents)
        flags, kind, entry_size = self.shape
        if kind != elf.SHT_NOBITS:
            if isinstance(contents, int) and size > MAX_STORED_ZEROS:
                what = f"section {self.name!r} would store {size} zeros; the limit is {MAX_STORED_ZEROS}"
                raise Refusal(what, "put them in a section of type nobits, such as .bss")
        elif not isinstance(contents, int) and contents.count(0) != size:
            raise Refusal(f"section {self.name!r} holds only zeros", "put other bytes in .data")
        if self.size + size > MAX_SIZE:
            raise Refusal(f"section {self.name!r} would grow past {MAX_SIZE} bytes")
        if entry_size and size % entry_size:
            raise Refusal(f"{size} bytes are no multiple of {entry_size}, the entry size of {self.name!r}")
        if flags & elf.SHF_STRINGS and not isinstance(contents, int) and any(contents[-entry_size or -1 :]):
            raise Refusal(f"section {self.name!r} holds strings, but {shown(contents)} does not end with a NUL")

    def check_patchable(self) -> None:
        """Refuse references in a section whose bytes a linker cannot patch."""
        if self.shape.type == elf.SHT_NOBITS or self.shape.flags & elf.SHF_MERGE:
            raise Refusal(f"section {self.name!r} cannot hold references: it has {self.shape}", "use .data")

    def packed_align(self, size: int) -> int:
        """Return the alignment for a datum that leaves no gaps between its like, as a table needs."""
        unit = 4 if self.shape.type == elf.SHT_NOTE else self.shape.entry_size or size
        return min(unit & -unit, 16) or 1

    def place(self, contents: bytes, align: int) -> int:
        """Add bytes at the next multiple of `align`, and return their offset."""
        if gap := -self.size & align - 1:
            self.pieces.append(self.padding(gap))
        if align > self.align:
            self.align = align
        offset = self.size + gap
        self.pieces.append(contents)
        self.size = offset + len(contents)
        return offset

    def reserve(self, size: int, align: int) -> int:
        """Add zeros in the same way. They take no memory in a section that stores no bytes."""
        if self.shape.type != elf.SHT_NOBITS:
            return self.place(bytes(size), align)
        self.align = max(self.align, align)
        offset = self.size + -self.size % align
        self.size = offset + size
        return offset

    def padding(self, size: int) -> bytes:
        """Return filler that ends on an instruction's boundary."""
        count, rest = divmod(size, len(self.nop))
        return bytes(rest) + self.nop * count

    def contents(self) -> bytes:
        """Return all bytes so far."""
        if len(self.pieces) != 1:
            self.pieces = [b"".join(self.pieces)]
        return self.pieces[0]

    def tail(self, offset: int) -> tuple[bytes, int]:
        """Return the bytes from `offset` or earlier on, and where they start; cheap for recent ones."""
        last = self.pieces[-1] if self.pieces and offset >= self.size - len(self.pieces[-1]) else self.contents()
        return last, self.size - len(last)

    def rank(self) -> tuple[int, int]:
        """Return the key that sections are sorted by: the kind, then a constructor's priority."""
        stem = stem_of(self.name)
        suffix = self.name[len(stem) + 1 :] if stem.endswith("_array") else ""
        priority = int(suffix[:9]) if suffix.isdecimal() else DEFAULT_PRIORITY
        return _RANK_OF_STEM.get(stem, len(_RANK_OF_STEM)), priority


def implied_shape(name: str, is_coff: bool) -> Shape | None:
    """Return the attributes that linkers expect of a section of this name, if they expect any."""
    if is_coff and (shape := _SHAPE_OF_COFF_STEM.get(name.partition("$")[0])):
        return shape
    return Shape(0) if name.startswith(".debug_") else SHAPE_OF_STEM.get(stem_of(name))


def declared_shape(name: str, flags: Any, kind: Any, entry_size: Any, old: Shape | None, is_coff: bool) -> Shape:
    """Return the attributes that `ObjectWriter.section` was given; those left out are the `old` ones."""
    implied = implied_shape(name, is_coff)
    usual = old or implied
    if usual is None and flags is None:
        raise Refusal("its name implies no flags", f'give them, as in section({name!r}, "aw")')
    shape = usual or Shape(0)
    if flags is not None:
        letters = dict.fromkeys(flags if isinstance(flags, str) else check_name(flags, "flags"))
        shape = shape._replace(flags=sum(choose(_FLAG_OF_LETTER, letter, "flag") for letter in letters))
    if isinstance(kind, int):
        shape = shape._replace(type=check_integer(kind, "type", _FIRST_OS_TYPE, (1 << 32) - 1))
    elif kind is not None:
        shape = shape._replace(type=choose(_TYPES, kind, "type of section"))
    if entry_size is not None:
        shape = shape._replace(entry_size=check_integer(entry_size, "entry size", 0, 1 << 30))
    if shape.flags & elf.SHF_MERGE and not shape.entry_size:
        raise Refusal("a mergeable section needs an entry size", "give entry_size=")
    if shape.flags & X and shape.type == elf.SHT_NOBITS:
        raise Refusal("a section of type nobits cannot hold code")
    if old and shape != old:
        raise Refusal(f"it has {old}, not {shape}", "choose another name")
    if implied and _contradicts(shape, implied):
        raise Refusal(f"linkers expect a section of this name to have {implied}, not {shape}", "choose another name")
    return shape


def _contradicts(shape: Shape, implied: Shape) -> bool:
    if implied.type == elf.SHT_NOTE or not implied.flags & A:
        return False
    return bool(shape.type != implied.type or implied.flags & ~shape.flags or (shape.flags ^ implied.flags) & T)


def stem_of(name: str) -> str:
    """Return a section's name up to its second dot."""
    return name[: name.find(".", 1)] if "." in name[1:] else name
