"""Moved to arguments.py."""

from objsmith.driver.arguments import as_texts as as_texts
from objsmith.driver.arguments import gather as gather
