import random
import re

import pytest

from objsmith.cli.ld import response
from objsmith.cli.ld.response import expand_response_files, split_words
from objsmith.errors import FileError, FormatError
from support.fuzzing import check_mutations
from support.machines import X86
from support.tools import run


@pytest.fixture(autouse=True)
def _in_scratch_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b"", []),
        (b" a\tb\n\nc ", ["a", "b", "c"]),
        (b"\xef\xbb\xbfa\r\n'b c'\r\n", ["a", "b c"]),
        (rb"""a\ b "c 'd'"e '"' "\"\\" '' """, ["a b", "c 'd'e", '"', '"\\', ""]),
        (b"a \\\r\n b\\\nc \\\n", ["a", "bc"]),
        ("café\u00a0x.o".encode() + b" \xff", ["café\u00a0x.o", "\udcff"]),
    ],
)
def test_words(text, words):
    assert split_words(text, "r") == words


def test_quoting_agrees_with_gnu_ld(tmp_path):
    generator = random.Random(1)
    pieces = ["a", "é", r"\ ", r"\'", r"\"", r"\\", "' b\"'", '" c\'"', r'"\"\\"', '""']
    text = "\n".join("x" + "".join(generator.choices(pieces, k=4)) for _ in range(200))
    (tmp_path / "r").write_text(text)
    messages = run(X86.tool("ld"), "@r", status=1).stderr
    assert expand_response_files(["@r"])[0] == re.findall("cannot find (.*): No such", messages)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"a\nit's", "r:2: a ' is not closed"),
        (b"a\\", "a backslash ends the file"),
        ("a".encode("utf-16"), "UTF-16"),
        (b"\x7fELF\2\1\1\0", "not UTF-8 text"),
    ],
)
def test_faults(text, message):
    with pytest.raises(FormatError, match=message):
        split_words(text, "r")


def test_nesting(tmp_path):
    (tmp_path / "outer").write_text("b @inner @inner @absent")
    (tmp_path / "inner").write_text("c")
    words, files = expand_response_files(["a", "@outer", "d"])
    assert (words, files) == (["a", "b", "c", "c", "@absent", "d"], ["outer", "inner", "inner"])
    with pytest.raises(FileError, match="not a folder"):
        expand_response_files(["@."])


def test_cycles_and_doubling_end(tmp_path):
    (tmp_path / "a").write_text("@b")
    (tmp_path / "b").write_text("@./a")
    with pytest.raises(FormatError, match=r"includes itself: a -> b -> \./a -> b"):
        expand_response_files(["@a"])
    for level in range(40):
        (tmp_path / f"r{level}").write_text(f"@r{level + 1} @r{level + 1}")
    with pytest.raises(FormatError, match="more than 2000 response files"):
        expand_response_files(["@r0"])


def test_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(response, "MAX_TEXT_SIZE", 1 << 20)
    (tmp_path / "r").write_text("a " * (1 << 20))
    with pytest.raises(FormatError, match="over 1 MiB"):
        expand_response_files(["@r"])


def test_mutations():
    check_mutations("response_files", 2000)
