"""Let a module reach a library's thread-locals by the initial-exec model.

Initial-exec code needs a thread-local at a fixed distance from the thread pointer. The dynamic linker can put it
there only until it is first used, and a library's constructor may use it.
"""

import numpy as np

from objsmith.binary import decode_name
from objsmith.columns.arrays import where
from objsmith.elf.objectfile import ObjectFile
from objsmith.linker.model.options import Input, LinkOptions
from objsmith.loader.image import Image
from objsmith.loader.linux.in_memory import open_until
from objsmith.loader.linux.linker_calls import link
from objsmith.loader.machines import host_machine
from objsmith.targets.relocations import Operand
from objsmith.writer.objects import ObjectWriter


def open_with_static_tls(obj: ObjectFile, libraries: list[str], image: Image) -> None:
    """Load libraries as the dependencies of a small one that reaches the thread-locals that `obj` does."""
    target, relocations, table = host_machine().target, obj.relocation_table, obj.symbol_table
    kinds = [reloc.number for reloc in target.relocations if reloc.operand == Operand.TP_OFFSET_SLOT]
    rows = where(np.isin(relocations.type, kinds) & (table.section[relocations.symbol] == 0))
    if not len(rows):
        return
    primer = ObjectWriter(target, check=False)
    names = list(dict.fromkeys(map(decode_name, table.name.take(relocations.symbol[rows]).tolist())))
    for name in names:
        primer.declare(name, binding="weak")  # it may be an earlier module's
    # Nothing runs this code. It is there for the GOT slots that its relocations ask for.
    kind = target.reloc_by_number[int(relocations.type[rows[0]])]
    refs = [(8 * number, kind.name, name) for number, name in enumerate(names)]
    primer.function("primer", bytes(8 * len(names)), refs=refs, unwind=False, visibility="hidden")
    inputs = (Input(image.label, data=primer.to_bytes()),)
    contents = link(LinkOptions(inputs, kind="shared", needed=tuple(libraries)))
    open_until(image.memory, contents, image.label)
