"""The sections that the linker generates. Each is planned before layout and filled after it."""
