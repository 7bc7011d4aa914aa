"""From Go's payloads to the values of `model`.

This is the hot path of reading an API, so markers are checked only `if self._marked`, and the most
common values are made by `_new`, which skips a named tuple's Python-level constructor.
"""

from collections.abc import Callable
from typing import Any, Literal

from objsmith.exportdata.go import codes, model
from objsmith.exportdata.go.codes import GoSync
from objsmith.exportdata.go.directory import Directory
from objsmith.exportdata.go.model import Declaration, Param, Position, Signature, Type, TypeParam
from objsmith.exportdata.layout import GoSection, RelIndex
from objsmith.exportdata.reader import ElementReader

MAX_TYPE_DEPTH = 64  # of types inside types, not counting those behind a name
_DERIVED_WORK_PER_BYTE = 16

_POS_BASE, _PKG, _TYPE = GoSection.PosBase, GoSection.Pkg, GoSection.Type
_TYPE_MARKER, _TYPE_DEF = GoSync.Type, GoSync.TypeDef
_DIRECTIONS: tuple[Literal["both", "send", "receive"], ...] = ("both", "send", "receive")
_new: Callable[..., Any] = tuple.__new__


class FileCache:
    """What the declarations of one file share."""

    def __init__(self, directory: Directory) -> None:
        self.directory = directory
        self.file_names: dict[RelIndex, str] = {}
        self.types: dict[RelIndex, Type] = {}
        self.type_of_bytes: dict[bytes, Type] = {}  # Go writes most types many times over
        # Derived types are decoded anew for each object, so a small file could ask for quadratic work.
        self.derived_work_left = (1 << 16) + _DERIVED_WORK_PER_BYTE * len(directory.data.to_bytes())


class DeclarationDecoder:
    """Decodes one object. A derived type mentions the object's type parameters, so it is cached here."""

    def __init__(self, cache: FileCache, index: RelIndex) -> None:
        self._cache = cache
        self._directory = cache.directory
        self._data = cache.directory.data
        self._marked = self._data.markers
        self._index = index
        self._open_types: list[RelIndex] = []
        self._is_in_shared_type = False
        self._derived: dict[int, Type] = {}
        self._param_names: list[str] = []

    def decode(self) -> Declaration:
        """Return the declaration. The object must not be a stub."""
        package, name, kind = self._directory.object_name(self._index)
        self._read_dictionary()
        reader = self._data.element(GoSection.Obj, self._index, GoSync.ObjectPart)
        position = self._position(reader)
        if kind == codes.CONST:
            return model.Const(package, name, position, self._type(reader), reader.constant())
        if kind == codes.VAR:
            return model.Var(package, name, position, self._type(reader))
        has_params = kind != codes.ALIAS or not self._directory.has_old_flags
        params = self._type_params(reader) if has_params else ()
        if kind == codes.FUNC:
            return model.Func(package, name, position, params, self._signature(reader))
        if kind == codes.ALIAS:
            return model.Alias(package, name, position, params, self._type(reader))
        underlying = self._type(reader)
        methods = tuple([self._method(reader) for _ in range(reader.length())])
        return model.TypeDecl(package, name, position, params, underlying, methods)

    def _read_dictionary(self) -> None:
        self._dictionary = reader = self._data.element(GoSection.ObjDict, self._index, GoSync.ObjectPart)
        if reader.uint():
            raise reader.error("an object at package level has implicit type parameters")
        # Constraints may use derived types and parameter names, which come later.
        self._constraints: list[tuple[bool, int]] = []
        for _ in range(reader.length()):
            reader.sync(_TYPE_MARKER)
            self._constraints.append((True, reader.uint()) if reader.bool() else (False, reader.ref(_TYPE)))
        self._derived_indices: list[RelIndex] = []
        for _ in range(reader.length()):
            self._derived_indices.append(reader.ref(_TYPE))
            self._directory.skip_old_flag(reader)

    def _type_params(self, reader: ElementReader) -> tuple[TypeParam, ...]:
        if self._marked:
            reader.sync(GoSync.TypeParamNames)
        if not self._constraints:
            return ()
        declared = [(self._position(reader), self._local_name(reader)) for _ in self._constraints]
        self._param_names = [name for _, name in declared]
        constraints = [
            self._derived_type(self._dictionary, at)
            if is_derived
            else self._shared_type(self._dictionary, RelIndex(at))
            for is_derived, at in self._constraints
        ]
        return tuple(TypeParam(*head, constraint) for head, constraint in zip(declared, constraints, strict=True))

    def _method(self, reader: ElementReader) -> model.Method:
        if self._marked:
            reader.sync(GoSync.Method)
        head = (self._position(reader), *self._selector(reader))
        if self._constraints:
            self._derived.clear()  # each receiver names the type's parameters anew
        method = model.Method(*head, self._type_params(reader), self._param(reader), self._signature(reader))
        self._position(reader)  # of the `func` keyword
        return method

    def _position(self, reader: ElementReader) -> Position | None:
        if self._marked:
            reader.sync(GoSync.Pos)
        if not reader.bool():
            return None
        base = reader.ref(_POS_BASE)
        file = self._cache.file_names.get(base)
        if file is None:
            file = self._cache.file_names[base] = self._data.element(_POS_BASE, base, GoSync.PosBase).string()
        position: Position = _new(Position, (file, reader.uint(), reader.uint()))
        return position

    def _local_name(self, reader: ElementReader) -> str:
        if self._marked:
            reader.sync(GoSync.LocalName)
            reader.sync(GoSync.Pkg)
        reader.ref(_PKG)
        return reader.string()

    def _selector(self, reader: ElementReader) -> tuple[str, str]:
        if self._marked:
            reader.sync(GoSync.Selector)
            reader.sync(GoSync.Pkg)
        return self._directory.package_path(reader.ref(_PKG)), reader.string()

    def _param(self, reader: ElementReader) -> Param:
        if self._marked:
            reader.sync(GoSync.Param)
        param: Param = _new(Param, (self._position(reader), self._local_name(reader), self._type(reader)))
        return param

    def _params(self, reader: ElementReader) -> tuple[Param, ...]:
        if self._marked:
            reader.sync(GoSync.Params)
        count = reader.length()
        return tuple([self._param(reader) for _ in range(count)]) if count else ()

    def _signature(self, reader: ElementReader) -> Signature:
        if self._marked:
            reader.sync(GoSync.Signature)
        params, _, variadic = parts = self._params(reader), self._params(reader), reader.bool()
        if variadic and not (params and isinstance(params[-1].type, model.Slice)):
            raise reader.error("a variadic function's last parameter is not a slice")
        signature: Signature = _new(Signature, parts)
        return signature

    def _type(self, reader: ElementReader) -> Type:
        if self._marked:
            reader.sync(_TYPE_MARKER)
        if reader.bool():
            return self._derived_type(reader, reader.uint())
        index = reader.ref(_TYPE)
        return self._cache.types.get(index) or self._shared_type(reader, index)

    def _shared_type(self, user: ElementReader, index: RelIndex) -> Type:
        if index in self._cache.types:
            return self._cache.types[index]
        element = self._data.raw(_TYPE, index)
        decoded = self._cache.type_of_bytes.get(element)
        if decoded is None:
            was_in_shared_type, self._is_in_shared_type = self._is_in_shared_type, True
            decoded = self._cache.type_of_bytes[element] = self._type_element(user, index)
            self._is_in_shared_type = was_in_shared_type
        self._cache.types[index] = decoded
        return decoded

    def _derived_type(self, user: ElementReader, slot: int) -> Type:
        if self._is_in_shared_type:
            raise user.error("a type that is not marked as derived uses a derived type")
        decoded = self._derived.get(slot)
        if decoded is None:
            if slot >= len(self._derived_indices):
                raise user.error(f"uses derived type {slot}; Obj {self._index} has {len(self._derived_indices)}")
            index = self._derived_indices[slot]
            self._cache.derived_work_left -= len(self._data.raw(_TYPE, index))
            if self._cache.derived_work_left < 0:
                raise user.error(f"generic types expand to over {_DERIVED_WORK_PER_BYTE} times the file's size")
            decoded = self._derived[slot] = self._type_element(user, index)
        return decoded

    def _type_element(self, user: ElementReader, index: RelIndex) -> Type:
        if index in self._open_types:
            raise user.error(f"Type {index} contains itself")
        if len(self._open_types) == MAX_TYPE_DEPTH:
            raise user.error(f"types are nested more than {MAX_TYPE_DEPTH} deep")
        reader = self._data.element(_TYPE, index, _TYPE_DEF)
        code = reader.code(_TYPE_MARKER)
        if code >= len(_TYPE_READERS):
            raise reader.error(f"unknown kind of type {code}")
        self._open_types.append(index)
        decoded = _TYPE_READERS[code](self, reader)
        self._open_types.pop()
        return decoded

    def _basic(self, reader: ElementReader) -> Type:
        number = reader.uint()
        if number not in codes.BASIC_NAMES:
            raise reader.error(f"unknown basic type {number}")
        return model.Basic(codes.BASIC_NAMES[number])

    def _named(self, reader: ElementReader) -> Type:
        package, name, kind = self._directory.object_name(self._directory.read_object_use(reader))
        if kind in (codes.CONST, codes.FUNC, codes.VAR):
            raise reader.error(f"{package}.{name} is used as a type, but is not one")
        return model.Named(package, name, tuple([self._type(reader) for _ in range(reader.length())]))

    def _pointer(self, reader: ElementReader) -> Type:
        return model.Pointer(self._type(reader))

    def _slice(self, reader: ElementReader) -> Type:
        return model.Slice(self._type(reader))

    def _array(self, reader: ElementReader) -> Type:
        return model.Array(reader.uint(), self._type(reader))

    def _chan(self, reader: ElementReader) -> Type:
        direction = reader.uint()
        if direction >= len(_DIRECTIONS):
            raise reader.error(f"unknown channel direction {direction}")
        return model.Chan(_DIRECTIONS[direction], self._type(reader))

    def _map(self, reader: ElementReader) -> Type:
        return model.Map(self._type(reader), self._type(reader))

    def _struct(self, reader: ElementReader) -> Type:
        fields = [
            _new(
                model.Field,
                (
                    self._position(reader),
                    *self._selector(reader),
                    self._type(reader),
                    reader.string(),
                    reader.bool(),
                ),
            )
            for _ in range(reader.length())
        ]
        return model.Struct(tuple(fields))

    def _interface(self, reader: ElementReader) -> Type:
        method_count, embedded_count = reader.length(), reader.length()
        implicit = (method_count, embedded_count) == (0, 1) and reader.bool()
        methods = [
            model.InterfaceMethod(self._position(reader), *self._selector(reader), self._signature(reader))
            for _ in range(method_count)
        ]
        return model.Interface(tuple(methods), tuple([self._type(reader) for _ in range(embedded_count)]), implicit)

    def _union(self, reader: ElementReader) -> Type:
        return model.Union(tuple([model.Term(reader.bool(), self._type(reader)) for _ in range(reader.length())]))

    def _type_param_use(self, reader: ElementReader) -> Type:
        number = reader.uint()
        if self._is_in_shared_type or number >= len(self._param_names):
            raise reader.error(f"uses type parameter {number}, which is not in scope")
        return model.TypeParamUse(number, self._param_names[number])


# By the code that starts a Type element.
_TYPE_READERS: tuple[Callable[[DeclarationDecoder, ElementReader], Type], ...] = (
    DeclarationDecoder._basic,
    DeclarationDecoder._named,
    DeclarationDecoder._pointer,
    DeclarationDecoder._slice,
    DeclarationDecoder._array,
    DeclarationDecoder._chan,
    DeclarationDecoder._map,
    DeclarationDecoder._signature,
    DeclarationDecoder._struct,
    DeclarationDecoder._interface,
    DeclarationDecoder._union,
    DeclarationDecoder._type_param_use,
)
