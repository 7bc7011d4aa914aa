"""Judge unwind rules by running code one instruction at a time, in an emulator that shares nothing with objsmith."""

import random
from bisect import bisect_right

from support.tools import need_module

CODE, STACK, STACK_SIZE, RETURN = 0x100000, 0x7000_0000, 0x100000, 0x5000
_PAGE, _WORD = 0x1000, (1 << 64) - 1
_X86 = "rax rdx rcx rbx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15"


class Stepper:
    """Runs functions of one target. Calls are skipped, and memory appears where it is touched."""

    def __init__(self, target):
        unicorn, capstone = need_module("unicorn"), need_module("capstone")
        self.is_arm = target.architecture == "aarch64"
        constants = need_module(f"unicorn.{'arm64' if self.is_arm else 'x86'}_const")
        self._error, self._capstone = unicorn.UcError, capstone
        self.cpu = (
            unicorn.Uc(unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM)
            if self.is_arm
            else unicorn.Uc(unicorn.UC_ARCH_X86, unicorn.UC_MODE_64)
        )
        if self.is_arm:
            self.cpu.ctl_set_cpu_model(constants.UC_CPU_ARM64_MAX)
        self.general = [*(f"x{n}" for n in range(31)), "sp"] if self.is_arm else _X86.split()
        self.vector = [f"v{n}" for n in range(32)] if self.is_arm else [f"xmm{n}" for n in range(16)]
        self.sp, self.pc, self.ra = ("sp", "pc", "x30") if self.is_arm else ("rsp", "rip", "rip")
        prefix = "UC_ARM64_REG_" if self.is_arm else "UC_X86_REG_"
        names = [*self.general, *self.vector, self.pc]
        self._ids = {name: getattr(constants, prefix + name.upper()) for name in names}
        self.preserved = [target.unwinding.register_names[number] for number in sorted(target.convention.callee_saved)]
        self._disassembler = capstone.Cs(*[getattr(capstone, name) for name in target.capstone])
        self.cpu.mem_map(CODE, 0x100000)
        self.cpu.mem_map(STACK - STACK_SIZE, STACK_SIZE + _PAGE)
        self._pages = []
        self.cpu.hook_add(unicorn.UC_HOOK_MEM_UNMAPPED, self._map)

    def _map(self, cpu, _access, address, size, *_):
        page = address & -_PAGE
        try:
            cpu.mem_map(page, _PAGE)
        except self._error:
            return False
        self._pages.append(page)
        return True

    def __getitem__(self, name):
        return self.cpu.reg_read(self._ids[name]) & _WORD

    def __setitem__(self, name, value):
        self.cpu.reg_write(self._ids[name], value)

    def load(self, code):
        """Put a function at CODE."""
        self.cpu.mem_write(CODE, bytes(code) + bytes(16))
        self.cpu.ctl_remove_cache(CODE, CODE + len(code) + 16)
        self._code, self._texts = bytes(code), {}

    def execute(self, address):
        """Run one instruction, and tell whether it could be run."""
        if not self._text(address - CODE)[1]:  # the emulator aborts on some bytes that are no instruction
            return False
        try:
            self.cpu.emu_start(address, RETURN, count=1)
        except self._error:
            return False
        return True

    def walk(self, arguments=(), *, rng=None, exits=(), limit=3000):
        """Yield the offset of each instruction before it runs.

        With `rng`, branches go either way at random. `exits` are the offsets of fields that have a relocation.
        """
        while self._pages:
            self.cpu.mem_unmap(self._pages.pop(), _PAGE)
        junk = random.Random(0)
        self.cpu.mem_write(STACK - 0x2000, bytes(0x2000))
        for name in (*self.general, *self.vector):
            self[name] = junk.getrandbits(28) << 16 | 1 << 44
        for name, value in zip(("x0", "x1", "x2") if self.is_arm else ("rdi", "rsi", "rdx"), arguments, strict=False):
            self[name] = value
        self[self.sp] = STACK - 8 * (not self.is_arm)
        self.cpu.mem_write(STACK - 8, RETURN.to_bytes(8, "little") * (not self.is_arm) or bytes(8))
        if self.is_arm:
            self["x30"] = RETURN
        self._entry = {name: self[name] for name in self.preserved} | {self.ra: RETURN}
        offset, previous = 0, ""
        for _ in range(limit):
            if not 0 <= offset < len(self._code):
                return
            yield offset
            size, mnemonic, operands = self._text(offset)
            following = offset + size
            is_branch = mnemonic.startswith(("j", "b.", "cb", "tb")) and mnemonic not in ("jmp", "tbl", "tbx")
            if mnemonic in ("call", "bl", "blr") and (
                operands != hex(CODE + following) or following - 4 in exits or self.is_arm
            ):
                if not self._text(following)[2].startswith("rsp, rax"):  # a probe keeps its argument
                    for name in set(self.general).difference(self.preserved, [self.sp]):
                        self[name] = junk.getrandbits(8)
                offset = following
            elif (is_branch or mnemonic in ("jmp", "b")) and any(at in exits for at in range(offset, following)):
                if not is_branch:
                    return
                offset = following
            elif is_branch and rng and not previous.startswith(("cmp rsp", "cmp sp")):
                offset = rng.choice([following, int(operands.split()[-1].lstrip("#"), 0) - CODE])
            elif rng and (mnemonic == "br" or (mnemonic.endswith("jmp") and not operands.startswith("0x"))):
                return  # the jump table is not loaded
            elif mnemonic.startswith("rep") and "ret" not in mnemonic:
                offset = following
            elif self.execute(CODE + offset) or self[self.pc] == RETURN:
                offset = self[self.pc] - CODE
            else:
                return
            previous = f"{mnemonic} {operands}"

    def mnemonic(self, offset):
        """Return the name of the instruction at an offset."""
        return self._text(offset)[1]

    def _text(self, offset):
        if offset not in self._texts:
            found = next(self._disassembler.disasm_lite(self._code[offset : offset + 15], CODE + offset, 1), None)
            self._texts[offset] = found[1:] if found else (1, "", "")
        return self._texts[offset]

    def fault(self, record, offset):
        """Return what the record's rules get wrong about the caller now, or an empty string."""
        rules = record.rules[bisect_right(record.rules, offset, key=lambda one: one.offset) - 1]
        cfa = (
            self._evaluate(rules.cfa.expression)
            if rules.cfa.expression
            else self[rules.cfa.register] + rules.cfa.offset
        )
        if cfa != STACK:
            return f"{offset:#x}: cfa = {rules.cfa}"
        for name, value in self._entry.items():
            rule = rules.registers.get(name)
            if rule is None or rule.kind in ("same_value", "register"):
                found = self[(rule and rule.register) or name]
            else:
                found = self._read(self._evaluate(rule.expression) if rule.expression else cfa + rule.offset)
            # A signature lies in the high bits of the return address.
            if found != value and not (name == self.ra and rules.is_return_signed and found & 0xFFFFFFFF == value):
                return f"{offset:#x}: {name} = {rule}"
        return ""

    def _read(self, address):
        is_on_stack = STACK - STACK_SIZE <= address < STACK + _PAGE - 8
        return int.from_bytes(self.cpu.mem_read(address, 8), "little") if is_on_stack else -1

    def _evaluate(self, expression):
        """Evaluate DW_OP_bregN, then any DW_OP_deref and DW_OP_plus_uconst."""
        rest = list(expression)

        def number(is_signed):
            value = shift = 0
            while True:
                byte = rest.pop(0)
                value, shift = value | (byte & 0x7F) << shift, shift + 7
                if byte < 0x80:
                    return value - (1 << shift if is_signed and byte & 0x40 else 0)

        value = self[self.general[rest.pop(0) - 0x70]] + number(True)
        while rest:
            value = self._read(value) if rest.pop(0) == 0x06 else value + number(False)
        return value
