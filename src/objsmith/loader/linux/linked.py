"""The slower route: link a shared library in memory, and have the dynamic linker load it.

It serves what only that linker can do (thread-locals, indirect functions, a file for perf) and what only a link can
(`__start_` symbols, range thunks, symbol versions). It also explains what is wrong with a module that cannot load.
"""

import os
import resource
from functools import cache, partial

import numpy as np

from objsmith.binary import decode_name
from objsmith.columns.arrays import where
from objsmith.driver.guessing import target_of
from objsmith.driver.hints import reword
from objsmith.elf import constants as elf
from objsmith.elf.objectfile import ABSOLUTE, ObjectFile, Section
from objsmith.elf.read import read_elf
from objsmith.elf.records import DYNAMIC, FILE_HEADER, PROGRAM_HEADER, RELA
from objsmith.errors import Diagnostic, LinkError, LoadError, UsageError
from objsmith.files import reporting
from objsmith.linker.api import link_image
from objsmith.linker.model.options import Input, LinkOptions
from objsmith.loader.arena import PAGE
from objsmith.loader.counting import lock
from objsmith.loader.image import Exports, Image
from objsmith.loader.imports import UNDEFINED_HINT
from objsmith.loader.linux import dl
from objsmith.loader.linux.binder import ERRATUM, LinuxBinder
from objsmith.loader.linux.objects import is_object
from objsmith.loader.linux.space import protect
from objsmith.loader.machines import host_machine
from objsmith.loader.part import CODE, Calls, File
from objsmith.targets.relocations import Operand
from objsmith.writer.objects import ObjectWriter

_MOST_DESCRIPTORS = 4096
_IGNORED_TAG = elf.DT_VERSYM - 1  # in the range of the operating systems' own, where it means nothing
_CONSTRUCTOR_TAGS = elf.DT_INIT, elf.DT_INIT_ARRAY, elf.DT_INIT_ARRAYSZ
_DESTRUCTOR_TAGS = elf.DT_FINI, elf.DT_FINI_ARRAY, elf.DT_FINI_ARRAYSZ
# A debugger reads a module through its descriptor, so those of the latest modules stay open.
_descriptor_of_handle: dict[int, int] = {}


def link(inputs: list[Input], **options: object) -> bytearray:
    """Return what the linker makes of some inputs, or raise its error in the terms of `load`."""
    try:
        linked = link_image(LinkOptions(tuple(inputs), output="", target=host_machine().target).replace(**options))
    except LinkError as error:
        if any(diagnostic.code == "undefined-symbol" for diagnostic in error.diagnostics):
            raise LoadError(*map(_advise, error.diagnostics)) from None
        raise
    return bytearray(linked.to_bytes())


def as_one_object(files: list[File], label: str) -> tuple[list[Input], memoryview, ObjectFile]:
    """Return the linker's inputs, and one object of all that they give, in which nothing is left to choose."""
    if not files:
        raise UsageError(Diagnostic(label, "there is no object to load", "open a shared library with ctypes.CDLL"))
    inputs = [Input(file.label, data=None if file.is_path else bytes(file.contents() or b"")) for file in files]
    target, host = target_of(tuple(inputs)), host_machine().target
    if target.name != host.name:
        what = f"the code is for {target.name}, but this process runs on {host.name}"
        raise LoadError(Diagnostic(label, what, f"write it for {host.name}, or link() it and run it under an emulator"))
    if len(files) == 1 and (data := files[0].contents()) and is_object(bytes(data[:64])):
        return inputs, memoryview(bytearray(data)), read_elf(bytes(data), label)
    data = memoryview(link(inputs, kind="relocatable", define_common=True))
    return inputs, data, read_elf(bytes(data), label)


def load_linked(inputs: list[Input], obj: ObjectFile, binder: LinuxBinder, *, perf: bool) -> tuple[Calls, Calls]:
    """Load inputs, which add up to `obj`, as the binder's image. Return its constructors and destructors."""
    table, image = obj.symbol_table, binder.image
    undefined = where(table.section == 0)[1:].tolist()
    thread_locals = {table.name[row] for row in undefined if table.info[row] & 0xF == elf.STT_TLS}
    found = {name for name in thread_locals if binder.has_thread_local(name)}
    others = [
        name
        for row in undefined
        if (name := table.name[row]) not in thread_locals and name != host_machine().origin_name
    ]
    supplied = binder.objects_for([name for name in others if binder.bind(name) is None])
    contents = link(
        [
            *_around_fragments(obj, inputs),
            *(Input(label, data=data, is_lazy=True) for label, data in supplied),
            _some_text(),
        ],
        kind="shared",
        needed=tuple(dict.fromkeys(binder.needed)) if thread_locals else (),
        binder=lambda name, _: None if name in thread_locals else binder.bind(name),
        may_be_undefined=found.__contains__,
        undefined_in_objects="error",
        # The module's own names mean its own code, whatever the process or an earlier load calls so.
        symbolic="all",
        gnu_unique=False,
        bind_now=True,
        text_relocations=True,  # the pages are private to this process anyway
        errata=(ERRATUM,),
        build_id="fast" if perf else None,
    )
    library = _Library(contents, image.label)
    arrays = library.take_over_arrays()
    code = library.withhold_execution()
    handle = _open_on_disk(contents, image) if perf else _open_in_memory(contents, image, library.offers_thread_locals)
    base = dl.base_of(handle)
    for start, end in code:
        protect(base + start, end - start, CODE)
    image.exports = library.exports(handle, base)
    image.find_thread_local = partial(dl.find, handle)
    constructors, destructors = ([(0, base + address, size) for address, size in spans] for spans in arrays)
    return constructors, destructors


def make_room_for_initial_exec(obj: ObjectFile, libraries: list[str], image: Image) -> None:
    """Load libraries as the dependencies of a small one that reaches the thread-locals that `obj` does.

    Initial-exec code needs a thread-local at a fixed distance from the thread pointer. The dynamic linker can put it
    there only until it is first used, and a library's constructor may use it.
    """
    target, relocations, table = host_machine().target, obj.relocation_table, obj.symbol_table
    kinds = [reloc.number for reloc in target.relocations if reloc.operand == Operand.TP_OFFSET_SLOT]
    rows = where(np.isin(relocations.type, kinds) & (table.section[relocations.symbol] == 0))
    if not len(rows) or not libraries:
        return
    primer = ObjectWriter(target, check=False)
    names = list(dict.fromkeys(map(decode_name, table.name.take(relocations.symbol[rows]).tolist())))
    for name in names:
        primer.declare(name, binding="weak")  # it may be an earlier module's
    # Nothing runs this code. It is there for the GOT slots that its relocations ask for.
    kind = target.reloc_by_number[int(relocations.type[rows[0]])]
    refs = [(8 * number, kind.name, name) for number, name in enumerate(names)]
    primer.function("primer", bytes(8 * len(names)), refs=refs, unwind=False, visibility="hidden")
    contents = link([Input(image.label, data=primer.to_bytes())], kind="shared", needed=tuple(libraries))
    handle, descriptor, _ = dl.open_in_memory(contents, image.label)
    _keep(handle, descriptor, image)


def open_unique_symbols(addresses: dict[bytes, int]) -> int:
    """Load a library that has only absolute `STB_GNU_UNIQUE` symbols, and return its handle."""
    obj = ObjectWriter(host_machine().target)
    for name, address in addresses.items():
        obj.absolute(decode_name(name), address, binding="unique")
    contents = link([Input("<unique symbols>", data=obj.to_bytes())], kind="shared")
    handle, descriptor, _ = dl.open_in_memory(contents, "<unique symbols>")
    _keep_descriptor(handle, descriptor)
    return handle


class _Library:
    """A linked library's bytes, which are changed before the dynamic linker sees them."""

    def __init__(self, contents: bytearray, label: str) -> None:
        self._label, self._file = label, read_elf(bytes(contents), label)
        header = np.frombuffer(contents, FILE_HEADER, 1)[0]
        self._segments = np.frombuffer(contents, PROGRAM_HEADER, header["phnum"], int(header["phoff"]))
        section = self._file.section(".dynamic")
        self._dynamic = np.frombuffer(contents, DYNAMIC, section.size // DYNAMIC.itemsize, section.file_offset)
        self._value_of_tag: dict[int, int] = dict(self._dynamic.tolist())
        table = self._file.dynamic_symbol_table
        types = table.info[table.section != 0] & 0xF
        if elf.STT_GNU_IFUNC in types and not dl.IS_GLIBC:
            raise LoadError(Diagnostic(label, "it has indirect functions (ifunc), which only glibc supports"))
        self.offers_thread_locals = elf.STT_TLS in types

    def take_over_arrays(self) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
        """Hide the constructors and destructors from the dynamic linker, and return where they are.

        Each is the address and size of an array, or a function's address and 0.
        """
        tags = self._dynamic["tag"]
        found = []
        for function, array, size in _CONSTRUCTOR_TAGS, _DESTRUCTOR_TAGS:
            values = self._value_of_tag
            spans = [(values[function], 0)] if function in values else []
            found.append(spans + ([(values[array], values[size])] if values.get(size) else []))
            tags[(tags == function) | (tags == array) | (tags == size)] = _IGNORED_TAG
        return found[0], found[1]

    def withhold_execution(self) -> list[tuple[int, int]]:
        """Mark code that has relocations as not executable, and return the pages to make so after loading.

        To apply them, the dynamic linker would make the pages writable and leave them executable meanwhile.
        """
        if elf.DT_TEXTREL not in self._value_of_tag:
            return []
        if any(section.type == elf.SHT_RELA and self._is_indirect(section) for section in self._file.sections):
            what = "it has both indirect functions and code that is not position-independent"
            raise LoadError(Diagnostic(self._label, what, 'compile with -fPIC, or give llvmlite reloc="pic"'))
        segments = self._segments
        rows = where((segments["type"] == elf.PT_LOAD) & (segments["flags"] & elf.PF_X != 0))
        segments["flags"][rows] = elf.PF_R
        spans = zip(segments["vaddr"][rows].tolist(), segments["memsz"][rows].tolist(), strict=True)
        return [(start & -PAGE, start + size) for start, size in spans]

    def exports(self, handle: int, base: int) -> Exports:
        """Return the names that the loaded library offers."""
        table = self._file.dynamic_symbol_table
        rows = where(table.section != 0)
        addresses = table.value[rows].view(np.int64) + np.where(table.section[rows] == ABSOLUTE, 0, base)
        names, types = table.name.take(rows).tolist(), (table.info[rows] & 0xF).astype(np.uint8)
        is_versioned = elf.DT_VERDEF in self._value_of_tag
        for row in where((types == elf.STT_GNU_IFUNC) | is_versioned & (types != elf.STT_TLS)).tolist():
            addresses[row] = dl.find(handle, names[row]) or 0
        return Exports(dict(zip(names, range(len(names)), strict=True)), addresses, types.tobytes())

    def _is_indirect(self, section: Section) -> bool:
        linking = host_machine().target.linking
        assert linking
        return linking.dynamic.indirect in np.frombuffer(section.data, RELA)["type"]


def _around_fragments(obj: ObjectFile, inputs: list[Input]) -> list[Input]:
    """Give the code in `.init` and `.fini` the start and the end of a function, as C's start files would."""
    machine = host_machine()
    sections = {section.name for section in obj.sections if section.size} & {".init", ".fini"}
    if sections:
        sections -= {f".{symbol.name[1:]}" for symbol in obj.symbols if symbol.name in ("_init", "_fini")}
    if not sections:
        return inputs
    first, last = (ObjectWriter(machine.target, check=False) for _ in range(2))
    for name in sorted(sections):
        align = machine.target.instruction_align
        first.function(f"_{name[1:]}", machine.enter, unwind=False, align=align, section=name, visibility="hidden")
        last.function(None, machine.leave, unwind=False, align=align, section=name)
    return [Input("<start of .init>", data=first.to_bytes()), *inputs, Input("<end of .init>", data=last.to_bytes())]


@cache
def _some_text() -> Input:
    """gdb aborts on a library that has debug information and no `.text`, as llvmlite's large code model gives."""
    obj = ObjectWriter(host_machine().target)
    obj.function(None, host_machine().do_nothing, unwind=[])
    return Input("<padding>", data=obj.to_bytes())


def _advise(diagnostic: Diagnostic) -> Diagnostic:
    is_vague = diagnostic.code == "undefined-symbol" and not diagnostic.values["has_guess"]
    return reword(diagnostic._replace(hint=UNDEFINED_HINT) if is_vague else diagnostic)


def _open_on_disk(contents: bytearray, image: Image) -> int:
    """perf reads a library's symbols after the process has ended, so the file stays."""
    import tempfile

    with reporting(tempfile.gettempdir(), "write"):
        descriptor, path = tempfile.mkstemp(".so", f"objsmith-{os.getpid()}-")
        with open(descriptor, "wb") as file:
            file.write(contents)
    image.library = image.path = path
    handle = dl.open_library(path, image.label)
    image.memory.cleanups.append((dl.close_library, handle))
    return handle


def _open_in_memory(contents: bytearray, image: Image, offers_thread_locals: bool) -> int:
    handle, descriptor, image.library = dl.open_in_memory(contents, image.label)
    if offers_thread_locals and not dl.IS_GLIBC:
        # musl opens the path again when a later module needs this one.
        image.memory.cleanups += (dl.close_library, handle), (os.close, descriptor)
    else:
        _keep(handle, descriptor, image)
    return handle


def _keep(handle: int, descriptor: int, image: Image) -> None:
    image.memory.cleanups += (dl.close_library, handle), (_close_descriptor, handle)
    _keep_descriptor(handle, descriptor)


def _keep_descriptor(handle: int, descriptor: int) -> None:
    limit = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8, _MOST_DESCRIPTORS)
    with lock:
        _descriptor_of_handle[handle] = descriptor
        while len(_descriptor_of_handle) > limit:
            _close_descriptor(next(iter(_descriptor_of_handle)))


def _close_descriptor(handle: int) -> None:
    with lock:
        if (descriptor := _descriptor_of_handle.pop(handle, None)) is not None:
            os.close(descriptor)
