"""What a toolchain adds to a compiler's output: start-up code, compiler helpers and the system's libraries."""
