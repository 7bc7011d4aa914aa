"""Load objects into this process, and own their lifetime.

Most modules are placed directly (`placer`), in address space that is shared with other modules (`arena`).
The folders `linux` and `windows` hold what differs between the object formats and the operating systems.
"""
