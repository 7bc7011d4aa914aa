"""Go's schema, for the files of Go 1.20 to 1.27: archives, declarations, comparing and linking."""

from typing import TYPE_CHECKING

from objsmith.lazy import loader

if TYPE_CHECKING:
    from objsmith.exportdata.go.archive import Archive as Archive
    from objsmith.exportdata.go.compatibility.changes import diff as diff
    from objsmith.exportdata.go.compatibility.findings import Change as Change
    from objsmith.exportdata.go.gotypes import Alias as Alias
    from objsmith.exportdata.go.gotypes import Array as Array
    from objsmith.exportdata.go.gotypes import Basic as Basic
    from objsmith.exportdata.go.gotypes import Chan as Chan
    from objsmith.exportdata.go.gotypes import Const as Const
    from objsmith.exportdata.go.gotypes import Declaration as Declaration
    from objsmith.exportdata.go.gotypes import Field as Field
    from objsmith.exportdata.go.gotypes import Func as Func
    from objsmith.exportdata.go.gotypes import Interface as Interface
    from objsmith.exportdata.go.gotypes import InterfaceMethod as InterfaceMethod
    from objsmith.exportdata.go.gotypes import Map as Map
    from objsmith.exportdata.go.gotypes import Method as Method
    from objsmith.exportdata.go.gotypes import Named as Named
    from objsmith.exportdata.go.gotypes import Param as Param
    from objsmith.exportdata.go.gotypes import Pointer as Pointer
    from objsmith.exportdata.go.gotypes import Position as Position
    from objsmith.exportdata.go.gotypes import Signature as Signature
    from objsmith.exportdata.go.gotypes import Slice as Slice
    from objsmith.exportdata.go.gotypes import Struct as Struct
    from objsmith.exportdata.go.gotypes import Term as Term
    from objsmith.exportdata.go.gotypes import Type as Type
    from objsmith.exportdata.go.gotypes import TypeDecl as TypeDecl
    from objsmith.exportdata.go.gotypes import TypeParam as TypeParam
    from objsmith.exportdata.go.gotypes import TypeParamUse as TypeParamUse
    from objsmith.exportdata.go.gotypes import Union as Union
    from objsmith.exportdata.go.gotypes import Var as Var
    from objsmith.exportdata.go.gotypes import is_exported as is_exported
    from objsmith.exportdata.go.link_rules import link as link
    from objsmith.exportdata.go.link_rules import link_each as link_each
    from objsmith.exportdata.go.modules import read_module as read_module
    from objsmith.exportdata.go.package import Package as Package
    from objsmith.exportdata.go.package import read as read
    from objsmith.exportdata.go.payload_codes import GoSync as GoSync
    from objsmith.exportdata.go.splitting import split as split
    from objsmith.exportdata.go.surface import api as api
    from objsmith.exportdata.go.surface import api_json as api_json
    from objsmith.exportdata.go.surface import api_source as api_source
    from objsmith.exportdata.go.syntax import Printer as Printer
else:
    __all__, __getattr__ = loader(
        __name__,
        {
            "archive": "Archive",
            "payload_codes": "GoSync",
            "compatibility.changes": "diff",
            "compatibility.findings": "Change",
            "link_rules": "link link_each",
            "gotypes": (
                "Alias Array Basic Chan Const Declaration Field Func Interface InterfaceMethod Map "
                "Method Named Param Pointer Position Signature Slice Struct Term Type TypeDecl "
                "TypeParam TypeParamUse Union Var is_exported"
            ),
            "modules": "read_module",
            "package": "Package read",
            "splitting": "split",
            "surface": "api api_json api_source",
            "syntax": "Printer",
        },
    )
