"""`read` and `read_unwind`: one view of a file, whether it is ELF or for Windows."""
