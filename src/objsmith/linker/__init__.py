"""The ELF linker. `api` is the way in, `model.options` says what to do, and `pipeline` lists the passes."""
