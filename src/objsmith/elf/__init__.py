"""The ELF64 little-endian file format: constants, records, objects and archives."""
