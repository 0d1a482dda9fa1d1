"""The `Engine` protocol over `Nonzeros`."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NoReturn, Self

import numpy as np

from polyad.engines.distant.counting import DistantCounting
from polyad.engines.distant.nonzeros import Nonzeros
from polyad.engines.distant.sweeps import as_models, sweeps
from polyad.engines.problem import Problem
from polyad.engines.protocol import AdamSettings, AdamState, Iterate, Known, State, Sweep
from polyad.kernels.rules import Multiplicative, RowRule
from polyad.tensor import Model


class DistantEngine:
    def __init__(self, problem: Problem, held: Nonzeros) -> None:
        self.problem, self.modes = problem, problem.modes
        self.nnz, self.events = held.tensor.nnz, problem.data.total
        self.has_newton, self._held = held.has_newton, held

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def evaluate(self, model: Model, final: bool = False) -> Iterate:
        unit = self.problem.checked(model).normalised()
        with np.errstate(all="ignore"):
            value = unit.weights.sum() - float(
                self._held.log_likelihood(as_models(self._held, *unit))[0]
            )
        return Iterate(float(value) if math.isfinite(value) else math.inf, model.rank, Known(model))

    def sweeps(
        self, start: Callable[[], Model], rule: RowRule, state: State | None = None
    ) -> Iterator[Sweep]:
        if not self.has_newton and not isinstance(rule, Multiplicative):
            self._refuse("PDNR and PQNR")
        return sweeps(self._held, lambda: self.problem.checked(start()).normalised(), rule, state)

    def start_adam(self, model: Model, settings: AdamSettings) -> AdamState:
        return self._held.start_adam(self, self.problem.checked(model), settings)

    @cached_property
    def counting(self) -> DistantCounting:
        return DistantCounting(self._held, self.evaluate)

    @property
    def passes(self) -> NoReturn:
        self._refuse("LBFGSB")

    @property
    def surrogate(self) -> tuple[Self, float]:
        return self, 0.0

    def focused(self, model: Model) -> Self:
        return self

    def _refuse(self, stages: str) -> NoReturn:
        raise ValueError(
            f"{stages} cannot run on {self._held.place}; MU, EM, Temper and the default search can"
        )
