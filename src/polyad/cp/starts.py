"""Models to start from."""

import numpy as np

from polyad.tensor import Mode, Model

# The share of a column that is spread evenly to take its zeros away.
_LIFT = 1e-6


def random_start(
    modes: tuple[Mode, ...], rank: int, events: float, random: np.random.Generator
) -> Model:
    """Uniform entries and equal weights that add up to the events."""
    drawn = Model(np.ones(rank), [1 - random.random((len(mode), rank)) for mode in modes])
    return Model(np.full(rank, events / rank), drawn.normalised().factors, modes)


def without_zeros(model: Model) -> Model:
    """Nearly the same model, but positive everywhere."""
    weights, factors = model.normalised()
    weights = weights + _LIFT * weights.mean() if weights.any() else np.ones(model.rank)
    return Model(weights, [factor + _LIFT / len(factor) for factor in factors], model.modes)
