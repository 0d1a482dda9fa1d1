"""Whether a model's components recur in other models, and whether new data needs them."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from polyad.analysis.holdout import event_losses, mean_and_error
from polyad.analysis.matching import cosines, match_components
from polyad.analysis.smoothing import smoothed
from polyad.tensor import Model, SparseTensor


def recurrence(model: Model, other: Model) -> NDArray[np.float64]:
    """For each component, how like its partner in a model of the same rank it is."""
    return match_components(model, other, weight_penalty=False).scores


def nearest(model: Model) -> NDArray[np.intp]:
    """For each component, the one most like it."""
    return np.asarray(np.argmax(abs(cosines(model, model)) - 2 * np.eye(model.rank), axis=1))


def evidence(
    model: Model, pairs: Iterable[tuple[int, int]], held: SparseTensor, event: float
) -> NDArray[np.float64]:
    """By how many standard errors held-out data prefers each pair of components apart."""
    apart, scores = event_losses(smoothed(model, event), held), []
    for component, partner in pairs:
        counts = [factor * model.weights for factor in model.factors]
        for table in counts:
            table[:, partner] += table[:, component]
        totals = np.maximum(counts[0].sum(axis=0), np.finfo(np.float64).tiny)
        merged = Model(totals, [table / totals for table in counts])
        merged = merged.select(np.delete(np.arange(model.rank), component))
        gain, error = mean_and_error(
            event_losses(smoothed(merged, event), held) - apart, held.values
        )
        scores.append(gain / error if error else 0.0)
    return np.array(scores)
