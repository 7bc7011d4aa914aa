"""Parse version scripts and dynamic lists: blocks of symbol patterns."""

from objsmith.errors import Diagnostic, FormatError
from objsmith.linker.input.scripts.lexer import PATTERN, Lexer
from objsmith.linker.model.options import SymbolPattern, VersionNode

MAX_GLOB_SIZE = 1024  # compiling a glob takes time that can grow with the square of its size
_IS_DEMANGLED = {"C": False, "C++": True}


def symbol_pattern(text: str, where: str, *, is_demangled: bool = False) -> SymbolPattern:
    """Return the pattern for an unquoted word: a glob if it has a wildcard that no backslash escapes."""
    pieces = text.split("\\\\")
    bare = text if "\\" not in text else "".join(map(_without_escaped, pieces))
    is_glob = "*" in bare or "?" in bare or "[" in bare
    if is_glob and len(text) > MAX_GLOB_SIZE:
        what = f"a glob has {len(text)} characters; the limit is {MAX_GLOB_SIZE}"
        raise FormatError(Diagnostic(where, what, "shorten it with *"))
    if not is_glob and bare != text:
        text = "\\".join(piece.replace("\\", "") for piece in pieces)
    return SymbolPattern(text=text, where=where, is_glob=is_glob, is_demangled=is_demangled)


def _without_escaped(text: str) -> str:
    first, *escaped = text.split("\\")
    return first + "".join(piece[1:] for piece in escaped)


def parse_nodes(lexer: Lexer) -> list[VersionNode]:
    """Read `NAME { ... } PARENT;` as often as it comes, up to a closing brace or the end."""
    nodes = []
    while not lexer.is_at_end and not lexer.sees(b"}"):
        name = lexer.optional_word(PATTERN)
        exported, local = parse_block(lexer)
        parents = []
        while name and (parent := lexer.optional_word(PATTERN)):
            parents.append(parent)
        lexer.expect(b";")
        nodes.append(VersionNode(name, tuple(exported), tuple(local), tuple(parents)))
    return nodes


def check_nodes(nodes: tuple[VersionNode, ...], where: str) -> None:
    """Check that the nodes of all of a link's version scripts fit together."""
    names: set[str] = set()
    for node in nodes:
        if not node.name and len(nodes) > 1:
            what = "a version without a name cannot be combined with other versions"
            raise FormatError(Diagnostic(where, what, "name every version, or merge them into one"))
        if node.name in names:
            raise FormatError(Diagnostic(where, f"version '{node.name}' is defined twice", "merge the two"))
        for parent in node.parents:
            if parent not in names:
                what = f"version '{node.name}' depends on '{parent}', which is not defined before it"
                raise FormatError(Diagnostic(where, what, f"define '{parent}' first"))
        names.add(node.name)


def parse_block(lexer: Lexer) -> tuple[list[SymbolPattern], list[SymbolPattern]]:
    """Read `{ global: ...; local: ...; }`, and return the global and the local patterns."""
    patterns_of_scope: dict[str, list[SymbolPattern]] = {"global": [], "local": []}
    patterns = patterns_of_scope["global"]
    languages: list[bool] = []  # for each open `extern`, whether its names are demangled
    lexer.expect(b"{")
    while True:
        if lexer.accept(b"}"):
            if not languages:
                return patterns_of_scope["global"], patterns_of_scope["local"]
            languages.pop()
            lexer.accept(b";")
            continue
        where, is_quoted = lexer.where(), lexer.sees(b'"')
        word = lexer.word(PATTERN, "a symbol or '}'")
        if word in patterns_of_scope and not languages and lexer.accept(b":"):
            patterns = patterns_of_scope[word]
        elif word == "extern" and lexer.sees(b'"'):
            languages.append(_open_language(lexer))
        else:
            is_demangled = bool(languages) and languages[-1]
            if is_quoted:
                patterns.append(SymbolPattern(text=word, where=where, is_demangled=is_demangled))
            else:
                patterns.append(symbol_pattern(word, where, is_demangled=is_demangled))
            if not lexer.accept(b";") and not lexer.sees(b"}"):
                hint = "put a name with spaces or brackets in quotes" if is_demangled else ""
                raise lexer.unexpected(f"';' after '{word}'", hint)


def _open_language(lexer: Lexer) -> bool:
    language = lexer.word(PATTERN, "a language")
    if language.upper() not in _IS_DEMANGLED:
        raise lexer.error(f'extern "{language}" is not supported', 'use "C" or "C++"')
    lexer.expect(b"{")
    return _IS_DEMANGLED[language.upper()]
