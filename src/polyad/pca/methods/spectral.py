"""Spectral methods. Those for a symmetric spike are networks."""

import math
from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from polyad import checks
from polyad.pca.arguments import in_double_precision
from polyad.pca.linalg import (
    LANCZOS_VECTORS,
    Array,
    leading_by_products,
    leading_eigenvector,
    leading_left_vector,
    matrix_product,
)
from polyad.pca.methods.method import Method, Task
from polyad.pca.networks.estimate import check_estimate, estimate
from polyad.pca.networks.network import Network
from polyad.pca.networks.wiring import NAMED, Wiring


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


# The Kikuchi hierarchy of Wein, El Alaoui and Moore (2019), for even orders.


@dataclass(frozen=True)
class Kikuchi(Method):
    """The leading vector of the matrix on sets of indices whose entry at S, U is T[S ^ U].

    The method is Wein, El Alaoui and Moore's (2019), for even orders. It depends on the basis: it
    suits spikes whose entries are alike in size.

    Parameters
    ----------
    level
        The size of the sets, up to 30. The lowest level, and the default, is half the order. Each
        costs about n times the one before.

    Examples
    --------
    >>> from polyad.pca import recover, spiked
    >>> recover(spiked(12, 4, c=9, seed=0).tensor, Kikuchi(3), seed=0).detected
    True
    """

    level: int | None = None
    per_mode = False
    takes_start = False

    def __post_init__(self) -> None:
        if self.level is not None:
            checks.whole_number("level", self.level, 1, 30)

    def check(self, shape: tuple[int, ...]) -> None:
        super().check(shape)
        n, order = shape[0], len(shape)
        half = order // 2
        level = self.level or half
        if order % 2:
            raise ValueError(f"the Kikuchi hierarchy needs an even order, not {order}")
        if n < order:
            raise ValueError(f"the Kikuchi hierarchy needs a size of {order} or more, not {n}")
        if not half <= level <= n - half:
            raise ValueError(
                f"at order {order} and size {n} the level must lie in {half} to {n - half}, "
                f"not {level}"
            )
        sets, parts = math.comb(n, level), math.comb(n, half)
        numbers = (
            (order + 2) * parts**2
            + 2 * parts * math.comb(n, level - half)
            + n * math.comb(n, level - 1)
            + sets * (LANCZOS_VECTORS + 3 * math.comb(level, half) + 2 * level)
        )
        checks.fits_in_memory(f"level {level} of the Kikuchi hierarchy at size {n}", 8 * numbers)

    def run(self, task: Task, start: Array | None) -> Array:
        n, half = task.observed.size, task.observed.order // 2
        level = self.level or half
        exchange = _between_disjoint_sets(task.observed.array, _subsets(n, half))
        exchanged, single = _Splits(n, level, half), _Splits(n, level, 1)

        def product(weights: Array) -> Array:
            return exchanged.gather(matrix_product(exchanged.spread(weights), exchange))

        by_index = single.spread(
            leading_by_products(product, math.comb(n, level), either_sign=True)
        )
        votes = by_index.T @ by_index
        np.fill_diagonal(votes, 0)
        return leading_eigenvector(votes, either_sign=False)


class _Splits:
    """Each way to split each set of `level` indices into a core and `part` more indices."""

    def __init__(self, n: int, level: int, part: int) -> None:
        sets = _subsets(n, level)
        self._shape = math.comb(n, level - part), math.comb(n, part)
        self._places = np.array(
            [
                _ranks(np.delete(sets, chosen, axis=1), n) * self._shape[1]
                + _ranks(sets[:, chosen], n)
                for chosen in combinations(range(level), part)
            ]
        )

    def spread(self, weights: Array) -> Array:
        """A table by core and part of their union's weight, with zeros where they meet."""
        table = np.zeros(math.prod(self._shape))
        table[self._places] = weights
        return table.reshape(self._shape)

    def gather(self, table: Array) -> Array:
        sums: Array = table.ravel()[self._places].sum(axis=0)
        return sums


def _subsets(n: int, size: int) -> NDArray[np.int64]:
    """Sorted sets, in the order of `_ranks`."""
    sets = np.zeros((1, 0), np.int64)
    for place in range(size):
        # The sets below an index come first, and it must leave room for the later ones.
        tops = range(place, n - size + place + 1)
        sets = np.vstack([np.insert(sets[: math.comb(top, place)], place, top, 1) for top in tops])
    return sets


def _ranks(sets: NDArray[np.int64], n: int) -> NDArray[np.int64]:
    """Places in the combinatorial number system."""
    ranks = np.zeros(len(sets), np.int64)
    for place, indices in enumerate(sets.T, start=1):
        ranks += np.array([math.comb(index, place) for index in range(n)])[indices]
    return ranks


def _between_disjoint_sets(tensor: NDArray[np.generic], sets: NDArray[np.int64]) -> Array:
    matrix: Array = tensor[(*sets.T[:, :, None], *sets.T[:, None, :])].astype(np.float64)
    for mine in sets.T:
        for theirs in sets.T:
            matrix[mine[:, None] == theirs] = 0
    return matrix
