"""Decide what the image exports, and write its export table."""

import re
from collections.abc import Sequence
from fnmatch import translate

import numpy as np

from objsmith.binary import decode_name
from objsmith.coff import image_records as pe
from objsmith.coff.groups import EXPORT_TABLE, THREAD_LOCALS, in_groups
from objsmith.coff.linkage import MAX_ORDINAL, SLOT_PREFIX, Export
from objsmith.coff.tables import COMMON
from objsmith.columns.arrays import NONE, Bytes, Ints, bounds_of, lookup, where
from objsmith.errors import Diagnostic, LinkError
from objsmith.frozen import Frozen
from objsmith.pe.externals import Externals, Kind
from objsmith.pe.headers import Directories
from objsmith.pe.inputs import Inputs
from objsmith.pe.layout import Layout, Part, put
from objsmith.pe.names import Names
from objsmith.pe.options import Options
from objsmith.pe.outputs import READ
from objsmith.pe.resolution import Resolution, section_of_targets
from objsmith.pe.settings import Settings

# Names that a compiler makes up for constants and pointers.
_COMPILER_MADE = (b".", SLOT_PREFIX, b"__real@", b"__xmm@", b"__ymm@", b"__zmm@", b"??_C@")


class Exports(Frozen):
    """The exports, sorted by the name that the DLL lists, each with its ordinal."""

    entries: list[Export]
    name: Ints  # by entry: the name of its symbol; NONE if it is forwarded to another DLL


def is_glob(pattern: bytes) -> bool:
    """Tell whether an item of `exports=` is a pattern. A name that starts with ? is one of Microsoft's C++ names."""
    return not pattern.startswith(b"?") and re.search(rb"[*?[]", pattern) is not None


def exported_names(options: Options, definitions: Sequence[Export]) -> list[bytes]:
    """Return the symbols that `exports=` and the output's .def files name, and that must therefore be linked."""
    listed = [export.symbol or export.name for export in definitions if not export.forward]
    return listed + [pattern for pattern in options.exports or () if not is_glob(pattern)]


def choose_exports(
    options: Options, inputs: Inputs, names: Names, resolution: Resolution, settings: Settings
) -> Exports:
    """Return what `exports=` allows, or else what .def files and `dllexport` mark, or else all of a DLL's globals."""
    chosen: dict[bytes, tuple[Export, int]] = {}
    for marked in [item.exports for item in inputs.definitions] + [item.exports for item in settings.directives]:
        for export in marked:
            name = NONE if export.forward else names.of_request[export.symbol or export.name]
            earlier, earlier_name = chosen.setdefault(export.public_name or export.name, (export, name))
            if (earlier_name, earlier.forward) != (name, export.forward):
                what = f"two different things are exported as '{decode_name(export.name)}'"
                raise LinkError(Diagnostic("", what, "give one of them another name"))
    patterns = [b"*"] if options.exports is None and options.is_dll and not chosen else options.exports
    if patterns is not None:
        exact = {pattern for pattern in patterns if not is_glob(pattern)}
        globs = "|".join(translate(decode_name(pattern)) for pattern in patterns if is_glob(pattern))
        matches = re.compile(globs or "(?!)").match
        chosen = {text: item for text, item in chosen.items() if text in exact or matches(decode_name(text))}
        found = (
            {
                text: name
                for text, name in _exportable(inputs, names, resolution, settings)
                if matches(decode_name(text))
            }
            if globs
            else {}
        )
        for text, name in (found | {text: names.of_request[text] for text in exact}).items():
            chosen.setdefault(text, (Export(text), name))
    if len(chosen) > MAX_ORDINAL:
        what = f"the output would export {len(chosen)} names; the limit is {MAX_ORDINAL}"
        raise LinkError(Diagnostic("", what, "choose some with exports= (--export), or make the others hidden"))
    items = [chosen[text] for text in sorted(chosen)]
    return Exports(_with_ordinals([export for export, _ in items]), np.array([name for _, name in items], np.int64))


def _exportable(inputs: Inputs, names: Names, resolution: Resolution, settings: Settings) -> list[tuple[bytes, int]]:
    """Return the text and number of each name that the user's objects define and do not hide."""
    objects = inputs.objects
    numbers = where(resolution.target_of_name < resolution.first_external)
    rows = resolution.target_of_name[numbers]
    section = objects.symbols.section[rows]
    has_address = lookup(~in_groups(objects, THREAD_LOCALS), section, False) | (section == COMMON)
    numbers = numbers[has_address & (objects.symbols.file[rows] < inputs.first_runtime_file)]
    hidden = {b"DllMain", settings.entry, *(text for directives in settings.directives for text in directives.hidden)}
    pairs = zip(names.texts(numbers), numbers.tolist(), strict=True)
    return [(text, number) for text, number in pairs if text not in hidden and not text.startswith(_COMPILER_MADE)]


def _with_ordinals(exports: list[Export]) -> list[Export]:
    """Number the exports that have no ordinal, after the highest that is given."""
    owner: dict[int, Export] = {}
    for export in exports:
        if export.ordinal and (other := owner.setdefault(export.ordinal, export)) is not export:
            what = (
                f"'{decode_name(other.name)}' and '{decode_name(export.name)}' both have the ordinal {export.ordinal}"
            )
            raise LinkError(Diagnostic("", what, "give each its own"))
    highest = max(owner, default=0)
    first = highest + 1 if highest + len(exports) - len(owner) <= MAX_ORDINAL else 1
    free = (ordinal for ordinal in range(first, MAX_ORDINAL + 1) if ordinal not in owner)
    return [export if export.ordinal else export._replace(ordinal=next(free)) for export in exports]


class ExportTable(Frozen):
    """The table, before it has an address: a header, three arrays, and the names.

    The first array gives the address for each ordinal. The others are in step: the sorted names, and each one's
    place in the first.
    """

    dll: bytes
    entries: list[Export]  # `is_data` is now true for every variable
    target: Ints  # by entry; NONE if it is forwarded

    def parts(self) -> list[Part]:
        """Return the room that the table takes."""
        return [Part(EXPORT_TABLE, READ, self._offsets()[-1] + sum(map(len, self._texts())), 4)] if self.entries else []

    def write(self, memory: Bytes, layout: Layout, address_of_target: Ints) -> Directories:
        """Fill in the table, given each target's RVA."""
        if not self.entries:
            return {}
        start, texts = layout.address_of_part[EXPORT_TABLE], self._texts()
        addresses_at, names_at, positions_at, texts_at = (start + offset for offset in self._offsets())
        text_bounds = texts_at + bounds_of(np.array([*map(len, texts)]))
        ordinal = np.array([export.ordinal for export in self.entries])
        first, named = int(ordinal.min()), where(np.array([not export.is_nameless for export in self.entries]))
        address = lookup(address_of_target, self.target, 0)
        address[self.target == NONE] = text_bounds[1 + len(named) : -1]
        addresses = np.zeros((names_at - addresses_at) // 4, "<u4")
        addresses[ordinal - first] = address
        header = 0, 0, 0, texts_at, first, len(addresses), len(named), addresses_at, names_at, positions_at
        put(memory, start, np.array([header], pe.EXPORT_DIRECTORY))
        put(memory, addresses_at, addresses)
        put(memory, names_at, text_bounds[1 : 1 + len(named)].astype("<u4"))
        put(memory, positions_at, (ordinal[named] - first).astype("<u2"))
        put(memory, texts_at, b"".join(texts))
        return {pe.Directory.EXPORT: (start, int(text_bounds[-1]) - start)}

    def _offsets(self) -> list[int]:
        """Return where the three arrays and the names start."""
        ordinals = [export.ordinal for export in self.entries]
        named = sum(not export.is_nameless for export in self.entries)
        sizes = pe.EXPORT_DIRECTORY.itemsize, 4 * (max(ordinals) - min(ordinals) + 1), 4 * named, 2 * named
        offsets: list[int] = np.cumsum(sizes).tolist()
        return offsets

    def _texts(self) -> list[bytes]:
        listed = [export.public_name or export.name for export in self.entries if not export.is_nameless]
        forwards = [export.forward for export in self.entries if export.forward]
        return [text + b"\0" for text in (self.dll, *listed, *forwards)]


def plan_exports(
    dll: bytes, exports: Exports, inputs: Inputs, names: Names, resolution: Resolution, externals: Externals
) -> ExportTable:
    """Check that each export has an address in the image, and find out which are variables."""
    target = lookup(resolution.target_of_name, exports.name, NONE)
    if not len(target):
        return ExportTable(dll, [], target)
    objects, kind = inputs.objects, lookup(externals.kind, target, Kind.FUNCTION)
    section = lookup(section_of_targets(inputs, names), target, NONE)
    is_thread_local = lookup(in_groups(objects, THREAD_LOCALS), section, False)
    for row in where(((kind != Kind.PLACED) & (kind != Kind.FUNCTION)) | is_thread_local)[:1].tolist():
        what = f"cannot export '{decode_name(exports.entries[row].name)}', which has no fixed address in the image"
        hint = "a thread-local, an absolute symbol or another DLL's variable needs a function that gives it"
        raise LinkError(Diagnostic("", what, hint))
    is_data = (kind == Kind.PLACED) & ~lookup(objects.is_code(np.arange(len(objects.sections.file))), section, False)
    marked = zip(exports.entries, is_data.tolist(), strict=True)
    return ExportTable(
        dll, [export._replace(is_data=True) if is_data else export for export, is_data in marked], target
    )
