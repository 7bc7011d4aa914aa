"""What an import path says about a package."""


def is_internal(path: str) -> bool:
    """Tell whether Go keeps other modules from importing a package."""
    return "/internal/" in f"/{path}/" or "/vendor/" in f"/{path}"


def is_within(path: str, parent: str) -> bool:
    """Tell whether a package is `parent`, or lies below it."""
    return f"{path}/".startswith(f"{parent}/")


def domain_of(path: str) -> str:
    """Return the domain name with which a path starts. It is empty for the standard library."""
    first = path.partition("/")[0]
    return first if "." in first else ""


def owner_of(path: str) -> str:
    """Return a path's domain and the name after it, as in "github.com/name". It is empty for the standard library."""
    return domain_of(path) and "/".join(path.split("/")[:2])
