"""Inputs of each size. A new seed draws new shapes, so that nothing can be tuned to them."""

import copy
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

import polyad

RANK = 8
MODES = ["who", "what", "time:day"]
_EVENTS = {"small": 1000, "usual": 100_000, "large": 1_000_000}
_SPARSE = {"small": (25, 15, 12), "usual": (600, 200, 150), "large": (6000, 200, 150)}
_DENSE = {"small": (20, 15, 12), "usual": (100, 80, 60), "large": (1000, 80, 60)}
_LONG = {"small": (25, 15, 12), "usual": (6000, 2000, 1500), "large": (60_000, 20_000, 15_000)}


def _drawn(shape, seed):
    stretches = np.random.default_rng(seed).uniform(0.8, 1.25, len(shape))
    return tuple(round(size * stretch) for size, stretch in zip(shape, stretches, strict=True))


def random_model(shape, seed, rank=RANK):
    random = np.random.default_rng([seed, 1])
    return polyad.Model(random.random(rank) + 1, [random.random((size, rank)) for size in shape])


def long_model(size, seed, other=0):
    return random_model(_drawn(_LONG[size], seed), seed + other)


def recipe(size, seed):
    return _drawn(_SPARSE[size], seed), RANK, _EVENTS[size]


@cache
def counts(size, seed):
    return polyad.planted(*recipe(size, seed), skew=0.3, seed=seed).tensor


def fresh(tensor):
    """polyad remembers a tensor's layout, which would leave that out of the time."""
    return copy.copy(tensor)


@cache
def dense(size, seed):
    """Measurements of rank 5, with noise; and their model."""
    model = random_model(_drawn(_DENSE[size], seed), seed, 5)
    model = polyad.Model(model.weights, [factor**3 for factor in model.factors])
    array = model.to_dense()
    return array + 0.1 * array.std() * np.random.default_rng(seed).normal(size=array.shape), model


def as_pyttb(tensor):
    import pyttb

    coords, values = tensor.coords.astype(np.int64), tensor.values[:, None].copy()
    return pyttb.sptensor(coords, values, tensor.shape)


@cache
def events(size, seed):
    """The counts as a table with a row for each event, in no order."""
    tensor, random = counts(size, seed), np.random.default_rng(seed)
    who, what, day = random.permutation(np.repeat(tensor.coords, tensor.values.astype(int), 0)).T
    times = (
        np.datetime64("2024-01-01T00:00:00") + 86_400 * day + random.integers(0, 86_400, len(day))
    )
    return pd.DataFrame(
        {"who": [f"user {n}" for n in who], "what": [f"page {n}" for n in what], "time": times}
    )


def events_file(size, seed, folder):
    path = folder / f"events {size}.csv"
    if not path.exists():
        events(size, seed).to_csv(path, index=False)
    return path


@cache
def labelled(size, seed):
    return polyad.read(events(size, seed), MODES)


@cache
def fitted(size, seed):
    return polyad.fit(labelled(size, seed), RANK, seed=seed)


def untouched(fit):
    """The fit without what it has computed since."""
    return replace(fit, _calibrations={})
