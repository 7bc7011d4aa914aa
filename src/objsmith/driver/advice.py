"""Put the linker's errors in the terms of `link()`, which knows what was left out and why."""

from objsmith.driver.system import System
from objsmith.errors import Diagnostic, LinkError

_UNDEFINED = ("undefined symbol: ", "undefined hidden symbol: ")
_NO_START = "the entry symbol '_start' is not defined"
_CXX_PREFIXES = ("std::", "__cxa_", "__gxx_", "operator new", "operator delete", "vtable for __cxxabiv1")
# The linker's hints name the options of ld.objsmith.
_OUR_WORDS = {
    "link with -no-pie": "leave out pie=True (--pie)",
    "pass -z execstack": "pass executable_stack=True (--executable-stack)",
    "-z noexecstack": "False (--no-executable-stack)",
    ", or pass --allow-shlib-undefined": "",
    "take it out of the script, or pass --undefined-version": "or take it out",
}


def undefined_name(diagnostic: Diagnostic) -> str:
    """Return the name that a diagnostic reports as undefined, or an empty string."""
    return diagnostic.what.partition(": ")[2] if diagnostic.what.startswith(_UNDEFINED) else ""


def lacks_helpers(error: LinkError) -> bool:
    """Tell whether a link may have failed only for want of functions that compilers call on their own."""
    return any(undefined_name(diagnostic).startswith("__") for diagnostic in error.diagnostics)


def advise(error: LinkError, system: System) -> LinkError:
    """Return the error with better hints."""
    diagnostics = [reword(diagnostic) for diagnostic in error.diagnostics]
    if not system.libc and any(undefined_name(item) or item.what == _NO_START for item in diagnostics):
        diagnostics.insert(0, system.absence())
    return type(error)(*diagnostics)


def reword(diagnostic: Diagnostic) -> Diagnostic:
    """Return a diagnostic whose hint the caller can follow."""
    name, hint = undefined_name(diagnostic), diagnostic.hint
    if name == "main" and hint.startswith("link "):
        hint = 'define main, or _start in a freestanding program; for a library, pass kind="shared" (--shared)'
    elif name.startswith(_CXX_PREFIXES):
        hint = 'C++ code needs its runtime: pass libraries=["stdc++"] (-l stdc++)'
    for theirs, ours in _OUR_WORDS.items():
        hint = hint.replace(theirs, ours)
    return diagnostic._replace(hint=hint)
