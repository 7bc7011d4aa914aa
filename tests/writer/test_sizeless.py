"""A function that a section's `define` was given no size for is neither unchecked nor silently without a record."""

import pytest

from objsmith import WINDOWS_X86_64, X86_64, ObjectWriter, Ref, UsageError, read, read_unwind

FRAMED = bytes.fromhex("53 31c0 5b c3")  # push rbx; xor eax, eax; pop rbx; ret
STORE = bytes.fromhex("c705 00000000 01000000 c3")  # mov dword [rip + x], 1; ret


def test_it_is_listed_and_a_label_inside_a_function_is_not():
    obj = ObjectWriter(X86_64)
    text = obj.section(".text")
    text.define("whole", text.append(FRAMED), len(FRAMED))
    text.define("same_place", 0)
    text.define("inside", 1)
    text.define("forgotten", text.append(FRAMED))
    text.define("unwanted", text.append(FRAMED), unwind=False)
    text.define("label", text.append(FRAMED), type="notype")
    text.define("end", text.size)
    assert list(obj.without_unwind()) == ["forgotten"]
    assert "without a size" in obj.without_unwind()["forgotten"]
    assert [record.size for record in read_unwind(obj)] == [len(FRAMED)]
    assert [symbol.size for symbol in read(obj).symbols if symbol.name == "forgotten"] == [0]


@pytest.mark.parametrize("names", [["store"], ["store", "alias"]])
def test_its_references_are_checked(names):
    def written(kind):
        obj = ObjectWriter(X86_64)
        text = obj.section(".text")
        text.define("before", text.append(FRAMED))
        start = text.append(STORE)
        for name in names:
            text.define(name, start)
        text.refer(start + 2, kind, "x")
        return read(obj)

    assert [one.addend for one in written(Ref.ADDRESS_IMM32).relocations] == [-8]
    with pytest.raises(UsageError, match="ADDRESS_IMM32"):
        written(Ref.ADDRESS)


def test_a_local_table_among_the_code_is_not_read_as_instructions():
    obj = ObjectWriter(X86_64)
    text = obj.section(".text")
    text.define("f", text.append(FRAMED))
    table = text.append(bytes(8), is_code=False)
    text.define(None, table)
    text.refer(table, Ref.RELATIVE, "f")
    text.refer(table + 4, Ref.RELATIVE, "f")
    assert len(read(obj).relocations) == 2


def test_windows_refuses_it_since_it_would_pass_for_a_leaf():
    obj = ObjectWriter(WINDOWS_X86_64)
    text = obj.section(".text")
    text.define("forgotten", text.append(FRAMED))
    with pytest.raises(UsageError, match="without a size"):
        obj.to_bytes()
