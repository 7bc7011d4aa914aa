"""`link()` and `Session`. Each platform's linker is imported only when a link needs it."""

import sys
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING

from objsmith.driver.arguments import as_optional_text, as_texts, gather
from objsmith.driver.guessing import refuse_unknown_convention
from objsmith.driver.request import Kind, Libc, LinkRequest, Subsystem, check_request
from objsmith.files import StrPath
from objsmith.runtime.glibc import parse_floor
from objsmith.sources import Linkable
from objsmith.targets.model import Target

if TYPE_CHECKING:
    from objsmith.linking.linked import Linked


class _Driver:
    """Holds the one signature that `link` and `Session.link` share."""

    def link(
        self,
        inputs: Iterable[Linkable],
        output: StrPath | None = None,
        *,
        kind: Kind = "program",
        libraries: Iterable[StrPath] = (),
        library_paths: Iterable[StrPath] = (),
        glibc: str | None = None,
        sysroot: StrPath | None = None,
        libc: Libc | None = None,
        target: Target | str | None = None,
        static: bool = False,
        pie: bool | None = None,
        entry: str | None = None,
        soname: str | None = None,
        rpath: Iterable[StrPath] | None = None,
        exports: Iterable[str] | None = None,
        allow_undefined: bool = False,
        gc_sections: bool = False,
        strip: bool = False,
        executable_stack: bool | None = None,
        incremental: bool = False,
        subsystem: Subsystem | None = None,
        import_library: StrPath | None = None,
        stack_size: int | None = None,
    ) -> "Linked":
        """Link writers, `ObjectFile`s, bytes and paths, with the start-up code and C library that they need.

        The result is written to `output`, if there is one, and returned. `target` is that of the first input
        by default. A Linux program is a PIE if its code allows that; `pie` insists either way.

        With `glibc`, such as "2.17", the output runs on that release and every later one, and the link needs no
        C library on this machine. Without it, the C library under `sysroot` is used, or else this machine's;
        `libc` chooses where both glibc and musl are installed. A machine with neither links for glibc 2.28.

        `libraries` are names ("z"), file names ("libz.so.1") or paths. They are looked for in `library_paths`,
        and then in the system's folders. When the output runs, it looks for a library that is not installed where
        that library is now; `rpath` gives other folders in place of those.

        `exports` are names or globs: the only ones that a library offers, or those that a program offers to its
        libraries. With `allow_undefined`, a library may leave names to the program that loads it; CPython's API
        is always left so. `incremental` leaves room in the output, so that a `Session` can patch it.

        `subsystem`, `import_library` and `stack_size` are for Windows. docs/linking.md has the rest.
        """
        files, machine = gather(inputs, target)
        request = LinkRequest(
            inputs=files,
            target=machine,
            output=as_optional_text(output, "output") or "",
            kind=kind,
            libraries=as_texts(libraries, "libraries"),
            library_paths=as_texts(library_paths, "library_paths"),
            entry=as_optional_text(entry, "entry"),
            soname=as_optional_text(soname, "soname"),
            exports=None if exports is None else as_texts(exports, "exports"),
            gc_sections=gc_sections,
            strip=strip,
            incremental=incremental,
            sysroot=as_optional_text(sysroot, "sysroot") or "",
            libc=libc,
            glibc=None if glibc is None else parse_floor(glibc),
            static=static,
            pie=pie,
            rpath=None if rpath is None else as_texts(rpath, "rpath"),
            allow_undefined=allow_undefined,
            executable_stack=executable_stack,
            subsystem=subsystem,
            import_library=as_optional_text(import_library, "import_library"),
            stack_size=stack_size,
        )
        check_request(request)
        if request.is_for_windows:
            from objsmith.driver.windows import link_windows

            return link_windows(request)
        if sys.platform == "win32" and target is None and glibc is None and sysroot is None:
            refuse_unknown_convention(files, machine)
        return self._link_linux(request)

    link.__qualname__ = "link"  # for Python's own message about a wrong argument

    def _link_linux(self, request: LinkRequest) -> "Linked":
        from objsmith.driver.linux import link_linux

        return link_linux(request, None)


link = _Driver().link


class Session(_Driver):
    """Links again and again, redoing only the work that changed inputs affect.

    `Session().link(...)` takes the arguments of `link` and gives the same bytes. A session remembers
    one link, so keep one for each output. Threads may share it, and take turns.
    """

    def __init__(self) -> None:
        from objsmith.linking.memo import Memo

        self._lock = threading.Lock()
        self._memo = Memo()

    def _link_linux(self, request: LinkRequest) -> "Linked":
        from objsmith.driver.linux import link_linux

        with self._lock:
            return link_linux(request, self._memo)
