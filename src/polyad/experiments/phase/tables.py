"""Each method's thresholds and their exponent, as Markdown."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression

from polyad.experiments.phase.plan import STRENGTHS, SUCCESS, Plan
from polyad.experiments.phase.running import Overlaps
from polyad.pca.arrays import Array
from polyad.report.text import markdown_table

_RESAMPLES = 200


class Curve(NamedTuple):
    """One method's results. A threshold that lies outside the strengths tried is NaN."""

    success: Array  # by size and strength
    thresholds: Array  # by size: the c at which half of the trials succeed
    exponent: float  # of lam against n
    spread: float  # the exponent's standard error, from resampled trials


def curves(plan: Plan, overlaps: Overlaps) -> dict[str, Curve]:
    random, results = np.random.default_rng(plan.seed), {}
    for method in plan.methods:
        runs = [[overlaps[method, n, trial] for trial in range(plan.trials)] for n in plan.sizes]
        successes = np.array(runs) >= SUCCESS
        resampled = [
            _exponent(plan, _thresholds(np.array([random.choice(s, len(s)) for s in successes])))
            for _ in range(_RESAMPLES)
        ]
        known = [exponent for exponent in resampled if not np.isnan(exponent)]
        thresholds = _thresholds(successes)
        results[method] = Curve(
            successes.mean(axis=1),
            thresholds,
            _exponent(plan, thresholds),
            float(np.std(known)) if known else np.nan,
        )
    return results


def _thresholds(successes: NDArray[np.bool_]) -> Array:
    """Where each size's success, made monotone, crosses a half."""
    logs = []
    for rates in successes.mean(axis=1):
        # The tilt puts the crossing in the middle of a stretch that lies at a half exactly.
        rising = isotonic_regression(rates).x + np.linspace(-1e-9, 1e-9, len(rates))
        level = np.flatnonzero(np.isclose(rising, 0.5))
        half = rising[level].mean() if len(level) else 0.5
        logs.append(np.interp(half, rising, np.log(STRENGTHS), left=np.nan, right=np.nan))
    return np.exp(logs)


def _exponent(plan: Plan, thresholds: Array) -> float:
    known = ~np.isnan(thresholds)
    if known.sum() < 2:
        return np.nan
    slope = np.polyfit(np.log(plan.sizes)[known], np.log(thresholds[known]), 1)[0]
    return float(slope) - plan.order / 4


def report(plan: Plan, results: dict[str, Curve]) -> str:
    def shown(number: float) -> str:
        return "none" if np.isnan(number) else f"{number:.2f}"

    rows = [
        [
            f"`{method}`",
            *map(shown, curve.thresholds),
            f"{shown(curve.exponent)} ({shown(curve.spread)})",
        ]
        for method, curve in results.items()
    ]
    header = ["Method", *(f"n = {n}" for n in plan.sizes), "Exponent of lam (standard error)"]
    return (
        f"Order {plan.order}: the c = lam n^{plan.order / 4:g} at which half of {plan.trials} "
        f"trials reach overlap {SUCCESS}, if it lies in {STRENGTHS[0]:g} to {STRENGTHS[-1]:g}.\n\n"
        f"{markdown_table(header, rows)}\n"
    )
