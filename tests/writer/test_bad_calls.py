"""A bad call names the symbol and the value, and leaves the writer as it was."""

import random

import numpy as np
import pytest

from objsmith import AARCH64, X86_64, ELFWriter, ObjectWriter, ObjsmithError, Ref, UsageError, cfi, read

CODE = bytes(16)
CALL = (0, Ref.CALL, "new")
FOREIGN = ObjectWriter(AARCH64)


def started(target=AARCH64):
    obj = ObjectWriter(target, "a.toy", check=False)
    obj.function("old", CODE, refs=[(0, Ref.CALL, "wanted")], binding="local")
    obj.rodata("constant", b"c", section="constants")
    obj.common("shared", 4)
    obj.section(".rodata.cst4", "aM", entry_size=4).append(bytes(4))
    obj.export_data(b"blob")
    return obj


def continued(obj):
    obj.function("f", CODE, refs=[(0, Ref.ADDRESS, obj.string("s")), (8, Ref.CALL, "z")], unwind=[], lines=[(0, 1)])
    obj.data("wanted", b"x", section="fresh")
    return obj.to_bytes()


def function(name="f", code=CODE, **options):
    return lambda obj: obj.function(name, code, **options)


def reference(*ref):
    return function(refs=[CALL, ref])


CASES = [
    (function("old"), "function 'old': the name is already defined"),
    (lambda obj: obj.data("old", b""), "data 'old': the name is already defined"),
    (function("a\0b"), r"function 'a\\x00b': .*NUL"),
    (function(""), "the name is empty"),
    (function(b"f"), "name b'f' is no string"),
    (function("\ud800"), "surrogate"),
    (function("\udcc3\udca9"), "has the same bytes as 'é'"),
    (function(code="c3"), "function 'f': 'c3' is of type str, not bytes"),
    (function(code=16), "16 is of type int, not bytes"),
    (function(code=bytes(6)), "function 'f': its 6 bytes are no whole number of 4-byte"),
    (function("wanted", align=24), "function 'wanted': alignment 24 is not a power of two"),
    (function(align=0), "alignment 0"),
    (function(align=1 << 40), f"alignment {1 << 40}"),
    (function(binding="public"), "'public' is no binding"),
    (function(visibility=7), "7 is no visibility"),
    (function(refs=[CALL], section=".data"), "function 'f': section '.data' is not executable"),
    (function(section=".symtab"), "makes section '.symtab' itself"),
    (function(section=FOREIGN.section(".text")), "belongs to another writer"),
    (function(comdat=True, binding="local"), "local symbol's group"),
    (function(comdat=3), "comdat 3 is no string"),
    (function(refs=[CALL], section="fresh", comdat="g", unwind=[(20, cfi.restore(19))]), r"'f'.*\(20, .*16 bytes"),
    (function(refs=[CALL], unwind=[(4, cfi.restore("rbp"))]), "function 'f'.*no register 'rbp'"),
    (function(unwind=[], lines=[(16, 1)]), r"function 'f': source line \(16, 1\)"),
    (function(personality="p", unwind=False), "belong to an unwind record"),
    (function(unwind=[], lsda="table"), "nothing would read the lsda 'table'"),
    (function(unwind=[], lsda="table", personality="p\0"), "personality .* holds a NUL"),
    (function(refs=5), "function 'f': 5 is no reference"),
    (function(refs=CALL), "0 is no reference"),
    (reference(0, Ref.CALL), r"\(0, Ref.CALL\) is no reference"),
    (reference(4.0, Ref.CALL, "x"), r"\(4.0, Ref.CALL, 'x'\) is no reference"),
    (reference(16, Ref.CALL, "x"), r"function 'f': reference \(16, Ref.CALL, 'x'\): its 4 bytes at offset 16"),
    (reference(12, Ref.ADDRESS, "x"), "its 8 bytes at offset 12 do not lie within the 16"),
    (reference(-4, Ref.CALL, "x"), "offset -4"),
    (reference(2, Ref.CALL, "x"), "offset 2 is misaligned"),
    (reference(2, "R_AARCH64_CALL26", "x"), "offset 2 is misaligned"),
    (reference(0, "R_X86_64_PC32", "x"), "'R_X86_64_PC32' is no kind of reference on aarch64"),
    (reference(0, "R_AARCH64_COPY", "x"), "for the dynamic loader"),
    (reference(0, Ref.ADDRESS_IMM8, "x"), "aarch64 has no Ref.ADDRESS_IMM8"),
    (reference(0, Ref.CALL, "x\0"), "NUL"),
    (reference(0, Ref.CALL, None), "None is no string"),
    (reference(0, Ref.CALL, FOREIGN.string("s")), "belongs to another writer"),
    (reference(0, Ref.CALL, "x", 1 << 63), f"addend {1 << 63} is not between"),
    (reference(0, Ref.CALL, "x", 0.0), "addend 0.0 is no integer"),
    (reference(0, Ref.GOT, "x", 8), "addend 8 would move to another slot"),
    (reference(0, Ref.TLS_DESCRIPTOR, "x"), "linkers rewrite its instructions.* not 00 00"),
    (lambda obj: obj.data("d", bytes(7), refs=[(0, Ref.POINTER, "x")]), "data 'd'.*8 bytes at offset 0"),
    (lambda obj: obj.data("d", b"x", section=".bss"), "data 'd': section '.bss' holds only zeros"),
    (lambda obj: obj.data("d", bytes(8), section=".bss", refs=[(0, Ref.POINTER, "x")]), "cannot hold ref"),
    (lambda obj: obj.data("d", b"x", section="constants"), "'constants' is not writable"),
    (lambda obj: obj.data("d", b"x", section=".data", thread_local=True), "'.data' is not thread-local"),
    (lambda obj: obj.rodata("d", b"x", section=".rodata.cst4"), "1 bytes are no multiple of 4"),
    (lambda obj: obj.rodata("d", b"x", section=".comment"), "does not end with a NUL"),
    (lambda obj: obj.zeros("z", -1), "data 'z': size -1"),
    (lambda obj: obj.zeros("z", 1 << 40, section=".data"), f"would store {1 << 40} zeros"),
    (lambda obj: obj.string(5), "5 is of type int"),
    (lambda obj: obj.alias("a", "wanted"), "alias 'a': 'wanted' is not defined yet"),
    (lambda obj: obj.alias("a", "a"), "'a' is not defined yet"),
    (lambda obj: obj.alias("a", "shared"), "common symbol"),
    (lambda obj: obj.alias("a", "old", 8, 9), "alias 'a': size 9 is not between 0 and 8"),
    (lambda obj: obj.indirect_function("i", "constant"), "resolver 'constant' is no function"),
    (lambda obj: obj.absolute("a", 1 << 64), f"absolute symbol 'a': value {1 << 64}"),
    (lambda obj: obj.common("c", 4, align=3), "common symbol 'c': alignment 3"),
    (lambda obj: obj.declare("x", binding="local"), "symbol 'x': .* cannot be 'local'"),
    (lambda obj: obj.constructor("x", 65536), "constructor 'x': priority 65536"),
    (lambda obj: obj.destructor("x\0", 5), "NUL"),
    (lambda obj: obj.export_data(b"again"), "already has its export data"),
    (lambda obj: obj.section("unheard_of"), "section 'unheard_of': its name implies no flags"),
    (lambda obj: obj.section(".text.f", "a"), "expect a section of this name to have flags 'ax'"),
    (lambda obj: obj.section(".data", type="nobits"), "type progbits.* not .*type nobits"),
    (lambda obj: obj.section("s", "aq"), "'q' is no flag"),
    (lambda obj: obj.section("s", "aM", comdat="g"), "needs an entry size"),
    (lambda obj: obj.section("s", "a", type="symtab"), "'symtab' is no type of section"),
    (lambda obj: obj.section(".text", "aw"), "it has flags 'ax'.* not flags 'aw'"),
    (lambda obj: obj.section(".text").append(b"x", 3), "section '.text': alignment 3"),
    (lambda obj: obj.section(".text").define("s", 12, 8), "symbol 's': its 8 bytes at offset 12 pass .* 16"),
    (lambda obj: obj.section(".text").define("s", 2), "symbol 's': offset 2 is misaligned"),
    (lambda obj: obj.section("constants").define("s", 0, unwind=[]), "only a function in an executable"),
    (lambda obj: obj.section(".text").refer(16, Ref.CALL, "x"), r"section '.text': reference \(16, "),
    (lambda obj: obj.section(".rodata.cst4").symbol, "mergeable"),
]


@pytest.mark.parametrize(("call", "message"), CASES, ids=[str(number) for number in range(len(CASES))])
def test_is_refused_and_changes_nothing(call, message):
    obj = started()
    with pytest.raises(UsageError, match=message):
        call(obj)
    assert obj.to_bytes() == started().to_bytes()
    assert continued(obj) == continued(started())


def test_an_error_in_the_callers_generator_passes_through():
    def refs():
        yield CALL
        raise KeyError("the compiler's own")

    obj = started()
    with pytest.raises(KeyError, match="the compiler's own"):
        obj.function("f", CODE, refs=refs())
    assert continued(obj) == continued(started())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "x86_64"}, "'x86_64' is no target"),
        ({"target": X86_64, "source": "a\0"}, "NUL"),
        ({"target": X86_64, "features": ["bti"]}, "'bti' is no feature of x86_64"),
        ({"target": X86_64, "features": "ibt"}, "no list"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(UsageError, match=message):
        ObjectWriter(**options)


@pytest.mark.parametrize(
    ("kind", "is_thread_local", "message"),
    [
        (Ref.TLS_LOCAL_EXEC, False, r"'f'\+0x4: Ref.TLS_LOCAL_EXEC to 'v', which is not thread-local"),
        (Ref.ADDRESS, True, r"'f'\+0x4: Ref.ADDRESS to 'v', which is thread-local"),
    ],
)
def test_a_reference_of_the_wrong_sort_is_found_once_its_target_is_known(kind, is_thread_local, message):
    obj = ObjectWriter(X86_64)
    obj.function("f", CODE, refs=[(4, kind, "v")])
    obj.zeros("v", 4, thread_local=is_thread_local)
    with pytest.raises(UsageError, match=message):
        obj.to_bytes()


ODD = [None, True, -1, 0, 3, 4, 16, 1 << 70, 2.0, "", "x", "old", ".bss", "a", b"", CODE, [], [()], [CALL], {}]
ODD += [Ref.CALL, np.int8(4), np.zeros(4), np.zeros((2, 2), int), [(0, cfi.restore(3))], [(0, 1)], ["p", "q"]]
ODD += [([0], [0], [Ref.CALL], ["x"]), ([0], [0], [cfi.restore(3)]), ([0], 0, 1), object()]


@pytest.mark.parametrize("seed", range(2))
def test_any_arguments_give_an_object_or_our_error(seed):
    rng, done = random.Random(seed), 0
    shared = ["binding", "visibility", "align", "section", "comdat"]
    calls = {
        "function": (["f", CODE], [*shared, "refs", "unwind", "lines", "personality", "lsda", "signal_frame"]),
        "functions": ([["p", "q"], [CODE, CODE], None], [*shared, "refs", "targets", "unwind", "lines"]),
        "data": (["d", CODE], [*shared, "refs", "thread_local"]),
        "zeros": (["z", 4], shared),
        "string": (["s"], []),
        "alias": (["a", "old", 0, 4], shared[:2]),
        "common": (["c", 4], ["align"]),
        "absolute": (["n", 4], []),
        "declare": (["u"], shared[:2]),
        "constructor": (["old", 4], []),
        "section": (["s", "aw"], ["type", "align", "entry_size", "comdat"]),
    }
    fixed_calls = {
        "set_data": [CODE, 4],
        "set_bss": [4, 4],
        "add_file_symbol": ["a.c"],
        "add_global_func": ["f", 0, 4, "hidden"],
        "add_local_object": ["o", "bss", 0, 0],
        "add_undefined_symbol": ["u"],
        "add_got_relocation": [0, "x"],
        "add_rodata_relocation": [0, 0],
        "add_array_entry": ["init", "f", 4],
        "add_unwind": ["old", []],
    }
    calls |= {method: (arguments, []) for method, arguments in fixed_calls.items()}
    for _ in range(1000):
        method, target = rng.choice([*calls, "function", "functions"]), rng.choice([X86_64, AARCH64])
        obj = started(target)
        if method in fixed_calls:
            obj = ELFWriter(target).add_text_section(CODE).set_rodata(b"x").set_bss(4).add_local_func("old", 0, 4)
        usual, keywords = calls[method]
        arguments = [rng.choice(ODD) if rng.random() < 0.25 else argument for argument in usual]
        options = {word: rng.choice(ODD) for word in rng.sample(keywords, min(rng.randrange(3), len(keywords)))}
        for flag in options.keys() & {"signal_frame", "thread_local", "comdat"}:
            options[flag] = rng.choice([one for one in ODD if not isinstance(one, np.ndarray)])
        before = obj.to_bytes()
        try:
            getattr(obj, method)(*arguments, **options)
        except ObjsmithError:
            assert obj.to_bytes() == before
        except Exception as error:
            error.add_note(f"{method}{arguments}{options}")
            raise
        else:
            if method != "add_unwind" or arguments[0] == "old":
                done += bool(read(obj.to_bytes()).symbols)
    assert 200 < done < 800


@pytest.mark.parametrize("dtype", ["<i8", "<u2", "<f4", ">u4"])
@pytest.mark.parametrize("target", [X86_64, AARCH64], ids=repr)
def test_an_array_of_other_numbers_is_no_code(target, dtype):
    code, obj = np.zeros(4, dtype), ObjectWriter(target)
    for call in (
        lambda: obj.function("f", code),
        lambda: obj.functions(["f"], [code]),
        lambda: obj.functions(["f"], code.reshape(1, 4)),
        lambda: obj.section(".text").append(code),
        lambda: ELFWriter(target).add_text_section(code),
    ):
        with pytest.raises(UsageError, match="each number would become"):
            call()
    obj.section(".text").append(code, is_code=False)
    obj.data("table", code)
    assert read(obj).symbol("table").size == code.nbytes
