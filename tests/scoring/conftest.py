import numpy as np
import pytest

import polyad
from tests.scoring.office import DAYS, table_of


@pytest.fixture(scope="package")
def office():
    """A fit to 77 days with quiet weekends, and the true rates of 14 more."""
    _, truth = polyad.planted((10, 12, 91), 3, 10, noise=0, boost=10, seed=0)
    random, weekly = np.random.default_rng(0), np.resize([1, 1, 1, 1, 1, 0.3, 0.3], 91)
    days = weekly[:, None] * random.uniform(250, 290, (91, 3))
    rates = polyad.Model(np.ones(3), [*truth.factors[:2], days]).to_dense()
    old = table_of(random.poisson(rates[..., :77]), DAYS)
    return polyad.fit(polyad.read(old, ["who", "what", "day:day"], "n"), 3, seed=0), rates[..., 77:]
