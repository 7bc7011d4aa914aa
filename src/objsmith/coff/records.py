"""Each structure of a COFF object, declared once."""

from objsmith.columns.records import record

FILE_HEADER = record(
    "machine:u2 section_count:u2 timestamp:u4 symbols_offset:u4 symbol_count:u4 optional_header_size:u2 flags:u2"
)
BIG_FILE_HEADER = record(
    "magic:V4 version:u2 machine:u2 timestamp:u4 class_id:V16 unused:V16"
    " section_count:u4 symbols_offset:u4 symbol_count:u4"
)
SECTION_HEADER = record(
    "name:S8 virtual_size:u4 address:u4 size:u4 offset:u4 relocations_offset:u4 lines_offset:u4"
    " relocation_count:u2 line_count:u2 flags:u4"
)
RELOCATION = record("offset:u4 symbol:u4 type:u2")

# `name` is up to 8 bytes of text, or 4 zeros and then an offset into the string table. In the usual form,
# `section` is unsigned up to MAX_SECTIONS and negative above it.
SYMBOL = record("name:u8 value:u4 section:u2 type:u2 storage_class:u1 aux_count:u1")
BIG_SYMBOL = record("name:u8 value:u4 section:i4 type:u2 storage_class:u1 aux_count:u1")

# Auxiliary records follow their symbol. Each takes the room of one symbol, so a big object pads it by 2 bytes.
AUX_SECTION = record(
    "size:u4 relocation_count:u2 line_count:u2 checksum:u4 associated:u2 selection:u1 unused:u1 associated_high:u2"
)
AUX_WEAK_EXTERNAL = record("fallback:u4 search:u4 unused:V10")

# An entry of .pdata: a function's bounds and its unwind information, each counted from the image's base.
RUNTIME_FUNCTION = record("start:u4 end:u4 info:u4")
