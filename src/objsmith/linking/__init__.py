"""The steps of linking that need no file format. The ELF linker, the PE linker and the loader share them."""
