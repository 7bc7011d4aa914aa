"""DWARF: unwind tables and line tables. The encoders know no object format; the readers take ELF."""
