"""SciPy's global optimisers on the Poisson objective, with exact gradients and L-BFGS-B inside."""

import contextlib
import math
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from polyad.cp.counts import after_passes, counts_of
from polyad.cp.starts import random_start
from polyad.engines import Engine, Iterate, Problem
from polyad.engines.cpu import CpuEngine, Store
from polyad.tensor import Model, Observations, SparseTensor

_LOCAL_ITERATIONS = 200


class _OutOfTime(Exception):
    pass


class Objective:
    """The objective of the factors' square roots, which need no bounds. Keeps its best point."""

    def __init__(self, engine: Engine, rank: int, seconds: float) -> None:
        self._engine, self._rank = engine, rank
        self._ends = np.cumsum([len(mode) for mode in engine.modes])[:-1]
        self._deadline = time.perf_counter() + seconds
        self.best: Iterate | None = None

    def _evaluate(self, roots: NDArray[np.float64]) -> tuple[Model, Iterate]:
        if self.best and time.perf_counter() > self._deadline:
            raise _OutOfTime
        factors = np.split(roots.reshape(-1, self._rank) ** 2, self._ends)
        model = Model(np.ones(self._rank), factors, self._engine.modes).normalised()
        iterate = self._engine.evaluate(model)
        if self.best is None or iterate.objective < self.best.objective:
            self.best = iterate
        return model, iterate

    def value(self, roots: NDArray[np.float64]) -> float:
        return self._evaluate(roots)[1].objective

    def with_gradient(self, roots: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        model, iterate = self._evaluate(roots)
        counting = self._engine.counting
        # An entry times its derivative is the events it expects less those that EM gives it.
        given = after_passes(counting, counts_of(iterate, counting), [1], 0) * counting.unit
        excess = (np.concatenate(model.factors) * model.weights - given).ravel()
        return iterate.objective, np.divide(
            2 * excess, roots, out=np.zeros_like(roots), where=roots != 0
        )


def minimise(optimiser: str, tensor: SparseTensor, rank: int, seconds: float, seed: int) -> Iterate:
    """Run ``"basin hopping"`` or ``"dual annealing"`` for this long, from a random start."""
    random = np.random.default_rng(seed)
    store = Store(Problem(Observations(tensor)))
    with CpuEngine(store, threads=1) as engine, contextlib.suppress(_OutOfTime):
        weights, factors = random_start(engine.problem, rank, random)
        start = np.sqrt(np.concatenate(factors) * weights ** (1 / tensor.order)).ravel()
        objective = Objective(engine, rank, seconds)
        options = {"maxiter": _LOCAL_ITERATIONS}
        if optimiser == "basin hopping":
            local: Any = {"method": "L-BFGS-B", "jac": True, "options": options}
            optimize.basinhopping(
                objective.with_gradient,  # type: ignore[arg-type]
                start,
                niter=10**9,
                stepsize=start.mean(),
                minimizer_kwargs=local,
                rng=random,
            )
        else:
            bounds = [(1e-6, math.sqrt(engine.events ** (1 / tensor.order)))] * len(start)
            local = {"method": "L-BFGS-B", "bounds": bounds, "options": options}
            local["jac"] = lambda roots: objective.with_gradient(roots)[1]
            optimize.dual_annealing(
                objective.value, bounds, maxiter=10**9, minimizer_kwargs=local, x0=start, rng=random
            )
    assert objective.best is not None
    return objective.best
