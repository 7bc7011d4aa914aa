"""`read`, `link` and `load` take an object's tables from one reader, so they find the same damage."""

import os
import random
import re
import sys

import pytest

from objsmith import LoadError, link, load, read
from support.damage import Editable, damage_found, mutate_fields
from support.machines import HOST
from support.programs import compiled

ROUNDS = int(os.environ.get("OBJSMITH_MUTATIONS", "350"))
SOURCE = 'int count = 1, common; const char *text = "abc"; int f(void) { return count + strlen(text) + common; }'
INLINE = "inline int g(int n) { return n + 1; } int (*f())(int) { return g; }"
SEEDS = {
    "plain": (SOURCE, "-fPIC -fcommon"),
    "compressed": (SOURCE, "-fPIC -g -gz"),
    "named zdebug": (SOURCE, "-fPIC -g -gz=zlib-gnu"),
    "groups": (INLINE, "-fPIC", "c++"),
}
# A file that changes in these is of another kind, which each function explains in its own way.
IDENTITY = ("magic", "word_size", "byte_order", "machine")
# `read` keeps these as they are: what a section's bytes mean, and features or sizes that a link cannot take.
BEYOND_TABLES = re.compile(
    "unwind record|FDE|CIE|zlib stream|compression type|decompress to|unknown relocation type|1 TiB"
)


@pytest.fixture
def loading(monkeypatch):
    """Load without running anything, as damage may make up a constructor or an indirect function."""

    def stop(*_, **__):
        raise LoadError

    monkeypatch.setattr("objsmith.loader.linux.host.start", lambda *_: None)
    monkeypatch.setattr("objsmith.loader.linux.linked_route.load_linked", stop)
    return lambda data: load([data]).close()


@pytest.mark.skipif(sys.platform != "linux", reason="load() takes ELF only under Linux")
@pytest.mark.parametrize("seed", SEEDS)
def test_read_link_and_load_refuse_the_same_files_in_the_same_words(seed, loading, monkeypatch):
    def linking(data):
        link([data], kind="relocatable", target=HOST.target)

    def reading_afresh(data):
        with monkeypatch.context() as patch:
            patch.setattr("objsmith.columns.remember._MOST_ROWS", -1)
            read(data)

    rng, whole, faults = random.Random(seed), compiled(HOST, *SEEDS[seed]), []
    for use in read, linking, loading:
        use(whole)  # so the outline is remembered, and many mutations share it
    for _ in range(ROUNDS):
        file = Editable(whole)
        mutate_fields(file.tables(), rng, IDENTITY)
        file.header["type"] = 1
        data = bytes(file.data)
        faults.append(fault := damage_found(read, data))
        assert damage_found(reading_afresh, data) == fault
        for use in linking, loading:
            found = damage_found(use, data)
            # A changed header can make a link drop a section, whose relocations it then never reads.
            may_drop = use is linking and file.sections.tobytes() not in whole
            is_unread = may_drop and not found and str(fault).startswith("a relocation")
            assert found == fault or is_unread or BEYOND_TABLES.search(found or "")
    assert ROUNDS / 4 < faults.count(None) < ROUNDS * 3 / 4
    assert len({re.sub(r"0x\w+|\d+|'.*'", "", fault) for fault in faults if fault}) > 15
