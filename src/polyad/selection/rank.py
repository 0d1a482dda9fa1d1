"""`select_rank`: the rank whose models best predict data that they have not seen."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from polyad import checks
from polyad.executors import in_order
from polyad.objective.arguments import problem_of
from polyad.objective.problem import Problem
from polyad.progress import counting
from polyad.report.text import markdown_table
from polyad.runtime.placement import Placement
from polyad.runtime.running import drawn_seed, refit, tuned
from polyad.selection.holdout import CellSplit, EventSplit, events_of, mean_and_error, two_splits
from polyad.tensor.arrays import Doubles
from polyad.tensor.matching import match_score

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

_USUAL_RANKS = *range(1, 13), 14, 16, 20, 25, 30
_PARTS = 5
# An executor tries this many ranks at once, though the search may end before the last of them.
_AHEAD = 8
# One parameter of the loss serves all ranks, so that their losses compare.
_TUNING_RANK = 6
# A higher rank must gain this many standard errors. The usual search ends after this many do not.
_ERRORS, _PATIENCE = 2, 3
_LEAST_EVENTS = 50


class Trial(NamedTuple):
    """A rank's mean held-out loss, and its gain on the best lower rank."""

    rank: int
    loss: float
    gain: float
    error: float
    stability: float


@dataclass(frozen=True, repr=False)
class RankSelection:
    """What `select_rank` returns.

    Attributes
    ----------
    rank
        The choice.
    trials
        For each rank tried: `rank`, the held-out `loss`, its `gain` and `error`, and `stability`,
        the match score of its two models.
    seed
        Repeats the choice.
    """

    rank: int
    trials: tuple[Trial, ...]
    seed: int
    held_out: str = "events"

    @property
    def _measure(self) -> str:
        return "nats an event" if self.held_out == "events" else "loss a cell"

    @property
    def still_improving(self) -> bool:
        """Whether the highest rank tried was the best, so that a higher one may be better."""
        return self.rank == self.trials[-1].rank

    @property
    def verdict(self) -> str:
        """The choice in a sentence."""
        if self.still_improving:
            return (
                f"Rank {self.rank}, but still improving at the limit: a higher rank may be better"
            )
        return f"Rank {self.rank}: no higher one predicts held-out {self.held_out} clearly better"

    def to_frame(self) -> "DataFrame":
        """A row for each trial."""
        import pandas as pd

        return pd.DataFrame(self.trials)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Held-out loss and stability against the rank."""
        from polyad.report.plots import plot_ranks

        return plot_ranks(self.trials, self.rank, f"held-out {self._measure}", ax)

    def __str__(self) -> str:
        rows = [
            (
                t.rank,
                f"{t.loss:.6g}",
                f"{t.gain:.3g} ({t.error:.2g})" if place else "",
                f"{t.stability:.2f}",
            )
            for place, t in enumerate(self.trials)
        ]
        header = "Rank", f"Held-out {self._measure}", "Gain (standard error)", "Stability"
        return f"{markdown_table(header, rows)}\n\n{self.verdict}; seed {self.seed}"

    def __repr__(self) -> str:
        return f"RankSelection({self.verdict})"

    def _repr_html_(self) -> str:
        return f"{self.to_frame().to_html(index=False)}<p>{self.verdict}</p>"


def select_rank(
    tensor: Any,
    ranks: Iterable[int] | None = None,
    *,
    loss: Any = "poisson",
    missing: Any = None,
    nonnegative: bool | None = None,
    ridge: float = 0.0,
    seed: int | None = None,
    threads: int | None = None,
    executor: Any = None,
    device: str = "cpu",
) -> RankSelection:
    """Choose a rank by splitting the events of Poisson counts, or the cells of other data.

    Each rank is fitted twice, each time without another fifth of the data. It replaces the
    best lower rank if it predicts that better by two standard errors. A rank's result does not
    depend on which others are tried.

    Parameters
    ----------
    tensor, loss, missing, nonnegative, ridge, threads, device
        As for `fit`. Poisson counts must be whole.
    ranks
        The ranks to try. By default 1 to 30, until three in a row bring nothing.
    seed
        The same seed gives the same choice.
    executor
        A `concurrent.futures.Executor` or a Dask client to fit several ranks at once on.
    """
    problem = problem_of(tensor, loss, missing, nonnegative, ridge)
    return rank_for(
        problem, ranks, checks.seed(seed), Placement.of(problem, threads, device, executor)
    )


def rank_for(
    problem: Problem, ranks: Iterable[int] | None, seed: int, placement: Placement
) -> RankSelection:
    candidates = _checked_ranks(_USUAL_RANKS if ranks is None else ranks)
    counts = events_of(problem)
    if counts and ((counts.values % 1).any() or problem.data.total < _LEAST_EVENTS):
        raise ValueError(f"choosing a rank needs whole counts, of {_LEAST_EVENTS} events or more")
    problem = tuned(problem, _TUNING_RANK, seed, placement)
    splits = two_splits(problem, _PARTS, np.random.default_rng(seed))
    weights = np.concatenate([split.counts for split in splits])
    least_gain = 1e-6 if counts else 1e-9 * problem.spread / problem.data.count

    trials: list[Trial] = []
    chosen, best = 0, None
    job = splits, seed, replace(placement, pool=None)
    ahead = _AHEAD if ranks is None else len(candidates)
    results = in_order(placement.pool, _held_out, job, candidates, ahead)
    with counting() as count, closing(results):
        for place, rank in enumerate(candidates):
            count(f"rank {rank}", place, len(candidates))
            losses, stability = next(results)
            gain, error = (0.0, 0.0) if best is None else mean_and_error(best - losses, weights)
            mean = mean_and_error(losses, weights)[0]
            trials.append(Trial(rank, mean, gain, error, stability))
            if best is None or gain > _ERRORS * error + least_gain:
                chosen, best = place, losses
            elif ranks is None and place - chosen == _PATIENCE:
                break
    return RankSelection(candidates[chosen], tuple(trials), seed, "events" if counts else "cells")


def _held_out(
    job: tuple[list[EventSplit | CellSplit], int, Placement], rank: int
) -> tuple[Doubles, float]:
    splits, seed, placement = job
    random = np.random.default_rng([seed, rank])
    models = [refit(split.problem, rank, drawn_seed(random), placement) for split in splits]
    losses = [split.losses(model) for split, model in zip(splits, models, strict=True)]
    return np.concatenate(losses), match_score(*models)


def _checked_ranks(ranks: object) -> list[int]:
    if not isinstance(ranks, Iterable):
        raise TypeError(f"ranks must be a range or a list, such as range(1, 11), not {ranks!r}")
    if chosen := sorted({checks.whole_number("a rank", r, 1, checks.MAX_RANK) for r in ranks}):
        return chosen
    raise ValueError("ranks is empty")
