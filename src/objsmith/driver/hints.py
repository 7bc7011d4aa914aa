"""Put the linker's errors in the terms of `link()`. Its own hints name the options of ld.objsmith."""

import re
from typing import TYPE_CHECKING

from objsmith.errors import Diagnostic, LinkError, printable
from objsmith.linking.spelling import misspellings
from objsmith.runtime import glibc
from objsmith.runtime.python_api import PYTHON_NAME, exported_names

if TYPE_CHECKING:
    from objsmith.driver.c_library import CLibrary

_HINT_OF_CODE = {
    "executable-stack": "pass executable_stack=True (--executable-stack) if it really runs code on the stack,"
    " as nested functions do, and False (--no-executable-stack) if not",
    "undefined-in-library": "link the library that defines it",
    "undefined-export": "define it, or take it out of exports (--export)",
}
_HINT_OF_UNDEFINED = {
    # Mangled names in std, operators new and delete, the ABI's own classes and functions, and built-in types' typeinfo.
    rb"_Z(T[VIST])?N?K?(S[tabsiod]|10__cxxabiv1)|_Z(nw|na|dl|da)|__cxa_|__gxx_|_ZTI[a-zP]": (
        'C++ code needs its runtime: pass libraries=["stdc++"] (-l stdc++)'
    ),
    rb"__atomic_": 'align the variable to its size, at most 16 bytes, or pass libraries=["atomic"] (-l atomic)',
    # Decimal floats, split stacks and -mcall-ms2sysv-xlogues.
    rb"__(bid_|dpd_|morestack|splitstack_|(sse|avx)_(sav|res)ms64)": 'only gcc has it: pass libraries=["gcc"] (-l gcc)',
}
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
    if code == "needs-fixed-address" and not values["is_shared"]:
        hint = f"{values['remedy']}; or leave out pie=True (--pie)"
    elif code == "undefined-symbol" and values["symbol"] == b"main" and not values["has_guess"]:
        hint = _NO_MAIN
    elif code == "undefined-symbol" and PYTHON_NAME.match(values["symbol"]) and not values["has_guess"]:
        hint = _python_hint(values["symbol"])
    elif code == "undefined-symbol":
        hint = next((text for names, text in _HINT_OF_UNDEFINED.items() if re.match(names, values["symbol"])), hint)
    return diagnostic._replace(hint=hint)


def _python_hint(symbol: bytes) -> str:
    if symbol in exported_names():
        return 'only an extension gets this from the interpreter: pass kind="shared" (--shared), or link libpython'
    if meant := next(filter(exported_names().__contains__, misspellings(symbol)), None):
        return f"did you mean '{printable(meant)}', which CPython defines?"
    return (
        "no CPython that objsmith knows exports it, and Python.h may define it as a macro;"
        " for a newer release's name, pass allow_undefined=True (--allow-undefined)"
    )


def _too_new(diagnostic: Diagnostic, libc: "CLibrary") -> Diagnostic | None:
    """Explain a symbol that is undefined only because a later glibc added it."""
    if libc.name != "glibc" or libc.is_static or diagnostic.code not in ("undefined-symbol", "undefined-in-library"):
        return None
    symbol = diagnostic.values["symbol"]
    first = glibc.first_floor_with(libc.search.target, symbol)
    if not first or first <= (libc.floor or glibc.OLDEST):
        return None
    ours = f"the link is for 2.{libc.floor}" if libc.floor else "the system's libraries lack it"
    return diagnostic._replace(
        what=f"undefined symbol: {printable(symbol)}, which needs glibc 2.{first}; {ours}",
        hint=f'pass glibc="2.{first}" (--glibc 2.{first}), or make the reference weak and test it for null',
        values={**diagnostic.values, "glibc": f"2.{first}"},
    )
