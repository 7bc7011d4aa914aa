"""Refuse a link whose image would not work."""

from objsmith.binary import decode_name
from objsmith.coff.groups import THREAD_LOCALS, in_groups
from objsmith.coff.tables import Objects
from objsmith.columns.arrays import NONE, Ints, where
from objsmith.errors import MAX_FAULTS, Diagnostic, LinkError
from objsmith.pe.diagnostics import relocation_faults, undefined_symbols
from objsmith.pe.externals import Externals, Kind
from objsmith.pe.inputs import Inputs
from objsmith.pe.names import Names
from objsmith.pe.resolution import Resolution
from objsmith.pe.scan import FAULTS, Scanned, Uses
from objsmith.pe.settings import LIST_RUNNER, TLS_DIRECTORY, TLS_INDEX

_LISTS = (b".CRT", b".ctors", b".dtors")
_TLS_CALLBACKS = b".CRT$XL"  # Windows runs these itself
_FIRST_CONSTRUCTOR = b".CRT$XCA"  # start-up code of the user's own marks the list's start with this


def check_import_lists(inputs: Inputs, names: Names, resolution: Resolution) -> None:
    """A .def file that names another DLL gives imports. If it lists our own symbols, that name is a mistake."""
    for offer in inputs.import_lists:
        if offer.is_text:
            numbers = names.find([*offer.imports])
            if NONE not in numbers and (resolution.target_of_name[numbers] < resolution.first_external).all():
                dll = decode_name(next(iter(offer.imports.values())).dll)
                what = f"the file is about {dll}, which is not the output, yet the objects define every name in it"
                hint = "to export these names, give the output that name or take out the LIBRARY line"
                raise LinkError(Diagnostic(offer.label, what, hint))


def check_defined(
    inputs: Inputs,
    names: Names,
    resolution: Resolution,
    roots: Ints,
    missing_libraries: list[str],
    uses: Uses,
    externals: Externals,
) -> None:
    """Every name that is used, exported or asked for must be defined, unless all its references are weak."""
    required = resolution.target_of_name[roots]
    is_missing = externals.kind == Kind.UNDEFINED
    is_missing[required[externals.kind[required] == Kind.ABSENT]] = True
    targets = where(is_missing)
    if len(targets):
        texts = names.texts(targets - resolution.first_external)
        references = [uses.row[uses.target == target] for target in targets[:MAX_FAULTS]]
        remarks = [f"an object asks for the library {name}, which was not found" for name in missing_libraries]
        remarks += [
            f"{file.label} has no LIBRARY line, so it lists what the output exports, and no imports"
            for file in inputs.definitions
            if not file.module and any(export.name in texts for export in file.exports)
        ]
        raise LinkError(*undefined_symbols(inputs.objects, texts, references, remarks))


def check_relocations(objects: Objects, uses: Uses, scanned: Scanned) -> None:
    """Raise the faults that the scan found."""
    faults = [
        fault
        for code, rows in scanned.faults.items()
        for fault in relocation_faults(objects, uses.row[rows], code, *FAULTS[code])
    ]
    if faults:
        raise LinkError(*faults)


def check_entry(objects: Objects, resolution: Resolution, externals: Externals, entry: bytes) -> None:
    """The entry point must be code."""
    target = resolution.target_of(entry)
    section = objects.symbols.section[target : target + 1]  # empty if no object defines it
    if externals.kind[target] != Kind.FUNCTION and not objects.is_code(section[section >= 0]).any():
        what = f"the entry point '{decode_name(entry)}' is no function"
        raise LinkError(Diagnostic("", what, "name one with entry= (--entry)"))


def check_thread_locals(objects: Objects, resolution: Resolution, sections: Ints) -> None:
    """Windows finds the thread-locals through `_tls_used`. Ours comes with `_tls_index`, unless the user has that."""
    if resolution.defines(TLS_INDEX) and not resolution.defines(TLS_DIRECTORY):
        for section in sections[in_groups(objects, THREAD_LOCALS)[sections]][:1].tolist():
            what = "it holds thread-locals, and the objects define _tls_index but not _tls_used"
            raise LinkError(Diagnostic(objects.place(section), what, "leave both to the linker, or define both"))


def check_start_up(
    inputs: Inputs, resolution: Resolution, sections: Ints, entry_name: bytes, is_dll: bool
) -> list[Diagnostic]:
    """Without our start-up code, nothing runs the lists of constructors. Refuse that, or return a warning."""
    if resolution.defines(LIST_RUNNER):
        return []
    objects, entry = inputs.objects, decode_name(entry_name)
    lists = sections[in_groups(objects, *_LISTS)[sections] & (objects.sections.size[sections] != 0)].tolist()
    name_of_list = {section: objects.section_names[objects.sections.name[section]] for section in lists}
    # A program's exit handlers are kept by ucrtbase.dll, so `atexit` needs no preparing there.
    atexit = resolution.target_of(b"atexit")
    exempt = [] if is_dll else objects.symbols.file[atexit : atexit + 1].tolist()
    hint = "leave out entry= (--entry), and define main or DllMain"
    warnings = []
    for section, name in name_of_list.items():
        file = objects.sections.file[section]
        if name.startswith(_TLS_CALLBACKS) or file in exempt:
            continue
        if file >= inputs.first_runtime_file:
            what = f"our start-up code must prepare this, but the entry point is '{entry}'"
            raise LinkError(Diagnostic(objects.labels[file], what, hint, code="no-start-up-code"))
        what = f"these constructors or destructors run only if the entry point '{entry}' calls them"
        warnings.append(Diagnostic(objects.place(section), what, hint, code="no-start-up-code"))
    return [] if _FIRST_CONSTRUCTOR in name_of_list.values() else warnings[:1]
