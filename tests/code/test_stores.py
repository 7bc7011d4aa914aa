"""How much memory each instruction may store to, judged by objdump and by an emulator."""

import random
import re
from itertools import product

import numpy as np
import pytest

from objsmith import AARCH64, X86_64
from objsmith.code.decoding import decode
from objsmith.targets.instructions import Action, Flow
from support.machines import ARM, X86
from support.tools import need_module, run

CODE, STACK = 0x1000, 0x4000_0000
_SIZE_OF_WORD = {"BYTE": 1, "WORD": 2, "DWORD": 4, "QWORD": 8, "TBYTE": 10, "OWORD": 16}
_SIZE_OF_WORD |= {"XMMWORD": 16, "YMMWORD": 32, "ZMMWORD": 64}
# Their first operand is in memory, and they only read it.
_READING = (
    r"cmp|test|bt|i?(mul|div)|push|call|jmp|nop|prefetch\w*|cl(flush\w*|wb|demote)|ver[rw]|l(ldt|tr|[gi]dt|msw)|invlpg"
    r"|f(i?(add|mul|comp?|subr?|divr?|ld)|bld|ldcw|ldenvw?|rstorw?)|f?xrstors?(64)?|v?ldmxcsr|ldtilecfg|ptwrite"
    r"|vm(ptrld|clear|xon)|clrssbsy|aes\w*kl"
)


def decode_each(target, samples, stride):
    """Return the form and the operand of each sample's first instruction, and its size."""
    data = np.frombuffer(b"".join(samples), np.uint8)
    code = decode(target, data, np.arange(0, len(data), stride), np.full(len(samples), stride))
    rows = code.first[:-1]
    forms = [code.forms.all[number] for number in code.form[rows]]
    return zip(forms, code.operand[rows].tolist(), np.diff(code.start)[rows].tolist(), strict=True)


def stored_ranges(form, operand):
    """Return the base register, start and end of each store."""
    stores = [effect for effect in form.effects if effect.action in (Action.STORE, Action.FILL)]
    return [(one.source, at := one.offset + (operand & one.mask) * one.scale, at + one.other) for one in stores]


def x86_encodings(rng):
    """Yield every opcode with every kind of prefix, each with the operand [rsp + 1 unit]."""
    escapes = [f"{prefix}{rex}{escape}" for prefix, rex in product(["", "66", "f2", "f3"], ["", "48"])
               for escape in ("", "0f", "0f38", "0f3a")]  # fmt: skip
    for kind, wide in product(range(4), (0, 0x80)):
        escapes += [f"c4{0xE0 | number:x}{wide | 0x78 | size | kind:02x}" for number in (1, 2, 3) for size in (0, 4)]
        escapes += [f"62f{number}{wide | 0x7C | kind:02x}{rng.randrange(3) << 5 | 8:02x}" for number in (1, 2, 3, 5, 6)]
    for escape, opcode in product(escapes, range(256)):
        is_group = not re.search("^c4|^62|0f3.$", escape) or opcode == 0xAE
        for extension in range(8) if is_group and len(escape) < 5 else [rng.randrange(8)]:
            yield bytes.fromhex(f"{escape}{opcode:02x}{0x44 | extension << 3:02x}2401").ljust(24, b"\x90")


def test_x86_stores_cover_what_objdump_shows_and_loads_store_nothing(tmp_path):
    samples = list(x86_encodings(random.Random(1)))
    decoded = [(sample, *rest) for sample, rest in zip(samples, decode_each(X86_64, samples, 24), strict=True)]
    decoded = [one for one in decoded if one[1].flow == Flow.NEXT and not one[1].name.startswith(("push", "pop"))]
    (tmp_path / "code").write_bytes(b"".join(sample[: size + 6] for sample, _, _, size in decoded))
    text = run(
        X86.tool("objdump"), "-Dw", "--no-show-raw-insn", "-bbinary", "-mi386:x86-64", "-Mintel", tmp_path / "code"
    )
    lines = dict(
        re.findall(
            r"^ *(\w+):\t(?:(?:rex\S*|data16|rep\w*|xacquire|xrelease|\{\w+\}) )*(.*rsp\+.*)$", text.stdout, re.M
        )
    )
    position, stores, wrong = 0, 0, []
    for sample, form, operand, size in decoded:
        line, position = lines.get(f"{position:x}", "(bad)"), position + size + 6
        if re.search(r"bad|^bnd|^nop|^movdir64b|^enqcmd", line):
            continue
        found = re.match(r"(\S+) +(?:(\w+) PTR )?\[rsp\+(\w+)\]", line)
        ours = [(start, end) for base, start, end in stored_ranges(form, operand) if base == 7]
        if found and not re.fullmatch(_READING, found[1]):
            start, least = int(found[3], 0), _SIZE_OF_WORD.get(found[2], 1)
            is_right = len(ours) == 1 and ours[0][0] == start and ours[0][1] >= start + least
            stores += 1
        else:
            is_right = not ours or bool(re.match(r"cl|ptwrite|ldtilecfg|tileload", line))  # these are rare
        wrong += [] if is_right else [(sample[:size].hex(), line, ours)]
    assert not wrong
    assert stores > 900


def random_store(target, rng):
    if target is AARCH64:  # a load or store, scalable or not, with sp or x29 as its base
        top = rng.choice([rng.getrandbits(7) & ~0b101 | 0b100] * 4 + [0b1110010])
        word = top << 25 | rng.getrandbits(25) & ~0x3E0 | rng.choice([29, 31]) << 5
        return (word | rng.choice([0, 0, 0x1F7C00]) ^ rng.choice([0, 0, 0, word & 0x3F0000])).to_bytes(4, "little")
    prefix = (
        rng.choice(["", "", "66", "f2", "f3"]) + rng.choice(["", "48"]) + rng.choice(["", "0f", "0f", "0f38", "0f3a"])
    )
    operand = rng.choice([[0x44, 0x24], [0x45], [0x44, 0x65], [0x04, 0xE4]])
    operand[0] |= rng.randrange(8) << 3
    return (bytes.fromhex(prefix) + bytes([rng.randrange(256), *operand, 16 * rng.randrange(16)])).ljust(16, b"\1")


@pytest.mark.parametrize(("machine", "count"), [(X86, 8000), (ARM, 4000)], ids=["x86_64", "aarch64"])
def test_no_random_instruction_stores_outside_what_its_form_says(machine, count):
    unicorn, capstone, target = need_module("unicorn"), need_module("capstone"), machine.target
    is_arm, rng, written = machine is ARM, random.Random(2), []
    constants = need_module("unicorn.arm64_const" if is_arm else "unicorn.x86_const")
    cpu = unicorn.Uc(*((unicorn.UC_ARCH_ARM64, 0) if is_arm else (unicorn.UC_ARCH_X86, unicorn.UC_MODE_64)))
    if is_arm:
        cpu.ctl_set_cpu_model(constants.UC_CPU_ARM64_MAX)
    samples = [random_store(target, rng) for _ in range(count)]
    stride = len(samples[0])
    cpu.mem_map(CODE, 0x400000)
    cpu.mem_write(CODE, b"".join(samples))
    cpu.mem_map(STACK - 0x20000, 0x40000)
    cpu.hook_add(unicorn.UC_HOOK_MEM_WRITE, lambda _cpu, _access, address, size, *_: written.append((address, size)))
    # Only a store through one of these lands on the stack. An index counts as another pointer.
    names = (
        {"sp": STACK, "x29": STACK + 0x1000} if is_arm else {"rsp": STACK, "rbp": STACK + 0x1000, "rdi": STACK - 0x1000}
    )
    disassembler, stores = capstone.Cs(*[getattr(capstone, name) for name in target.capstone]), 0
    for number, (form, operand, size) in enumerate(decode_each(target, samples, stride)):
        text = " ".join(next(disassembler.disasm_lite(samples[number], 0, 1), (0, 0, ""))[2:])
        if form.flow != Flow.NEXT or not text or re.search(r"\[\w+, [wxz]|^pop|^enter|^rep|^bt|rstor|ldenv", text):
            continue  # the emulator aborts on some bytes that are no instruction, or on a state that is none
        if "[" in text and not re.search(rf"(?<![fg]s:)\[({'|'.join(names)})\b(?! \+ r)", text):
            continue
        for name, value in names.items():
            cpu.reg_write(getattr(constants, f"UC_{'ARM64' if is_arm else 'X86'}_REG_{name.upper()}"), value)
        written.clear()
        try:
            cpu.emu_start(CODE + stride * number, CODE + stride * number + size, count=1)
        except unicorn.UcError:
            continue
        values = {target.unwinding.registers[name]: value for name, value in names.items()}
        ranges = [
            range(values.get(base, 0) + low, values.get(base, 0) + high)
            for base, low, high in stored_ranges(form, operand)
        ]
        for address, size in written:
            assert any(address in one and address + size - 1 in one for one in ranges), (samples[number].hex(), text)
        stores += bool(written)
    assert stores > 300
