"""The ELF linker. `pipeline.link_image` is the way in; `options.LinkOptions` says what to do."""
