"""The versions of the format, and the fields that each one has. No other module compares version numbers."""

from typing import Literal, NamedTuple

Hash = Literal["md5", "sha256"]
HASHES: tuple[Hash, ...] = ("md5", "sha256")


class Fields(NamedTuple):
    """What one version holds. The first three concern the container, and the others Go's payloads."""

    hashes: tuple[Hash, ...]
    """Those with which Go made the fingerprint, the usual one first."""
    flags_word: bool
    private_root: bool
    go_payloads: bool
    """Whether the payloads are those that `exportdata.go` reads."""
    unused_flags: bool
    """A flag that is always false, in the public root, each use of an object and each derived type."""
    alias_type_params: bool
    generic_methods: bool
    method_order: bool
    """Each method's place among those of its type, which puts generic and ordinary methods in one order."""


_Y, _N = True, False

# Version 3 changed function bodies alone, which objsmith copies without reading them.
# fmt: off
FIELDS_OF_VERSION = {
    #         hashes             flags  private  Go's      unused  alias type  generic  method
    #                            word   root     payloads  flags   params      methods  order    written by
    0: Fields(("md5",),          _N,    _N,      _N,       _Y,     _N,         _N,      _N),   # Go 1.19, on request
    1: Fields(("md5", "sha256"), _Y,    _Y,      _Y,       _Y,     _N,         _N,      _N),   # Go 1.20 to 1.23
    2: Fields(("sha256",),       _Y,    _Y,      _Y,       _N,     _Y,         _N,      _N),   # Go 1.24 to 1.26
    3: Fields(("sha256",),       _Y,    _Y,      _Y,       _N,     _Y,         _N,      _N),   # no release
    4: Fields(("sha256",),       _Y,    _Y,      _Y,       _N,     _Y,         _Y,      _N),   # Go 1.27.0
    5: Fields(("sha256",),       _Y,    _Y,      _Y,       _N,     _Y,         _Y,      _Y),   # Go 1.27.3
}
# fmt: on

DEFAULT_VERSION = 2
SUPPORTED = "objsmith reads versions 0 to 5: packages of Go 1.20 to 1.27, and the container of Go 1.19"
