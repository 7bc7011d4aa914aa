"""A package's API: which declarations belong to it, as Go source or JSON."""

from collections import Counter
from typing import Any

from objsmith.exportdata.go import gotypes
from objsmith.exportdata.go.gotypes import Declaration, Method, is_exported
from objsmith.exportdata.go.package import Package
from objsmith.exportdata.go.syntax import Printer, quote

Json = dict[str, Any]

_KINDS = {
    gotypes.Const: "const",
    gotypes.Var: "var",
    gotypes.Func: "func",
    gotypes.TypeDecl: "type",
    gotypes.Alias: "alias",
}


def api(package: Package, *, unexported: bool = False) -> list[Declaration]:
    """Return what importers can use, sorted by name; with `unexported`, all that the file has of the package.

    That is every exported declaration and method, and the unexported types that those hand out.
    """
    own = {found.name: found for found in package.declarations() if found.package == package.path}
    if unexported:
        return [own[name] for name in sorted(own)]
    chosen: dict[str, Declaration] = {}
    seen: set[int] = set()
    pending: list[object] = [declaration for name, declaration in own.items() if is_exported(name)]
    while pending:
        value = pending.pop()
        if not isinstance(value, tuple) or id(value) in seen or _is_hidden(value):
            continue
        seen.add(id(value))
        if isinstance(value, gotypes.Named) and value.package == package.path:
            pending.append(own.get(value.name))
        elif isinstance(value, Declaration):
            chosen[value.name] = value
        pending += value
    return [_without_hidden_methods(chosen[name]) for name in sorted(chosen)]


def api_source(package: Package, *, unexported: bool = False) -> str:
    """Return the API as a Go file whose functions have no bodies."""
    declarations = api(package, unexported=unexported)
    uses = Counter(declaration.name for declaration in declarations)
    alias_of_path: dict[str, str] = {}

    def qualifier(path: str) -> str:
        if path not in alias_of_path:
            name = package.package_names.get(path, path)
            uses[name] += 1
            alias_of_path[path] = name if uses[name] == 1 else f"{name}_{uses[name]}"
        return alias_of_path[path]

    printer = Printer(package, qualifier)
    blocks = [
        "\n".join(printer.declaration(item, multiline=True) for item in _with_methods(declaration))
        for declaration in declarations
    ]
    imports = [
        f"\t{'' if alias == path.rpartition('/')[2] else printer.name(alias) + ' '}{quote(path)}\n"
        for path, alias in sorted(alias_of_path.items())
    ]
    clause = f"package {printer.name(package.name)}" + f" // import {quote(package.path)}" * bool(package.path)
    return "\n\n".join([clause, *([f"import (\n{''.join(imports)})"] if imports else []), *blocks]) + "\n"


def api_json(package: Package, *, unexported: bool = False) -> Json:
    """Return the API as plain values. Types are Go source, with other packages named by path."""
    describer = _Describer(package)
    return {
        "path": package.path,
        "name": package.name,
        "imports": [describer.printer.counted(path) for path in package.imports],
        "declarations": [describer.declaration(item) for item in api(package, unexported=unexported)],
    }


def _with_methods(declaration: Declaration) -> list[Declaration | Method]:
    methods = declaration.methods if isinstance(declaration, gotypes.TypeDecl) else ()
    return [declaration, *sorted(methods, key=lambda method: method.name)]


def _is_hidden(value: object) -> bool:
    if isinstance(value, gotypes.Field):
        return not (value.embedded or is_exported(value.name))
    return isinstance(value, Method | gotypes.InterfaceMethod) and not is_exported(value.name)


def _without_hidden_methods(declaration: Declaration) -> Declaration:
    if isinstance(declaration, gotypes.TypeDecl):
        return declaration._replace(methods=tuple(method for method in declaration.methods if not _is_hidden(method)))
    return declaration


class _Describer:
    def __init__(self, package: Package) -> None:
        self.printer = Printer(package)

    def declaration(self, declaration: Declaration) -> Json:
        described = {"kind": _KINDS[type(declaration)], **self._head(declaration)}
        described["exported"] = is_exported(declaration.name)
        described["source"] = self.printer.declaration(declaration)
        if isinstance(declaration, gotypes.Func | gotypes.TypeDecl | gotypes.Alias):
            described["type_params"] = self._type_params(declaration.type_params)
        match declaration:
            case gotypes.Const(type=of, value=value):
                return {**described, "type": self.printer.type(of), "value": self.printer.constant(value, of)}
            case gotypes.Var(type=of) | gotypes.Alias(type=of):
                return {**described, "type": self.printer.type(of)}
            case gotypes.Func(signature=signature):
                return {**described, **self._signature(signature)}
            case gotypes.TypeDecl(underlying=of, methods=methods):
                described |= {"type": self.printer.type(of), **self._members(of)}
                return {**described, "methods": [self._method(method) for method in methods]}

    def _type_params(self, params: tuple[gotypes.TypeParam, ...]) -> list[Json]:
        return [{**self._head(param), "constraint": self.printer.type(param.constraint)} for param in params]

    def _members(self, of: gotypes.Type) -> Json:
        if isinstance(of, gotypes.Struct):
            fields = [
                {**self._typed(field), "tag": self.printer.counted(field.tag), "embedded": field.embedded}
                for field in of.fields
            ]
            return {"fields": fields}
        if isinstance(of, gotypes.Interface):
            methods = [{**self._head(method), **self._signature(method.signature)} for method in of.methods]
            return {
                "interface_methods": methods,
                "embedded": [self.printer.type(part) for part in of.embedded],
            }
        return {}

    def _method(self, method: Method) -> Json:
        source, receiver = self.printer.declaration(method), self._typed(method.receiver)
        return {
            **self._head(method),
            "source": source,
            "receiver": receiver,
            "type_params": self._type_params(method.own_type_params),
            **self._signature(method.signature),
        }

    def _signature(self, signature: gotypes.Signature) -> Json:
        return {
            "type": self.printer.type(signature),
            "params": [self._typed(param) for param in signature.params],
            "results": [self._typed(result) for result in signature.results],
            "variadic": signature.variadic,
        }

    def _typed(self, item: gotypes.Param | gotypes.Field) -> Json:
        return {**self._head(item), "type": self.printer.type(item.type)}

    def _head(
        self, item: Declaration | Method | gotypes.InterfaceMethod | gotypes.Param | gotypes.Field | gotypes.TypeParam
    ) -> Json:
        position = item.position and {
            **item.position._asdict(),
            "file": self.printer.counted(item.position.file),
        }
        return {"name": self.printer.counted(item.name), "position": position}
