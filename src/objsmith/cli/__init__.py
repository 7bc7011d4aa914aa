"""The `objsmith` and `ld.objsmith` commands."""
