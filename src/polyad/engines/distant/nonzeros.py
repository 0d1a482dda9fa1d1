"""The few sums over the nonzeros that a GPU or a cluster has to supply."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from polyad.engines.distant.batching import Batcher
from polyad.engines.protocol import AdamSettings, AdamState, Engine, Matrix
from polyad.kernels.rules import RowRule
from polyad.tensor import Model, SparseTensor
from polyad.tensor.arrays import Doubles

#: An array of the library `Nonzeros.xp`.
Array: TypeAlias = Any


class Models(NamedTuple):
    """Models of one rank in double precision, along each array's first axis. Columns sum to 1."""

    weights: Array
    factors: list[Array]


class Solved(NamedTuple):
    """A mode's new rows; and for each model its KKT measure before, and if it took a kappa step."""

    rows: Array
    kkt: Array
    lifted: Array


class Nonzeros(ABC):
    """Shared by all the starts of a fit, from their several threads."""

    place: str
    xp: Any
    #: Gathers starts' sweeps into one, if that is quicker than making them side by side.
    batcher: Batcher | None = None
    has_newton = False

    def __init__(self, tensor: SparseTensor) -> None:
        self.tensor = tensor
        self.marginals = [tensor.marginal(axis) for axis in range(tensor.order)]
        self.occupied = [self.put(each[:, None]) > 0 for each in self.marginals]

    def put(self, array: NDArray[Any]) -> Array:
        return array

    def get(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    @abstractmethod
    def log_likelihood(self, models: Models) -> Array:
        """sum(x log m) for each model, in double precision."""

    @abstractmethod
    def ratios(self, models: Models, axis: int, precise: bool) -> Any:
        """A function from a mode's rows B to CP-APR's Phi."""

    def solved(self, models: Models, axis: int, rule: RowRule) -> Solved | None:
        """A mode solved in single precision, if there is a quicker way than through `ratios`."""
        return None

    @abstractmethod
    def share_events(self, rates: Matrix) -> Matrix:
        """Each row's events, shared among the components as the products of `rates` are."""

    @abstractmethod
    def event_entropies(self, rates: Matrix) -> Doubles:
        """The events' part of `Counting.mixing_entropies`."""

    @abstractmethod
    def sum_neighbours(self, vectors: Matrix) -> Matrix: ...

    @abstractmethod
    def events_at(self, places: Doubles) -> NDArray[Any]:
        """The coordinates of the events that lie at these rising shares of all."""

    def start_adam(self, engine: Engine, model: Model, settings: AdamSettings) -> AdamState:
        raise ValueError(
            f"Adam cannot run on {self.place}: each step would wait for a round trip. "
            "MU, PDNR, PQNR, EM, Temper and the default search can"
        )
