"""Fits that the library makes for its own purposes."""

import math
import time
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from polyad.analysis.cell_holdout import some_nonzeros
from polyad.api.placement import Placement
from polyad.api.running import run_starts
from polyad.cp.cycle import Cycle
from polyad.cp.driver import Control
from polyad.cp.lbfgsb import LBFGSB
from polyad.cp.spectral import Spectral
from polyad.engines import Problem
from polyad.engines.problem import ALWAYS_EXACT_CELLS
from polyad.tensor import Model, Observations, SparseTensor

_PILOTS, _PILOT_STEPS, _PILOT_CELLS = 4, 30, 200_000
_SETTLED = 1.3


def refit(
    data: SparseTensor | Problem,
    rank: int,
    seed: int,
    placement: Placement,
    deadline: float = math.inf,
    **options: Any,
) -> Model:
    """One run. An interrupted one must not pass for a result."""
    problem = data if isinstance(data, Problem) else Problem(Observations(data))
    control = Control(deadline)
    runs = run_starts(problem, rank, seed, placement, control, starts=1, **options)
    if control.interrupted.is_set():
        raise KeyboardInterrupt
    return runs[0].model


def drawn_seed(random: np.random.Generator) -> int:
    return int(random.integers(2**32))


def tuned(
    problem: Problem, rank: int, seed: int, placement: Placement, deadline: float = math.inf
) -> Problem:
    """The problem with its loss's parameter, if none was given, estimated by brief fits."""
    if problem.loss.is_tuned:
        return problem
    random = np.random.default_rng([seed, 3])
    cells, values = some_nonzeros(problem.data, _PILOT_CELLS, random)
    problem = replace(problem, loss=problem.loss.tuned(values, np.median(values)))
    is_large = problem.zeros_exceed(ALWAYS_EXACT_CELLS)
    pilot = Spectral() if is_large else Cycle([Spectral(), LBFGSB(_PILOT_STEPS)])
    for _ in range(1 if is_large else _PILOTS):
        model, before = (
            refit(problem, rank, drawn_seed(random), placement, deadline, method=pilot),
            problem.loss,
        )
        if time.perf_counter() > deadline:
            break
        problem = replace(problem, loss=before.tuned(values, before.mean(model.values_at(cells))))
        if 1 / _SETTLED < astuple(problem.loss)[0] / astuple(before)[0] < _SETTLED:
            break
    return problem


def event_size(tensor: SparseTensor) -> float:
    """1 for counts; less for data on a finer scale."""
    return min(tensor.least, 1.0)
