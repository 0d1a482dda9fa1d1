"""Running a problem's starts."""

import math
from dataclasses import replace

from polyad import checks
from polyad.api.compacting import Compact
from polyad.api.placement import Placement
from polyad.api.remote import RemoteLauncher
from polyad.cp.driver import NEGLIGIBLE, Control, Run
from polyad.cp.ensemble import run_searches
from polyad.cp.multistart import Starts
from polyad.cp.prior import with_prior
from polyad.cp.stage import Stage
from polyad.engines import Problem
from polyad.tensor import Model, SparseTensor
from polyad.tensor.mode import MAX_SIZE

_PAIR_BYTES = 400


def run_starts(
    problem: Problem,
    rank: int,
    seed: int,
    placement: Placement,
    control: Control,
    *,
    method: Stage | None = None,
    init: Model | None = None,
    starts: int | None = None,
    budget: float | None = None,
    prior: float = 0.0,
) -> list[Run]:
    """The runs, best first."""
    threads = checks.threads(placement.threads)
    # Copies of the factors: many in each running start, and one in each finished start.
    running = 8 * min(starts or 1, threads) if method else 24 * min(starts or 2, threads)
    copies = running + ((starts or 1) if control.deadline == math.inf else 0)
    _check_size(problem, rank, starts or 1, copies, is_search=method is None)
    # A user's stage or start is made for the whole shape.
    compact = None if method or init else Compact.of(problem)
    searched = compact.problem if compact else problem
    launcher: Starts
    if placement.pool:
        launcher = RemoteLauncher(placement.pool, searched, placement, rank, seed, control)
    else:
        launcher = placement.launcher(searched, rank, seed, control)
    init = init and problem.normalised(init)
    if method is None:
        runs = run_searches(launcher, searched, init, starts, budget)
    else:
        runs = launcher.run(method, range(starts or 1), init)
    slack = NEGLIGIBLE * problem.scale(min(run.objective for run in runs))
    runs.sort(key=lambda run: run.objective - run.converged * slack)
    runs = list(map(compact.expanded, runs)) if compact else runs
    if prior:
        here = replace(placement, device="cpu") if placement.pool else placement
        with here.launcher(problem, rank, seed, control).open_engine(threads) as engine:
            runs = [with_prior(run, engine, prior) for run in runs]
    return [replace(run, model=_filled_in(run.model, problem), alternatives=()) for run in runs]


def _check_size(problem: Problem, rank: int, starts: int, copies: int, is_search: bool) -> None:
    tensor = problem.data.tensor
    hint = tensor.hint_of_ids if isinstance(tensor, SparseTensor) else ""
    what = f"a fit of shape {tensor.shape} at rank {rank} with {starts:,} start(s)"
    # Kernels pad a low rank. A search prices every pair of a grown model's components.
    size = 8 * sum(tensor.shape) * max(rank, 4) * copies + _PAIR_BYTES * rank**2 * is_search
    checks.fits_in_memory(what, size, hint)
    if sum(tensor.shape) >= MAX_SIZE:
        raise ValueError(f"the modes' sizes must add up to less than {MAX_SIZE:,}{hint}")


def objective_of(model: Model, problem: Problem) -> float:
    from polyad.engines.cpu import CpuEngine, Store

    with CpuEngine(Store(problem), 1) as engine:
        return engine.evaluate(model).objective


def _filled_in(model: Model, problem: Problem) -> Model:
    """Nothing sets the rows of slices with no observed cell, so they become the average row."""
    unseen = {axis: rows for axis in problem.free if (rows := problem.data.unseen[axis]).any()}
    if not unseen or problem.ridge:
        return model
    factors = [factor.copy() for factor in model.factors]
    for axis, rows in unseen.items():
        factors[axis][rows] = factors[axis][~rows].mean(axis=0)
    return problem.ordered(problem.normalised(Model(model.weights, factors)))
