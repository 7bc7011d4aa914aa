"""The slower route: link a shared library in memory, and have the dynamic linker load it.

It serves what only that linker can do (thread-locals, indirect functions, a file for perf) and what only a link can
(`__start_` symbols, range thunks, symbol versions). It also explains what is wrong with a module that cannot load.
"""

import os
from functools import cache, partial
from itertools import compress

from objsmith.columns.arrays import where
from objsmith.elf import constants as elf
from objsmith.elf.objectfile import ObjectFile
from objsmith.files import reporting
from objsmith.linker.model.options import Input, LinkOptions
from objsmith.loader.image import Image
from objsmith.loader.linux import dl
from objsmith.loader.linux.arena import protect
from objsmith.loader.linux.binder import ERRATUM, LinuxBinder
from objsmith.loader.linux.in_memory import open_until
from objsmith.loader.linux.library_file import LibraryFile
from objsmith.loader.linux.linker_calls import link
from objsmith.loader.machines import host_machine
from objsmith.loader.part import CODE, Calls
from objsmith.loader.resources import keep_forever
from objsmith.loader.tripwires import KEEP_POINTERS, are_calls
from objsmith.writer.objects import ObjectWriter


def load_linked(inputs: list[Input], obj: ObjectFile, binder: LinuxBinder, *, perf: bool) -> tuple[Calls, Calls]:
    """Load inputs, which add up to `obj`, as the binder's image. Return its constructors and destructors."""
    table, image = obj.symbol_table, binder.image
    undefined = where(table.section == 0)[1:]
    names = table.name.take(undefined).tolist()
    thread_locals = set(compress(names, table.info[undefined] & 0xF == elf.STT_TLS))
    found = {name for name in thread_locals if binder.has_thread_local(name)}
    others = [name for name in names if name not in thread_locals and name != host_machine().origin_name]
    called = {name for name in KEEP_POINTERS.intersection(others) if _is_only_called(obj, undefined[names.index(name)])}
    supplied = binder.objects_for([name for name in others if binder.bind(name, name in called) is None])
    lazy = (Input(label, data=data, is_lazy=True) for label, data in supplied)
    options = LinkOptions(
        (*_around_fragments(obj, inputs), *lazy, _some_text()),
        kind="shared",
        needed=binder.scope() if thread_locals or binder.asks_for_names() else (),
        binder=lambda name, _: None if name in thread_locals else binder.bind(name),
        may_be_undefined=found.__contains__,
        undefined_in_objects="error",
        # The module's own names mean its own code, whatever the process or an earlier load calls so.
        symbolic="all",
        bind_now=True,
        text_relocations=True,  # the pages are private to this process anyway
        errata=(ERRATUM,),
        build_id="fast" if perf else None,
    )
    contents = link(options)
    library = LibraryFile(contents, image.label)
    arrays = library.take_over_arrays()
    code = library.withhold_execution()
    if perf:
        handle = _open_on_disk(contents, image)
    else:
        # musl opens the path again when a later module needs this one's thread-locals.
        is_reopened = library.offers_thread_locals and not dl.IS_GLIBC
        handle, image.library = open_until(image.memory, contents, image.label, keeps_descriptor=is_reopened)
    base = dl.base_of(handle)
    for start, end in code:
        protect(base + start, end - start, CODE)
    image.exports = library.exports(handle, base)
    image.find_thread_local = partial(dl.find, handle)
    if dl.IS_GLIBC and (offset_of_name := library.unique_thread_locals()):
        image.reprieves += (partial(_keep_if_first, handle, offset_of_name),)
    constructors, destructors = ([(0, base + address, size) for address, size in spans] for spans in arrays)
    return constructors, destructors


def _is_only_called(obj: ObjectFile, symbol: int) -> bool:
    table = obj.relocation_table
    rows = where(table.symbol == symbol)
    uses = zip(table.section[rows].tolist(), table.offset[rows].tolist(), table.type[rows].tolist(), strict=True)
    code = {number: section.data for number, section in enumerate(obj.sections) if section.flags & elf.SHF_EXECINSTR}
    return are_calls(uses, code)


def _keep_if_first(handle: int, offset_of_name: dict[bytes, int], image: Image) -> bool:
    """Keep a module until exit if it has the process's copy of a unique thread-local. glibc will not unload it."""
    if any(dl.find(handle, name) == dl.thread_locals_of(handle) + offset for name, offset in offset_of_name.items()):
        image.revive()
        keep_forever(image)
        return True
    return False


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
