"""Random command lines for a linker, and what a linker chose for one: files, definitions and libraries."""

import random
import struct
import subprocess
from collections import namedtuple
from pathlib import Path
from unittest.mock import patch

import numpy as np

from objsmith.columns.strings import Strings
from objsmith.elf import constants as elf
from objsmith.elf.archive import Member, encode_archive
from objsmith.elf.objectfile import COMMON, NULL_SECTION, ObjectFile, RelocationTable, Section, SymbolTable
from objsmith.elf.read import read_elf
from objsmith.elf.versions import read_needs, string_at
from objsmith.linker.model.options import LinkOptions

# What a file may do with a name, and how often.
ROLES = {"strong": 4, "weak": 4, "function": 1, "zeroed": 1, "common": 3, "uses": 15, "may use": 3}
RARE_ROLES = ("weak function", "ifunc", "label", "unique")
# Each line has some of these, so that it meets a few of them often.
FEATURES = (
    "commons", "versions", "comdat", "visibility", "wrap", "defsym", "undefined", "early", "gc", "types", "tls",
    "symver", "muldefs",
)  # fmt: skip
KINDS = {"-pie": 4, "-no-pie": 2, "-static": 1, "-shared": 4, "-r": 2}
VERSIONS = "V1 { %s }; V2 { %s } V1;"
# Our words for the safety refusals that these lines can meet. docs/linker.md lists them.
UNSAFE = ("depends on itself", "that section was discarded")
_ADDRESS_RELOCATION = {"x86_64": 1, "aarch64": 257}
_BINDINGS = {"weak": elf.STB_WEAK, "may": elf.STB_WEAK, "unique": elf.STB_GNU_UNIQUE}  # by a role's first word
_TYPES = {"function": elf.STT_FUNC, "ifunc": elf.STT_GNU_IFUNC, "label": elf.STT_NOTYPE}  # by its last
_WRITABLE = elf.SHF_ALLOC | elf.SHF_WRITE

Symbol = namedtuple("Symbol", "name role visibility group", defaults=[elf.STV_DEFAULT, None])
Outcome = namedtuple("Outcome", "files needed targets thread_locals")


def make_object(machine, tag, symbols):
    """An object whose tag is its entry in `.init_array`, and whose `tableTAG` points at each of its symbols.

    Each definition holds a number of its own, and has a section of its own. A name that starts with "tls" is a
    thread-local, whose slot in the table stays empty.
    """
    table = Section(".data.table", elf.SHT_PROGBITS, _WRITABLE, 8, 8 * len(symbols), bytes(8 * len(symbols)))
    sections = [
        NULL_SECTION,
        table,
        Section(".init_array", elf.SHT_INIT_ARRAY, _WRITABLE, 8, 8, struct.pack("<Q", tag)),
    ]
    signatures = list(dict.fromkeys(symbol.group for symbol in symbols if symbol.group))
    first_group, flags = len(sections), struct.pack("<I", elf.GRP_COMDAT)
    sections += [Section(".group", elf.SHT_GROUP, 0, 4, 4, flags, 4, info=2 + row) for row in range(len(signatures))]
    rows = [("", 0, 0, 0, 0, 0), (f"table{tag}", elf.STT_OBJECT, 0, 1, 0, table.size)]
    rows += [(name, 0, 0, first_group + row, 0, 0) for row, name in enumerate(signatures)]
    for number, (name, role, visibility, group) in enumerate(symbols):
        is_tls, words = name.startswith("tls"), role.split()
        kind = elf.STT_TLS if is_tls else elf.STT_NOTYPE if "use" in role else _TYPES.get(words[-1], elf.STT_OBJECT)
        info = _BINDINGS.get(words[0], elf.STB_GLOBAL) << 4 | kind
        if "use" in role:
            rows.append((name, info, visibility, 0, 0, 0))
        elif role == "alias":  # as `.symver` makes one: all but its name is that of the symbol before it
            rows.append((name, *rows[-1][1:]))
        elif role == "common":
            rows.append((name, info, visibility, COMMON, 8, 8))
        else:
            rows.append((name, info, visibility, len(sections), 0, 8))
            dot, access = (".t", _WRITABLE | elf.SHF_TLS) if is_tls else (".", _WRITABLE)
            home = Section(f"{dot}data.{number}", elf.SHT_PROGBITS, access, 8, 8, struct.pack("<Q", 100 * tag + number))
            if role == "zeroed":
                home = Section(f"{dot}bss.{number}", elf.SHT_NOBITS, access, 8, 8)
            if group:
                home = home._replace(flags=access | elf.SHF_GROUP, group=first_group + signatures.index(group))
            sections.append(home)
    names, *columns = zip(*rows, strict=True)
    slots, ones = np.arange(len(symbols)), np.ones(len(symbols), np.int64)
    kinds = ones * _ADDRESS_RELOCATION[machine.name] * [not symbol.name.startswith("tls") for symbol in symbols]
    targets = slots + 2 + len(signatures)
    return ObjectFile(
        machine.target.machine,
        sections,
        SymbolTable(Strings.of([name.encode() for name in names]), *map(np.array, columns)),
        RelocationTable(ones, 8 * slots, kinds, targets, ones * 0),
        adds_stack_note=True,
    ).to_bytes()


class Files:
    """Describes a link's inputs, and then writes them. Objects are numbered from 1, in the order of their making."""

    def __init__(self, shop):
        self.shop, self.objects, self.archives, self.libraries, self.texts = shop, {}, {}, {}, {}

    def object(self, *symbols):
        self.objects[name := f"m{len(self.objects) + 1}.o"] = [Symbol(*symbol) for symbol in symbols]
        return name

    def archive(self, *members):
        self.archives[name := f"lib{len(self.archives)}.a"] = list(members)
        return name

    def library(self, *words):
        self.libraries[name := f"lib{len(self.libraries)}.so"] = list(words)
        return name

    def text(self, text):
        self.texts[name := f"text{len(self.texts)}"] = text
        return name

    def write(self):
        """Tell whether GNU ld could make the shared libraries."""
        members = {}
        for name, symbols in self.objects.items():
            data = make_object(self.shop.machine, int(name[1:-2]), symbols)
            members[name] = Member(name, data, [item.name.encode() for item in symbols if "use" not in item.role])
            Path(name).write_bytes(data)
        for name, names in self.archives.items():
            Path(name).write_bytes(encode_archive([members[member] for member in names]))
        for name, text in self.texts.items():
            Path(name).write_text(text)
        lines = {name: ["-shared", "-soname", name, *words] for name, words in self.libraries.items()}
        return not any(self.shop.attempt(line, name, "bfd")[0] for name, line in lines.items())


class RandomLink(Files):
    """`line` is a command line, whose files `write` makes."""

    def __init__(self, shop, seed):
        super().__init__(shop)
        self.random = random.Random(seed)
        self.features = self.random.sample(FEATURES, self.random.randint(1, 4))
        self.features += ["versions"] * ("symver" in self.features)
        self.kind = self.random.choices(list(KINDS), list(KINDS.values()))[0]
        self.names = [f"n{number}" for number in range(self.random.randint(4, 12))]
        self.wrapped = self.names[:2] if "wrap" in self.features else []
        self.names += [f"__wrap_{name}" for name in self.wrapped]
        self.names += ["tls0", "tls1"] * ("tls" in self.features)
        self._strong, self._read, self._seen = set(), set(), []

        main = self.object(("_start", "function"), *((name, "uses") for name in self.random.sample(self.names, 3)))
        self.line = [self.kind, "-rpath-link=.", *(f"--wrap={name}" for name in self.wrapped)]
        self.line += [f"-u{name}" for name in self.names if self._has("undefined", 0.2)]
        if self.kind == "-shared" and self._has("undefined", 0.3):
            self.line += ["--no-undefined", "--no-allow-shlib-undefined"]
        if self.kind != "-r" and "versions" in self.features:
            self.line.append(self._version_script())
        self.line += ["--allow-multiple-definition"] * ("muldefs" in self.features)
        if self.kind != "-r" and "gc" in self.features:
            self.line.append("--gc-sections")
        self.line += [*self._operands("early" in self.features), main, *self._operands(self.random.randint(2, 6))]
        if not self._has("early", 0.7):  # this archive defines every name, so that most links succeed
            self.line.append(self.archive(*(self.object((name, "weak")) for name in self.names)))

    def _has(self, feature, chance):
        return feature in self.features and self.random.random() < chance

    def _version_script(self):
        first, second = (f"{name};" * (self.random.random() < 0.5) for name in self.random.sample(self.names, 2))
        return f"--version-script={self.text(VERSIONS % (first, second))}"

    def _symbol(self, name, is_shared):
        role = self.random.choices(list(ROLES), list(ROLES.values()))[0]
        role = "uses" if role == "common" and "commons" not in self.features else role
        role = self.random.choice(RARE_ROLES) if "use" not in role and self._has("types", 0.5) else role
        visibility = self.random.choice([elf.STV_HIDDEN, elf.STV_PROTECTED]) if self._has("visibility", 0.2) else 0
        is_definition, group = role != "common" and "use" not in role, None
        if is_definition and self._has("comdat", 0.6):
            group = self.random.choice([name, name, "g0", "g1"])
        elif is_definition and "weak" not in role and not is_shared:  # mostly spare the link a duplicate
            role = "weak" if name in self._strong and self.random.random() < 0.8 else role
            self._strong.add(name)
        if is_definition and self._has("versions", 0.4):
            name += self.random.choice(["@@V1", "@@V1", "@@V2", "@V1"])
        elif "use" in role and not is_shared and self._has("versions", 0.1):
            name += "@V1"
        elif "use" in role and name in self.wrapped and self.random.random() < 0.4:
            name = f"__real_{name}"
        return name, role, visibility * (is_definition or not is_shared), group

    def _object(self, count, is_shared=False):
        symbols = []
        for name in self.random.sample(self.names, count):
            symbols.append(symbol := Symbol(*self._symbol(name, is_shared)))
            if symbol.name == name and symbol.role not in ("uses", "may use", "common") and self._has("symver", 0.4):
                # In a library, the script may give f a default version too, and two would make the library invalid.
                symbols.append((name + self.random.choice(["@V1", "@V1", "@V2" if is_shared else "@@V2"]), "alias"))
            elif symbol.name.endswith("@@V2") and self._has("symver", 0.5):
                symbols.append(symbol._replace(name=f"{name}@V1"))
        return self.object(*symbols)

    def _assignment(self):
        name, other = self.random.sample([name for name in self.names if not name.startswith("tls")], 2)
        other = "_start" if name == f"__wrap_{other}" else other  # GNU ld gives `f = f` an arbitrary value
        value = self.random.choice([other, other, "0x1234", f"DEFINED({other})?{other}:0x1234"])
        if self.kind == "-r":  # which takes only a number, or a symbol plus a number
            # GNU ld gives a wrong address to an assignment that reads a later one, as docs/linker.md describes.
            name = "_late" if name in self._read else name
            self._read.add(value := self.random.choice([other, "0x1234"]))
        forms = [f"PROVIDE({name} = {value});", f"EXTERN({name})"]
        return self.text(self.random.choice(forms)) if self.random.random() < 0.3 else f"--defsym={name}={value}"

    def _operands(self, count):
        words = []
        weights = {
            "object": 1,
            "archive": 7,
            "group": 1,
            "again": 1.5,
            "library": 3 * (self.kind not in ("-r", "-static")),
        }
        for kind in self.random.choices(list(weights), list(weights.values()), k=count):
            words += [self._assignment()] if self._has("defsym", 0.25) else []
            if kind == "object":
                words.append(self._object(2))
            elif kind == "group":
                inner = self._operands(3)
                if self.random.random() < 0.3 and not any(word.startswith("-") for word in inner):
                    words.append(self.text(f"GROUP({' '.join(inner)})"))
                else:
                    words += ["--start-group", *inner, "--end-group"]
            elif kind == "again":
                words += self.random.sample(self._seen, min(len(self._seen), 1))
            elif kind == "archive":
                self._seen.append(name := self.archive(*(self._object(3) for _ in range(self.random.randint(1, 6)))))
                words += ["--whole-archive", name, "--no-whole-archive"] if self.random.random() < 0.05 else [name]
            else:
                needs = [other for other in self.libraries if self.random.random() < 0.4]
                script = [self._version_script()] if "versions" in self.features else []
                self._seen.append(name := self.library(self._object(4, is_shared=True), *needs, *script))
                words += [self.random.choice(["--as-needed", "--as-needed", "--no-as-needed"]), name]
        return words


def outcome(path):
    """The objects in the order of their constructors, the libraries, and where each object's symbols lead.

    An import leads to its library and version, or to None if it has no version.
    """
    image = read_elf(Path(path).read_bytes(), path)
    is_object = image.type == elf.ET_REL
    contents = {section.name: bytes(section.data) for section in image.sections}
    strings = contents.get(".dynstr", b"")
    needs = {
        need.number: (need.library, need.name)
        for need in read_needs(contents.get(".gnu.version_r", b""), strings, path)
    }
    versions = dict(enumerate(map(needs.get, np.frombuffer(contents.get(".gnu.version", b""), "<u2").tolist())))

    def number_at(address, home=None):
        loaded = (item for item in image.sections if item.flags & (elf.SHF_ALLOC | elf.SHF_TLS) == elf.SHF_ALLOC)
        home = home or next((item for item in loaded if 0 <= address - item.address < item.size), None)
        if home is None:
            return address
        if home.flags & elf.SHF_EXECINSTR:
            return target(0, _slot_of_plt_entry(home.data[address - home.address :], address))
        return (
            "zeros" if home.type == elf.SHT_NOBITS else struct.unpack_from("<Q", home.data, address - home.address)[0]
        )

    def target(section_index, offset):
        row = relocations.get((section_index * is_object, offset))
        if row is None:
            return None if is_object else number_at(number_at(offset)) or None
        symbol = (image.symbols if is_object else image.dynamic_symbols)[row.symbol_index] if row.symbol_index else None
        if not symbol:
            return number_at(row.addend) or None
        if symbol.section in (None, "*COM*", "*ABS*"):
            return {None: versions.get(row.symbol_index), "*COM*": "zeros", "*ABS*": symbol.value}[symbol.section]
        return number_at(symbol.value + row.addend, image.sections[symbol.section_index])

    relocations = {(row.section_index * is_object, row.offset): row for row in image.relocations}
    targets = {
        table.name: [target(table.section_index, at) for at in range(table.value, table.value + table.size, 8)]
        for table in image.symbols
        if table.name.startswith("table") and table.size
    }
    first_tls = next((item.address for item in image.sections if item.flags & elf.SHF_TLS), 0)
    thread_locals = {
        number_at(first_tls + symbol.value, image.sections[symbol.section_index])
        for symbol in image.symbols
        if symbol.type == "tls" and symbol.name.startswith("tls") and symbol.section not in (None, "*COM*", "*ABS*")
    } - {"zeros"}
    entries = struct.iter_unpack("<QQ", contents.get(".dynamic", b""))
    needed = [string_at(strings, value, path) for tag, value in entries if tag == elf.DT_NEEDED]
    return Outcome(np.frombuffer(contents.get(".init_array", b""), "<u8").tolist(), needed, targets, thread_locals)


def _slot_of_plt_entry(code, address):
    if code[:2] == b"\xff\x25":  # jmp [rip + distance]
        return address + 6 + struct.unpack_from("<i", code, 2)[0]
    adrp, ldr = struct.unpack_from("<II", code)
    return (address & -4096) + ((adrp >> 5 & 0x7FFFF) << 2 | adrp >> 29 & 3) * 4096 + (ldr >> 10 & 0xFFF) * 8


def leaves_undefined(path):
    """Whether a file has a strong reference to a name that it does not define."""
    image = read_elf(Path(path).read_bytes(), path)
    symbols = [*image.symbols, *image.dynamic_symbols]
    return any(symbol.name and symbol.section is None and symbol.binding != "weak" for symbol in symbols)


def difference(shop, line, has_comdat=False):
    """Return what we choose otherwise than GNU ld: "" for nothing, and None if it does not link the line."""
    try:
        subprocess.run([shop.machine.tool("ld"), "-o", "theirs", *line], capture_output=True, check=True, timeout=2)
    except subprocess.SubprocessError:  # on a few lines, it goes round a group for ever
        return None
    status, _, errors = shop.attempt(line, "ours")
    if not status and (has_comdat or leaves_undefined("theirs")):
        # We may have gone on to the archives that came too early. Compare the search up to there.
        # GNU ld does not list a name as undefined if a discarded group had it.
        with patch.object(LinkOptions, "allows_undefined", False):
            status, _, errors = shop.attempt(line, "ours")
    if status:
        return None if any(phrase in errors for phrase in UNSAFE) else f"refused: {errors}"
    found, chosen = outcome("ours"), outcome("theirs")
    # GNU ld may run a member's constructors twice, as docs/linker.md describes.
    if has_comdat:
        found, chosen = (item._replace(files=[*dict.fromkeys(item.files)]) for item in (found, chosen))
    if "--gc-sections" in line:  # which of them stay also depends on what a program exports
        found = found._replace(thread_locals=chosen.thread_locals)
    pairs = zip(Outcome._fields, found, chosen, strict=True)
    return next((f"{field}: {ours} for {theirs}" for field, ours, theirs in pairs if ours != theirs), "")
