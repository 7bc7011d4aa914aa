"""The names that ucrtbase.dll, kernel32.dll and python3.dll export, so that a link needs none of those files.

tools/build_windows_exports.py writes the table.
"""

import os
from functools import cache

from objsmith.coff.linkage import Import
from objsmith.files import read_bytes

TABLE_PATH = os.path.join(os.path.dirname(__file__), "system_exports.txt")

_UNDERSCORED = """
    access chdir chmod chsize close creat dup dup2 ecvt eof execl execle execlp execlpe execv execve execvp execvpe
    fcloseall fcvt fdopen filelength fileno finite flushall gcvt getch getche getcwd getpid getw hypotf isatty itoa
    j0 j1 jn kbhit lfind lsearch lseek ltoa memccpy memicmp mkdir mktemp open pclose popen putch putenv putw read
    rmdir setmode sopen spawnl spawnle spawnlp spawnlpe spawnv spawnve spawnvp spawnvpe strdup stricmp strlwr
    strnicmp strrev strupr swab tell tempnam tzset ultoa umask ungetch unlink wcsdup wcsicmp wcslwr wcsnicmp wcsrev
    wcsupr write y0 y1 yn
"""
_WITH_64_BIT_TIME = "ctime difftime gmtime localtime mktime time utime"
# ucrtbase.dll's own name for each function that Microsoft's headers and libraries rename.
UCRT_NAMES = {
    **{name.encode(): f"_{name}".encode() for name in _UNDERSCORED.split()},
    **{name.encode(): f"_{name}64".encode() for name in _WITH_64_BIT_TIME.split()},
    b"timespec_get": b"_timespec64_get",
    b"stat": b"_stat64i32",
    b"fstat": b"_fstat64i32",
    b"_stat": b"_stat64i32",
    b"_fstat": b"_fstat64i32",
    b"_setjmp": b"__intrinsic_setjmp",
    b"_setjmpex": b"__intrinsic_setjmpex",
    b"at_quick_exit": b"_crt_at_quick_exit",
    b"__mingw_strtod": b"strtod",
    b"__mingw_strtof": b"strtof",
    b"bcmp": b"memcmp",
    b"strcasecmp": b"_stricmp",
    b"strncasecmp": b"_strnicmp",
}


def system_import(name: bytes) -> Import | None:
    """Return where Windows or CPython has a name, or None if neither does."""
    name = UCRT_NAMES.get(name, name)
    for dll, is_data, names in _tables():
        if name in names:
            return Import(dll, name, is_data)
    return None


@cache
def _tables() -> list[tuple[bytes, bool, frozenset[bytes]]]:
    """The table has paragraphs such as "[ucrtbase.dll functions]", each followed by its names."""
    paragraphs = (text.split() for text in read_bytes(TABLE_PATH).split(b"[")[1:])
    return [(dll, kind == b"variables]", frozenset(names)) for dll, kind, *names in paragraphs]
