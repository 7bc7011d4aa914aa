"""Parse version scripts and dynamic lists: blocks of symbol patterns."""

import re
from collections.abc import Iterator

from objsmith.errors import Diagnostic, FormatError
from objsmith.linker.input.scripts.lexer import PATTERN, Lexer
from objsmith.linker.model.options import SymbolPattern, VersionNode
from objsmith.linking import globs

MAX_GLOB_SIZE = 1024  # compiling a glob takes time that can grow with the square of its size


def symbol_pattern(text: str, where: str, *, is_demangled: bool = False) -> SymbolPattern:
    """Return the pattern for an unquoted word: a glob if it has a wildcard that no backslash escapes."""
    is_glob = globs.is_glob(re.sub(r"\\.", "", text) if "\\" in text else text)
    if is_glob and len(text) > MAX_GLOB_SIZE:
        what = f"a glob has {len(text)} characters; the limit is {MAX_GLOB_SIZE}"
        raise FormatError(Diagnostic(where, what, "shorten it with *"))
    return SymbolPattern(text if is_glob else re.sub(r"\\(.)", r"\1", text), where, is_glob, is_demangled)


def parse_version_script(data: bytes, name: str) -> tuple[VersionNode, ...]:
    """Parse the file of --version-script. `check_nodes` checks all of a link's nodes together."""
    nodes = tuple(parse_nodes(lexer := Lexer(data, name)))
    if not lexer.is_at_end or not nodes:
        raise lexer.unexpected("a version", "a version script reads { global: name; local: *; };")
    return nodes


def parse_dynamic_list(data: bytes, name: str) -> tuple[SymbolPattern, ...]:
    """Parse the file of --dynamic-list or --export-dynamic-symbol-list."""
    lexer, patterns = Lexer(data, name), []
    while True:
        exported, local = _block(lexer)
        if local:
            what = "a dynamic list cannot make symbols local"
            raise FormatError(Diagnostic(local[0].where, what, "use --version-script"))
        patterns += exported
        lexer.expect(";")
        if lexer.is_at_end:
            return tuple(patterns)


def parse_nodes(lexer: Lexer) -> Iterator[VersionNode]:
    """Read `NAME { ... } PARENT;` as often as it comes, up to a closing brace or the end."""
    while not lexer.is_at_end and not lexer.sees("}"):
        name, (exported, local) = lexer.word(PATTERN), _block(lexer)
        yield VersionNode(
            name, tuple(exported), tuple(local), tuple(iter(lambda: lexer.word(PATTERN), "") if name else ())
        )
        lexer.expect(";")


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


def _block(lexer: Lexer) -> tuple[list[SymbolPattern], list[SymbolPattern]]:
    """Read `{ global: ...; local: ...; }`, and return the global and the local patterns."""
    patterns_of_scope: dict[str, list[SymbolPattern]] = {"global": [], "local": []}
    patterns = patterns_of_scope["global"]
    languages: list[bool] = []  # for each open `extern`, whether its names are demangled
    lexer.expect("{")
    while True:
        if lexer.accept("}"):
            if not languages:
                return patterns_of_scope["global"], patterns_of_scope["local"]
            languages.pop()
            lexer.accept(";")
            continue
        where, is_quoted = lexer.where(), lexer.sees('"')
        word = lexer.word(PATTERN, "a symbol or '}'")
        if word in patterns_of_scope and not languages and lexer.accept(":"):
            patterns = patterns_of_scope[word]
        elif word == "extern" and lexer.sees('"'):
            if (language := lexer.word(PATTERN, "a language")).upper() not in ("C", "C++"):
                raise lexer.error(f'extern "{language}" is not supported', 'use "C" or "C++"')
            languages.append(language.upper() == "C++")
            lexer.expect("{")
        else:
            make, is_demangled = SymbolPattern if is_quoted else symbol_pattern, languages[-1:] == [True]
            patterns.append(make(word, where, is_demangled=is_demangled))
            if not lexer.accept(";") and not lexer.sees("}"):
                hint = "put a name with spaces or brackets in quotes" if is_demangled else ""
                raise lexer.unexpected(f"';' after '{word}'", hint)
