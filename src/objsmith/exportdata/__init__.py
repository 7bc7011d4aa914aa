"""Export data: a module's interface, in a form that importers read lazily and a linker merges blindly.

The container is that of Go's unified export data, and serves any language. `go` holds Go's schema.
"""

from typing import TYPE_CHECKING

from objsmith.lazy import loader

if TYPE_CHECKING:
    from objsmith.exportdata import go as go
    from objsmith.exportdata.decoder import ExportData as ExportData
    from objsmith.exportdata.encoder import ElementWriter as ElementWriter
    from objsmith.exportdata.encoder import Encoder as Encoder
    from objsmith.exportdata.linker.pipeline import link as link
    from objsmith.exportdata.linker.schema import Identity as Identity
    from objsmith.exportdata.linker.schema import Schema as Schema
    from objsmith.exportdata.opening import Carrier as Carrier
    from objsmith.exportdata.opening import read as read
    from objsmith.exportdata.reader import ElementReader as ElementReader
    from objsmith.exportdata.scalars import BigFloat as BigFloat
    from objsmith.exportdata.scalars import Complex as Complex
    from objsmith.exportdata.scalars import Constant as Constant
    from objsmith.exportdata.wire_format import PRIVATE_ROOT as PRIVATE_ROOT
    from objsmith.exportdata.wire_format import PUBLIC_ROOT as PUBLIC_ROOT
    from objsmith.exportdata.wire_format import AbsIndex as AbsIndex
    from objsmith.exportdata.wire_format import GoSection as GoSection
    from objsmith.exportdata.wire_format import Reference as Reference
    from objsmith.exportdata.wire_format import RelIndex as RelIndex
    from objsmith.exportdata.wire_format import Section as Section
    from objsmith.exportdata.wire_format import Sync as Sync
else:
    __all__, __getattr__ = loader(
        __name__,
        {
            "scalars": "BigFloat Complex Constant",
            "decoder": "ExportData",
            "encoder": "ElementWriter Encoder",
            "go": "go",
            "wire_format": "PRIVATE_ROOT PUBLIC_ROOT AbsIndex GoSection Reference RelIndex Section Sync",
            "linker.pipeline": "link",
            "linker.schema": "Identity Schema",
            "reader": "ElementReader",
            "opening": "Carrier read",
        },
    )
