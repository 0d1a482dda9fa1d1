"""Which components of two models correspond, and how well."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyad.tensor import Model
from polyad.tensor.model import unit_columns


class Matching(NamedTuple):
    """Component `first[i]` of one model goes with `second[i]` of the other, at `scores[i]`."""

    first: NDArray[np.intp]
    second: NDArray[np.intp]
    scores: NDArray[np.float64]


def cosines(a: Model, b: Model) -> NDArray[np.float64]:
    """For each component of one model and of the other, the product of their columns' cosines."""
    units = unit_columns(a.weights, a.factors, 2)[1]
    pairs = zip(units, units if b is a else unit_columns(b.weights, b.factors, 2)[1], strict=True)
    return np.asarray(np.prod([x.T @ y for x, y in pairs], axis=0))


def match_components(a: Model, b: Model, *, weight_penalty: bool = True) -> Matching:
    """Pair the components so that their scores have the greatest sum."""
    from scipy.optimize import linear_sum_assignment

    for model in a, b:
        if not isinstance(model, Model):
            raise TypeError(
                f"only models can be matched (use fit.model), not {type(model).__name__}"
            )
    if a.shape != b.shape:
        raise ValueError(f"the models have different shapes, {a.shape} and {b.shape}")
    a, b = a.normalised(norm=2), b.normalised(norm=2)
    scores = cosines(a, b) * np.outer(
        np.where(a.weights < 0, -1, 1), np.where(b.weights < 0, -1, 1)
    )
    if weight_penalty:
        sizes = np.abs(a.weights)[:, None], np.abs(b.weights)[None, :]
        smaller, larger = np.minimum(*sizes), np.maximum(*sizes)
        scores *= np.divide(smaller, larger, out=np.ones_like(larger), where=larger > 0)
    first, second = linear_sum_assignment(scores, maximize=True)
    return Matching(first, second, np.clip(scores[first, second], -1, 1))


def match_score(a: Model, b: Model, *, weight_penalty: bool = True) -> float:
    """The factor match score of Chi and Kolda (2012): 1 for the same components in any order.

    With unit columns, a pair of components scores the product of its cosines over the modes,
    times ``1 - |wa - wb| / max(wa, wb)`` unless `weight_penalty` is off. The result is the mean
    over the best assignment; where the ranks differ, over the smaller model's components.
    """
    return float(match_components(a, b, weight_penalty=weight_penalty).scores.mean())
