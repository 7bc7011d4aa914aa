"""Response files: `@FILE` on the command line stands for the words in FILE."""

import os
import re
from functools import partial
from itertools import islice

from objsmith.binary import decode_path
from objsmith.errors import Diagnostic, FormatError
from objsmith.files import reporting

MAX_RESPONSE_FILES = 2000  # as in GNU ld; a few files that each name the next twice would never end
MAX_TEXT_SIZE = 128 << 20
_PIECE_SIZE = 1 << 16

_QUOTED = rb"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_WORD_OR_STRAY = rb"""\\\n|((?:[^\s'"\\]++|\\.|%s)++)|(\S)""" % _QUOTED


def read_text(path: str) -> bytes:
    """Return the contents of a text file that an option names. It may be a pipe."""
    with reporting(path, "read"), open(path, "rb") as file:
        # In pieces, because Windows commits all the memory that one read asks for.
        data = b"".join(islice(iter(partial(file.read, _PIECE_SIZE), b""), MAX_TEXT_SIZE // _PIECE_SIZE + 1))
    if len(data) > MAX_TEXT_SIZE:
        raise FormatError(Diagnostic(path, f"the file is over {MAX_TEXT_SIZE >> 20} MiB", "check the path"))
    return data


def expand_response_files(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Return the words with each `@FILE` replaced, and the files read. With no such file, the word stays."""
    words: list[str] = []
    files: list[str] = []
    open_files = {"": iter(arguments)}  # innermost last
    while open_files:
        for word in next(reversed(open_files.values())):
            if not word.startswith("@") or not os.path.exists(path := word[1:]):
                words.append(word)
                continue
            if path in open_files:
                chain = " -> ".join([*open_files, path][1:])
                raise FormatError(Diagnostic(path, f"the response file includes itself: {chain}"))
            files.append(path)
            if len(files) > MAX_RESPONSE_FILES:
                what = f"more than {MAX_RESPONSE_FILES} response files are read"
                raise FormatError(Diagnostic(path, what, "merge them"))
            open_files[path] = iter(split_words(read_text(path), path))
            break
        else:
            open_files.popitem()
    return words, files


def split_words(data: bytes, name: str) -> list[str]:
    """Split at blanks. Quotes of either kind keep blanks in a word, and a backslash escapes what follows."""
    from objsmith.linker.input.scripts.lexer import plain_text

    text = plain_text(data, name)
    if not any(char in text for char in b"'\"\\"):
        return list(map(decode_path, text.split()))
    words = []
    quoted_or_escaped = re.compile(rb"%s|\\." % _QUOTED, re.DOTALL)
    for found in re.finditer(_WORD_OR_STRAY, text, re.DOTALL):
        word, stray = found.groups()
        if stray:
            line = text.count(b"\n", 0, found.start()) + 1
            what = "a backslash ends the file" if stray == b"\\" else f"a {stray.decode()} is not closed"
            raise FormatError(Diagnostic(f"{name}:{line}", what, "put a backslash before it to keep it"))
        if word:
            words.append(decode_path(quoted_or_escaped.sub(_unquoted, word)))
    return words


def _unquoted(found: re.Match[bytes]) -> bytes:
    piece = found[0] if found[0].startswith(b"\\") else found[0][1:-1]
    # A backslash at the end of a line joins it to the next.
    return re.sub(rb"\\\n|\\(.)", rb"\1", piece) if b"\\" in piece else piece
