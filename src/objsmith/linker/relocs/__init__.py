"""All that a relocation meets: it is classified, scanned, relaxed and applied."""
