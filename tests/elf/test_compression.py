import struct
import tracemalloc

import pytest
import zstandard

from objsmith import FormatError
from objsmith.elf.compression import compress, decompress
from objsmith.elf.view import File
from support.machines import X86
from support.tools import run

TEXT = b"a line of debug information\n" * 1000
methods = pytest.mark.parametrize("method", ["zlib", "zstd"])


def with_size(section, size):
    return section[:8] + struct.pack("<Q", size) + section[16:]


@methods
@pytest.mark.parametrize("contents", [b"", TEXT], ids=["empty", "text"])
def test_round_trip(method, contents):
    section = compress(contents, 16, method)
    assert struct.unpack_from("<IIQQ", section) == ({"zlib": 1, "zstd": 2}[method], 0, len(contents), 16)
    assert decompress(memoryview(section), "a.o") == contents


@methods
def test_reads_what_gnu_as_wrote(method, tmp_path):
    source = f'.section .debug_x\n.ascii "{TEXT.decode().replace(chr(10), "|")}"\n'
    run(X86.tool("as"), f"--compress-debug-sections={method}", "-o", tmp_path / "a.o", input=source)
    file = File.of((tmp_path / "a.o").read_bytes(), "a.o")
    (index,) = file.named(".debug_x")
    assert file.sections[index].size < len(TEXT) / 10
    assert file.contents(index) == TEXT.replace(b"\n", b"|")


def test_zstd_may_have_several_frames():
    section = compress(TEXT, 1, "zstd") + zstandard.compress(TEXT)
    assert decompress(with_size(section, 2 * len(TEXT)), "a.o") == 2 * TEXT


@methods
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda section: section[:20], "no room for its header"),
        (lambda section: b"\7" + section[1:], "unknown compression type 7"),
        (lambda section: with_size(section, 10), "to 10 bytes, but holds more"),
        (lambda section: with_size(section, 1 << 32), "but holds 28000"),
        (lambda section: with_size(section, 1 << 63), "the limit is"),
        (lambda section: section[:-9], "cut off|but holds"),
        (lambda section: section[:24] + b"garbage!" + section[32:], "bad .* stream"),
    ],
)
def test_damage_is_refused_in_little_memory(method, damage, message):
    section = damage(compress(TEXT, 1, method))
    tracemalloc.start()
    with pytest.raises(FormatError, match=f"a.o: .*({message})"):
        decompress(section, "a.o")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32 << 20
