"""`load`: a saved fit, and its data if that is given again."""

import math
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from polyad.analysis.scoring import CLASS_EDGES, Calibration
from polyad.api.problems import problem_of
from polyad.api.ranks import RankSelection, Trial
from polyad.api.result import Fit
from polyad.api.terms import Terms
from polyad.engines import Problem
from polyad.io.arrays import MALFORMED
from polyad.io.files import PathLike
from polyad.io.model_file import read_runs
from polyad.io.records import check_types
from polyad.losses import NAMED
from polyad.tensor.sparse import Reading


def load(path: PathLike, tensor: Any = None, *, missing: Any = None, loss: Any = None) -> Fit:
    """Open a saved fit.

    `trust`, `links`, `slice_fit` and `report` need the fitted `tensor` too; and its `missing`
    cells and a custom `loss`, if it had them.
    """
    runs, about = read_runs(path)
    try:
        options, notes = about.pop("reading")
        if chosen := about.get("selection"):
            trials = tuple(map(Trial._make, chosen[1]))
            about["selection"] = RankSelection(chosen[0], trials, *chosen[2:])
        calibrations = map(Calibration.from_json, about.pop("calibrations"))
        about["terms"] = Terms(**about["terms"])
        fit = Fit(
            tuple(runs),
            **about,
            reading=Reading(options, tuple(notes)),
            calibrations={each.free: each for each in calibrations},
            problem=None,
        )
        _check(fit)
    except (ValueError, *MALFORMED) as error:
        raise ValueError(f"cannot load {path}: it is damaged ({error})") from None
    return fit if tensor is None else replace(fit, problem=_problem(fit, tensor, missing, loss))


def _check(fit: Fit) -> None:
    """Whatever later code indexes with, or computes on, must suit the model."""
    check_types(fit, skip={"runs", "problem", "placement"})
    terms, (weights, factors) = fit.terms, fit.model
    axes = [*terms.fixed, *(free for free in fit.calibrations if free is not None)]
    if not set(axes) <= set(range(len(factors))):
        raise ValueError("it names a mode that the model lacks")
    if not {*terms.empty, *terms.diverging} <= set(range(len(weights))):
        raise ValueError("it names a component that the model lacks")
    if not 0 <= terms.event <= 1 or not all(0 <= x < math.inf for x in (fit.prior, terms.ridge)):
        raise ValueError("its prior, ridge or size of an event is out of range")
    if terms.is_poisson and min(each.min() for each in (weights, *factors)) < 0:
        raise ValueError("its Poisson model has a negative entry")
    if fit.selection and fit.selection.rank not in (each.rank for each in fit.selection.trials):
        raise ValueError("its chosen rank was not tried")
    for _, volume, cells, slices in fit.calibrations.values():
        tails = [*chain.from_iterable(cells), *slices]
        numbers = [volume, *chain.from_iterable([*x, *y, slope] for x, y, slope in tails)]
        is_paired = all(len(knots) == len(shares) > 0 for knots, shares, _ in tails)
        is_whole = len(cells) == len(CLASS_EDGES) + 1 and len(slices) == len(factors)
        if not (is_whole and is_paired and np.isfinite(np.array(numbers, float)).all()):
            raise ValueError("its calibration does not suit the model")


def _problem(fit: Fit, tensor: Any, missing: Any, loss: Any) -> Problem:
    terms = fit.terms
    if terms.loss.partition(":")[0] in NAMED:
        if loss is not None:
            raise ValueError(f"loss is only for a custom one; this fit's is {terms.loss}")
        loss = terms.loss
    elif loss is None:
        raise ValueError("no file holds a custom loss: give it again, as loss=")
    problem = problem_of(tensor, loss, missing, terms.nonnegative, terms.ridge)
    if problem.modes != fit.model.modes:
        raise ValueError("the tensor's modes and labels are not those of the fit")
    if problem.data.missing != terms.missing:
        raise ValueError(
            f"the saved fit had {terms.missing:,} missing cells, not {problem.data.missing:,}: "
            "give the same missing="
        )
    factors = fit.model.factors
    fixed = {axis: factors[axis] / np.linalg.norm(factors[axis], axis=0) for axis in terms.fixed}
    return replace(problem, fixed=fixed)
