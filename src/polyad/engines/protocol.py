"""What stages may ask of an engine, wherever the data lives."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from polyad.kernels.rules import RowRule
from polyad.tensor import Mode, Model

#: A row for each index of each mode, one mode after another.
Matrix: TypeAlias = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Iterate:
    """A model that an engine has evaluated.

    `model()` builds it, with columns that sum to 1; most iterates are never asked for theirs.
    """

    objective: float
    rank: int
    model: Callable[[], Model]
    kkt: float = float("nan")
    event: str = ""
    counts: Matrix | None = None  # the same model, if it was made from counts


@dataclass(frozen=True)
class AdamSettings:
    nonzeros: int
    zeros: int
    stratified: bool
    steps: int
    betas: tuple[float, float]
    epsilon: float
    least_entry: float
    least_value: float


class AdamState(Protocol):
    """Parameters with Adam's moments. A value: an epoch returns a new one."""

    def after_epoch(self, rate: float, key: int) -> Self: ...

    def iterate(self) -> Iterate:
        """The model at its best total weight."""


class Counting(Protocol):
    """Passes that treat all modes alike, in single precision.

    They see a model as its *counts*: how many of each row's events belong to each component, in
    units of the mean nonzero. Merging components then adds columns, and splitting divides them.
    """

    marginals: Matrix  # each row's events, as one column
    unit: float

    def evaluate(self, counts: Matrix) -> Iterate: ...

    def tempered_passes(
        self, counts: Matrix, powers: NDArray[np.float64], momenta: NDArray[np.float64], every: int
    ) -> Iterator[Matrix]:
        """EM with responsibilities raised to each power in turn; the counts `every` few passes.

        Each yielded matrix is overwritten by the passes that follow.
        """

    def mixing_entropies(self, counts: Matrix, events: bool) -> NDArray[np.float64]:
        """For each r and s, p[r] log(1 + p[s] / p[r]) summed over `events`, less over rows."""

    def regrouped(self, counts: Matrix, groups: NDArray[np.intp]) -> tuple[NDArray[np.intp], float]:
        """Improve a grouping of the columns by local search. Also returns its cost, in counts."""

    def sum_neighbours(self, vectors: Matrix) -> Matrix:
        """Multiply by the sum of all pairwise marginals, each mode's with itself included."""

    def sample_events(self, count: int, random: np.random.Generator) -> NDArray[np.intp]:
        """The rows, one per mode, of events drawn uniformly."""


class Engine(Protocol):
    """Holds a tensor of counts, and runs the passes over it."""

    modes: tuple[Mode, ...]
    nnz: int
    events: float

    @property
    def counting(self) -> Counting: ...

    def evaluate(self, model: Model) -> Iterate:
        """The exact objective of a normalised model: infinite if it is zero at a count."""

    def sweeps(self, start: Callable[[], Model], rule: RowRule) -> Iterator[Iterate]:
        """CP-APR iterations without end. The start is built on demand, so need not be kept."""

    def start_adam(self, model: Model, settings: AdamSettings) -> AdamState:
        """Take the model's factors, as they are scaled, for parameters; ignore its weights."""
