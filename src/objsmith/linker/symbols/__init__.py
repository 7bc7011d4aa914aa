"""Symbol resolution: which archive members are used, and the one definition of each name."""
