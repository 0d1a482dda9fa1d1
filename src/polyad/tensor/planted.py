"""Count tensors drawn from a known model."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from polyad import checks
from polyad.tensor.arrays import Cells, Doubles
from polyad.tensor.mode import checked_shape
from polyad.tensor.model import Model
from polyad.tensor.sparse import SparseTensor


class Planted(NamedTuple):
    tensor: SparseTensor
    model: Model


def planted(
    shape: Iterable[int] = (1000, 1000, 1000),
    rank: int = 20,
    events: int = 100_000,
    *,
    noise: float = 0.1,
    boost: float = 100.0,
    peaks: float | None = None,
    skew: float = 0.0,
    weights: ArrayLike | None = None,
    seed: int | None = None,
) -> Planted:
    """Draw a random model, and events from it. Returns ``(tensor, model)``.

    The defaults give a tensor like Myers and Dunlavy's (2022): 0.01% dense, a tenth of it noise.

    Parameters
    ----------
    shape, rank, events
        The tensor's size, the model's components, and the tensor's total count.
    noise
        The share of the events that fall uniformly on all cells.
    boost, peaks
        Factor entries are uniform; then a share `peaks` of each column (by default 1 / rank) is
        multiplied by `boost`. Components overlap more with more peaks or less boost.
    skew
        Row i of every factor is multiplied by (i + 1) ** -skew, as in data with a long tail.
    weights
        The components' relative sizes. By default uniformly random.
    seed
        The same seed gives the same tensor.
    """
    sizes = checked_shape(shape)
    checks.whole_number("rank", rank, 1)
    checks.whole_number("events", events, 1)
    checks.real_number("noise", noise, "[0, 1]")
    checks.real_number("boost", boost, "(0, inf)")
    checks.real_number("skew", skew)
    peaks = 1 / rank if peaks is None else checks.real_number("peaks", peaks, "[0, 1]")
    checks.fits_in_memory("this tensor", events * (8 * len(sizes) + 40) + 32 * sum(sizes) * rank)
    random = np.random.default_rng(None if seed is None else checks.whole_number("seed", seed, 0))

    factors = []
    for size in sizes:
        boosts = np.ones((size, rank))
        boosts[: max(1, round(peaks * size))] = boost
        factor = (1 - random.random((size, rank))) * random.permuted(boosts, axis=0)
        factor *= np.arange(1.0, size + 1)[:, None] ** -skew
        factors.append(factor / factor.sum(axis=0))
    shares = 1 - random.random(rank) if weights is None else checks.real_array("weights", weights)
    if shares.shape != (rank,) or not (np.isfinite(shares) & (shares > 0)).all():
        raise ValueError(f"weights must be {rank} positive numbers, one for each component")
    shares = shares / shares.sum()

    signal = events - round(noise * events)
    coords = drawn_events(shares, factors, signal, events - signal, random)
    tensor = SparseTensor(coords, np.ones(events), sizes)
    return Planted(tensor, Model(shares * signal, factors).largest_first())


def drawn_events(
    shares: Doubles,
    factors: Sequence[Doubles],
    signal: int,
    noise: int,
    random: np.random.Generator,
) -> Cells:
    """The cells of `signal` events from a model whose columns sum to 1, then of uniform ones."""
    ends = np.cumsum(random.multinomial(signal, shares))
    coords = np.empty((signal + noise, len(factors)), np.int32)
    for mode, factor in enumerate(factors):
        *drawn, stray = np.split(coords[:, mode], ends)
        for column, indices in zip(factor.T, drawn, strict=True):
            indices[:] = random.choice(len(factor), len(indices), p=column)
        stray[:] = random.integers(len(factor), size=len(stray))
    return coords
