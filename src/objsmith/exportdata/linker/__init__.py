"""The linker: from files with stubs and their imports to one self-contained file, by tables alone."""
