"""Check references against the bytes that they will change.

A linker patches a field without looking at it, so a misplaced reference gives a wrong program and no message. All
references are checked in bulk, and only the suspects one by one.
"""
