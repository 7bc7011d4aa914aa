"""Moved to batches.py."""

from objsmith.linker.input.batches import batch_key as batch_key
from objsmith.linker.input.batches import join as join
