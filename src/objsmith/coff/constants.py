"""The numbers of COFF objects, under their names in Microsoft's PE specification."""

IMAGE_FILE_MACHINE_UNKNOWN = 0
IMAGE_FILE_MACHINE_I386 = 0x14C
IMAGE_FILE_MACHINE_AMD64 = 0x8664
IMAGE_FILE_MACHINE_ARM64 = 0xAA64

# An object with more sections than this needs the header and the wider symbols of a "big object" (/bigobj).
MAX_SECTIONS = 0xFEFF
# A big object, like a member of an import library, starts with a machine of 0 and then 0xFFFF.
ANONYMOUS_MAGIC = b"\0\0\xff\xff"
BIG_VERSION = 2
BIG_CLASS_ID = bytes.fromhex("c7a1bad1eebaa94baf20faf66aa4dcb8")

# Ours: COFF has no visibility, so this section lists the names that a DLL is not to export, each followed by a NUL.
HIDDEN_SECTION = b".objsmith.hidden"

NAME_SIZE = 8  # a longer name is in the string table
# A section's header gives a long name as "/" and its offset in decimal, or past this as "//" and base 64.
MAX_DECIMAL_OFFSET = 9_999_999

IMAGE_SCN_CNT_CODE = 0x20
IMAGE_SCN_CNT_INITIALIZED_DATA = 0x40
IMAGE_SCN_CNT_UNINITIALIZED_DATA = 0x80
IMAGE_SCN_LNK_INFO = 0x200
IMAGE_SCN_LNK_REMOVE = 0x800
IMAGE_SCN_LNK_COMDAT = 0x1000
IMAGE_SCN_ALIGN_MASK = 0x00F00000  # log2 of the alignment, plus 1; 0 means 16 bytes
IMAGE_SCN_LNK_NRELOC_OVFL = 0x01000000  # the first relocation's offset is the count, itself included
IMAGE_SCN_MEM_DISCARDABLE = 0x02000000
IMAGE_SCN_MEM_SHARED = 0x10000000
IMAGE_SCN_MEM_EXECUTE = 0x20000000
IMAGE_SCN_MEM_READ = 0x40000000
IMAGE_SCN_MEM_WRITE = 0x80000000
ALIGN_SHIFT = 20
MAX_ALIGN = 8192
RELOCATION_OVERFLOW = 0xFFFF  # a header's count under IMAGE_SCN_LNK_NRELOC_OVFL

IMAGE_SYM_UNDEFINED = 0  # with a value, a common symbol of that size
IMAGE_SYM_ABSOLUTE = -1
IMAGE_SYM_DEBUG = -2

FUNCTION_TYPE = 0x20  # IMAGE_SYM_DTYPE_FUNCTION, in its place in a symbol's type

IMAGE_SYM_CLASS_EXTERNAL = 2
IMAGE_SYM_CLASS_STATIC = 3
IMAGE_SYM_CLASS_LABEL = 6
IMAGE_SYM_CLASS_FUNCTION = 101
IMAGE_SYM_CLASS_FILE = 103
IMAGE_SYM_CLASS_SECTION = 104
IMAGE_SYM_CLASS_WEAK_EXTERNAL = 105

IMAGE_COMDAT_SELECT_NODUPLICATES = 1
IMAGE_COMDAT_SELECT_ANY = 2
IMAGE_COMDAT_SELECT_SAME_SIZE = 3
IMAGE_COMDAT_SELECT_EXACT_MATCH = 4
IMAGE_COMDAT_SELECT_ASSOCIATIVE = 5
IMAGE_COMDAT_SELECT_LARGEST = 6

IMAGE_WEAK_EXTERN_SEARCH_NOLIBRARY = 1
IMAGE_WEAK_EXTERN_SEARCH_LIBRARY = 2
IMAGE_WEAK_EXTERN_SEARCH_ALIAS = 3
IMAGE_WEAK_EXTERN_ANTI_DEPENDENCY = 4
