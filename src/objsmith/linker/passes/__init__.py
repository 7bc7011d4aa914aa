"""The passes of a link. Each takes what it reads and returns frozen tables."""
