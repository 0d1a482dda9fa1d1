"""The tensors that benchmarks run on."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import polyad


class Case(NamedTuple):
    name: str
    tensor: polyad.SparseTensor
    rank: int

    def __str__(self):
        return f"{self.name}, rank {self.rank}"

    def start(self):
        random = np.random.default_rng(0)
        factors = [random.random((size, self.rank)) for size in self.tensor.shape]
        weights = np.full(self.rank, self.tensor.values.sum() / self.rank)
        return polyad.Model(weights, [factor / factor.sum(axis=0) for factor in factors])


def reference_file(name):
    if "POLYAD_REFERENCE" not in os.environ:
        print(f"(skipping {name}: POLYAD_REFERENCE is not set)")
        return None
    return Path(os.environ["POLYAD_REFERENCE"], "data", f"{name}.tns.gz")


def reference_cases(**ranks) -> Iterator[Case]:
    for name, rank in ranks.items():
        if file := reference_file(name):
            yield Case(name, polyad.read(file), rank)


def speed_cases(seed) -> Iterator[Case]:
    """Reference tensors, and drawn ones of orders 3 to 5. A new seed draws new shapes."""
    yield from reference_cases(planted=20, flights_nyc2013=10, icews14=10)
    random = np.random.default_rng(seed)
    recipes = [(3, 5, 0), (3, 100, 0.5), (3, 16, 1), (4, 32, 1), (4, 7, 0.5), (5, 50, 1)]
    for number, (order, rank, skew) in enumerate(recipes):
        shape = [int(size) for size in 10 ** random.uniform(1.7, 3.6, order)]
        if number % 3 == 2:
            shape[0] = 3
        tensor, _ = polyad.planted(shape, min(rank, 20), 150_000, skew=skew, seed=seed + number)
        yield Case(f"{' x '.join(map(str, shape))}, skew {skew}", tensor, rank)
