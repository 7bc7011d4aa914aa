import random

import numpy as np
import pytest

from objsmith.columns.factorize import factorize


@pytest.mark.parametrize(("rows", "distinct"), [(0, 1), (1, 1), (6, 3), (5000, 40), (200_000, 100_000)])
def test_positions_lead_back_to_the_values(rows, distinct):
    generator = random.Random(rows)
    pool = [0, -1, *(generator.getrandbits(64) - (1 << 63) for _ in range(distinct))][:distinct]
    values = generator.choices(pool, k=rows)
    found, positions = factorize(np.array(values, np.int64))
    assert sorted(found.tolist()) == sorted(set(values))
    assert found[positions].tolist() == values
