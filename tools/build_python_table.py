"""Write the table of names that CPython exports on Linux, by which `link()` tells a misspelt one.

Usage: python tools/build_python_table.py PYTHON...

Each PYTHON is an interpreter's executable. The table keeps the names that it already has, so name only new releases.
It was made from conda-forge's 3.8 to 3.15, with the free-threaded builds, and from Debian's debug build of 3.11.
"""

import subprocess
import sys
import textwrap
from pathlib import Path

from objsmith.runtime.python_api import PYTHON_NAME, TABLE_PATH, exported_names


def exports_of(path: str) -> set[bytes]:
    """Return the API's names among an executable's or a library's dynamic symbols."""
    listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", "--format=just-symbols", path])
    # Each built-in module has a PyInit_ function, which is no part of the API.
    return {name for name in listing.split() if PYTHON_NAME.match(name) and not name.startswith(b"PyInit_")}


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    names = b" ".join(sorted(exported_names().union(*map(exports_of, sys.argv[1:])))).decode()
    Path(TABLE_PATH).write_text(f"Written by tools/build_python_table.py.\n{textwrap.fill(names, 120)}\n")
