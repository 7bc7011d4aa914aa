"""A tiny language of export data, and ways to take blobs apart and damage them."""

from objsmith.exportdata import Encoder, Identity, Reference, Schema, Section


class Toy(Section):
    String = 0
    Meta = 1
    Symbol = 2
    Body = 3
    Node = 4


def identify(reader):
    return Identity(reader.string(), is_stub=reader.bool())


SCHEMA = Schema(Toy, keyed={Toy.Symbol: identify}, parallel=[(Toy.Symbol, Toy.Body)], merged=[Toy.Node])


def module(name, definitions, exports=None, **options):
    """Encode `{symbol: (text, [symbols that it uses])}`. A symbol without a definition becomes a stub."""
    encoder = Encoder(Toy, **options)
    used = [symbol for _, uses in definitions.values() for symbol in uses]
    symbols = {
        symbol: (encoder.element(Toy.Symbol), encoder.element(Toy.Body))
        for symbol in dict.fromkeys([*definitions, *used])
    }
    for symbol, (head, body) in symbols.items():
        head.string(symbol)
        if not head.bool(symbol not in definitions):
            text, uses = definitions[symbol]
            body.string(text)
            body.uint(len(uses))
            for use in uses:
                node = encoder.element(Toy.Node)
                node.ref(symbols[use][0])
                body.ref(node)
    exports = list(definitions) if exports is None else exports
    encoder.public_root.uint(len(exports))
    for symbol in exports:
        encoder.public_root.ref(symbols[symbol][0])
    return encoder.finish(name)


def definitions_of(data):
    """Decode what `module` encoded. A stub's definition is None."""
    definitions = {}
    for index in data.indices(Toy.Symbol):
        symbol, is_stub, _ = identify(data.element(Toy.Symbol, index))
        assert symbol not in definitions
        body = data.element(Toy.Body, index)
        definitions[symbol] = (
            None
            if is_stub
            else (
                body.string(),
                [body.follow(Toy.Node).follow(Toy.Symbol).string() for _ in range(body.length())],
            )
        )
    return definitions


def reencoded(data, write=lambda data, element, writer: writer.copy(data.table(*element), data.payload(*element))):
    """Build the file anew from its strings, and from what `write` makes of each other element."""
    hash = "md5" if data.hash == "md5" else "sha256"
    encoder = Encoder(data.sections, version=data.version, markers=data.markers, frames=0, hash=hash)
    strings, *others = data.sections
    for string in data.raw_elements(strings):
        encoder.intern(string)
    for section in others:
        for index in data.indices(section):
            write(data, Reference(section, index), encoder.element(section))
    return encoder.to_bytes()


def with_element(data, section, index, element):
    """Return the blob with one element's bytes replaced, table and all, by bytes that nothing checks."""
    number = data.absolute(section, index)
    bounds, blob, start = data.element_bounds, data.to_bytes(), data.elements_start
    growth = len(element) - (bounds[number + 1] - bounds[number])
    ends = b"".join((end + growth * (at >= number)).to_bytes(4, "little") for at, end in enumerate(bounds[1:]))
    before, after = blob[start : start + bounds[number]], blob[start + bounds[number + 1] :]
    return blob[: start - len(ends)] + ends + before + element + after
