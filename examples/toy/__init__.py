"""A compiler for Toy, a small language with modules. docs/tutorial.md walks through it.

Read it in this order: tree, scanner, parser, interface, assembler, x86_64 or aarch64, generator, compiler.
"""

from .compiler import compile_module
from .tree import CompileError

__all__ = ["CompileError", "compile_module"]
