"""Linker scripts, version scripts and dynamic lists."""
