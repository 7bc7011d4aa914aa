"""What one call of `link()` asks for, and the checks that its arguments go together."""

from typing import Literal

from objsmith.errors import Diagnostic, UsageError
from objsmith.frozen import Frozen
from objsmith.linker.model.options import Input
from objsmith.targets.model import Target

Kind = Literal["program", "shared", "relocatable"]
Libc = Literal["glibc", "musl"]
Subsystem = Literal["console", "windows"]

_MAX_STACK_SIZE = 1 << 40


class LinkRequest(Frozen):
    """The arguments of `link()`, with every path as a string."""

    inputs: tuple[Input, ...]
    target: Target
    output: str  # empty if the result is only returned
    kind: Kind
    libraries: tuple[str, ...]
    library_paths: tuple[str, ...]
    entry: str | None
    soname: str | None
    exports: tuple[str, ...] | None
    gc_sections: bool
    strip: bool
    incremental: bool
    # For Linux:
    sysroot: str
    libc: Libc | None
    glibc: int | None  # the minor number of the oldest release to run on
    static: bool
    pie: bool | None
    rpath: tuple[str, ...] | None  # None: the folders of the libraries that are not installed
    allow_undefined: bool
    executable_stack: bool | None
    # For Windows:
    subsystem: Subsystem | None
    import_library: str | None
    stack_size: int | None

    @property
    def is_for_windows(self) -> bool:
        """Whether the output is a PE file."""
        return self.target.platform.format == "coff"


def check_request(request: LinkRequest) -> None:
    """Refuse arguments that contradict each other or the target."""
    _check_values(request)
    _check_platform(request)
    kind, static = request.kind, request.static
    if kind != "program" and (static or request.pie is not None):
        what = f"only a program can be {'static' if static else 'a PIE or not'}, and the kind is {kind!r}"
        raise UsageError(Diagnostic("", what, "leave it out; archive() writes static libraries"))
    if static and request.pie:
        raise UsageError(Diagnostic("", "a static program is linked at a fixed address", "leave out pie"))
    if request.allow_undefined and kind == "program":
        what = "only a shared library can leave names undefined"
        raise UsageError(Diagnostic("", what, "declare a name weak if the program can do without it"))
    if request.glibc and static:
        what = "a static program holds its own C library, and the built-in table has only glibc's names"
        raise UsageError(Diagnostic("glibc", what, "leave out one of glibc and static"))
    if request.glibc and request.libc == "musl":
        raise UsageError(Diagnostic("glibc", "the link is for musl", "leave out one of glibc and libc"))


def _check_values(request: LinkRequest) -> None:
    if request.kind not in ("program", "shared", "relocatable"):
        hint = "use one of: program, shared, relocatable; archive() writes static libraries"
        raise UsageError(Diagnostic("kind", f"{request.kind!r} is no kind of output", hint))
    if request.libc not in (None, "glibc", "musl"):
        raise UsageError(Diagnostic("libc", f"{request.libc!r} is no C library", 'use "glibc" or "musl"'))
    if request.subsystem not in (None, "console", "windows"):
        hint = 'use "console", or "windows" for a program that opens no console'
        raise UsageError(Diagnostic("subsystem", f"{request.subsystem!r} is no subsystem", hint))
    size = request.stack_size
    if size is not None and (type(size) is not int or not 0 < size <= _MAX_STACK_SIZE):
        hint = f"pass a number of bytes from 1 to {_MAX_STACK_SIZE:#x}"
        raise UsageError(Diagnostic("stack_size", f"{size!r} is no size for a stack", hint))


def _check_platform(request: LinkRequest) -> None:
    if request.is_for_windows:
        other = "Linux"
        is_given = {
            'kind="relocatable"': request.kind == "relocatable",
            "sysroot": bool(request.sysroot),
            "libc": bool(request.libc),
            "glibc": bool(request.glibc),
            "static": request.static,
            "pie": request.pie is not None,
            "rpath": bool(request.rpath),
            "allow_undefined": request.allow_undefined,
            "executable_stack": request.executable_stack is not None,
        }
    else:
        other = "Windows"
        is_given = {
            "subsystem": bool(request.subsystem),
            "import_library": bool(request.import_library),
            "stack_size": bool(request.stack_size),
        }
    for argument in filter(is_given.__getitem__, is_given):
        what = f"it is for {other} only, and the link is for {request.target.name}"
        raise UsageError(Diagnostic(argument, what, f"leave it out, or compile the inputs for {other}"))
