"""Spectral methods. Those for a symmetric spike are networks."""

from dataclasses import dataclass

import numpy as np

from polyad import checks
from polyad.pca.arguments import in_double_precision
from polyad.pca.arrays import Array
from polyad.pca.eigen import leading_eigenvector, leading_left_vector
from polyad.pca.methods.method import Method, Task
from polyad.pca.networks.estimate import estimate
from polyad.pca.networks.network import Network


@dataclass(frozen=True)
class Spectral(Method):
    """The leading vector of a network, or of a named one at the tensor's order."""

    network: Network | str
    centred: bool = True
    per_mode = False
    takes_start = False

    def __post_init__(self) -> None:
        checks.flag("centred", self.centred)
        if not isinstance(self.network, Network | str):
            raise TypeError(f"network must be a Network or the name of one, not {self.network!r}")

    def run(self, task: Task, start: Array | None) -> Array:
        network = self.network
        if isinstance(network, str):
            network = Network.named(network, task.observed.order)
        return estimate(network.wiring, task.observed, self.centred)


@dataclass(frozen=True)
class Unfolding(Method):
    """The leading vector of the squarest unfolding; with a vector per mode, of each mode's."""

    takes_start = False

    def run(self, task: Task, start: Array | None) -> Array:
        observed = task.observed
        if observed.symmetric and observed.order == 2:
            return leading_eigenvector(in_double_precision(observed.array))
        if observed.symmetric:
            return Spectral("unfolding").run(task, None)
        tensor = in_double_precision(observed.array)
        if observed.order == 2:
            left = leading_left_vector(tensor)
            return observed.normalised(np.concatenate([left, left @ tensor])[:, None])[:, 0]
        checks.fits_in_memory("unfolding the tensor", 8 * tensor.size)
        unfoldings = (np.moveaxis(tensor, m, 0).reshape(n, -1) for m, n in enumerate(tensor.shape))
        return np.concatenate([leading_left_vector(matrix) for matrix in unfoldings])
