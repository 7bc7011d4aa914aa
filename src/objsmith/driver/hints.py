"""Put the linker's errors in the terms of `link()`. Its own hints name the options of ld.objsmith."""

import re
from typing import TYPE_CHECKING

from objsmith.errors import Diagnostic, LinkError, printable
from objsmith.runtime import glibc

if TYPE_CHECKING:
    from objsmith.driver.c_library import CLibrary

_HINT_OF_CODE = {
    "executable-stack": "pass executable_stack=True (--executable-stack) if it really runs code on the stack,"
    " as nested functions do, and False (--no-executable-stack) if not",
    "undefined-in-library": "link the library that defines it",
    "undefined-export": "define it, or take it out of exports (--export)",
}
_POSITION_INDEPENDENT = 'compile with -fPIC (in llvmlite, reloc="pic" and codemodel="small")'
# Mangled names in std, operators new and delete, the ABI's own classes, and its functions.
_CXX_RUNTIME = re.compile(rb"_Z(T[VIST])?N?K?(S[tabsiod]|10__cxxabiv1)|_Z(nw|na|dl|da)|_ZTI[a-zP]|__cxa_|__gxx_")
_NO_MAIN = 'define main, or _start in a freestanding program; for a library, pass kind="shared" (--shared)'


def explain(error: LinkError, libc: "CLibrary") -> LinkError:
    """Return a link's error, with what the choice of C library has to do with it."""
    diagnostics = [_too_new(diagnostic, libc) or reword(diagnostic) for diagnostic in error.diagnostics]
    if not libc.name and any(item.code in ("undefined-symbol", "undefined-entry") for item in diagnostics):
        diagnostics.insert(0, libc.absence())
    return type(error)(*diagnostics)


def reword(diagnostic: Diagnostic) -> Diagnostic:
    """Return a diagnostic with a hint that the caller of `link()` or `load()` can follow."""
    code, values = diagnostic.code, diagnostic.values
    hint = _HINT_OF_CODE.get(code, diagnostic.hint)
    if code == "needs-fixed-address":
        hint = _POSITION_INDEPENDENT + ("" if values["is_shared"] else ", or leave out pie=True (--pie)")
    elif code == "undefined-symbol":
        if values["symbol"] == b"main" and not values["has_guess"]:
            hint = _NO_MAIN
        elif _CXX_RUNTIME.match(values["symbol"]):
            hint = 'C++ code needs its runtime: pass libraries=["stdc++"] (-l stdc++)'
        elif values["symbol"].startswith(b"__atomic_"):
            hint = 'align the variable to its size, at most 16 bytes, or pass libraries=["atomic"] (-l atomic)'
    return diagnostic._replace(hint=hint)


def _too_new(diagnostic: Diagnostic, libc: "CLibrary") -> Diagnostic | None:
    """Explain a symbol that is undefined only because a later glibc brought it."""
    if not libc.floor or diagnostic.code not in ("undefined-symbol", "undefined-in-library"):
        return None
    symbol = diagnostic.values["symbol"]
    first = glibc.first_floor_with(libc.search.target, symbol)
    if not first or first <= libc.floor:
        return None
    return diagnostic._replace(
        what=f"undefined symbol: {printable(symbol)}, which needs glibc 2.{first}; the link is for 2.{libc.floor}",
        hint=f'pass glibc="2.{first}" (--glibc 2.{first}), or make the reference weak and test it for null',
        code="symbol-needs-newer-glibc",
        values={"symbol": symbol, "glibc": f"2.{first}"},
    )
