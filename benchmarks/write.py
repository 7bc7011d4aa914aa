"""Write and read objects of random functions, and of g++'s.

Every contender starts from its input ready made (rows, columns or text) and ends with a file. GNU as is given the
unwind rows. ppci writes no unwind tables, and LIEF reads none, so their rows leave them out.
"""

import io
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from benchmarks._functions import Function, compiled_source, functions_of, random_source
from benchmarks.harness import Case, Runner, tool
from objsmith import WINDOWS_X86_64, X86_64, Code, ELFWriter, ObjectWriter, Ref, Target, read, read_unwind
from objsmith.code.unwinding import forget

COUNTS = {"small": 10, "usual": 1_000, "large": 100_000}
MOST_FOR_PYELFTOOLS = 10_000  # it would take a quarter of an hour over the rounds of the large input

# How the unwind rows come about: what the tables call it, `check=`, and whether they are given.
MODES = {"`check=False`, rows given": (False, True), "rows derived": (True, False), "rows checked": (True, True)}


def random_functions(number: int, work: Path) -> tuple[Path, list[Function]]:
    source = work / f"random{number}.s"
    source.write_text(random_source(number))
    return source, functions_of(source)


def per_call(
    functions: list[Function], path: Path, check: bool = False, gives_rows: bool = True, target: Target = X86_64
) -> None:
    obj = ObjectWriter(target, check=check)
    for name, code, refs, unwind in functions:
        obj.function(name, code, refs=refs, unwind=unwind if gives_rows else None)
    obj.write(path)


def without_unwind(functions: list[Function], path: Path) -> None:
    obj = ObjectWriter(X86_64, check=False)
    for name, code, refs, _ in functions:
        obj.function(name, code, refs=refs, unwind=False)
    obj.write(path)


def from_sections(functions: list[Function], path: Path) -> None:
    padded = [function.code + b"\x90" * (-len(function.code) % 16) for function in functions]
    obj = ELFWriter(X86_64).add_text_section(b"".join(padded))
    add = {Ref.CALL: obj.add_text_relocation, Ref.ADDRESS: obj.add_global_relocation, Ref.GOT: obj.add_got_relocation}
    start = 0
    for (name, code, refs, unwind), whole in zip(functions, padded, strict=True):
        obj.add_global_func(name, start, len(code))
        for offset, kind, target in refs:
            add[kind](start + offset, target)
        obj.add_unwind(name, unwind)
        start += len(whole)
    obj.write(path)


def as_batch(
    functions: list[Function],
    check: bool = False,
    gives_rows: bool = True,
    target: Target = X86_64,
    by_name: bool = False,
) -> Callable[[Path], None]:
    names, codes, all_refs, all_rows = map(list, zip(*functions, strict=True))
    numbers, code, sizes = np.arange(len(names)), b"".join(codes), np.array(list(map(len, codes)))
    offsets, kinds, column, addends = map(list, zip(*((*ref, 0)[:4] for refs in all_refs for ref in refs), strict=True))
    targets = None
    if not by_name:
        position_of_name = {name: position for position, name in enumerate(dict.fromkeys([*names, *column]))}
        targets, column = list(position_of_name), np.array([position_of_name[name] for name in column])
    refs = (numbers.repeat(list(map(len, all_refs))), np.array(offsets), np.array(kinds), column, np.array(addends))
    rows = np.array([row for rows in all_rows for row in rows]).T.copy()
    unwind = (numbers.repeat(list(map(len, all_rows))), *rows) if gives_rows else None

    def write(path: Path) -> None:
        obj = ObjectWriter(target, check=check)
        obj.functions(names, code, sizes, refs=refs, targets=targets, unwind=unwind)
        obj.write(path)

    return write


def one_function(number: int, check: bool) -> bytes:
    """What a JIT does for each function that it compiles. Without `check` it has no unwind record either."""
    obj, code = ObjectWriter(X86_64, check=check), Code(X86_64)
    code.emit(b"\x53\xbb" + number.to_bytes(4, "little") + b"\xff\xc3" * (number % 97))  # mov ebx; some of inc ebx
    code.emit("488d3d00000000", Ref.ADDRESS, obj.string("hello"))
    code.emit("e800000000", Ref.CALL, "strlen")
    obj.function("f", code.emit("01d8 5b c3"), unwind=None if check else False)
    return obj.to_bytes()


def with_ppci(functions: list[Function], path: Path) -> None:
    from ppci.api import get_arch
    from ppci.binutils.objectfile import ObjectFile, RelocationEntry
    from ppci.format.elf import write_elf

    obj = ObjectFile(get_arch("x86_64"))
    text = obj.get_section(".text", create=True)
    ids = {}
    starts = []
    for function in functions:
        ids[function.name] = len(ids)
        starts.append(text.size)
        obj.add_symbol(len(ids) - 1, function.name, "global", text.size, ".text", "func", len(function.code))
        text.add_data(function.code)
    for start, function in zip(starts, functions, strict=True):
        for offset, _, target in function.refs:
            if target not in ids:
                ids[target] = len(ids)
                obj.add_symbol(len(ids) - 1, target, "global", None, None, "func", 0)
            obj.add_relocation(RelocationEntry("rel32", ids[target], ".text", start + offset, -4))
    file = io.BytesIO()
    write_elf(obj, file, type="relocatable")
    path.write_bytes(file.getvalue())


def meaning(path: Path) -> dict:
    """Each function's code, and the relocations in it. Where GNU as pads, it uses other no-ops."""
    obj = read(path)
    text, records = obj.section(".text").data, read_unwind(path).records
    relocations = sorted(one[1:5] for one in obj.relocations if one.section == ".text")
    starts = np.array([record.start for record in records])
    found = {one.name: [bytes(text[one.start : one.start + one.size])] for one in records}
    owners = starts.searchsorted([one[0] for one in relocations], "right") - 1
    for owner, (offset, *rest) in zip(owners.tolist(), relocations, strict=True):
        if offset < records[owner].start + records[owner].size:
            found[records[owner].name].append((offset - records[owner].start, *rest))
    return found


def afresh(path: Path) -> None:
    """Each round is to meet its functions for the first time."""
    path.unlink(missing_ok=True)
    forget()


def require(is_true: bool, what: str) -> None:
    if not is_true:
        raise SystemExit(f"wrong output: {what}")


def writing(source: Path, functions: list[Function], label: str, work: Path, is_random: bool) -> Iterator[Case]:
    path = work / "out.o"
    expected = meaning(source.with_suffix(".o"))

    def check_whole() -> None:
        found = meaning(path)
        require(found.items() <= expected.items(), "it is not GNU as's")
        require(len(found) >= 0.99 * len(expected), "too few functions have an unwind record")

    def check_relocations() -> None:
        listing = subprocess.check_output([tool("readelf"), "-rW", path])
        require(listing.count(b"R_X86_64_") == sum(len(one.refs) for one in functions), "the number of relocations")

    def runner(work: Callable[[], None] | list, check: Callable[[], None] = check_whole) -> Runner:
        return Runner(work, check, prepare=partial(afresh, path))

    def goal(factor: int, peer: str = "GNU as") -> dict[str, int]:
        """The goals are for 100,000 functions and for compiled code."""
        return {peer: factor} if len(functions) == COUNTS["large"] or not is_random else {}

    gnu_as = {"GNU as": runner([tool("x86_64-linux-gnu-as"), source, "-o", path])}
    for mode, (check, gives_rows) in MODES.items():
        ours = runner(partial(per_call, functions, path, check, gives_rows))
        yield Case(f"Write per call, {mode}", label, ours, gnu_as, goal(3 if check else 4))
        ours = runner(partial(as_batch(functions, check, gives_rows), path))
        yield Case(f"Write as a batch, {mode}", label, ours, gnu_as, goal(8 if check else 30))
    if not is_random:
        return
    ours = runner(partial(as_batch(functions, by_name=True), path))
    yield Case("Write as a batch, `check=False`, targets by name", label, ours, gnu_as, goal(30))
    yield Case("Write per call, `ELFWriter`", label, runner(partial(from_sections, functions, path)), gnu_as, goal(4))
    ppci = {"ppci": runner(partial(with_ppci, functions, path), check_relocations)}
    ours = runner(partial(without_unwind, functions, path), check_relocations)
    yield Case("Write per call, `check=False`, no unwind rows", label, ours, ppci, goal(8, "ppci"))


def for_windows(functions: list[Function], label: str, work: Path) -> Iterator[Case]:
    """COFF is to be as fast as ELF."""
    path = work / "out.obj"

    def check() -> None:
        require(len(read_unwind(path)) == len(functions), "the number of unwind records")

    for mode, options in list(MODES.items())[:2]:
        ours, elf = (partial(as_batch(functions, *options, target), path) for target in (WINDOWS_X86_64, X86_64))
        yield Case(
            f"Write COFF as a batch, {mode}",
            label,
            Runner(ours, check, forget),
            {"ELF": Runner(elf, None, forget)},
            {"ELF": 1},
        )


def one_at_a_time() -> Case:
    """The difference is the cost of checking, deriving and encoding."""
    numbers, peer = count(), "itself, with no checks or unwind record"

    def check() -> None:
        require(str(read_unwind(one_function(0, True)).rules_at(1).cfa) == "rsp+16", "the unwind record")

    ours, bare = (
        Runner(lambda: one_function(next(numbers), True), check),
        Runner(lambda: one_function(next(numbers), False)),
    )
    return Case("Write one small function from `Code`", "1 function", ours, {peer: bare}, streak=200)


def scaling(functions: list[Function], work: Path) -> Iterator[Case]:
    """Ten times the input may cost 13 times as much."""
    tenth, path = random_functions(len(functions) // 10, work)[1], work / "scaled.o"
    label, peer = f"{len(functions):,} functions", f"itself, on {len(tenth):,}"
    for name, large, small in (
        ("per call", *(partial(per_call, some, check=True, gives_rows=False) for some in (functions, tenth))),
        ("as a batch", *(as_batch(some, check=True, gives_rows=False) for some in (functions, tenth))),
    ):
        ours, theirs = (Runner(partial(write, path), prepare=partial(afresh, path)) for write in (large, small))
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
    fewer = functions[:MOST_FOR_PYELFTOOLS]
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
    source, functions = random_functions(COUNTS[size], work)
    label = f"{len(functions):,} random functions"
    yield from writing(source, functions, label, work, is_random=True)
    yield from for_windows(functions, label, work)
    if size == "small":
        yield one_at_a_time()
    for level in ("-O0", "-O2") if size == "usual" else ():
        source = work / f"compiled{level}.s"
        source.write_text(compiled_source(level))
        compiled = functions_of(source)
        yield from writing(source, compiled, f"{len(compiled):,} functions from g++ {level}", work, is_random=False)
    if size == "large":
        yield from scaling(functions, work)
    yield from reading(functions, work)
