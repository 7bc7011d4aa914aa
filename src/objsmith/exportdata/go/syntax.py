"""Declarations, types and constants as Go source."""

from collections.abc import Callable, Iterable
from fractions import Fraction

from objsmith.errors import Diagnostic, FormatError
from objsmith.exportdata.go import gotypes
from objsmith.exportdata.go.gotypes import Declaration, Method, Param, Signature, Type, TypeParam
from objsmith.exportdata.go.package import Package
from objsmith.exportdata.go.payload_codes import BUILTIN
from objsmith.exportdata.go.payloads import MAX_TYPE_DEPTH
from objsmith.exportdata.scalars import BigFloat, Complex, Constant, Real

# Elements are shared, so a small file can describe a text of any size.
_TEXT_ALLOWANCE, _TEXT_PER_BYTE = 1 << 24, 64
_MAX_DECIMAL_BITS = 8192
_MAX_DECIMAL_PLACES = 400
_ESCAPES = {**dict(zip("\a\b\f\n\r\t\v", "abfnrtv", strict=True)), '"': '"', "\\": "\\"}
_CHANNEL_PREFIXES = {"both": "chan ", "send": "chan<- ", "receive": "<-chan "}


class Printer:
    """Writes the values of one package as `go/types` would.

    `qualifier` gives the prefix for another package's names; by default it is that package's path.
    """

    def __init__(self, package: Package, qualifier: Callable[[str], str] = str) -> None:
        self._package = package
        self._qualifier = qualifier
        self._text_left = _TEXT_ALLOWANCE + _TEXT_PER_BYTE * len(package.data.to_bytes())
        self._depth = 0
        self._printed: dict[int, tuple[Type, str]] = {}  # by id; holding the type keeps its id unique

    def declaration(self, declaration: Declaration | Method, *, multiline: bool = False) -> str:
        """Return one declaration. A type's methods are declarations of their own."""
        name = self.name(declaration.name)
        match declaration:
            case gotypes.Const(type=of, value=value):
                is_untyped = isinstance(of, gotypes.Basic) and of.name.startswith("untyped")
                return f"const {name}{'' if is_untyped else ' ' + self.type(of)} = {self.constant(value, of)}"
            case gotypes.Var(type=of):
                return f"var {name} {self.type(of)}"
            case gotypes.Func(type_params=params, signature=signature):
                return f"func {name}{self._type_params(params)}{self.signature(_as_written(signature))}"
            case gotypes.Method(receiver=receiver, signature=signature, own_type_params=params):
                head = f"func ({self._param(receiver)}) {name}{self._type_params(params)}"
                return f"{head}{self.signature(_as_written(signature))}"
            case gotypes.Alias(type_params=params, type=of):
                return f"type {name}{self._type_params(params, of_type=True)} = {self._body(of, multiline)}"
            case gotypes.TypeDecl(type_params=params, underlying=of):
                return f"type {name}{self._type_params(params, of_type=True)} {self._body(of, multiline)}"

    def member(self, member: gotypes.Field | gotypes.InterfaceMethod | Method) -> str:
        """Return a field or method as it is declared."""
        if isinstance(member, Method):
            return self.declaration(member)
        if isinstance(member, gotypes.InterfaceMethod):
            return self.name(member.name) + self.signature(member.signature)
        text = self.type(member.type) if member.embedded else f"{self.name(member.name)} {self.type(member.type)}"
        return f"{text} {self.counted(quote(member.tag))}" if member.tag else text

    def type(self, of: Type) -> str:
        """Return a type, on one line."""
        printed = self._printed.get(id(of))
        if printed is None:
            if self._depth == MAX_TYPE_DEPTH:
                raise self._error(f"types are nested more than {MAX_TYPE_DEPTH} deep")
            self._depth += 1
            try:
                printed = self._printed[id(of)] = (of, self._spell(of))
            finally:
                self._depth -= 1
        return self.counted(printed[1])

    def signature(self, signature: Signature) -> str:
        """Return parameters and results, without `func`."""
        params = [self._param(param) for param in signature.params]
        if signature.variadic:
            last = signature.params[-1]
            params[-1] = f"{self.name(last.name)} ...{self.type(last.type)[2:]}".lstrip()
        results = ", ".join([self._param(result) for result in signature.results])
        if len(signature.results) > 1 or (signature.results and signature.results[0].name):
            results = f"({results})"
        return f"({', '.join(params)}) {results}".rstrip()

    def constant(self, value: Constant, of: Type) -> str:
        """Return a constant expression that has exactly that value, and that kind if `of` is untyped."""
        kind = of.name if isinstance(of, gotypes.Basic) else ""
        match value:
            case bool():
                text = str(value).lower()
            case str():
                text = quote(value)
            case Complex(real, imag):
                text = f"complex({_float(real)}, {_float(imag)})"
            case _ if kind == "untyped complex":
                text = f"complex({_float(value)}, 0.0)"
            case int() if kind == "untyped rune":
                text = _rune(value)
            case int() if kind == "untyped float":
                text = _float(value)
            case Fraction() if kind == "float64" and abs(value) < 1 << 1023 and float(value) == value:
                text = repr(float(value))
            case _:
                text = _number(value)
        return self.counted(text)

    def name(self, name: str) -> str:
        """Return an identifier, quoted if damage has made it unprintable."""
        return self.counted(name if name.isprintable() else quote(name))

    def counted(self, text: str) -> str:
        """Return `text`, and count it towards the limit on all that is printed."""
        self._text_left -= len(text)
        if self._text_left < 0:
            raise self._error(f"the declarations expand to over {_TEXT_PER_BYTE} times the file's size")
        return text

    def _spell(self, of: Type) -> str:
        match of:
            case gotypes.Named(package, name, arguments):
                prefix = "" if package in (BUILTIN, self._package.path) else self._qualify(package)
                return prefix + self.name(name) + _bracketed(map(self.type, arguments))
            case gotypes.Basic("unsafe.Pointer"):
                return f"{self._qualify('unsafe')}Pointer"
            case gotypes.Basic(name) | gotypes.TypeParamUse(name=name):
                return self.name(name)
            case gotypes.Pointer(element):
                return f"*{self.type(element)}"
            case gotypes.Slice(element):
                return f"[]{self.type(element)}"
            case gotypes.Array(length, element):
                return f"[{length}]{self.type(element)}"
            case gotypes.Map(key, element):
                return f"map[{self.type(key)}]{self.type(element)}"
            case gotypes.Chan("both", gotypes.Chan("receive") as element):
                return f"chan ({self.type(element)})"
            case gotypes.Chan(direction, element):
                return _CHANNEL_PREFIXES[direction] + self.type(element)
            case gotypes.Signature():
                return f"func{self.signature(of)}"
            case gotypes.Union(terms):
                return " | ".join(["~" * tilde + self.type(term) for tilde, term in terms])
            case gotypes.Interface(implicit=True):
                return self.type(of.embedded[0])
            case gotypes.Struct() | gotypes.Interface():
                return f"{_keyword(of)}{{{'; '.join(self._members(of))}}}"

    def _body(self, of: Type, multiline: bool) -> str:
        if multiline and isinstance(of, gotypes.Struct | gotypes.Interface) and (members := self._members(of)):
            return "\n\t".join([f"{_keyword(of)} {{", *members]) + "\n}"
        return self.type(of)

    def _members(self, of: gotypes.Struct | gotypes.Interface) -> list[str]:
        if isinstance(of, gotypes.Struct):
            return [*map(self.member, of.fields)]
        return [*map(self.member, of.methods), *map(self.type, of.embedded)]

    def _param(self, param: Param) -> str:
        return f"{self.name(param.name)} {self.type(param.type)}".lstrip()

    def _type_params(self, params: tuple[TypeParam, ...], *, of_type: bool = False) -> str:
        spelled = [f"{self.name(param.name)} {self.type(param.constraint)}" for param in params]
        if of_type and len(spelled) == 1 and spelled[0].partition(" ")[2].startswith("*"):
            spelled[0] += ","  # `type T[P *C] ...` would declare an array
        return _bracketed(spelled)

    def _qualify(self, path: str) -> str:
        return f"{self.name(self._qualifier(path))}."

    def _error(self, what: str) -> FormatError:
        return FormatError(Diagnostic(self._package.data.name, what))


def _as_written(signature: Signature) -> Signature:
    """Undo the names, such as "#rv1", that the compiler gives results when a body ranges over a function."""
    is_invented = [result.name.startswith("#") for result in signature.results]
    if not any(is_invented):
        return signature
    blank = "" if all(is_invented) else "_"
    results = [item._replace(name=blank) if item.name.startswith("#") else item for item in signature.results]
    return signature._replace(results=tuple(results))


def quote(text: str) -> str:
    """Return a Go string literal. Surrogate escapes become the bytes that they stand for."""
    return '"' + "".join([_escape(char) for char in text]) + '"'


def _escape(char: str) -> str:
    if char in _ESCAPES:
        return "\\" + _ESCAPES[char]
    if char.isprintable():
        return char
    code = ord(char)
    if code < 0x80 or 0xDC80 <= code <= 0xDCFF:
        return f"\\x{code & 0xFF:02x}"
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"


def _rune(code: int) -> str:
    if not 0 <= code <= 0x10FFFF or 0xD800 <= code <= 0xDFFF:
        return f"'\\x00' + {_number(code)}"
    char = chr(code)
    return {"'": r"'\''", '"': "'\"'"}.get(char) or f"'{_escape(char)}'"


def _float(value: Real) -> str:
    """Go stores a whole number as an integer or as a fraction, depending on how it was spelled."""
    return _number(Fraction(value) if isinstance(value, int) else value)


def _number(value: Real) -> str:
    if isinstance(value, BigFloat):
        return str(value) if value.mantissa else "0.0"
    if isinstance(value, int):
        return str(value) if value.bit_length() <= _MAX_DECIMAL_BITS else hex(value)
    numerator, denominator = value.as_integer_ratio()
    if denominator == 1:
        return f"{_number(numerator)}.0"
    scaled, remainder = divmod(abs(numerator) * 10**_MAX_DECIMAL_PLACES, denominator)
    if remainder:
        return f"{numerator}.0 / {denominator}{'.0' * (denominator.bit_length() > 64)}"  # integers overflow
    whole, places = divmod(scaled, 10**_MAX_DECIMAL_PLACES)
    return f"{'-' * (numerator < 0)}{whole}.{places:0{_MAX_DECIMAL_PLACES}}".rstrip("0")


def _keyword(of: gotypes.Struct | gotypes.Interface) -> str:
    return "struct" if isinstance(of, gotypes.Struct) else "interface"


def _bracketed(items: Iterable[str]) -> str:
    return f"[{text}]" if (text := ", ".join(items)) else ""
