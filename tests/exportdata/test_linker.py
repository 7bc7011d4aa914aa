import random

import numpy as np
import pytest

from objsmith import LinkError, UsageError, exportdata
from objsmith.exportdata import Encoder, Reference, Schema
from objsmith.exportdata.linker import merge
from support.modules import SCHEMA, Toy, definitions_of, identify, module, with_element


def link(main, *imports, schema=SCHEMA):
    return exportdata.link(main, imports, schema=schema)


@pytest.mark.parametrize("seed", range(24))
def test_random_programs_link_to_what_their_exports_reach(seed):
    chance = random.Random(seed)
    options = {"version": seed % 3, "markers": seed % 4 == 3}
    names = [f"symbol{number}" for number in range(chance.choice([3, 40, 300]))]
    world = {name: ("x" * chance.randrange(40), chance.choices(names, k=chance.randrange(4))) for name in names}
    shares = [{}, {}, {}]
    for name in chance.sample(names, len(names)):
        for share in chance.sample(shares, chance.randint(1, 2)):
            share[name] = world[name]
    exports = list(shares[0])[:3]
    main, imports = (
        module("main", shares[0], exports, **options),
        [module("m", s, **options) for s in shares[1:]],
    )
    expected, pending = {}, list(exports)
    while pending:
        if (name := pending.pop()) not in expected:
            expected[name] = world[name]
            pending += world[name][1]

    linked = link(main, *imports)
    assert definitions_of(linked) == expected
    root = linked.public_root()
    assert [root.follow(Toy.Symbol).string() for _ in range(root.length())] == exports
    strings = linked.raw_elements(Toy.String)
    assert len(strings) == len(set(strings))
    assert linked.hash == main.hash
    assert link(main, *imports).to_bytes() == linked.to_bytes() == link(linked).to_bytes()
    if not linked.markers:
        assert len(strings) == len({*expected, *(text for text, _ in expected.values())})
        assert linked.counts[Toy.Node] == len({use for _, uses in expected.values() for use in uses})


def test_payloads_are_copied_without_being_understood():
    encoder = Encoder(Toy)
    payloads = [random.Random(size).randbytes(size) for size in [*range(70), 5000]]
    for payload in payloads:
        encoder.element(Toy.Node).string("unreachable")
        node = encoder.element(Toy.Node)
        node.copy([node.reference, node.reference, encoder.intern("kept")], payload)
        encoder.private_root.ref(node)
    linked = link(encoder.finish(), schema=Schema(Toy))
    assert [linked.payload(Toy.Node, index) for index in linked.indices(Toy.Node)] == payloads
    assert linked.table(Toy.Node, 9) == [(Toy.Node, 9), (Toy.Node, 9), (Toy.String, 0)]
    assert linked.raw_elements(Toy.String) == [b"kept"]


def test_a_reference_to_any_parallel_section_keeps_the_group():
    encoder = Encoder.editing(module("main", {"f": ("", []), "g": ("", ["h"])}))
    encoder.rewrite(Toy.Meta, 0).ref(Reference(Toy.Body, 2))
    linked = link(encoder.finish(), module("m", {"other": ("", []), "h": ("the body of h", [])}))
    assert definitions_of(linked) == {"h": ("the body of h", [])}
    assert linked.public_root().follow(Toy.Body).string() == "the body of h"


def random_nodes(chance, count, is_cyclic):
    encoder = Encoder(Toy)
    for index in range(count):
        node = encoder.element(Toy.Node)
        targets = [chance.randrange(count if is_cyclic else index) for _ in range(chance.randrange(3)) if index]
        node.copy([Reference(Toy.Node, target) for target in targets], chance.choice([b"", b"\0", b"123456789"]))
        encoder.public_root.ref(node)
    return encoder.finish()


def unfolded(data, depth=7):
    """What each slot of the root leads to, as nested tuples."""
    trees = [None] * data.counts[Toy.Node]
    for _ in range(depth):
        trees = [
            hash((data.payload(Toy.Node, index), *(trees[target] for _, target in data.table(Toy.Node, index))))
            for index in data.indices(Toy.Node)
        ]
    return [trees[index] for _, index in data.table(Toy.Meta, 0)]


@pytest.mark.parametrize("seed", range(6))
def test_merging_keeps_meaning_and_leaves_no_twins(seed):
    data = random_nodes(random.Random(seed), 300, is_cyclic=seed % 2)
    linked = link(data)
    assert unfolded(linked) == unfolded(data)
    assert linked.counts[Toy.Node] < 300
    if seed % 2 == 0:
        assert linked.counts[Toy.Node] == len(set(unfolded(data, depth=20)))


def test_a_hash_collision_costs_only_the_saving(monkeypatch):
    data = random_nodes(random.Random(0), 100, is_cyclic=False)
    for kept_bits in (0, 7, 255):
        monkeypatch.setattr(merge, "_mix", lambda hashes, mask=kept_bits: hashes >> 20 & np.uint64(mask))
        assert unfolded(link(data)) == unfolded(data)


def chain(length, name="chain"):
    """A symbol whose body leads through `length` nodes, the last of which leads back to the first."""
    encoder = Encoder(Toy)
    encoder.element(Toy.Node).string("unreachable")
    symbol, body = encoder.element(Toy.Symbol), encoder.element(Toy.Body)
    symbol.string("s")
    symbol.bool(False)
    encoder.public_root.ref(symbol)
    body.ref(Reference(Toy.Node, 1))
    first = last = encoder.element(Toy.Node)
    for _ in range(length - 1):
        previous, last = last, encoder.element(Toy.Node)
        previous.ref(last)
    last.ref(first)
    return encoder.finish(name)


def test_a_chain_of_a_million_elements():
    linked = link(chain(1_000_000))
    assert linked.counts[Toy.Node] == 1_000_000
    for index in (0, 127, 16_383, 999_998, 999_999):
        assert linked.table(Toy.Node, index) == [(Toy.Node, (index + 1) % 1_000_000)]


def test_long_cyclic_definitions_are_compared():
    assert link(chain(20_000), chain(20_000)).counts[Toy.Node] == 20_000
    edited = Encoder.editing(chain(20_000))
    edited.rewrite(Toy.Node, 19_000).uint(1)
    with pytest.raises(LinkError, match="definitions of s conflict"):
        link(chain(20_000), edited.finish())


def test_missing_definitions_name_who_refers_to_them():
    main = module("main.x", {"f": ("", ["g", "lost"]), "unused": ("", ["harmless"])}, ["f"])
    with pytest.raises(LinkError) as caught:
        link(main, module("lib.x", {"g": ("", ["lost", "gone"])}))
    assert [(fault.what, fault.notes) for fault in caught.value.diagnostics] == [
        ("no input defines lost", ("referred to by f in main.x", "referred to by g in lib.x")),
        ("no input defines gone", ("referred to by g in lib.x",)),
    ]


def test_a_flood_of_faults_is_cut_short():
    with pytest.raises(LinkError, match="stopped after 20 errors") as caught:
        link(module("main", {"f": ("", [f"lost{number}" for number in range(500)])}))
    assert len(caught.value.diagnostics) == 21


@pytest.mark.parametrize("markers", [False, True])
@pytest.mark.parametrize("rival", [("new", ["f"]), ("old", ["g"]), ("old", [])])
def test_conflicting_definitions(rival, markers):
    main = module("main.x", {"f": ("", ["g"])}, markers=markers)
    old = module("old.x", {"g": ("old", ["f"])}, markers=markers)
    same = module("same.x", {"h": ("", []), "g": ("old", ["f"])}, markers=markers, frames=1)
    assert definitions_of(link(main, old, same))["g"] == ("old", ["f"])
    with pytest.raises(LinkError, match=r"definitions of g conflict\n.*in old\.x.*\n.*in new\.x"):
        link(main, old, module("new.x", {"g": rival}, markers=markers))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"version": 1}, "b: is version 1, but a is version 2"),
        ({"markers": True}, "b: has sync markers, unlike a"),
    ],
)
def test_inputs_must_agree(options, message):
    with pytest.raises(LinkError, match=message):
        link(module("a", {}), module("b", {}, **options))


def test_parallel_sections_must_be_as_long():
    encoder = Encoder.editing(module("m", {"f": ("", [])}))
    encoder.element(Toy.Body)
    with pytest.raises(LinkError, match="parallel sections Symbol and Body have 1 and 2 elements"):
        link(encoder.finish())


def test_padded_numbers_in_a_table_are_read_as_go_reads_them():
    data = module("m", {"f": ("", ["f"])})
    padded = with_element(data, Toy.Node, 0, b"\x81\x00\x02\x80\x00\x00")
    assert link(padded).to_bytes() == link(data).to_bytes()


@pytest.mark.parametrize(
    "rules",
    [
        {"keyed": {Toy.Meta: identify}},
        {"keyed": {Toy.Node: identify}, "merged": [Toy.Node]},
        {"parallel": [(Toy.Symbol, Toy.Body), (Toy.Body, Toy.Node)]},
        {"parallel": [(Toy.Symbol, Toy.Body)], "keyed": {Toy.Symbol: identify, Toy.Body: identify}},
        {"merged": [exportdata.GoSection.Type]},
    ],
)
def test_a_schema_that_contradicts_itself_is_refused(rules):
    with pytest.raises(UsageError, match="Schema: "):
        Schema(Toy, **rules)
