"""How people spell symbol names: C++ and Rust names as in the source, and the typing mistakes of any name."""

from objsmith.binary import decode_name

# GNU ld has the same limit. The demangler recurses on the C stack, which a longer name could overflow.
MAX_MANGLED_SIZE = 1024
_MAX_GUESSED_SIZE = 80
_LETTERS = [bytes([byte]) for byte in b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"]


def demangle(name: bytes) -> str:
    """Return the source form of a mangled name, and any other name as it is."""
    text = decode_name(name)
    # Without the prefix, "i" would be taken for the type int.
    if not name.startswith((b"_Z", b"_R")) or len(name) > MAX_MANGLED_SIZE:
        return text
    import pycxxfilt

    try:
        return pycxxfilt.demangle(text) or text
    except ValueError:
        return text


def misspellings(text: bytes) -> list[bytes]:
    """Return the names that are one edit away, the likelier ones first."""
    if not 3 <= len(text) <= _MAX_GUESSED_SIZE:
        return []
    splits = [(text[:cut], text[cut:]) for cut in range(len(text) + 1)]
    guesses = [text.lower(), text.upper(), text.capitalize()]
    guesses += [head + tail[1:2] + tail[:1] + tail[2:] for head, tail in splits]
    guesses += [head + tail[1:] for head, tail in splits]
    guesses += [head + letter + tail[skip:] for skip in (0, 1) for head, tail in splits for letter in _LETTERS]
    return [guess for guess in guesses if guess != text]
