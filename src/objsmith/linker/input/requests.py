"""Moved to symbols/requests.py."""

from objsmith.linker.symbols.requests import entry_name as entry_name
