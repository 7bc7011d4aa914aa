"""Write and read objects whose functions have 64 bytes, 4 references and 6 unwind rows each.

Every contender starts from its input ready made (rows, columns or text) and ends with a file.
ppci writes no unwind tables, and LIEF reads none, so their rows leave them out.
"""

import io
import random
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.harness import Case, Runner, tool
from objsmith import X86_64, ELFWriter, ObjectWriter, Ref, cfi, read, read_unwind

COUNTS = {"small": 10, "usual": 1_000, "large": 100_000}
MOST_FOR_PYELFTOOLS = 10_000  # it would take a quarter of an hour over the rounds of the large input

_CODE = (
    "55 53 4883ec{frame:02x} 4889fb 488d3d00000000 e800000000 4889c5 488b3500000000 48ba{constant}"
    " 4889df e800000000 488d842800010000 4883c4{frame:02x} 5b 5d c3"
)
_TEXT = """\
.p2align 4
.globl {name}
.type {name},@function
{name}:
.cfi_startproc
push %rbp
.cfi_def_cfa_offset 16
.cfi_offset %rbp,-16
push %rbx
.cfi_def_cfa_offset 24
.cfi_offset %rbx,-24
sub ${frame},%rsp
.cfi_def_cfa_offset {cfa}
mov %rdi,%rbx
lea {0}(%rip),%rdi
call {1}
mov %rax,%rbp
mov {2}@GOTPCREL(%rip),%rsi
movabs ${constant},%rdx
mov %rbx,%rdi
call {3}
lea 256(%rax,%rbp),%rax
add ${frame},%rsp
.cfi_def_cfa_offset 24
pop %rbx
pop %rbp
ret
.cfi_endproc
.size {name},64
"""


class Function(NamedTuple):
    name: str
    code: bytes
    refs: list
    unwind: list
    text: str


def make_functions(count: int) -> list[Function]:
    """Each function calls another one at random, and uses three names from other objects."""
    rng = random.Random(count)
    names = [f"module_function_{number}" for number in range(count)]
    variables, imports = ([f"{kind}_{n}" for n in range(count // 100 + 3)] for kind in ("variable", "import"))
    functions = []
    for name in names:
        frame, constant = rng.randrange(8, 128, 16), rng.getrandbits(63)
        targets = [rng.choice(pool) for pool in (variables, names, variables, imports)]
        refs = zip((12, 17, 27, 45), (Ref.ADDRESS, Ref.CALL, Ref.GOT, Ref.CALL), targets, strict=True)
        unwind = [
            *((1, op) for op in (cfi.def_cfa_offset(16), cfi.offset("rbp", -16))),
            *((2, op) for op in (cfi.def_cfa_offset(24), cfi.offset("rbx", -24))),
            (6, cfi.def_cfa_offset(24 + frame)),
            (61, cfi.def_cfa_offset(24)),
        ]
        code = bytes.fromhex(_CODE.format(frame=frame, constant=constant.to_bytes(8, "little").hex()))
        text = _TEXT.format(*targets, name=name, frame=frame, cfa=24 + frame, constant=constant)
        functions.append(Function(name, code, list(refs), unwind, text))
    return functions


def per_call(functions: list[Function], path: Path, with_unwind: bool = True) -> None:
    obj = ObjectWriter(X86_64)
    for name, code, refs, unwind, _ in functions:
        obj.function(name, code, refs=refs, unwind=unwind if with_unwind else None)
    obj.write(path)


def from_sections(functions: list[Function], path: Path, with_unwind: bool = True) -> None:
    obj = ELFWriter(X86_64).add_text_section(b"".join([function.code for function in functions]))
    start = 0
    for name, _, (address, call, got, other_call), unwind, _ in functions:
        obj.add_global_func(name, start, 64)
        obj.add_global_relocation(start + address[0], address[2])
        obj.add_text_relocation(start + call[0], call[2])
        obj.add_got_relocation(start + got[0], got[2])
        obj.add_text_relocation(start + other_call[0], other_call[2])
        if with_unwind:
            obj.add_unwind(name, unwind)
        start += 64
    obj.write(path)


def as_batch(functions: list[Function], *, by_position: bool) -> Callable[[Path], None]:
    names, numbers = [function.name for function in functions], np.arange(len(functions))
    code, sizes = b"".join(function.code for function in functions), np.full(len(functions), 64)
    offsets, kinds, target_names = zip(*(ref for function in functions for ref in function.refs), strict=True)
    targets, column = None, list(target_names)
    if by_position:
        position_of_name = {name: position for position, name in enumerate(dict.fromkeys([*names, *column]))}
        targets, column = list(position_of_name), np.array([position_of_name[name] for name in column])
    refs = (numbers.repeat(4), np.array(offsets), np.array(kinds), column)
    unwind = (numbers.repeat(6), *np.array([row for one in functions for row in one.unwind]).T.copy())

    def write(path: Path) -> None:
        obj = ObjectWriter(X86_64)
        obj.functions(names, code, sizes, refs=refs, targets=targets, unwind=unwind)
        obj.write(path)

    return write


def with_ppci(functions: list[Function], path: Path) -> None:
    from ppci.api import get_arch
    from ppci.binutils.objectfile import ObjectFile, RelocationEntry
    from ppci.format.elf import write_elf

    obj = ObjectFile(get_arch("x86_64"))
    text = obj.get_section(".text", create=True)
    ids = {}
    for function in functions:
        ids[function.name] = len(ids)
        obj.add_symbol(len(ids) - 1, function.name, "global", text.size, ".text", "func", 64)
        text.add_data(function.code)
    for number, function in enumerate(functions):
        for offset, _, target in function.refs:
            if target not in ids:
                ids[target] = len(ids)
                obj.add_symbol(len(ids) - 1, target, "global", None, None, "func", 0)
            obj.add_relocation(RelocationEntry("rel32", ids[target], ".text", 64 * number + offset, -4))
    file = io.BytesIO()
    write_elf(obj, file, type="relocatable")
    path.write_bytes(file.getvalue())


def meaning(path: Path) -> tuple:
    """What an object tells a linker, apart from the order of its symbols."""
    obj = read(path)
    defined = sorted(symbol[:6] for symbol in obj.symbols if symbol.type == "func")
    relocations = sorted(relocation[:5] for relocation in obj.relocations)
    return obj.section(".text").data, obj.section(".eh_frame").data, defined, relocations


def require(is_true: bool, what: str) -> None:
    if not is_true:
        raise SystemExit(f"wrong output: {what}")


def writing(functions: list[Function], work: Path) -> Iterator[Case]:
    label, path, source = f"{len(functions):,} functions", work / "out.o", work / "functions.s"
    source.write_text("".join(function.text for function in functions))
    command = [tool("x86_64-linux-gnu-as"), source, "-o", path]
    subprocess.run(command, check=True)
    expected = meaning(path)

    def check_whole() -> None:
        require(meaning(path) == expected, "it is not GNU as's")

    def check_relocations() -> None:
        listing = subprocess.check_output([tool("readelf"), "-rW", path])
        require(listing.count(b"R_X86_64_") == 4 * len(functions), "the number of relocations")

    def runner(work: Callable[[], None] | list, check: Callable[[], None] = check_whole) -> Runner:
        return Runner(work, check, prepare=partial(path.unlink, missing_ok=True))

    gnu_as, ppci = {"GNU as": runner(command)}, {"ppci": runner(partial(with_ppci, functions, path), check_relocations)}
    for name, write in (("ObjectWriter", per_call), ("ELFWriter", from_sections)):
        yield Case(f"Write per call, `{name}`", label, runner(partial(write, functions, path)), gnu_as, {"GNU as": 4})
        ours = runner(partial(write, functions, path, with_unwind=False), check_relocations)
        yield Case(f"Write per call, `{name}`, no unwind rows", label, ours, ppci, {"ppci": 8})
    for how, by_position in (("position", True), ("name", False)):
        ours = runner(partial(as_batch(functions, by_position=by_position), path))
        yield Case(f"Write as a batch, targets by {how}", label, ours, gnu_as, {"GNU as": 30})


def scaling(functions: list[Function], work: Path) -> Iterator[Case]:
    """Ten times the input may cost 13 times as much."""
    tenth, path = make_functions(len(functions) // 10), work / "scaled.o"
    label, peer = f"{len(functions):,} functions", f"itself, on {len(tenth):,}"
    for name, large, small in (
        ("per call", partial(per_call, functions), partial(per_call, tenth)),
        ("as a batch", as_batch(functions, by_position=True), as_batch(tenth, by_position=True)),
    ):
        ours, theirs = (Runner(partial(write, path), prepare=partial(path.unlink, True)) for write in (large, small))
        yield Case(f"Write {name}: ten times the input", label, ours, {peer: theirs}, {peer: 1 / 13})


def read_ours(path: Path, *, with_frames: bool = False) -> tuple:
    obj = read(path)
    symbols = [(symbol.name, symbol.value, symbol.size) for symbol in obj.symbols]
    relocations = [(one.offset, one.type, one.symbol, one.addend) for one in obj.relocations]
    rows = sum(len(record.rules) for record in read_unwind(path).records) if with_frames else 0
    return len(symbols), len(relocations), rows


def read_columns(path: Path) -> tuple:
    obj = read(path)
    table, names = obj.symbol_table, obj.symbol_table.name.tolist()
    symbols = list(zip(names, table.value.tolist(), table.size.tolist(), strict=True))
    table = obj.relocation_table
    targets = map(names.__getitem__, table.symbol.tolist())
    relocations = list(zip(table.offset.tolist(), table.type.tolist(), targets, table.addend.tolist(), strict=True))
    return len(symbols), len(relocations), 0


def read_with_pyelftools(path: Path) -> tuple:
    from elftools.dwarf.callframe import FDE
    from elftools.elf.elffile import ELFFile

    file = ELFFile(io.BytesIO(path.read_bytes()))
    symbols = [
        (one.name, one["st_value"], one["st_size"]) for one in file.get_section_by_name(".symtab").iter_symbols()
    ]
    relocations = [
        (one["r_offset"], one["r_info_type"], symbols[one["r_info_sym"]][0], one["r_addend"])
        for section in file.iter_sections("SHT_RELA")
        for one in section.iter_relocations()
    ]
    entries = file.get_dwarf_info().EH_CFI_entries()
    rows = sum(len(entry.get_decoded().table) for entry in entries if isinstance(entry, FDE))
    return len(symbols), len(relocations), rows


def read_with_lief(path: Path) -> tuple:
    import lief

    file = lief.ELF.parse(path)
    symbols = [(one.name, one.value, one.size) for one in file.symtab_symbols]
    relocations = [(one.address, one.type, one.symbol.name, one.addend) for one in file.relocations]
    return len(symbols), len(relocations), 0


def reading(functions: list[Function], work: Path) -> Iterator[Case]:
    fewer = functions if len(functions) <= MOST_FOR_PYELFTOOLS else make_functions(MOST_FOR_PYELFTOOLS)
    for what, some, our_way, peer, their_way, target in (
        (
            "symbols, relocations and frames",
            fewer,
            partial(read_ours, with_frames=True),
            "pyelftools",
            read_with_pyelftools,
            10,
        ),
        ("symbols and relocations, by item", functions, read_ours, "LIEF", read_with_lief, 2),
        ("symbols and relocations, by column", functions, read_columns, "LIEF", read_with_lief, 2),
    ):
        path = work / f"{peer}.o"
        per_call(some, path)
        ours, theirs = partial(our_way, path), partial(their_way, path)
        contender = Runner(ours, lambda ours=ours, theirs=theirs: require(ours() == theirs(), "the counts differ"))
        yield Case(f"Read {what}", f"{len(some):,} functions", contender, {peer: Runner(theirs)}, {peer: target})


def cases(work: Path, size: str) -> Iterator[Case]:
    functions = make_functions(COUNTS[size])
    yield from writing(functions, work)
    if size == "large":
        yield from scaling(functions, work)
    yield from reading(functions, work)
