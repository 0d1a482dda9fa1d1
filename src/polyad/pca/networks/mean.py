"""A network's exact mean under pure noise: a sum of wirings of its open legs to each other."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from polyad import checks
from polyad.pca.arguments import checked_float
from polyad.pca.arrays import Array
from polyad.pca.networks.wiring import Wiring


class Delta(NamedTuple):
    """A polynomial in n, by its powers, times Kronecker deltas: open leg i equals `partners[i]`."""

    coefficients: dict[int, int]
    partners: tuple[int, ...]

    def at(self, n: int) -> int:
        return sum(coefficient * n**power for power, coefficient in self.coefficients.items())

    def wires(self, wiring: Wiring) -> list[str]:
        legs = wiring.open_legs
        return [legs[leg] + legs[other] for leg, other in enumerate(self.partners) if leg < other]


@lru_cache(maxsize=64)
def noise_mean(wiring: Wiring, ordered: bool) -> list[Delta]:
    if len(wiring.copies) % 2:
        return []
    from polyad.pca.networks.diagrams import ends_of
    from polyad.pca.networks.expansion import Expansion, check_work

    ends, opens = ends_of(wiring), len(wiring.open_legs)
    check_work("this network's mean", ends, wiring.order, opens, signal=False)
    expansion = Expansion([ends], wiring.order, ordered=ordered, signal=False, opens=opens)
    return [
        Delta({degree: count for (degree, _), count in polynomial.items()}, tuple(leaf.tolist()))
        for polynomial, leaf in zip(expansion.leaf_weights(), expansion.leaves, strict=True)
    ]


def mean_matrix(wiring: Wiring, n: int, ordered: bool) -> Array:
    opens = len(wiring.open_legs)
    checks.fits_in_memory(f"the mean of {wiring} at size {n}", 8 * n**opens)
    mean = np.zeros((n,) * opens)
    for delta in noise_mean(wiring, ordered):
        labels = [min(pair) for pair in enumerate(delta.partners)]
        operands: list[Any] = [mean, labels, sorted(set(labels))]
        diagonal = np.einsum(*operands) if opens else mean  # A view.
        diagonal += checked_float(f"the mean of {wiring} at size {n}", delta.at(n))
    return mean.reshape(n ** len(wiring.rows), -1)
