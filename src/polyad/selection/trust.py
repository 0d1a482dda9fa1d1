"""How far to trust each component of a fit, and how well each slice is fitted."""

from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd

from polyad.executors import in_order
from polyad.objective.problem import Problem
from polyad.progress import counting
from polyad.runtime.placement import Placement
from polyad.runtime.running import drawn_seed, refit
from polyad.selection.holdout import event_losses, events_of, nearest, recurrence, two_splits
from polyad.solvers.driver import Run
from polyad.tensor import Model, SparseTensor
from polyad.tensor.arrays import Doubles

_SEARCHES, _SPLITS = 2, 2
_FIRM, _LOOSE = 0.85, 0.6
# In standard errors, as a median over the halves.
_NEEDED = 2


def component_trust(
    runs: Sequence[Run],
    problem: Problem,
    diverging: Collection[int],
    seed: int,
    placement: Placement,
) -> pd.DataFrame:
    model, random = runs[0].model, np.random.default_rng([seed, 1])
    others = [run.model for run in runs[1:] if not run.pooled]
    halves = [half for _ in range(_SPLITS) for half in two_splits(problem, 2, random)]
    problems = [problem] * max(0, _SEARCHES - len(others)) + [half.problem for half in halves]
    requests = [(each, drawn_seed(random)) for each in problems]
    common = model.rank, replace(placement, pool=None)
    refits = in_order(placement.pool, _refitted, common, requests, len(requests))
    models: list[Model] = []
    with counting() as count, closing(refits):
        for done in range(len(requests)):
            count("further searches, and fits to halves of the data", done, len(requests))
            models.append(next(refits))
    others += models[: -len(halves)]
    pairs = list(zip(halves, models[-len(halves) :], strict=True))
    resampled = [recurrence(model, own) for _, own in pairs]
    needed = [half.evidence(model, own) for half, own in pairs if model.rank > 1]
    table = pd.DataFrame(
        {
            "component": np.arange(model.rank),
            "events" if problem.loss.name == "poisson" else "weight": model.weights,
            "share": model.shares,
            "searches": np.mean([recurrence(model, other) for other in others], axis=0),
            "resamples": np.mean(resampled, axis=0),
            "evidence": np.median(needed, axis=0) if needed else np.nan,
        }
    )
    parts = "events" if events_of(problem) else "cells"
    verdicts = []
    for row, neighbour in zip(table.to_dict("records"), nearest(model), strict=True):
        # Of two pieces of one pattern, the heavier stands for the pattern.
        is_lighter = model.weights[neighbour] >= model.weights[row["component"]]
        if row["component"] in diverging:
            verdicts.append(("do not trust", "it diverges"))
        elif row["evidence"] < _NEEDED and is_lighter:
            how = f"with it merged into {neighbour}" if parts == "events" else "without it"
            verdicts.append(("do not trust", f"new {parts} are predicted as well {how}"))
        else:
            verdicts.append(_by_recurrence(row["searches"], row["resamples"], parts))
    table[["verdict", "reason"]] = verdicts
    return table


def _refitted(common: tuple[int, Placement], request: tuple[Problem, int]) -> Model:
    (rank, placement), (problem, seed) = common, request
    return refit(problem, rank, seed, placement)


def _by_recurrence(searches: float, resamples: float, parts: str) -> tuple[str, str]:
    where = "other searches" if searches < resamples else f"halves of the {parts}"
    if min(searches, resamples) < _LOOSE:
        return "do not trust", f"it does not recur in {where}"
    if min(searches, resamples) < _FIRM:
        return "doubtful", f"it recurs only roughly in {where}"
    return "trust", f"it recurs in other searches and in halves of the {parts}"


def slice_fit(model: Model, tensor: SparseTensor, axis: int) -> pd.DataFrame:
    """For each slice, how much of the way from independent modes to the exact counts is covered."""
    totals, rows = tensor.marginal(axis), tensor.coords[:, axis]
    shares = [tensor.marginal(each)[:, None] / totals.sum() for each in range(tensor.order)]
    exact = -np.log(tensor.values / totals.sum())

    def divergence(candidate: Model) -> Doubles:
        excess = np.bincount(
            rows, tensor.values * (event_losses(candidate, tensor) - exact), len(totals)
        )
        return np.asarray(excess / np.where(totals > 0, totals, np.nan))

    fitted, independent = divergence(model), divergence(Model([1], shares))
    left = np.divide(
        fitted, independent, out=np.full(len(totals), np.nan), where=independent > 1e-9
    )
    labels = list(tensor.modes[axis].labels)
    return pd.DataFrame(
        {"label": labels, "events": totals, "misfit": fitted, "explained": 1 - left}
    )
