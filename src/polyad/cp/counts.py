"""Models as counts: how many of each row's events belong to each component."""

from abc import abstractmethod
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from polyad.cp.scope import Scope
from polyad.cp.stage import Context, Move, Moves, Outcome, Stage, Stop
from polyad.engines import Counting, Iterate, Matrix
from polyad.tensor import Model


def counts_of(iterate: Iterate, counting: Counting) -> Matrix:
    if iterate.counts is not None:
        return iterate.counts
    weights, factors = iterate.model()
    shares = weights / weights.sum() if weights.any() else np.full(len(weights), 1 / len(weights))
    events = counting.marginals.sum(dtype=np.float64) / len(factors)
    counts: Matrix = (np.concatenate(factors) * (shares * events)).astype(np.float32)
    return counts


def totals(counts: Matrix) -> NDArray[np.float64]:
    """Each component's events, times the number of modes."""
    sums: NDArray[np.float64] = np.einsum("ir->r", counts, dtype=np.float64)
    return sums


def information(counts: Matrix, counting: Counting) -> NDArray[np.float64]:
    """How far each component's columns lie from the data's marginals, in nats."""
    sums = np.maximum(totals(counts), 1e-30)
    logs = np.log(counts / (counting.marginals + 1e-30) + 1e-30)
    mean_logs = np.einsum("ir,ir->r", counts, logs, dtype=np.float64) / sums
    return np.asarray(mean_logs - np.log(sums / sums.sum()))


def shared_out(amounts: Matrix, proportions: Matrix) -> Matrix:
    """Each row's amount, divided in the given proportions."""
    sums: Matrix = np.einsum("ir->i", proportions)[:, None]
    return proportions * (amounts / np.maximum(sums, 1e-30))


def noise(shape: tuple[int, ...], random: np.random.Generator) -> Matrix:
    """Positive numbers with a mean of 1."""
    return random.standard_exponential(shape, np.float32) + np.float32(1e-6)


def after_passes(
    counting: Counting, counts: Matrix, powers: Iterable[float], momentum: float
) -> Matrix:
    schedule = np.fromiter(powers, np.float64)
    momenta = np.full(len(schedule), momentum)
    return next(counting.tempered_passes(counts, schedule, momenta, len(schedule)))


class Edit(Stage):
    """A stage that rewrites the counts in one move, or the model if it has no counts."""

    scope = Scope.COUNTING

    @abstractmethod
    def _edited(self, counts: Matrix, context: Context) -> Matrix: ...

    def _reshaped(self, model: Model, context: Context) -> Model:
        raise TypeError(f"{type(self).__name__} serves only counts")

    @property
    def most_moves(self) -> int | None:
        return 1

    def advance(self, start: Iterate, context: Context) -> Moves:
        engine = context.engine
        if engine.problem.is_counting:
            counts = self._edited(counts_of(start, engine.counting), context)
            reached = engine.counting.evaluate(counts)
        else:
            reached = engine.evaluate(self._reshaped(start.model(), context))
        yield Move(type(self).__name__, 1, reached)
        return Outcome(reached, Stop.BUDGET)
