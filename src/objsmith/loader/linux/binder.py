"""Where names come from under Linux, once `symbols` and `modules` have been asked."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from objsmith.binary import decode_name
from objsmith.elf import constants as elf
from objsmith.errors import Diagnostic, LoadError
from objsmith.loader.arena import Arena, region_sizes
from objsmith.loader.binding import Binder, Symbols
from objsmith.loader.exit_handlers import ExitHandlers
from objsmith.loader.image import Image
from objsmith.loader.linux import dl
from objsmith.loader.linux.arena import LinuxArena, PrivateArena
from objsmith.loader.linux.objects import view
from objsmith.loader.machines import host_machine
from objsmith.loader.part import CannotPlace, Part

if TYPE_CHECKING:
    from objsmith.loader.linux.libraries import Library

ERRATUM = "cortex-a53-843419"
HANDLE = b"__dso_handle"
# Each module has its own copy of these, which tells glibc who calls. Then closing the module ends what they began.
_PER_MODULE = frozenset({b"atexit", b"at_quick_exit", b"pthread_atfork", b"__pthread_atfork"})
_THREAD_EXIT = frozenset({b"__cxa_thread_atexit", b"__cxa_thread_atexit_impl"})
_AT_EXIT = frozenset({b"atexit", b"__cxa_atexit"})
_SPECIAL = _PER_MODULE | _THREAD_EXIT | _AT_EXIT
# These ask the dynamic linker about names, and it knows only those of libraries.
_ASKING = frozenset({b"dlsym", b"dlvsym", b"dladdr", b"dladdr1", b"backtrace_symbols", b"backtrace_symbols_fd"})


class LinuxBinder(Binder):
    """Looks in the module's libraries and the process, with `dlsym`."""

    arena_type = LinuxArena
    libraries: Sequence[tuple[int, frozenset[bytes]]] = ()  # each one's handle, and the names that it defines
    needed: tuple[str, ...] = ()  # the libraries that the dynamic linker is to search, for thread-locals and `dlsym`
    has_handle = False  # whether the module has our `__dso_handle`, whose destructor runs its exit handlers
    out_of_reach: tuple[Diagnostic, ...] = ()  # why the module could not be placed, if an import was too far
    private_arena: PrivateArena | None = None
    _stand_ins: tuple[bytes, ...] = ()  # the names that we supply in place of the C library's
    _exit_handlers: ExitHandlers | None = None

    def __init__(self, image: Image, symbols: Symbols | None, earlier: Sequence[Image]) -> None:
        super().__init__(image, symbols, earlier)
        self.bound[HANDLE] = None

    def open_libraries(self, libraries: "Sequence[Library]") -> None:
        """Load shared libraries for the module to use."""
        self.libraries = [(library.open(self.image.memory), library.contents.defined) for library in libraries]
        self.needed += tuple(library.name for library in libraries)

    def search(self, name: bytes) -> int | None:
        return self._special(name) if name in _SPECIAL else self._in_process(name)

    def supply(self, names: list[bytes]) -> list[Part]:
        machine = host_machine()
        return [*filter(None, (view(label, memoryview(data), machine) for label, data in self.objects_for(names)))]

    def objects_for(self, names: list[bytes]) -> list[tuple[str, bytes]]:
        """Return a label and an object for each of some missing names that is a compiler helper or start-up code."""
        from objsmith.runtime.stored import objects_for_module, stored_archive

        self.has_handle |= HANDLE in names or not _PER_MODULE.isdisjoint(names)
        target = host_machine().target
        wanted = [name for name in self._stand_ins if name in names or (name == b"__cxa_atexit" and b"atexit" in names)]
        stand_ins = stored_archive("loader", target.name).members_for(wanted) if wanted else ()
        return [*objects_for_module(target, names), *((f"<objsmith>({one.name})", one.data) for one in stand_ins)]

    def take_from(self, image: Image, name: bytes, address: int, symbol_type: int) -> int | None:
        self.image.use(image)
        if symbol_type != elf.STT_TLS:
            return address
        if dl.find(dl.PROCESS, name):
            what = f"the dynamic linker would bind its thread-local {decode_name(name)!r} to the process's"
            raise LoadError(Diagnostic(image.label, what, "rename the thread-local"))
        assert image.library
        self.needed = (image.library, *self.needed)
        return None

    def has_thread_local(self, name: bytes) -> bool:
        """Tell whether the dynamic linker will find a thread-local, which only it can bind."""
        if self.bound.get(name):
            return True  # it is a unique symbol
        for image in self.earlier:
            if found := image.exports.find(name):
                return self.take_from(image, name, *found) is None
        return bool(self._in_process(name))

    def scope(self) -> tuple[str, ...]:
        """Return the libraries that the dynamic linker is to search after the module's own."""
        return (*dict.fromkeys(self.needed), *["libc.so.6"] * dl.IS_GLIBC)

    def asks_for_names(self) -> bool:
        """Tell whether the module calls `dlsym` or the like."""
        return not _ASKING.isdisjoint(self.bound)

    def arena_for(self, sizes: list[int], alignments: list[int]) -> Arena:
        if not self.asks_for_names():
            return LinuxArena.with_room(sizes, alignments)
        names = [name for part in self.parts for name in part.definitions]
        self.private_arena = PrivateArena(region_sizes(sizes, alignments), self.image.memory, names, self.scope())
        return self.private_arena

    def check_code(self, arena: Arena, code: range) -> None:
        linking = host_machine().target.linking
        # The erratum needs an instruction at the very end of 4 KiB, and the linker moves another out of line.
        if len(code) > 4096 - 8 and linking and linking.errata:
            placed = arena.array[code.start - arena.base : code.stop - arena.base]
            if len(linking.errata.by_name[ERRATUM].find(placed, code.start)):
                raise CannotPlace.because(self.image.label, f"it would meet the erratum {ERRATUM}")

    def _in_process(self, name: bytes) -> int | None:
        # A library's own dependencies come after the process, which may replace their malloc or copy their data.
        for handle, defined in self.libraries:
            if name in defined and (address := dl.find(handle, name)):
                return address
        if address := dl.find(dl.PROCESS, name):
            return address
        handles = (*(handle for handle, _ in self.libraries), *_helper_libraries())
        return next(filter(None, (dl.find(handle, name) for handle in handles)), None)

    def _special(self, name: bytes) -> int | None:
        """Prepare for a function that is given something to call later. `objects_for` then supplies most of them."""
        if not dl.IS_GLIBC and name in _AT_EXIT:
            self._exit_handlers = self._exit_handlers or ExitHandlers(self.image)
            return self._exit_handlers.address
        if name == b"atexit":
            self.bind(b"__cxa_atexit")
        elif name in _PER_MODULE:
            return None if dl.IS_GLIBC else self._in_process(name)
        elif register := self._in_process(name):
            from objsmith.loader.linux.destructors import watch_exit_handlers, watch_thread_exits

            if name == b"__cxa_atexit":
                self.bound |= watch_exit_handlers(self.image, register)
            elif _THREAD_EXIT.isdisjoint(self._stand_ins):
                self.bound |= watch_thread_exits(self.image, register)
            self._stand_ins += (name,)
        return None


@cache
def _helper_libraries() -> list[int]:
    """Compilers call maths functions, and the unwinder, on their own."""
    handles = []
    for name in ("libm.so.6", "libgcc_s.so.1", "libmvec.so.1"):
        with suppress(LoadError):
            handles.append(dl.open_library(name, name))
    return handles
