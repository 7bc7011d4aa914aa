"""Which input sections reach the output: COMDAT groups, unwind records, garbage collection and merging."""
