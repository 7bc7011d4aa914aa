"""Functions to write, each as GNU as's text and as a compiler would hand it to objsmith: random ones, and g++'s."""

import random
import re
import subprocess
from bisect import bisect_right
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import tool
from objsmith import Ref, read, read_unwind

_SAVED = ["rbx", "r12", "r13", "r14", "r15"]
_SCRATCH = ["rax", "rcx", "rdx", "r8", "r9", "r10", "r11"]  # under Windows too
_STATEMENTS = [
    "mov %{a},%{b}",
    "add %{a},%{b}",
    "imul ${small},%{a},%{b}",
    "mov {small}(%{a}),%{b}",
    "mov %{a},{large}(%{b})",
    "lea {small}(%{a},%{b},4),%{a}",
    "movabs ${huge},%{a}",
    "xor ${large},%{a}",
    "addsd {small}(%{a}),%xmm1",
    "lea {variable}(%rip),%{a}",
    "mov {variable}@GOTPCREL(%rip),%{a}",
    "cmp %{a},%{b}\njl {label}",
    "test %{a},%{a}\njne {label}",
]
_GOT_LOAD, _MOV = 42, 0x8B
_REF_OF_TYPE = {2: Ref.ADDRESS, 4: Ref.CALL, _GOT_LOAD: Ref.GOT}
_CXX = """
#include <algorithm>
#include <deque>
#include <fstream>
#include <map>
#include <random>
#include <regex>
#include <unordered_map>
template class std::basic_regex<char>;
template class std::basic_regex<wchar_t>;
template class std::basic_filebuf<char16_t>;
template class std::deque<std::string>;
template class std::vector<std::wstring>;
template class std::map<std::string, std::vector<double>>;
template class std::unordered_map<long, std::string>;
bool search(std::string &s, std::regex &r, std::wstring &w, std::wregex &v) {
    return std::regex_search(s, r) && std::regex_match(w, v);
}
double draw(std::mt19937 &g, std::vector<float> &v) {
    std::stable_sort(v.begin(), v.end());
    return std::gamma_distribution<>()(g) + std::poisson_distribution<>(3)(g);
}
"""


class Function(NamedTuple):
    name: str
    code: bytes
    refs: list
    unwind: list


def random_source(count: int) -> str:
    """Functions of about 100 bytes. They differ in frame, length, instructions, branches and number of returns."""
    rng = random.Random(count)
    names = [f"module_function_{number}" for number in range(count)]
    variables, imports = ([f"{kind}_{n}" for n in range(count // 100 + 3)] for kind in ("variable", "import"))
    lines = []
    for number, name in enumerate(names):
        is_leaf = rng.random() < 0.15
        prologue, epilogue = ([], ["ret"]) if is_leaf else _random_frame(rng)
        labels = [f".L{number}_{n}" for n in range(rng.randint(1, 3))]
        body = []
        for _ in range(rng.randint(2, 24)):
            a, b = rng.sample(_SCRATCH, 2)
            numbers = {"small": rng.randrange(128), "large": rng.getrandbits(20), "huge": rng.getrandbits(63)}
            statement = rng.choice(_STATEMENTS if is_leaf else [*_STATEMENTS, *["call {callee}"] * 3])
            callee, variable = rng.choice(rng.choice([names, imports])), rng.choice(variables)
            body.append(
                statement.format(a=a, b=b, callee=callee, variable=variable, label=rng.choice(labels), **numbers)
            )
        for label in labels[1:]:
            body.insert(rng.randint(0, len(body)), f"{label}:")
        if rng.random() < 0.25:
            body += [f"jz {labels[0]}", ".cfi_remember_state", *epilogue, ".cfi_restore_state"]
        lines += [".p2align 4,0x90", f".globl {name}", f".type {name},@function", f"{name}:", ".cfi_startproc"]
        lines += [*prologue, *body, f"{labels[0]}:", *epilogue, ".cfi_endproc", f".size {name},.-{name}\n"]
    return "\n".join(lines)


def _random_frame(rng: random.Random) -> tuple[list[str], list[str]]:
    has_pointer = rng.random() < 0.3
    pushed = ["rbp"] * has_pointer + _SAVED[: rng.randint(0, 5)]
    prologue, epilogue = [], ["ret"]
    for slot, register in enumerate(pushed, 2):
        is_counted = not has_pointer or register == "rbp"
        prologue += [f"push %{register}", *[f".cfi_def_cfa_offset {8 * slot}"] * is_counted]
        prologue += [f".cfi_offset %{register},{-8 * slot}"]
        prologue += ["mov %rsp,%rbp", ".cfi_def_cfa_register %rbp"] * (register == "rbp")
        epilogue[:0] = [f"pop %{register}", *[f".cfi_def_cfa %rsp,{8 * slot - 8}"] * is_counted]
    size, depth = 16 * int(rng.expovariate(0.25)) + 8 * (len(pushed) % 2 == 0), 8 * len(pushed) + 8
    if size:
        prologue += [f"sub ${size},%rsp", *[f".cfi_def_cfa_offset {depth + size}"] * (not has_pointer)]
        epilogue[:0] = [f"add ${size},%rsp", *[f".cfi_def_cfa_offset {depth}"] * (not has_pointer)]
    return prologue, epilogue


def compiled_source(level: str) -> str:
    """What g++ makes of some of its standard library. All goes into `.text`, and every function is global."""
    options = [level, "-fPIC", "-fno-exceptions", "-fno-reorder-blocks-and-partition", "-S", "-xc++", "-", "-o", "-"]
    text = subprocess.run(
        [tool("x86_64-linux-gnu-g++"), *options], input=_CXX, capture_output=True, text=True, check=True
    )
    source = re.sub(r"\t\.section\t\.text\S*", "\t.text", text.stdout)
    return re.sub(r"\t\.type\t(\S+), @function", r"\t.weak \1\n\g<0>", source)


def functions_of(source: Path) -> list[Function]:
    """Assemble a file, and take its object apart again."""
    path = source.with_suffix(".o")
    subprocess.run([tool("x86_64-linux-gnu-as"), source, "-o", path], check=True)
    obj, records = read(path), read_unwind(path).records
    text, starts = obj.section(".text").data, [record.start for record in records]
    functions = [Function(one.name, bytes(text[one.start : one.start + one.size]), [], one.rows) for one in records]
    for section, offset, kind, symbol, addend, _, _ in obj.relocations:
        if section == ".text":
            number = bisect_right(starts, offset) - 1
            is_plain = addend == -4 and (kind != _GOT_LOAD or text[offset - 2] == _MOV)
            ref = _REF_OF_TYPE.get(kind) if is_plain else None
            row = (ref, symbol) if ref else (kind, symbol, addend)
            functions[number].refs.append((offset - starts[number], *row))
    return functions
