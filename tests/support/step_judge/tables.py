"""Read `.eh_frame`, and the landing pads of each function's exception table (its LSDA)."""

from bisect import bisect_right
from typing import NamedTuple

from support.step_judge.image import BASE

CFA = -1  # stands for a register's number in the CFA's rule
_OMITTED = 0xFF


class Rule(NamedTuple):
    """How to find one value of the caller's."""

    register: int  # DWARF's number, or CFA
    kind: str
    argument: object = None
    key: str = ""  # with which the return address is signed: "a" or "b"

    def __str__(self):
        name = "cfa" if self.register == CFA else f"r{self.register}"
        return " ".join(map(str, filter(None, (f"{name}:", self.kind, self.argument, self.key and "signed"))))


class Row(NamedTuple):
    rules: frozenset  # one for the CFA, the return address and each callee-saved register
    pushed: int  # the bytes of arguments that the unwinder pops before it enters a landing pad


class Record(NamedTuple):
    name: str
    start: int
    end: int
    addresses: list  # at which each row starts
    rows: list
    lsda: int
    call_sites: list  # start, end and landing pad
    is_called: bool  # and no part that another function jumps into

    def row_at(self, address):
        return self.rows[bisect_right(self.addresses, address) - 1]

    def pad_for(self, address):
        return next((pad for start, end, pad in self.call_sites if start <= address < end), None)


class Cursor:
    def __init__(self, data, offset=0):
        self.data, self.offset = data, offset

    def take(self, size):
        self.offset += size
        return bytes(self.data[self.offset - size : self.offset])

    def fixed(self, size, signed=False):
        return int.from_bytes(self.take(size), "little", signed=signed)

    def leb(self, signed=False):
        value, shift, byte = 0, 0, 0x80
        while byte & 0x80:
            byte = self.data[self.offset]
            value, shift, self.offset = value | (byte & 0x7F) << shift, shift + 7, self.offset + 1
        return value - (1 << shift if signed and byte & 0x40 else 0)

    def pointer(self, encoding):
        place, form = BASE + self.offset, encoding & 15
        value = self.leb() if form == 1 else self.fixed({0: 8, 3: 4, 4: 8}[form & 7], signed=form > 8)
        return value + place if value and encoding & 0x70 == 0x10 else value


def preserved_registers(is_arm):
    """Return the DWARF numbers of the callee-saved registers, and last that of the return address."""
    return [*range(19, 30), *range(72, 80), 30] if is_arm else [3, 6, 12, 13, 14, 15, 16]


def read_records(image):
    """Return an image's records, by the address of their functions."""
    records, cies = {}, {}
    for section in (one for one in image.sections.values() if one.name == ".eh_frame"):
        cursor = Cursor(image.memory, section.address - BASE)
        while cursor.offset < section.address - BASE + len(section.data) and (length := cursor.fixed(4)):
            start, end = cursor.offset, cursor.offset + length
            if back := cursor.fixed(4):
                record = _read_fde(image, cursor, end, *cies[start - back + 4])
                if record.end > record.start:
                    records[record.start] = record
            else:
                cies[start] = _read_cie(cursor, end)
            cursor.offset = end
    return records


def _read_cie(cursor, end):
    augmentation = cursor.take(cursor.data.index(0, cursor.offset + 1) + 1 - cursor.offset)[1:-1].decode()
    factors, _return_column, _length = (cursor.leb(), cursor.leb(True)), cursor.leb(), cursor.leb()
    encodings = {}
    for letter in (one for one in augmentation if one in "PLR"):
        encodings[letter] = cursor.fixed(1)
        if letter == "P":
            cursor.pointer(encodings[letter])
    return encodings, (*factors, "b" if "B" in augmentation else "a"), cursor.take(end - cursor.offset)


def _read_fde(image, cursor, end, encodings, constants, prelude):
    start, size, extra = cursor.pointer(encodings["R"]), cursor.pointer(encodings["R"] & 15), cursor.leb()
    lsda = cursor.pointer(encodings["L"]) if extra else 0
    rows = _run(prelude + cursor.take(end - cursor.offset), *constants, image.is_arm)
    name = image.names.get(start, [hex(start)])[0]
    is_called = ".cold" not in name and rows[0] == _run(b"", *constants, image.is_arm)[0]
    call_sites = list(_call_sites(Cursor(image.memory, lsda - BASE), start)) if lsda else []
    addresses = [start + offset for offset in rows]
    return Record(name, start, start + size, addresses, [*rows.values()], lsda, call_sites, is_called)


def _call_sites(cursor, function):
    base = function if (encoding := cursor.fixed(1)) == _OMITTED else cursor.pointer(encoding)
    if cursor.fixed(1) != _OMITTED:
        cursor.leb()  # where the types are
    encoding, size = cursor.fixed(1), cursor.leb()
    end = cursor.offset + size
    while cursor.offset < end:
        (start, length, pad), _action = [cursor.pointer(encoding) for _ in range(3)], cursor.leb()
        if pad:
            yield function + start, function + start + length, base + pad


def _run(program, code_factor, data_factor, key, is_arm):
    """Run call frame instructions, and return the rows by offset."""
    on_entry = {register: Rule(register, "same") for register in preserved_registers(is_arm)}
    on_entry |= {} if is_arm else {16: Rule(16, "offset", -8)}
    rules, (base, distance), expression = on_entry.copy(), (31, 0) if is_arm else (7, 8), None
    cursor, rows, remembered, offset, pushed, is_signed = Cursor(program + b"\x40"), {}, [], 0, 0, False
    while cursor.offset < len(cursor.data):
        opcode = cursor.fixed(1)
        if opcode >> 6 == 1 or opcode in (2, 3, 4):
            cfa = Rule(CFA, "value", expression) if expression else Rule(CFA, "from", (base, distance))
            signed = {30: rules[30]._replace(key=key)} if is_signed else {}
            rows[offset] = Row(frozenset([cfa, *(rules | signed).values()]), pushed)
            offset += code_factor * (opcode & 63 if opcode > 4 else cursor.fixed(1 << opcode - 2))
        elif opcode >> 6 == 2 or opcode in (5, 0x11):
            register = opcode & 63 if opcode > 0x11 else cursor.leb()
            rules[register] = Rule(register, "offset", cursor.leb(opcode == 0x11) * data_factor)
        elif opcode >> 6 == 3 or opcode == 6:
            register = opcode & 63 if opcode > 6 else cursor.leb()
            rules.pop(register, None)
            rules |= {register: on_entry[register]} if register in on_entry else {}
        elif opcode in (7, 8, 9, 0x10, 0x16):
            register = cursor.leb()
            kind = {7: "undefined", 8: "same", 9: "in", 0x10: "at", 0x16: "value"}[opcode]
            argument = None if opcode < 9 else cursor.leb() if opcode == 9 else cursor.take(cursor.leb())
            rules[register] = Rule(register, kind, argument)
        elif opcode == 0x0A:
            remembered.append((rules.copy(), base, distance, expression, is_signed))
        elif opcode == 0x0B:
            rules, base, distance, expression, is_signed = remembered.pop()
        elif opcode in (0x0C, 0x0D, 0x0E, 0x12, 0x13):
            if opcode not in (0x0E, 0x13):
                base, expression = cursor.leb(), None
            if opcode != 0x0D:
                distance = cursor.leb() if opcode < 0x12 else cursor.leb(True) * data_factor
        elif opcode == 0x0F:
            expression = cursor.take(cursor.leb())
        elif opcode == 0x2D:
            is_signed = not is_signed
        elif opcode == 0x2E:
            pushed = cursor.leb()
        else:
            assert opcode == 0, f"call frame instruction {opcode:#x}"
    return rows
