"""Loading under Linux: ELF objects, the dynamic linker, its unwinder and gdb."""
