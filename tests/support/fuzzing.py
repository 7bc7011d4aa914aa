"""The quick, seeded form of the targets in fuzz/."""

import importlib.util
import random

from objsmith.errors import ObjsmithError
from support.tools import ROOT


def load_target(name):
    """Import fuzz/NAME.py."""
    spec = importlib.util.spec_from_file_location(f"fuzz_{name}", ROOT / "fuzz" / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def mutate(seeds, generator):
    """Return a seed with a few bytes changed, dropped, or copied in from another seed."""
    data = bytearray(generator.choice(seeds))
    for _ in range(generator.randint(1, 3)):
        at, size, donor = generator.randint(0, len(data)), generator.randint(1, 8), generator.choice(seeds)
        piece = donor[generator.randrange(len(donor)) :][:size]
        replaced, added = generator.choice(
            [(1, generator.randbytes(1)), (len(piece), piece), (0, piece), (size, b""), (len(data), b"")]
        )
        data[at : at + replaced] = added
    return bytes(data)


def check_mutations(name, rounds):
    """Require that a target takes each mutation or refuses it with our error, and does some of both."""
    target, generator = load_target(name), random.Random(name)
    seeds, refused = target.seeds(), 0
    for _ in range(rounds):
        data = mutate(seeds, generator)
        try:
            target.check(data)
        except ObjsmithError:
            refused += 1
        except Exception as error:
            error.add_note(f"input: {data[:2000]!r}")
            raise
    assert 0 < refused < rounds
