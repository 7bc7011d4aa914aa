"""What a C compiler does around a linker: find the C library and supply start-up code."""
