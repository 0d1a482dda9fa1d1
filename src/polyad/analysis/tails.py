"""From surprises to p-values, by how often ordinary data is as surprising."""

import math
from typing import NamedTuple, Self

import numpy as np

from polyad.tensor.arrays import Doubles

# The largest this many surprises only give the slope of a power law, so outliers do no harm.
_EXTREMES = 20
_KNOTS = 60
_TINY = np.finfo(np.float64).tiny


def surprise(observed: Doubles, expected: Doubles) -> Doubles:
    """Half the Poisson deviance. A Poisson count strays this far with a chance under exp(-it)."""
    logs: Doubles = np.log(np.maximum(observed, _TINY)) - np.log(np.maximum(expected, _TINY))
    return np.maximum(observed * logs - observed + expected, 0)


class Tail(NamedTuple):
    """The log of the share of ordinary surprises at or above each knot, a log(1 + surprise)."""

    knots: list[float]
    log_shares: list[float]
    slope: float

    @classmethod
    def of(cls, surprises: Doubles) -> Self:
        ordered, count = np.sort(np.log1p(surprises)), len(surprises)
        extremes = min(_EXTREMES, count // 2)
        if not extremes:
            return cls([0.0], [0.0], 1e3)
        ranks = np.geomspace(extremes + 1, count, _KNOTS).round().astype(int)
        knots = np.unique([0, *ordered[count - ranks]])
        shares = (count - np.searchsorted(ordered, knots) + 1) / (count + 1)
        excess = float(np.median(ordered[-extremes:])) - knots[-1]
        return cls(knots.tolist(), np.log(shares).tolist(), math.log(2) / max(excess, 1e-3))

    def log_chances(self, surprises: Doubles) -> Doubles:
        """Never below what Poisson counts allow, however calm the ordinary data was."""
        points = np.log1p(surprises)
        logs: Doubles = np.interp(points, self.knots, self.log_shares)
        logs -= self.slope * np.maximum(points - self.knots[-1], 0)
        return np.maximum(logs, -surprises)


def false_discovery_rates(ascending: Doubles, count: int) -> Doubles:
    """Benjamini and Hochberg's (1995) q-values of the lowest of `count` p-values, sorted."""
    rates = ascending * count / np.arange(1, len(ascending) + 1)
    return np.minimum.accumulate(rates[::-1])[::-1]
