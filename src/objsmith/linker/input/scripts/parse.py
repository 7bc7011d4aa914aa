"""Parse linker scripts, and the options that share their language."""

from collections.abc import Iterator
from functools import lru_cache

from objsmith.binary import decode_path, encode_name
from objsmith.errors import Diagnostic, FormatError
from objsmith.frozen import replace
from objsmith.linker.input.scripts.lexer import PATH, SYMBOL, Lexer
from objsmith.linker.model.options import Assignment, Expression, Input, VersionNode

# Expressions and versions are imported where they are met: the C library's scripts have neither.

_PLACE_SECTIONS = "place sections with --section-start, -Ttext or --image-base, or link with GNU ld or lld"
_REMOVE = "remove it, or link with GNU ld or lld"
_WAY_OUT_OF_COMMAND = {
    **dict.fromkeys(("INSERT", "MEMORY", "OVERWRITE_SECTIONS", "PHDRS", "REGION_ALIAS", "SECTIONS"), _PLACE_SECTIONS),
    **dict.fromkeys(("ASSERT", "LD_FEATURE", "NOCROSSREFS", "NOCROSSREFS_TO"), _REMOVE),
    **dict.fromkeys(("FORCE_GROUP_ALLOCATION", "INHIBIT_COMMON_ALLOCATION"), _REMOVE),
    "FORCE_COMMON_ALLOCATION": "pass -d instead",
    "OUTPUT": "pass -o FILE instead",
    "STARTUP": "name the file first on the command line",
}
_FORMAT_OF_ARCHITECTURE = {"i386:x86-64": "elf64-x86-64", "aarch64": "elf64-littleaarch64"}
_ASSIGNING = ("=", "+=", "-=", "*=", "/=", "<<=", ">>=", "&=", "|=", "^=")


class Script:
    """What a linker script says."""

    def __init__(self) -> None:
        self.inputs: list[Input] = []  # with only `name`, `is_library`, `as_needed`, `groups` and `statement` set
        self.search_dirs: list[str] = []
        self.output_format: str | None = None  # such as "elf64-x86-64"
        self.entry: str | None = None
        self.versions: list[VersionNode] = []


@lru_cache(maxsize=4)  # libc.so and libgcc_s.so are scripts, and each link names them several times
def parse_script(data: bytes, name: str) -> Script:
    """Parse a file that is no object, archive or library, and so can only be a script."""
    lexer, script, is_first = Lexer(data, name), Script(), True
    while not lexer.is_at_end:
        if not lexer.accept(";"):
            _command(lexer, script, is_first)
            is_first = False
    return script


def parse_defsym(text: str) -> Assignment:
    """Parse the `NAME=EXPRESSION` of --defsym."""
    lexer = Lexer(encode_name(text), f"--defsym={text}", has_lines=False)
    assignment = _assignment(lexer, lexer.word(SYMBOL, "NAME=EXPRESSION"), lexer.where())
    if not lexer.is_at_end:
        raise lexer.unexpected("an operator")
    return assignment


def _assignment(lexer: Lexer, name: str, where: str) -> Assignment:
    """Read what follows the name of the symbol that is assigned to."""
    from objsmith.linker.input.scripts.expressions import NO_LOCATION_COUNTER, parse_expression

    if name == ".":
        raise lexer.error(NO_LOCATION_COUNTER, _PLACE_SECTIONS)
    token = next(filter(lexer.accept, _ASSIGNING), None)
    if token is None:
        raise lexer.unexpected("'='")
    value = parse_expression(lexer)
    if operator := token[:-1]:
        value = Expression(operator, (Expression("symbol", name=name), value))
    return Assignment(name, value, where)


def _as_path(word: str) -> str:
    """Return the string that opens the file with the word's bytes, whatever the locale."""
    return decode_path(encode_name(word))


def _command(lexer: Lexer, script: Script, is_first: bool) -> None:
    where = lexer.where()
    word = lexer.word(SYMBOL)
    if word in ("INPUT", "GROUP"):
        script.inputs += _input_list(lexer, (len(script.inputs),) if word == "GROUP" else ())
    elif word == "INCLUDE":
        script.inputs.append(Input(_as_path(lexer.word(PATH, "a file name"))))
    elif word == "SEARCH_DIR":
        script.search_dirs += map(_as_path, _arguments(lexer, "a folder", most=1))
    elif word in ("OUTPUT_FORMAT", "TARGET"):
        script.output_format = _arguments(lexer, "a format", most=3)[0]
    elif word == "OUTPUT_ARCH":
        (machine,) = _arguments(lexer, "a machine", most=1)
        script.output_format = script.output_format or _FORMAT_OF_ARCHITECTURE.get(machine, machine)
    elif word == "ENTRY":
        (script.entry,) = _arguments(lexer, "a symbol", most=1)
    elif word == "EXTERN":
        script.inputs += [Input("", statement=name) for name in _arguments(lexer, "a symbol")]
    elif word == "VERSION" and lexer.accept("{"):
        from objsmith.linker.input.scripts.versions import parse_nodes

        script.versions += parse_nodes(lexer)
        lexer.expect("}")
    elif word in ("HIDDEN", "PROVIDE", "PROVIDE_HIDDEN") and lexer.accept("("):
        plain = _assignment(lexer, lexer.word(SYMBOL, "a symbol"), where)
        wrapped = replace(plain, is_provided="PROVIDE" in word, is_hidden="HIDDEN" in word)
        script.inputs.append(Input("", statement=wrapped))
        lexer.expect(")")
    elif word and lexer.sees(_ASSIGNING):
        script.inputs.append(Input("", statement=_assignment(lexer, word, where)))
        if not lexer.accept(","):
            lexer.expect(";")
    else:
        raise _unknown(lexer, word, where, is_first)


def _unknown(lexer: Lexer, word: str, where: str, is_first: bool) -> FormatError:
    if word in _WAY_OUT_OF_COMMAND:
        what = f"{word} is not supported in linker scripts"
        return FormatError(Diagnostic(where, what, _WAY_OUT_OF_COMMAND[word]))
    if lexer.sees("{"):
        what = "this looks like a version script or dynamic list, not a linker script"
        return FormatError(Diagnostic(where, what, "pass it with --version-script or --dynamic-list"))
    fault = f"unknown command '{word[:60]}'" if word else lexer.unexpected("a command").diagnostics[0].what
    if not is_first:
        return FormatError(Diagnostic(where, fault))
    what = f"the file is not an object, archive, library or linker script: {fault}"
    return FormatError(Diagnostic(where, what, "check the path; source code must be compiled first"))


def _arguments(lexer: Lexer, wanted: str, most: int | None = None) -> list[str]:
    lexer.expect("(")
    words = [lexer.word(PATH, wanted)]
    while len(words) != most and not lexer.sees(")"):
        lexer.accept(",")
        words.append(lexer.word(PATH, f"{wanted} or ')'"))
    lexer.expect(")")
    return words


def _input_list(lexer: Lexer, groups: tuple[int, ...]) -> Iterator[Input]:
    lexer.expect("(")
    depth = 1
    while depth:
        is_quoted = lexer.sees('"')
        if mark := next(filter(lexer.accept, "),"), None):
            depth -= mark == ")"
        elif (word := lexer.word(PATH, "a file name or ')'")) == "AS_NEEDED" and lexer.accept("("):
            depth += 1
        else:
            is_library = word.startswith("-l") and not is_quoted
            yield Input(_as_path(word[2:] if is_library else word), is_library, as_needed=depth > 1, groups=groups)
