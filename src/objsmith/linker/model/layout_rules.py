"""The default layout as a table: what GNU ld's built-in linker script says in its `SECTIONS` command.

A section's flags choose its segment, and the table gives the order within each segment. Input sections are named
by their stems, so `.text` here also stands for `.text.main`. Passes take the table from `LinkOptions.layout`.
"""

from functools import lru_cache

from objsmith.elf import constants as elf
from objsmith.frozen import Frozen

PLACEMENT_FLAGS = elf.SHF_WRITE | elf.SHF_ALLOC | elf.SHF_EXECINSTR | elf.SHF_TLS
THUNKS = b".text.thunks"
LAST = 1 << 16  # the rank of an input section that has no priority

OutputKey = tuple[bytes, int]


class Rule(Frozen):
    """One output section. It takes the input sections of its own name, and those that the rule adds."""

    name: bytes
    first: tuple[bytes, ...] = ()  # stems that come before all others, in this order
    prefixes: tuple[bytes, ...] = ()  # also take these names, alone or followed by a dot and more
    array_type: int = 0  # for a list of functions to call: its section type. Its inputs are sorted by priority
    is_relro: bool = False  # read-only once the dynamic linker has relocated it
    is_root: bool = False  # --gc-sections keeps its inputs, as KEEP() does in a script
    is_unbroken: bool = False  # control falls through from one input to the next, so no thunk may come between
    has_room: bool = False  # no program relies on its inputs' order, so an incremental link leaves room among them


ORPHANS = Rule(b"*")  # for every name that has no rule; each table has it


class LayoutRules:
    """A table of rules, in the order of their output sections."""

    def __init__(self, *rules: Rule) -> None:
        self.position = {rule.name: position for position, rule in enumerate(rules)}
        self._rule_of_name = {rule.name: rule for rule in rules}
        self._output_of_first = {stem: (rule.name, rank) for rule in rules for rank, stem in enumerate(rule.first)}
        self._rule_of_prefix = {prefix + b".": rule for rule in rules for prefix in rule.prefixes}
        self.output_of = lru_cache(maxsize=1024)(self._output_of)

    def rule_of(self, name: bytes) -> Rule:
        """Return the rule for an output section."""
        return self._rule_of_name.get(name, ORPHANS)

    def _output_of(self, stem: bytes) -> tuple[bytes, int]:
        """Return the name of the output section for an input section, and its rank there: lower ranks come first."""
        if stem in self._output_of_first:
            return self._output_of_first[stem]
        for prefix, rule in self._rule_of_prefix.items():
            if (stem + b".").startswith(prefix):
                digits = stem[len(prefix) :]
                if not (rule.array_type and digits.isdigit() and len(digits) < 10):
                    return rule.name, LAST
                priority = min(int(digits), LAST - 1)
                return rule.name, LAST - 1 - priority if is_ctors(stem) else priority
        return uncompressed_name(stem), LAST


def _array(name: bytes, section_type: int, *older: bytes) -> Rule:
    return Rule(name, prefixes=(name, *older), array_type=section_type, is_relro=True, is_root=True)


_TEXT_FIRST = (b".text.unlikely", b".text.exit", b".text.startup", b".text.hot")
DEFAULT_LAYOUT = LayoutRules(
    Rule(b".interp", is_root=True),
    *map(Rule, (b".gnu.hash", b".hash", b".dynsym", b".dynstr", b".gnu.version", b".gnu.version_d", b".gnu.version_r")),
    *map(Rule, (b".rela.dyn", b".relr.dyn", b".rela.plt")),
    Rule(b".rodata", prefixes=(b".gnu.linkonce.r",), has_room=True),
    Rule(b".init", is_root=True, is_unbroken=True),
    Rule(b".plt"),
    Rule(b".plt.sec"),
    Rule(b".text", _TEXT_FIRST, (b".gnu.linkonce.t",), has_room=True),
    Rule(b".tdata", prefixes=(b".gnu.linkonce.td",)),
    Rule(b".tbss", prefixes=(b".gnu.linkonce.tb",)),
    _array(b".preinit_array", elf.SHT_PREINIT_ARRAY),
    _array(b".init_array", elf.SHT_INIT_ARRAY, b".ctors"),
    _array(b".fini_array", elf.SHT_FINI_ARRAY, b".dtors"),
    Rule(b".ctors", is_relro=True),  # these two only get the end marks of old start-up files
    Rule(b".dtors", is_relro=True),
    Rule(b".jcr", is_relro=True, is_root=True),
    Rule(b".data.rel.ro", is_relro=True, has_room=True),
    Rule(b".dynamic", is_relro=True),
    Rule(b".got", is_relro=True),
    Rule(b".bss.rel.ro", is_relro=True),
    Rule(b".got.plt"),
    Rule(b".data", prefixes=(b".gnu.linkonce.d",), has_room=True),
    Rule(b".bss", prefixes=(b".gnu.linkonce.b",), has_room=True),
    ORPHANS,
    Rule(b".stapsdt.base", is_root=True),  # tracers find the load address by it
    *map(Rule, (b".eh_frame_hdr", b".eh_frame")),
    Rule(b".gcc_except_table", has_room=True),
    Rule(b".fini", is_root=True, is_unbroken=True),
    *map(Rule, (THUNKS, b".symtab", b".symtab_shndx", b".strtab")),
)


def uncompressed_name(name: bytes) -> bytes:
    """Return `.debug_X` for `.zdebug_X`, which is how the older form of compression names it."""
    return b"." + name[2:] if name.startswith(b".zdebug") else name


def output_key(name: bytes, flags: int) -> OutputKey:
    """Name an output section. Two have the same name only if `unify_flags` could not make them one."""
    return name, flags & PLACEMENT_FLAGS


def is_ctors(stem: bytes) -> bool:
    """Tell whether a stem is `.ctors` or `.dtors`. They ran from their ends, so entries and priorities are reversed."""
    return stem[:7] in (b".ctors", b".dtors", b".ctors.", b".dtors.")


def is_c_identifier(name: bytes) -> bool:
    """Tell whether a section's name gets `__start_` and `__stop_` symbols."""
    return name.replace(b"_", b"a").isalnum()


def tombstone(stem: bytes) -> int:
    """Return what a debug section holds in place of a discarded address: 0, unless two zeros would end a list."""
    return int(uncompressed_name(stem) in (b".debug_ranges", b".debug_loc"))
