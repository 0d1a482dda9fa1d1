"""Spectral methods. Those for a symmetric spike are networks."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from polyad import checks
from polyad.pca.arguments import in_double_precision
from polyad.pca.arrays import Array
from polyad.pca.eigen import leading_eigenvector, leading_left_vector
from polyad.pca.methods.method import Method, Task
from polyad.pca.networks.estimate import check_estimate, estimate
from polyad.pca.networks.named import NAMED
from polyad.pca.networks.network import Network
from polyad.pca.networks.wiring import Wiring


@dataclass(frozen=True)
class Spectral(Method):
    """The leading vector of a network's matrix, for a symmetric spike.

    Parameters
    ----------
    network
        A `Network`, or a name that `Network.named` knows, which is taken at the tensor's order.
    centred
        Whether to take M less its mean under pure noise.

    Examples
    --------
    >>> from polyad.pca import recover, spiked
    >>> recover(spiked(12, 3, c=6, seed=0).tensor, Spectral("hss"), seed=0).detected
    True
    """

    network: Network | str
    centred: bool = True
    per_mode = False
    takes_start = False

    def __post_init__(self) -> None:
        checks.flag("centred", self.centred)
        if not isinstance(self.network, Network | str):
            raise TypeError(f"network must be a Network or the name of one, not {self.network!r}")
        if isinstance(self.network, str):
            checks.one_of("a network's name", self.network, NAMED)

    def check(self, shape: tuple[int, ...]) -> None:
        super().check(shape)
        check_estimate(self._wiring(len(shape)), shape[0], len(shape))

    def run(self, task: Task, start: Array | None) -> Array:
        return estimate(self._wiring(task.observed.order), task.observed, self.centred)

    def _wiring(self, order: int) -> Wiring:
        network = self.network
        return _named(network, order) if isinstance(network, str) else network.wiring


@cache
def _named(name: str, order: int) -> Wiring:
    return Network.named(name, order).wiring


@dataclass(frozen=True)
class Unfolding(Method):
    """The leading vector of the squarest unfolding (Montanari and Richard, 2014).

    With a vector per mode, each comes from the unfolding whose rows are that mode.

    Examples
    --------
    >>> from polyad.pca import recover, spiked
    >>> recover(spiked(12, 3, c=6, seed=0).tensor, Unfolding(), seed=0).detected
    True
    """

    takes_start = False

    def check(self, shape: tuple[int, ...]) -> None:
        if len(shape) > 2:
            checks.fits_in_memory("unfolding the tensor", 8 * math.prod(shape))

    def run(self, task: Task, start: Array | None) -> Array:
        observed = task.observed
        if observed.symmetric and observed.order == 2:
            return leading_eigenvector(in_double_precision(observed.array))
        if observed.symmetric:
            network = Spectral("unfolding")
            network.check(observed.shape)
            return network.run(task, None)
        tensor = in_double_precision(observed.array)
        if observed.order == 2:
            left = leading_left_vector(tensor)
            return observed.normalised(np.concatenate([left, left @ tensor])[:, None])[:, 0]
        unfoldings = (np.moveaxis(tensor, m, 0).reshape(n, -1) for m, n in enumerate(tensor.shape))
        return np.concatenate([leading_left_vector(matrix) for matrix in unfoldings])
