"""A package's declarations in the words of exportdata/programs/describe.go, which asks go/importer."""

from objsmith.exportdata import Complex, go


def exact(value):
    """A constant as describe.go prints it."""
    if isinstance(value, Complex):
        return f"({exact(value.real)} + {exact(value.imag)}i)"
    if isinstance(value, str):
        return value.encode("utf-8", "surrogateescape").hex()
    return str(value).lower()


def our_facts(package):
    """What describe.go prints, from our values."""
    spell = go.Printer(package).type

    def note(what, item, text):
        file, line, _ = item.position or ("", 0, 0)
        return f"{what} {item.name} {file}:{line if line <= 65536 else 1} {text}"  # go/importer's own limit

    def type_params(params):
        return [note("typeparam", param, spell(param.constraint)) for param in params]

    def function(what, item, params):
        listed = [note("param", param, spell(param.type)) for param in item.signature.params + item.signature.results]
        return [note(what, item, spell(item.signature)), *type_params(params), *listed]

    def facts(item):
        match item:
            case go.Const():
                return [note("const", item, f"{spell(item.type)} = {exact(item.value)}")]
            case go.Var():
                return [note("var", item, spell(item.type))]
            case go.Func():
                return function("func", item, item.type_params)
            case go.Alias():
                return [note("alias", item, spell(item.type)), *type_params(item.type_params)]
        underlying = spell(item.underlying)
        found = [
            note("type", item, "any" if underlying == "interface{}" else underlying),
            *type_params(item.type_params),
        ]
        found += [note("field", field, field.package) for field in getattr(item.underlying, "fields", ())]
        for method in item.methods:
            found += [
                *function("method", method, method.own_type_params),
                note("receiver", method.receiver, spell(method.receiver.type)),
            ]
        return found

    return {f"{item.package} {item.name}": facts(item) for item in package.declarations()}
