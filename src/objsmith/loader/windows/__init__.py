"""Loading under Windows: COFF objects, DLLs and the function table."""
