"""From Go's payloads to the values of `gotypes`.

This is the hot path of reading an API, so it takes numbers straight from an iterator, with no call to check each.
Damage then shows as one of `_FAULTS`, which is given its place once for each element. The most common values are
made by `_new`, which skips a named tuple's Python-level constructor.
"""

from collections.abc import Callable, Iterator
from typing import Any, Literal

from objsmith.binary import decode_name
from objsmith.errors import FormatError
from objsmith.exportdata.go import gotypes, payload_codes
from objsmith.exportdata.go.directory import Directory
from objsmith.exportdata.go.gotypes import Declaration, Field, Method, Param, Position, Signature, Type, TypeParam
from objsmith.exportdata.reader import ElementReader, MarkedReader, Table
from objsmith.exportdata.wire_format import GoSection, RelIndex

MAX_TYPE_DEPTH = 64  # of types inside types, not counting those behind a name
_DERIVED_WORK_PER_BYTE = 16

_TYPE, _OBJ, _OBJ_DICT = GoSection.Type, GoSection.Obj, GoSection.ObjDict
# Plain integers compare faster than an enum's members.
_TO_STRING, _TO_POS_BASE, _TO_PKG, _TO_TYPE = map(int, (GoSection.String, GoSection.PosBase, GoSection.Pkg, _TYPE))
_DIRECTIONS: tuple[Literal["both", "send", "receive"], ...] = ("both", "send", "receive")
_new: Callable[..., Any] = tuple.__new__

Numbers = Iterator[int]


class _DamageError(Exception):
    """What is wrong with the number that was taken last."""


_FAULTS = (_DamageError, StopIteration, IndexError)


def _placed(fault: Exception, reader: ElementReader) -> FormatError:
    if isinstance(fault, StopIteration):
        return reader.ran_out()
    if isinstance(fault, IndexError):
        reader.data.table(reader.section, reader.index)  # raises if an entry names no element
        return reader.error(f"refers to a slot past the end of a table of {len(reader.table) // 2}")
    return reader.error(str(fault))


def _flag(number: int) -> bool:
    if number > 1:
        raise _DamageError(f"a flag is {number}, not 0 or 1")
    return number == 1


def _wrong_section(expected: int, found: int) -> _DamageError:
    return _DamageError(f"expected a reference to a {GoSection(expected).name}, found one to section {found}")


class FileCache:
    """What the declarations of one file share."""

    def __init__(self, directory: Directory) -> None:
        self.directory = directory
        data = directory.data
        self.reader = MarkedReader if data.markers else ElementReader
        # By index, and None until they are read.
        self.strings: list[str | None] = [None] * data.counts[_TO_STRING]
        self.files: list[str | None] = [None] * data.counts[_TO_POS_BASE]
        self.packages: list[str | None] = [None] * data.counts[_TO_PKG]
        self.type_bytes: list[bytes | None] = [None] * data.counts[_TO_TYPE]
        self.type_of_bytes: dict[bytes | None, Type] = {}  # Go writes most types many times over
        # Derived types are decoded anew for each object, so a small file could ask for quadratic work.
        self.derived_work_left = (1 << 16) + _DERIVED_WORK_PER_BYTE * len(data.to_bytes())

    def read_string(self, index: RelIndex) -> str:
        """Read an entry of `strings`."""
        text = self.strings[index] = self.directory.data.string(index)
        return text

    def read_file(self, index: RelIndex) -> str:
        """Read an entry of `files`."""
        name = self.files[index] = self.directory.file_name(index)
        return name

    def read_package(self, index: RelIndex) -> str:
        """Read an entry of `packages`."""
        path = self.packages[index] = self.directory.package_path(index)
        return path

    def read_ahead(self) -> None:
        """Cut out all strings and types at once, which is quicker if most will be needed."""
        self.strings[:] = map(decode_name, self.directory.data.raw_elements(GoSection.String))
        self.type_bytes[:] = self.directory.data.raw_elements(GoSection.Type)


class ObjectDecoder:
    """Decodes one object: a declaration, or a generic method.

    A derived type is one that mentions type parameters. Its meaning depends on the object, so it is cached here.
    """

    def __init__(self, cache: FileCache, index: RelIndex) -> None:
        self._cache, self._index = cache, index
        self._data = cache.directory.data
        self._fields = self._data.fields
        self._open_types: list[RelIndex] = []
        self._is_in_shared_type = False
        self._param_names: list[str] = []
        self._derived: dict[int, Type] = {}
        self._derived_indices: list[RelIndex] = []
        self._constraints: list[tuple[bool, int]] = []  # whether it is derived, and its slot or its index
        self._receiver_count = 0

    def declaration(self) -> Declaration:
        """Return the object as a declaration. It must not be a stub."""
        package, name, kind = self._cache.directory.object_name(self._index)
        if kind not in (payload_codes.CONST, payload_codes.VAR):
            self._read_dictionary()
        reader = self._cache.reader(self._data, _OBJ, self._index)
        numbers, table = reader.numbers, reader.table
        try:
            head = package, name, self._position(numbers, table)
            if kind == payload_codes.CONST:
                return gotypes.Const(*head, self._type(numbers, table), reader.constant())
            if kind == payload_codes.VAR:
                return gotypes.Var(*head, self._type(numbers, table))
            if kind == payload_codes.ALIAS:
                params = self._type_params(numbers, table) if self._fields.alias_type_params else ()
                return gotypes.Alias(*head, params, self._type(numbers, table))
            if kind == payload_codes.TYPE:
                params, underlying = self._type_params(numbers, table), self._type(numbers, table)
                return gotypes.TypeDecl(*head, params, underlying, self._methods(numbers, table))
            if self._fields.generic_methods and next(numbers):
                raise _DamageError(f"{name} is a generic method, but has the name of a function")
            return gotypes.Func(*head, self._type_params(numbers, table), self._signature(numbers, table))
        except _FAULTS as fault:
            raise _placed(fault, reader) from None

    def generic_method(self) -> tuple[int, Method]:
        """Return the object as a generic method, after its place among the methods of its type."""
        self._read_dictionary()
        reader = self._cache.reader(self._data, _OBJ, self._index)
        numbers, table = reader.numbers, reader.table
        try:
            position = self._position(numbers, table)
            if next(numbers) != 1:
                raise _DamageError("a type lists this object as a generic method, but it is not one")
            head = position, *self._selector(numbers, table)
            receiver_params = self._type_params(numbers, table, 0, self._receiver_count)
            receiver = self._param(numbers, table)
            order = next(numbers) if self._fields.method_order else 0
            own_params = self._type_params(numbers, table, self._receiver_count)
            return order, Method(*head, receiver_params, receiver, self._signature(numbers, table), own_params)
        except _FAULTS as fault:
            raise _placed(fault, reader) from None

    def _read_dictionary(self) -> None:
        if not any(self._data.raw(_OBJ_DICT, self._index)):
            return  # every count is zero, as in all that is not generic
        reader = self._cache.reader(self._data, _OBJ_DICT, self._index)
        numbers, table = reader.numbers, reader.table
        try:
            if next(numbers):
                raise _DamageError("an object at package level has implicit type parameters")
            self._receiver_count = next(numbers) if self._fields.generic_methods else 0
            # Constraints may use derived types and the parameters' names, which come later.
            for _ in range(self._receiver_count + next(numbers)):
                is_derived = _flag(next(numbers))
                self._constraints.append(
                    (is_derived, next(numbers) if is_derived else self._index_in(_TYPE, numbers, table))
                )
            for _ in range(next(numbers)):
                self._derived_indices.append(self._index_in(_TYPE, numbers, table))
                self._skip_unused_flag(numbers)
        except _FAULTS as fault:
            raise _placed(fault, reader) from None

    def _type_params(
        self, numbers: Numbers, table: Table, first: int = 0, end: int | None = None
    ) -> tuple[TypeParam, ...]:
        """Read the names of the type parameters from `first` to `end`, and bring them into scope."""
        if not self._constraints:
            return ()
        constraints, heads = self._constraints[first:end], []
        for _ in constraints:
            heads.append((self._position(numbers, table), self._selector(numbers, table)[1]))
        self._param_names[first:] = [name for _, name in heads]
        self._derived.clear()  # each method's receiver names the type's parameters anew
        types = [
            self._derived_type(at) if is_derived else self._shared_type(RelIndex(at)) for is_derived, at in constraints
        ]
        return tuple([TypeParam(*head, constraint) for head, constraint in zip(heads, types, strict=True)])

    def _methods(self, numbers: Numbers, table: Table) -> tuple[Method, ...]:
        has_order, ordered = self._fields.method_order, []
        for _ in range(next(numbers)):
            order = next(numbers) if has_order else 0
            position = self._position(numbers, table)
            package, name = self._selector(numbers, table)
            params = self._type_params(numbers, table) if self._constraints else ()
            receiver = self._param(numbers, table)
            method = _new(Method, (position, package, name, params, receiver, self._signature(numbers, table), ()))
            ordered.append((order, method))
            if next(numbers):  # the position of the `func` keyword
                next(numbers), next(numbers), next(numbers)
        if self._fields.generic_methods:
            for _ in range(next(numbers)):
                index = self._index_in(_OBJ, numbers, table)
                if self._cache.directory.object_name(index)[2] != payload_codes.FUNC:
                    raise _DamageError(f"Obj {index} is listed as a generic method, but is not a function")
                self._charge(_OBJ, index)
                ordered.append(ObjectDecoder(self._cache, index).generic_method())
            ordered.sort(key=lambda pair: pair[0])
        return tuple([method for _, method in ordered])

    def _position(self, numbers: Numbers, table: Table) -> Position | None:
        if (is_known := next(numbers)) != 1:
            _flag(is_known)
            return None
        if table[entry := 2 * next(numbers)] != _TO_POS_BASE:
            raise _wrong_section(_TO_POS_BASE, table[entry])
        file = self._cache.files[table[entry + 1]] or self._cache.read_file(RelIndex(table[entry + 1]))
        position: Position = _new(Position, (file, next(numbers), next(numbers)))
        return position

    def _string(self, numbers: Numbers, table: Table) -> str:
        if table[entry := 2 * next(numbers)] != _TO_STRING:
            raise _wrong_section(_TO_STRING, table[entry])
        text = self._cache.strings[table[entry + 1]]
        return self._cache.read_string(RelIndex(table[entry + 1])) if text is None else text

    def _selector(self, numbers: Numbers, table: Table) -> tuple[str, str]:
        if table[entry := 2 * next(numbers)] != _TO_PKG:
            raise _wrong_section(_TO_PKG, table[entry])
        package = self._cache.packages[table[entry + 1]] or self._cache.read_package(RelIndex(table[entry + 1]))
        return package, self._string(numbers, table)

    def _index_in(self, section: GoSection, numbers: Numbers, table: Table) -> RelIndex:
        if table[entry := 2 * next(numbers)] != section:
            raise _wrong_section(section, table[entry])
        if table[entry + 1] >= self._data.counts[section]:
            raise IndexError
        return RelIndex(table[entry + 1])

    def _param(self, numbers: Numbers, table: Table) -> Param:
        position = self._position(numbers, table)
        next(numbers)  # the package, which does not tell parameters apart
        param: Param = _new(Param, (position, self._string(numbers, table), self._type(numbers, table)))
        return param

    def _params(self, numbers: Numbers, table: Table, count: int) -> tuple[Param, ...]:
        if count == 1:
            return (self._param(numbers, table),)
        params = []
        for _ in range(count):
            params.append(self._param(numbers, table))
        return tuple(params)

    def _signature(self, numbers: Numbers, table: Table) -> Signature:
        params = self._params(numbers, table, count) if (count := next(numbers)) else ()
        results = self._params(numbers, table, count) if (count := next(numbers)) else ()
        variadic = next(numbers)
        if variadic and _flag(variadic) and not (params and isinstance(params[-1].type, gotypes.Slice)):
            raise _DamageError("a variadic function's last parameter is not a slice")
        signature: Signature = _new(Signature, (params, results, variadic == 1))
        return signature

    def _type(self, numbers: Numbers, table: Table) -> Type:
        if (is_derived := next(numbers)) and _flag(is_derived):
            return self._derived_type(next(numbers))
        if table[entry := 2 * next(numbers)] != _TO_TYPE:
            raise _wrong_section(_TO_TYPE, table[entry])
        index = table[entry + 1]
        return self._cache.type_of_bytes.get(self._cache.type_bytes[index]) or self._shared_type(RelIndex(index))

    def _shared_type(self, index: RelIndex) -> Type:
        element = self._cache.type_bytes[index] = self._cache.type_bytes[index] or self._data.raw(_TYPE, index)
        decoded = self._cache.type_of_bytes.get(element)
        if decoded is None:
            was_in_shared_type, self._is_in_shared_type = self._is_in_shared_type, True
            decoded = self._cache.type_of_bytes[element] = self._type_element(index)
            self._is_in_shared_type = was_in_shared_type
        return decoded

    def _derived_type(self, slot: int) -> Type:
        if self._is_in_shared_type:
            raise _DamageError("a type that is not marked as derived uses a derived type")
        decoded = self._derived.get(slot)
        if decoded is None:
            if slot >= len(self._derived_indices):
                raise _DamageError(f"uses derived type {slot}; Obj {self._index} has {len(self._derived_indices)}")
            index = self._derived_indices[slot]
            self._charge(_TYPE, index)
            decoded = self._derived[slot] = self._type_element(index)
        return decoded

    def _charge(self, section: GoSection, index: RelIndex) -> None:
        self._cache.derived_work_left -= len(self._data.raw(section, index))
        if self._cache.derived_work_left < 0:
            raise _DamageError(f"generic types expand to over {_DERIVED_WORK_PER_BYTE} times the file's size")

    def _type_element(self, index: RelIndex) -> Type:
        if index in self._open_types:
            raise _DamageError(f"Type {index} contains itself")
        if len(self._open_types) == MAX_TYPE_DEPTH:
            raise _DamageError(f"types are nested more than {MAX_TYPE_DEPTH} deep")
        reader = self._cache.reader(self._data, _TYPE, index)
        numbers, table = reader.numbers, reader.table
        self._open_types.append(index)
        try:
            if (code := next(numbers)) >= len(_TYPE_READERS):
                raise _DamageError(f"unknown kind of type {code}")
            decoded = _TYPE_READERS[code](self, numbers, table)
        except _FAULTS as fault:
            raise _placed(fault, reader) from None
        self._open_types.pop()
        return decoded

    def _type_list(self, numbers: Numbers, table: Table, count: int) -> tuple[Type, ...]:
        return tuple([self._type(numbers, table) for _ in range(count)]) if count else ()

    def _skip_unused_flag(self, numbers: Numbers) -> None:
        if self._fields.unused_flags and next(numbers):
            raise _DamageError(payload_codes.UNUSED_FLAG_IS_SET)

    def _basic(self, numbers: Numbers, _: Table) -> Type:
        if (number := next(numbers)) not in payload_codes.BASIC_NAMES:
            raise _DamageError(f"unknown basic type {number}")
        return gotypes.Basic(payload_codes.BASIC_NAMES[number])

    def _named(self, numbers: Numbers, table: Table) -> Type:
        self._skip_unused_flag(numbers)
        index = self._index_in(_OBJ, numbers, table)
        package, name, kind = self._cache.directory.object_name(index)
        if kind in (payload_codes.CONST, payload_codes.FUNC, payload_codes.VAR):
            raise _DamageError(f"{package}.{name} is used as a type, but is not one")
        return gotypes.Named(package, name, self._type_list(numbers, table, next(numbers)))

    def _pointer(self, numbers: Numbers, table: Table) -> Type:
        return gotypes.Pointer(self._type(numbers, table))

    def _slice(self, numbers: Numbers, table: Table) -> Type:
        return gotypes.Slice(self._type(numbers, table))

    def _array(self, numbers: Numbers, table: Table) -> Type:
        return gotypes.Array(next(numbers), self._type(numbers, table))

    def _chan(self, numbers: Numbers, table: Table) -> Type:
        if (direction := next(numbers)) >= len(_DIRECTIONS):
            raise _DamageError(f"unknown channel direction {direction}")
        return gotypes.Chan(_DIRECTIONS[direction], self._type(numbers, table))

    def _map(self, numbers: Numbers, table: Table) -> Type:
        return gotypes.Map(self._type(numbers, table), self._type(numbers, table))

    def _struct(self, numbers: Numbers, table: Table) -> Type:
        fields = []
        for _ in range(next(numbers)):
            position = self._position(numbers, table)
            package, name = self._selector(numbers, table)
            of, tag = self._type(numbers, table), self._string(numbers, table)
            fields.append(_new(Field, (position, package, name, of, tag, _flag(next(numbers)))))
        return gotypes.Struct(tuple(fields))

    def _interface(self, numbers: Numbers, table: Table) -> Type:
        method_count, embedded_count = next(numbers), next(numbers)
        implicit = (method_count, embedded_count) == (0, 1) and _flag(next(numbers))
        methods = [
            gotypes.InterfaceMethod(
                self._position(numbers, table), *self._selector(numbers, table), self._signature(numbers, table)
            )
            for _ in range(method_count)
        ]
        return gotypes.Interface(tuple(methods), self._type_list(numbers, table, embedded_count), implicit)

    def _union(self, numbers: Numbers, table: Table) -> Type:
        terms = [gotypes.Term(_flag(next(numbers)), self._type(numbers, table)) for _ in range(next(numbers))]
        return gotypes.Union(tuple(terms))

    def _type_param_use(self, numbers: Numbers, _: Table) -> Type:
        number = next(numbers)
        if self._is_in_shared_type or number >= len(self._param_names):
            raise _DamageError(f"uses type parameter {number}, which is not in scope")
        return gotypes.TypeParamUse(number, self._param_names[number])


# By the code that starts a Type element.
_TYPE_READERS: tuple[Callable[[ObjectDecoder, Numbers, Table], Type], ...] = (
    ObjectDecoder._basic,
    ObjectDecoder._named,
    ObjectDecoder._pointer,
    ObjectDecoder._slice,
    ObjectDecoder._array,
    ObjectDecoder._chan,
    ObjectDecoder._map,
    ObjectDecoder._signature,
    ObjectDecoder._struct,
    ObjectDecoder._interface,
    ObjectDecoder._union,
    ObjectDecoder._type_param_use,
)
