"""The compiler helpers, for the loader."""

from collections.abc import Iterable

from objsmith.runtime.stored import stored_objects
from objsmith.targets.model import Target


def helper_objects(target: Target, names: Iterable[bytes]) -> list[tuple[str, bytes]]:
    """Return a label and an object file for each helper among `names`, and for each that those need."""
    return stored_objects("helpers", target, names)
