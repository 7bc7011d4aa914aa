"""A short notation for a linker's command line with its files, and random lines in it.

`{uses f, weak g}` is an object, `[...]` an archive, `<...>` a shared library and `"..."` a script. A symbol may be
followed by `hidden`, or by `in GROUP`. Every line starts with an object that has only `_start`.
"""

import random

from objsmith.elf.constants import STV_HIDDEN
from support.random_links import VERSIONS, Files

START = ("_start", "function")
_ROLES = {"uses": 3, "may use": 1, "weak": 2, "strong": 2, "function": 1, "common": 1, "zeroed": 1}


def make_line(shop, text):
    """Write a line's files, and return its words."""
    files, line = read_line(shop, text)
    assert files.write()
    return line


def read_line(shop, text):
    files = Files(shop)
    stack, rest = [[files.object(START)]], text
    while rest := rest.lstrip():
        if rest[0] in "[<":
            stack.append([])
            rest = rest[1:]
        elif rest[0] in "]>":
            inner = stack.pop()
            stack[-1].append(files.archive(*inner) if rest[0] == "]" else files.library(*inner))
            rest = rest[1:]
        elif rest[0] in '{"':
            inner, _, after = rest[1:].partition('"' if rest[0] == '"' else "}")
            symbols = map(parse_symbol, filter(None, inner.split(", ")))
            stack[-1].append(files.text(inner) if rest[0] == '"' else files.object(*symbols))
            rest = after
        else:
            word, _, rest = rest.partition(" ")
            stack[-1].append(f"--version-script={files.text(VERSIONS % ('', 'f;'))}" if word == "VERSIONS" else word)
    return files, ["-rpath-link=.", *stack[0]]


def parse_symbol(text):
    text, _, group = text.partition(" in ")
    role, _, name = text.removesuffix(" hidden").rpartition(" ")
    return name, role, STV_HIDDEN * text.endswith(" hidden"), group


def short_line(seed):
    """All its files fight over two names, so it meets pairs of rare features far more often than a `RandomLink`."""
    generator = random.Random(seed)

    def maybe(chance, *texts):
        return generator.choice(texts) * (generator.random() < chance)

    def symbol(name, is_shared):
        role = generator.choices(list(_ROLES), list(_ROLES.values()))[0]
        hidden = maybe(0.2 * (not is_shared), " hidden")
        if role == "common" or "use" in role:
            return f"{role} {name}{maybe(0.15 * ('use' in role and not is_shared), '@V1')}{hidden}"
        return f"{role} {name}{maybe(0.4, '@@V1', '@@V2', '@V1')}{hidden}{maybe(0.15, ' in f', ' in g', ' in h')}"

    def file(is_shared=False):
        names = generator.choice(["f", "f", "f", "f", "g", "fg", "gf"])
        return "{" + ", ".join(symbol(name, is_shared) for name in names) + "}"

    def operand():
        value, mode = generator.choice(["0x1234", "g", "g"]), generator.choice(["as", "no-as", "no-as"])
        return generator.choices(
            [
                file(),
                f"[{file()} {maybe(0.3, file())}]",
                f"--{mode}-needed <{file(True)} {maybe(0.7, 'VERSIONS')} >",
                f"--defsym=f={value}",
                f'"PROVIDE(f = {value});"',
            ],
            [3, 3, 2, 1, 1],
        )[0]

    options = generator.choice(["-pie", "-no-pie", "-shared VERSIONS"]) + maybe(0.2, " --allow-multiple-definition")
    return " ".join([options, *(operand() for _ in range(generator.randint(3, 6))), "[{weak f} {weak g}]"])
