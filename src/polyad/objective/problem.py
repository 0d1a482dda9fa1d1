"""What a fit minimises."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from polyad.losses import Gaussian, Loss, Poisson
from polyad.tensor import Mode, Model, Observations, SparseTensor
from polyad.tensor.arrays import Doubles, unit_columns

#: Where a loss needs a pass over every zero of a sparse tensor: the most cells for which
#: each evaluation makes that pass, and the most for which any does.
ALWAYS_EXACT_CELLS, MOST_EXACT_CELLS = 10**7, 2 * 10**9


@dataclass(frozen=True, eq=False)
class Problem:
    """A loss summed over the observed cells, plus `ridge` times the free factors' squares.

    The squares are those of the best-balanced factors, so the objective belongs to the model and
    not to how its weights are spread. `fixed` maps modes to their factors, with unit columns.
    """

    data: Observations
    loss: Loss = field(default_factory=Poisson)
    nonnegative: bool = True
    ridge: float = 0.0
    fixed: Mapping[int, Doubles] = field(default_factory=dict)

    @property
    def modes(self) -> tuple[Mode, ...]:
        return self.data.tensor.modes

    @cached_property
    def free(self) -> list[int]:
        return [axis for axis in range(len(self.modes)) if axis not in self.fixed]

    @property
    def fixed_bits(self) -> int:
        return sum(1 << axis for axis in self.fixed)

    @cached_property
    def is_poisson(self) -> bool:
        """Whether CP-APR applies."""
        has_zeros = isinstance(self.data.tensor, SparseTensor) and not self.data.only_entries
        return type(self.loss) is Poisson and has_zeros and not self.ridge

    @property
    def is_counting(self) -> bool:
        """Whether a model can be seen as a sharing out of events."""
        return self.is_poisson and not self.fixed

    @property
    def is_least_squares(self) -> bool:
        return type(self.loss) is Gaussian

    @property
    def visited_cells(self) -> int:
        """What an exact pass costs."""
        tensor = self.data.tensor
        if isinstance(tensor, SparseTensor) and (self.loss.zero_power or self.data.only_entries):
            return tensor.nnz + len(self.data.missing_cells)
        return tensor.cells

    def zeros_exceed(self, limit: float) -> bool:
        """Whether an exact pass has to visit more cells than this that are not stored."""
        return not self.loss.zero_power and self.data.zeros > limit

    @property
    def is_mostly_tangent(self) -> bool:
        """Whether the loss's `Bounded` form saves time."""
        stored = self.data.tensor.values.size + len(self.data.missing_cells)
        return self.loss.counts_events and self.zeros_exceed(20 * stored + 10**6)

    @cached_property
    def average(self) -> float:
        return self.data.total / self.data.count

    @cached_property
    def typical(self) -> float:
        """The size of a usual model value."""
        if self.loss.nonnegative and self.average > 0:
            return float(self.loss.guess(self.average, self.average))
        if self.loss.saturation < math.inf:
            return 1.0
        return math.sqrt(self.data.squares / self.data.count)

    @cached_property
    def spread(self) -> float:
        """Roughly what the loss of a constant model exceeds that of a perfect one by."""
        x, weights = self.data.sample
        level = self.typical if self.loss.nonnegative else self.average
        if self.loss.saturation < math.inf:
            level = self.loss.guess(self.average, self.average)
        low, high = np.full(len(x), level), np.full(len(x), level + 0.1 * self.typical)
        with np.errstate(all="ignore"):
            slopes, rises = self.loss.derivative(x, low), self.loss.derivative(x, high)
            moved = abs(rises - slopes) @ weights
            spread = ((slopes**2 + rises**2) @ weights) * 0.025 * self.typical / moved
            spread *= weights.sum()
        return float(spread) if 0 < spread < math.inf else float(self.data.count)

    def scale(self, objective: float) -> float:
        """What a difference of objectives is large or small against."""
        if self.is_poisson:
            return self.data.total
        return min(max(abs(objective), 1e-6 * self.spread), self.spread)

    def penalties(self, squares: list[Doubles]) -> tuple[float, list[Doubles]]:
        """The ridge's term, from the columns' squared lengths; and its slope in each of those."""
        if not self.ridge:
            return 0.0, [np.zeros(len(squares[0]))] * len(squares)
        positive = [np.maximum(each, 1e-200) for each in squares]
        shares = self.ridge * np.exp(np.log(positive).sum(axis=0) / len(self.free))
        return len(self.free) * float(shares.sum()), [shares / each for each in positive]

    def penalty(self, model: Model) -> float:
        if not self.ridge:
            return 0.0
        squares = [np.einsum("ir,ir->r", factor, factor) for factor in model.factors]
        return self.penalties([*squares, model.weights**2])[0]

    def normalised(self, model: Model | tuple[Doubles, list[Doubles]]) -> Model:
        """The form of every result: columns sum to 1 if nonnegative, or else have unit length.

        Signed weights are positive, and so are the free columns' sums but in one mode.
        """
        weights, given = model
        weights, factors = unit_columns(weights, given, 1 if self.nonnegative else 2)
        for axis, unit in self.fixed.items():
            factors[axis] = unit / unit.sum(axis=0) if self.nonnegative else unit
        if not self.nonnegative:
            for factor in (factors[axis] for axis in self.free[1:]):
                signs = np.copysign(1, np.einsum("ir->r", factor))
                factor *= signs
                weights = weights * signs
            factors[self.free[0]] *= np.copysign(1, weights)
        return Model(abs(weights), factors, self.modes)

    def checked(self, model: Model, name: str = "the model") -> Model:
        """Kernels check no bounds, so every model passes through here."""
        if model.shape != (shape := self.data.tensor.shape):
            raise ValueError(f"{name} has shape {model.shape}, but the tensor has shape {shape}")
        if any(factor.shape[1:] != model.weights.shape for factor in model.factors):
            raise ValueError(f"the factors of {name} need one column for each weight")
        return model

    def check_given(self, model: Model, name: str) -> None:
        """For a user's model, to start from or to pool with."""
        weights, factors = self.checked(model, name)
        if self.nonnegative and any(array.min() < 0 for array in (weights, *factors)):
            raise ValueError(f"{name} has negative entries, which a nonnegative model cannot have")
        for own, given in zip(self.modes, model.modes, strict=True):
            are_labelled = not isinstance(own.labels, range) and not isinstance(given.labels, range)
            if are_labelled and own.labels != given.labels:
                raise ValueError(f"{name} has other labels than the tensor in mode {own.name!r}")

    def ordered(self, model: Model) -> Model:
        """Largest first, unless fixed factors give the components an order."""
        return model if self.fixed else model.largest_first()

    def surrogate(self) -> tuple["Problem", float]:
        """An easier problem, and a constant: its model plus that is a start for this one."""
        if self.is_least_squares or self.is_poisson:
            return self, 0.0
        if self.loss.counts_events and self.data.zeros and not self.fixed:
            return Problem(self.data.mapped(self.loss.as_events)), 0.0
        offset = float(self.loss.guess(np.zeros(1), self.average)[0]) if self._is_shifted else 0.0
        data = self.data.mapped(lambda x: self.loss.guess(x, self.average) - offset)
        if not data.squares > 0:
            data = self.data
        return replace(self, data=data, loss=Gaussian(), ridge=0.0), offset

    @property
    def _is_shifted(self) -> bool:
        """Whether the zeros of a sparse tensor stand for a model value that is not zero."""
        return self.data.zeros > 0 and not self.loss.nonnegative and self.loss.saturation < math.inf
