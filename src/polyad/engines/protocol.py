"""What stages may ask of an engine, wherever the data lives."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol, Self

from polyad.kernels.rules import RowRule
from polyad.tensor import Mode, Model


@dataclass(frozen=True)
class Iterate:
    """A model that an engine has evaluated.

    `model()` builds it, with columns that sum to 1; most iterates are never asked for theirs.
    """

    objective: float
    model: Callable[[], Model]
    kkt: float = float("nan")
    event: str = ""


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


class Engine(Protocol):
    """Holds a tensor of counts, and runs the passes over it."""

    modes: tuple[Mode, ...]
    nnz: int
    events: float

    def evaluate(self, model: Model) -> Iterate:
        """The exact objective of a normalised model: infinite if it is zero at a count."""

    def sweeps(self, model: Model, rule: RowRule) -> Iterator[Iterate]:
        """CP-APR iterations without end."""

    def start_adam(self, model: Model, settings: AdamSettings) -> AdamState:
        """Take the model's factors, as they are scaled, for parameters; ignore its weights."""
