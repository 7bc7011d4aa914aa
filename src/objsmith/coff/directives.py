"""Read the options that a compiler leaves for the linker, as text in a section named `.drectve`."""

import re
from dataclasses import dataclass, field

from objsmith.binary import decode_name, encode_name
from objsmith.coff import constants as coff
from objsmith.coff.definitions import parse_number
from objsmith.coff.linkage import MAX_ORDINAL, Export
from objsmith.coff.tables import Objects
from objsmith.errors import Diagnostic

_WORD = re.compile(r'(?:[^ \t\r\n\0"]+|"[^"]*"?)+')
# These steer features of Microsoft's tools that have no effect on the output here.
_IGNORED = ("disallowlib", "editandcontinue", "guardsym", "inferasanlibs", "nodefaultlib", "release", "throwingnew")
_FLAG_OF_ATTRIBUTE = {
    "E": coff.IMAGE_SCN_MEM_EXECUTE,
    "R": coff.IMAGE_SCN_MEM_READ,
    "W": coff.IMAGE_SCN_MEM_WRITE,
    "S": coff.IMAGE_SCN_MEM_SHARED,
}


@dataclass
class Directives:
    """What one object asks of the linker."""

    exports: list[Export] = field(default_factory=list)
    hidden: list[bytes] = field(default_factory=list)  # not for export, even from a DLL that exports everything
    included: list[bytes] = field(default_factory=list)  # to be linked, though nothing refers to them
    alternates: dict[bytes, bytes] = field(default_factory=dict)  # the name to use if another is undefined
    common_alignments: dict[bytes, int] = field(default_factory=dict)
    libraries: list[str] = field(default_factory=list)
    settings: list[tuple[str, str]] = field(default_factory=list)  # each key must have one value in all objects
    merges: dict[bytes, bytes] = field(default_factory=dict)  # the output section to put another into
    permissions: dict[bytes, int] = field(default_factory=dict)  # of output sections
    entry: bytes = b""
    subsystem: str = ""
    stack: tuple[int, int] = (0, 0)  # reserved, committed; 0 if not given
    heap: tuple[int, int] = (0, 0)
    faults: list[Diagnostic] = field(default_factory=list)  # errors, but only if the object is linked

    def needed_names(self) -> list[bytes]:
        """Return the symbols that must be linked, though nothing may refer to them."""
        return [*(export.own_symbol for export in self.exports if not export.forward), *self.included]

    def names(self) -> list[bytes]:
        """Return all the symbols that the linker must be able to look up."""
        return [*self.needed_names(), *self.alternates, *self.alternates.values(), *self.common_alignments, self.entry]


def read_directives(objects: Objects) -> dict[int, Directives]:
    """Return the directives of each file that has some."""
    found: dict[int, Directives] = {}
    for section in objects.sections_named(b".drectve").tolist():
        directives = found.setdefault(int(objects.sections.file[section]), Directives())
        for word in directive_words(objects.contents(section)):
            option, _, value = word.replace('"', "").partition(":")
            try:
                _follow(directives, option[1:].lower() if option.startswith(("/", "-")) else "", value)
            except ValueError as error:
                what = f"the linker directive {word[:200]} {error}"
                hint = "take out the #pragma comment(linker) that made it"
                directives.faults.append(Diagnostic(objects.place(section), what, hint))
    for section in objects.sections_named(coff.HIDDEN_SECTION).tolist():
        directives = found.setdefault(int(objects.sections.file[section]), Directives())
        directives.hidden += objects.contents(section).split(b"\0")
    return found


def directive_words(section: bytes) -> list[str]:
    """Split a `.drectve` section into its options. Quotes keep spaces within one."""
    return _WORD.findall(section.decode("utf-8-sig", "surrogateescape"))


def _follow(directives: Directives, option: str, value: str) -> None:
    match option:
        case "export":
            directives.exports.append(_export(value))
        case "exclude-symbols":
            directives.hidden += encode_name(value).split(b",")
        case "include":
            directives.included.append(_name(value))
        case "alternatename":
            name, _, alternate = value.partition("=")
            directives.alternates[_name(name)] = _name(alternate)
        case "aligncomm":
            name, _, power = value.rpartition(",")
            directives.common_alignments[_name(name)] = 1 << _number(power, coff.MAX_ALIGN.bit_length() - 1)
        case "defaultlib":
            directives.libraries.append(decode_name(_name(value)))
        case "failifmismatch":
            key, _, setting = value.partition("=")
            directives.settings.append((key, setting))
        case "merge":
            name, _, output = value.partition("=")
            directives.merges[_name(name)] = _name(output)
        case "section":
            name, _, attributes = value.partition(",")
            if not attributes or not _FLAG_OF_ATTRIBUTE.keys() >= set(attributes.upper()):
                raise ValueError("may only give the attributes E, R, W and S")
            directives.permissions[_name(name)] = sum(_FLAG_OF_ATTRIBUTE[letter] for letter in set(attributes.upper()))
        case "entry":
            directives.entry = _name(value)
        case "subsystem":
            directives.subsystem = value.partition(",")[0].lower()
            if directives.subsystem not in ("console", "windows"):
                raise ValueError("names a subsystem other than console and windows")
        case "stack":
            directives.stack = _sizes(value)
        case "heap":
            directives.heap = _sizes(value)
        case _ if option not in _IGNORED:
            raise ValueError("is not supported")


def _export(value: str) -> Export:
    """Parse `name[=symbol][,@ordinal[,NONAME]][,DATA][,PRIVATE]`."""
    names, *marks = value.split(",")
    name, has_other, other = names.partition("=")
    export = Export(_name(name))
    if has_other:
        export = export.standing_for(_name(other))
    for mark in map(str.upper, marks):
        if mark.startswith("@"):
            export = export._replace(ordinal=_number(mark[1:], MAX_ORDINAL))
        elif mark in ("DATA", "CONSTANT"):
            export = export._replace(is_data=True)
        elif mark == "NONAME" and export.ordinal:
            export = export._replace(is_nameless=True)
        elif mark == "PRIVATE":
            export = export._replace(is_private=True)
        else:
            raise ValueError(f"has the unknown attribute '{mark[:60]}'")
    return export


def _sizes(value: str) -> tuple[int, int]:
    first, _, second = value.partition(",")
    reserved = _number(first, 1 << 47)
    return reserved, _number(second or "0", reserved)


def _name(text: str) -> bytes:
    if not text or "\0" in text:
        raise ValueError("lacks a name")
    return encode_name(text)


def _number(text: str, limit: int) -> int:
    number = parse_number(text, limit)
    if number is None:
        raise ValueError(f"has '{text[:60]}' in place of a number up to {limit}")
    return number
