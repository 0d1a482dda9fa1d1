"""What a fit minimised, in a form that needs no data and that a model file can hold."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from polyad.losses import NAMED, as_loss
from polyad.losses.loss import Values
from polyad.objective.degeneracy import diverging
from polyad.objective.problem import Problem
from polyad.solvers.driver import Run
from polyad.tensor import SparseTensor

# Relative to the smallest count; or, for other losses, to the largest weight.
_EMPTY_COUNT, _EMPTY_SHARE = 1e-3, 1e-7


@dataclass(frozen=True)
class Summary:
    loss: str
    nonnegative: bool
    ridge: float
    fixed: tuple[int, ...]
    missing: int  # cells
    unseen: int  # slices with no observed cell
    is_poisson: bool  # and so able to score new counts
    event: float  # the size of one event, for smoothing
    empty: tuple[int, ...]  # components that explain nothing
    scale: float  # of differences in the objective; 0 where they are nats
    least_squares_fit: float | None
    diverging: tuple[int, ...]

    def __post_init__(self) -> None:
        for name in "fixed", "empty", "diverging":  # JSON has only lists.
            object.__setattr__(self, name, tuple(getattr(self, name)))
        self.mean(0.0)

    @classmethod
    def of(cls, problem: Problem, best: Run) -> Self:
        data, model = problem.data, best.model
        least, is_empty = 1.0, model.weights <= _EMPTY_SHARE * model.weights.max()
        if is_empty.any():  # A component on few cells may matter, however light it is.
            is_empty &= model.peaks <= _EMPTY_SHARE * model.peaks.max()
        if problem.loss.name == "poisson":
            least = (
                data.tensor.least
                if isinstance(data.tensor, SparseTensor)
                else float(np.nanmin(data.values))
            )
            is_empty = model.weights < _EMPTY_COUNT * least
        closeness = None
        if problem.is_least_squares:
            residual = max(0.0, best.objective - problem.penalty(model))
            closeness = 1 - (residual / data.squares) ** 0.5
        return cls(
            loss=str(problem.loss),
            nonnegative=problem.nonnegative,
            ridge=problem.ridge,
            fixed=tuple(problem.fixed),
            missing=data.missing,
            unseen=sum(int(data.unseen[axis].sum()) for axis in problem.free),
            is_poisson=problem.is_poisson,
            event=min(least, 1.0),
            empty=tuple(np.flatnonzero(is_empty).tolist()),
            scale=0.0 if problem.is_poisson else problem.scale(best.objective),
            least_squares_fit=closeness,
            diverging=diverging(model, problem, best.converged),
        )

    def mean(self, values: Values) -> Values:
        """A custom loss is not saved, and its model is its mean."""
        is_named = self.loss.partition(":")[0] in NAMED
        return as_loss(self.loss).mean(values) if is_named else values

    @property
    def divergence(self) -> str:
        if not self.diverging:
            return ""
        cure = (
            "a lower rank or a ridge"
            if self.nonnegative
            else "a lower rank, a ridge or nonnegative factors"
        )
        return f"components that diverge: {', '.join(map(str, self.diverging))}; try {cure}"

    def remarks(self) -> Iterator[str]:
        facts = [
            f"{self.missing:,} cells are missing" * (self.missing > 0),
            f"{self.unseen:,} slices have no observed cell, and are only guessed"
            * (self.unseen > 0),
            f"ridge {self.ridge:g}" * (self.ridge > 0),
            f"{len(self.fixed)} fixed factor(s)" * bool(self.fixed),
            ""
            if self.least_squares_fit is None
            else f"least-squares fit {self.least_squares_fit:.6f}",
        ]
        for line in "; ".join(filter(None, facts)), self.divergence:
            if line:
                yield line[0].upper() + line[1:]
