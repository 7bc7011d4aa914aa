"""Public names that load on first use, so that a caller pays only for the layers that it needs."""

import sys

TYPE_CHECKING = False  # importing `typing` would double the start-up time of the link server's client
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping


def loader(package: str, names_of_module: "Mapping[str, str]") -> "tuple[list[str], Callable[[str], object]]":
    """Return a package's `__all__` and `__getattr__`, given each module's names, separated by spaces."""
    module_of_name = {name: module for module, names in names_of_module.items() for name in names.split()}

    def load(name: str) -> object:
        if name not in module_of_name:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        __import__(path := f"{package}.{module_of_name[name]}")
        module = sys.modules[path]
        is_module = path.endswith(f".{name}") and not hasattr(module, name)
        value = module if is_module else getattr(module, name)
        setattr(sys.modules[package], name, value)
        return value

    return sorted(module_of_name), load
