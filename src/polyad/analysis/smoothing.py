"""Smoothing a model for new data, on which maximum likelihood puts many rates at zero."""

import numpy as np

from polyad.tensor import Model, columns

_DISCOUNT = 0.6


def smoothed(model: Model, event: float = 1.0) -> Model:
    """Absolute discounting (Ney, Essen and Kneser, 1994) of each row's events in each component.

    A row gives up part of one `event`, and the column shares that out evenly. So sparse columns
    are smoothed much, and dense ones hardly at all. Columns must sum to 1.
    """
    factors = []
    for factor in model.factors:
        given = _DISCOUNT * np.minimum(factor, event / np.maximum(model.weights, event))
        factors.append(factor - given + columns.reduced(np.add, given) / len(given))
    return Model(model.weights, factors, model.modes)
