"""Leaving out empty slices, where they are most of a tensor's. Their best rates are zero."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from polyad.cp.driver import Run
from polyad.engines import Problem
from polyad.tensor import Mode, Model, Observations, SparseTensor


class Compact(NamedTuple):
    problem: Problem
    rows: list[NDArray[np.intp]]  # by mode: those that were kept
    modes: tuple[Mode, ...]  # of the whole tensor

    @classmethod
    def of(cls, problem: Problem) -> Self | None:
        tensor = problem.data.tensor
        if type(tensor) is not SparseTensor or not problem.is_counting or problem.data.missing:
            return None
        rows = [np.flatnonzero(problem.data.occupied(axis)) for axis in range(tensor.order)]
        if 2 * sum(map(len, rows)) > sum(tensor.shape):
            return None
        coords = np.column_stack(list(map(np.searchsorted, rows, tensor.coords.T)))
        kept = SparseTensor(coords, tensor.values, map(len, rows))
        return cls(Problem(Observations(kept)), rows, tensor.modes)

    def expanded(self, run: Run) -> Run:
        factors = [np.zeros((len(mode), run.model.rank)) for mode in self.modes]
        for factor, rows, own in zip(factors, self.rows, run.model.factors, strict=True):
            factor[rows] = own
        return replace(run, model=Model.of_checked(run.model.weights, factors, self.modes))
