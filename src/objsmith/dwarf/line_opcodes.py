"""The numbers of DWARF's line-number program (section 6.2), without their prefixes."""

EXTENDED = 0
COPY = 1
ADVANCE_PC = 2
ADVANCE_LINE = 3
SET_FILE = 4
SET_COLUMN = 5
NEGATE_STMT = 6
CONST_ADD_PC = 8
FIXED_ADVANCE_PC = 9
SET_PROLOGUE_END = 10
OPERAND_COUNTS = bytes([0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1])  # of the standard opcodes, from 1

END_SEQUENCE, SET_ADDRESS = 1, 2  # extended opcodes
PATH, DIRECTORY_INDEX = 1, 2  # what an entry of the header's tables holds

FORM_ADDR = 0x01
FORM_DATA2 = 0x05
FORM_DATA4 = 0x06
FORM_DATA8 = 0x07
FORM_STRING = 0x08
FORM_BLOCK = 0x09
FORM_DATA1 = 0x0B
FORM_FLAG = 0x0C
FORM_STRP = 0x0E
FORM_UDATA = 0x0F
FORM_SEC_OFFSET = 0x17
FORM_DATA16 = 0x1E
FORM_LINE_STRP = 0x1F
