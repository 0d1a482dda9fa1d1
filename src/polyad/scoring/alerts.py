"""Tests as a table: false discovery rates within each bin, and columns of labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from polyad.tensor.arrays import Doubles

DIRECTIONS = "fewer", "equal", "more", "unseen label"
LEAST_LOG_P = -690


def false_discovery_rates(
    chances: Doubles, families: NDArray[np.integer], tests: Doubles, share: float = 1.0
) -> Doubles:
    """Benjamini and Hochberg's (1995) q-values within each family, which has `share` of the rate.

    `tests` is the size of each row's family.
    """
    rates = np.ones(len(chances))
    small = np.flatnonzero(chances < share)
    small = small[np.lexsort((chances[small], families[small]))]
    own = families[small]
    ranks = np.arange(1, len(small) + 1) - np.searchsorted(own, own)
    raw = pd.Series(np.minimum(chances[small] * tests[small] / (ranks * share), 1)[::-1])
    rates[small] = raw.groupby(own[::-1], sort=False).cummin().to_numpy()[::-1]
    return rates


def categories(codes: NDArray[np.integer], labels: Sequence[Any]) -> Any:
    """A column of labels, which is empty where a code is -1."""
    index = pd.Index(labels)
    index = index.astype(str) if index.dtype == object else index
    return pd.Categorical.from_codes(codes, index, validate=False)


def table_of(labels: Mapping[str, Any], facts: Mapping[str, Any]) -> pd.DataFrame:
    named = {f"{name} label" if name in facts else name: own for name, own in labels.items()}
    return pd.DataFrame(named | dict(facts), copy=False)
