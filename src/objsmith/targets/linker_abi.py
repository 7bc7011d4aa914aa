"""What a linker must know of a machine: code templates, relaxations and ABI constants."""

from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import Literal

from objsmith.binary import Cursor
from objsmith.columns.arrays import Bytes, Ints
from objsmith.frozen import Frozen
from objsmith.targets.relocations import Bits, Pattern, RelocType


class Patch(Frozen):
    """A field of a template, filled as a relocation against one of the template's named operands."""

    offset: int
    type: RelocType
    operand: str
    addend: int = 0


class Template(Frozen):
    """A few instructions that the linker writes itself."""

    code: bytes
    patches: tuple[Patch, ...] = ()


class Plt(Frozen):
    """The procedure linkage table. Operands: `got` (.got.plt), `header`, an entry's `slot` and `index`."""

    header: Template
    entry: Template
    lazy_offset: int | None = None  # where in its entry a slot points until the first call; None: at the header
    dynamic_tag: int | None = None  # announces this form to the dynamic linker
    # DWARF call-frame instructions for the header and all entries, after a function's entry state.
    unwind: bytes | None = None
    pic_entry: Template | None = None  # replaces `entry` in position-independent output that takes no entry's address
    call: Template | None = None  # if given, callers enter here, in `.plt.sec`, and `entry` only serves lazy binding


class Shortcut(IntEnum):
    """What the linker knows of a symbol that the compiler did not, and that allows a relaxation to cheaper code."""

    DIRECT = 1  # it is in this image, so its address needs no GOT slot
    LOCAL_EXEC = 2  # it is a thread-local of this program
    INITIAL_EXEC = 3  # it is a thread-local of a library that loads with the program
    ABSENT = 4  # it is weak and nothing defines it


class Rewrite(Frozen):
    """One relaxation: if `shortcut` holds and the code at a relocation of `type` matches `pattern`, replace it."""

    shortcut: Shortcut
    type: RelocType
    pattern: Pattern
    code: bytes  # written at the pattern's start
    becomes: RelocType  # the relocation of the new code
    copied_bits: tuple[Bits, ...] = ()  # from the old first four bytes into the new, such as a register's number
    addend: int = 0  # the addend that the relocation must have
    new_addend: int = 0
    field_shift: int = 0  # how far the new field is from the old one
    call_distance: int = 0  # distance to the `__tls_get_addr` relocation that this rewrite removes
    equal_bits: Bits | None = None  # the old bits at `low` and at `to` must be equal: the same register twice
    # One instruction of several: valid only if the symbol's other relocations of this operand are rewritten too.
    is_step: bool = False


class DynamicTypes(Frozen):
    """The numbers of the relocations that the dynamic linker applies."""

    absolute: int
    relative: int
    indirect: int
    got: int
    plt: int
    copy: int
    tls_module: int
    dtp_offset: int
    tp_offset: int
    tls_descriptor: int


class Thunks(Frozen):
    """How branches that fall short are extended. The templates' operand is `target`."""

    branches: tuple[RelocType, ...]  # the types that may go through a thunk
    reach: int  # of each of them, in bytes
    near: Template
    near_reach: int
    far: Template  # reaches anywhere
    # A landing pad and a short branch, no larger than the other two. Under BTI a thunk's indirect branch must
    # land on a pad, which a function lacks if the compiler saw only direct calls of it.
    landing: Template


class Erratum(Frozen):
    """A processor fault that is avoided by moving one instruction out of line."""

    # Given a section's bytes and address: the offsets of the instructions to move.
    find: Callable[[Bytes, int], Ints]
    period: int | None  # at most one is found in this many bytes; None: what is found does not depend on addresses


class Errata(Frozen):
    """A machine's errata by name, and what it takes to move an instruction."""

    by_name: Mapping[str, Erratum]
    jump: Template  # to its operand `target`
    data_marker: bytes  # the mapping symbols that start data and code among instructions
    code_marker: bytes

    def chosen(self, names: tuple[str, ...]) -> list[Erratum]:
        """Return the errata that are among `names`; the other names may be other machines'."""
        return [erratum for name, erratum in self.by_name.items() if name in names]


class Linking(Frozen):
    """The part of a target that only linking needs."""

    emulations: tuple[str, ...]  # GNU ld's -m names; the first is the usual one
    format_name: str  # in OUTPUT_FORMAT
    triple: str  # the name of Debian's library folders
    interpreter: str  # glibc's dynamic linker
    page_size: int  # the largest that a kernel may use
    image_base: int  # of a fixed-address program
    separate_code: bool  # whether code gets file pages of its own by default
    dynamic: DynamicTypes
    plt: Plt
    guarded_plt: Plt  # with landing pads, for when the feature `guard` is on
    guard: str  # the name of that feature: "ibt" or "bti"
    got_base: Literal[".got", ".got.plt"]  # where _GLOBAL_OFFSET_TABLE_ is; its first slot holds _DYNAMIC
    # The thread pointer is followed by this many reserved bytes and then the thread-local block;
    # None: the block ends at the thread pointer.
    tls_gap: int | None
    rewrites: tuple[Rewrite, ...] = ()
    direct_reach: int = 0  # the largest image in which Shortcut.DIRECT always reaches
    slots_take_addends: bool = False  # the ABI asks for a GOT slot that holds symbol + addend
    thunks: Thunks | None = None
    errata: Errata | None = None
    large_flag: int = 0  # marks sections that may lie out of 32-bit reach
    large_common_index: int | None = None
    attributes_type: int | None = None  # of a section that describes its own object; it does not reach the output
    read_attributes: Callable[[Cursor], int] | None = None  # returns the feature bits that such a section states
    variant_call: tuple[int, int] | None = None  # an st_other bit, and the dynamic tag for a PLT that has one
    # How the machine's GNU properties combine: "and", "or", or "or" if every object has it ("or_and").
    property_rules: Mapping[range, Literal["and", "or", "or_and"]] = {}
    isa_property: int | None = None
    isa_levels: Mapping[str, int] = {}
