"""`python -m objsmith` is the `objsmith` command."""

from objsmith.cli.scripts import objsmith

objsmith()
