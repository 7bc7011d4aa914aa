"""Moved to link.py."""

import os
from collections.abc import Callable

from objsmith.driver.advice import lacks_helpers
from objsmith.driver.link import Session as Session
from objsmith.driver.link import link as link
from objsmith.driver.search import compiler_folders
from objsmith.driver.system import System
from objsmith.errors import LinkError
from objsmith.linker.linked import Linked
from objsmith.linker.model.options import Input, LinkOptions


def link_with_helpers(options: LinkOptions, system: System, attempt: Callable[[LinkOptions], Linked]) -> Linked:
    """Link, and if need be again with gcc's libgcc.a: a few helpers are only there, and it is slow to read."""
    try:
        return attempt(options)
    except LinkError as error:
        is_hopeful = lacks_helpers(error) and not system.is_static
        folders = compiler_folders(system.search.target, (system.search.root, "")) if is_hopeful else ()
        if not folders:
            raise
    return attempt(options.replace(inputs=(*options.inputs, Input(os.path.join(folders[0], "libgcc.a")))))
