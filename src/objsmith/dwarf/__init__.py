"""DWARF: unwind tables and line tables. Nothing here knows an object format."""
