"""C++ and Rust symbol names, as their authors wrote them."""

from objsmith.binary import decode_name

# GNU ld has the same limit. The demangler recurses on the C stack, which a longer name could overflow.
MAX_MANGLED_SIZE = 1024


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
