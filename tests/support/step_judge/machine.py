"""A processor in Unicorn that has just been called, and that can tell which unwind rules hold."""

import struct
from functools import cache

from support.step_judge.image import BASE
from support.step_judge.listing import disassembler
from support.step_judge.tables import CFA, Cursor, preserved_registers
from support.tools import need_module

TOP = 0x7000_0000  # the true CFA
BOTTOM = TOP - 0x80_0000
# What scratch registers and unknown memory hold: as the size of an `alloca`, it runs a probing loop a few times.
JUNK = 0x22348
_PAGE, _MOST_IMAGE, _WORD = 0x1000, 0x400_0000, (1 << 64) - 1
_READ_PAGE, _WRITE_PAGE = 0x1000, 0x2000
_SIGNATURE_OF_KEY = {"": 0, "a": 0x2A << 48, "b": 0x15 << 48}
_BELOW = 256  # bytes under the stack pointer that a snapshot keeps, and a call destroys
_JUNK_PAGE = struct.pack("<Q", JUNK) * (_PAGE // 8)
_X86 = "rax rdx rcx rbx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15"


def entry_value(register):
    return 0x5A00_0000_00A5 + (register + 1) * 0x1_0101_0100


class Machine:
    """Registers go by their DWARF numbers. Get it from `machine_for`.

    If it `has_signals`, a slot is lost as soon as it lies below the stack pointer and its red zone, and else at a call.
    """

    def __init__(self, is_arm, has_signals):
        unicorn, self.is_arm = need_module("unicorn"), is_arm
        constants = need_module(f"unicorn.{'arm64' if is_arm else 'x86'}_const")
        if is_arm:
            self._cpu = unicorn.Uc(unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM)
            self._cpu.ctl_set_cpu_model(constants.UC_CPU_ARM64_MAX)
            names = {n: f"x{n}" for n in range(31)} | {31: "sp", 32: "pc"} | {64 + n: f"d{n}" for n in range(32)}
        else:
            self._cpu = unicorn.Uc(unicorn.UC_ARCH_X86, unicorn.UC_MODE_64)
            names = dict(enumerate([*_X86.split(), "rip"]))
        prefix = "UC_ARM64_REG_" if is_arm else "UC_X86_REG_"
        self._ids = {number: getattr(constants, prefix + name.upper()) for number, name in names.items()}
        self._number_of_name = {name: number for number, name in names.items()}
        for name, number in [*self._number_of_name.items()]:  # the 32-bit halves
            half = "w" + name[1:] if is_arm else name + "d" if name[1].isdigit() else "e" + name[1:]
            self._number_of_name.setdefault(half, number)
        self._number_of_name |= {"fp": 29, "lr": 30}
        self.sp, self._pc = (31, 32) if is_arm else (7, 16)
        self._red_zone = TOP if not has_signals else 0 if is_arm else 128
        self.preserved, self._error = preserved_registers(is_arm), unicorn.UcError
        self._cpu.ctl_set_tlb_mode(unicorn.UC_TLB_VIRTUAL)
        self._cpu.hook_add(unicorn.UC_HOOK_TLB_FILL, self._translate)
        self._write_access, self._protection = unicorn.UC_MEM_WRITE, unicorn.unicorn_const
        for start, size in ((_READ_PAGE, 2 * _PAGE), (BASE, _MOST_IMAGE), (BOTTOM, TOP + _PAGE - BOTTOM)):
            self._cpu.mem_map(start, size)
        self._cpu.mem_write(_READ_PAGE, _JUNK_PAGE)
        for register in names.keys() - {self._pc}:
            self[register] = entry_value(register) if register in self.preserved else JUNK
        self[self.sp] = TOP - 8 * (not is_arm)
        self._cpu.mem_write(TOP - _PAGE, _JUNK_PAGE * 2)
        if not is_arm:
            self._cpu.mem_write(TOP - 8, struct.pack("<Q", entry_value(16)))
        self.on_entry = self._cpu.context_save(), TOP - _PAGE, bytes(self._cpu.mem_read(TOP - _PAGE, 2 * _PAGE))
        self._image, self._image_end = None, BASE
        self._deepest = TOP - _PAGE  # no byte of the stack below this has been touched

    def _translate(self, _cpu, address, access, entry, _data):
        """Let any pointer be used: outside the stack, writes are lost, and outside the image, reads give junk."""
        protection = self._protection
        if BOTTOM <= address < TOP + _PAGE:
            self._deepest = min(self._deepest, address & -_PAGE)
            entry.paddr, entry.perms = address, protection.UC_PROT_READ | protection.UC_PROT_WRITE
        elif access == self._write_access:
            entry.paddr, entry.perms = _WRITE_PAGE, protection.UC_PROT_WRITE
        else:
            is_in_image = BASE <= address < self._image_end
            entry.paddr = address if is_in_image else _READ_PAGE
            entry.perms = protection.UC_PROT_READ | protection.UC_PROT_EXEC
        return True

    def load(self, image):
        """Get ready to walk a function of an image."""
        if image is not self._image:
            self._cpu.ctl_remove_cache(BASE, self._image_end + 1)
            self._image, self._image_end = image, BASE + len(image.memory)
            self._cpu.mem_write(BASE, bytes(image.memory))
        self.restore(self.on_entry)
        self._deepest = TOP - _PAGE
        self._cpu.ctl(self._protection.UC_CTL_TLB_FLUSH, self._protection.UC_CTL_IO_WRITE)

    def __getitem__(self, register):
        return self._cpu.reg_read(self._ids[self._number_of_name.get(register, register)])

    def __setitem__(self, register, value):
        self._cpu.reg_write(self._ids[self._number_of_name.get(register, register)], value & _WORD)

    def has(self, name):
        return name in self._number_of_name

    def run(self, address, count=1):
        """Run some instructions, and return the next one's address. One that faults spoils its results instead."""
        try:
            self._cpu.emu_start(address, 0, count=count)
            return self[self._pc]
        except self._error:
            address = self[self._pc]
            return self.skip(address)

    def skip(self, address):
        one = next(disassembler(self.is_arm, True).disasm(bytes(self._cpu.mem_read(address, 15)), address, 1), None)
        for name in map(one.reg_name, one.regs_access()[1]) if one else ():
            if self.has(name):
                self[name] = JUNK
        return address + (one.size if one else 4 if self.is_arm else 1)

    def return_from_call(self, spoiled):
        """Do what a callee may: overwrite what lies below the stack pointer, and some scratch registers."""
        for register in (0, *spoiled, *[30] * self.is_arm):
            self[register] = JUNK
        if BOTTOM + _BELOW <= (sp := self[self.sp]) <= TOP:
            self._cpu.mem_write(sp - _BELOW, _JUNK_PAGE[:_BELOW])

    def sign(self, mnemonic):
        """Sign the return address, authenticate it or strip it. The emulator has no keys, and would do nothing."""
        self[30] = self[30] & (1 << 48) - 1 if mnemonic == "xpaclri" else self[30] ^ _SIGNATURE_OF_KEY[mnemonic[4]]

    def save(self):
        low = min(max(self[self.sp] - _BELOW, BOTTOM), TOP - _BELOW)
        return self._cpu.context_save(), low, bytes(self._cpu.mem_read(low, TOP + _BELOW - low))

    def restore(self, snapshot):
        context, low, stack = snapshot
        self._cpu.context_restore(context)
        stale = max(low - self._deepest, 0)  # what another path left there must not make a wrong rule look right
        self._cpu.mem_write(low - stale, _JUNK_PAGE[:8] * (stale // 8) + bytes(stale % 8) + stack)

    def holding(self, rules):
        """Return those of some rules that give the caller's true values now."""
        lowest = self[self.sp] - self._red_zone
        near = bytes(self._cpu.mem_read(TOP - 512, 512))

        def word_at(address):
            if not max(lowest, BOTTOM) <= address <= TOP + _PAGE - 8:
                return -1
            if TOP - 512 <= address <= TOP - 8:
                return struct.unpack_from("<Q", near, address - TOP + 512)[0]
            return struct.unpack("<Q", self._cpu.mem_read(address, 8))[0]

        found = []
        for rule in rules:
            register, kind, argument, key = rule
            if kind == "offset":
                value = word_at(TOP + argument)
            elif kind in ("same", "in"):
                value = self[register if kind == "same" else argument]
            elif kind == "from":
                value = self[argument[0]] + argument[1]
            elif kind == "undefined":
                continue
            else:
                value = self._evaluate(argument, word_at)
                value = word_at(value) if kind == "at" else value
            if value == (TOP if register == CFA else entry_value(register) ^ _SIGNATURE_OF_KEY[key]):
                found.append(rule)
        return frozenset(found)

    def _evaluate(self, expression, word_at):
        """Evaluate DW_OP_bregN, then any DW_OP_deref and DW_OP_plus_uconst. Anything else gives no value."""
        cursor = Cursor(expression, 1)
        if not 0x70 <= expression[0] < 0x90:
            return -1
        value = self[expression[0] - 0x70] + cursor.leb(True)
        while cursor.offset < len(expression):
            if (opcode := cursor.fixed(1)) not in (0x06, 0x23):
                return -1
            value = word_at(value) if opcode == 0x06 else value + cursor.leb()
        return value


machine_for = cache(Machine)
