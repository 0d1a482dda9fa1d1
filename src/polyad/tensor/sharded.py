"""A sparse tensor whose cells lie on other machines."""

from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from polyad.tensor.mode import Mode
from polyad.tensor.sparse import Reading, SparseTensor


class Totals(NamedTuple):
    """What is known of the cells without visiting them."""

    nnz: int
    least: float
    marginals: list[NDArray[np.float64]]
    checksum: int


class ShardedTensor(SparseTensor):
    """Counts that a Dask cluster holds in shards. `polyad.read_sharded` makes one.

    It has modes, a shape, `nnz` and marginals, but no `coords` or `values`.
    """

    _KIND = "ShardedTensor"
    client: Any
    known: Totals

    def __init__(
        self, client: Any, modes: tuple[Mode, ...], known: Totals, reading: Reading
    ) -> None:
        held = {"client": client, "modes": modes, "known": known, "reading": reading}
        vars(self).update(held, shape=tuple(map(len, modes)))

    def _elsewhere(self) -> NoReturn:
        raise ValueError("this needs all cells in one process, but the tensor is sharded")

    coords = values = property(_elsewhere)

    @property
    def nnz(self) -> int:
        return self.known.nnz

    @property
    def total(self) -> float:
        return float(self.known.marginals[0].sum())

    @property
    def least(self) -> float:
        return self.known.least

    def marginal(self, axis: int) -> NDArray[np.float64]:
        return self.known.marginals[axis].copy()

    def identity(self) -> list[NDArray[Any]]:
        return [np.array([self.nnz, self.known.checksum], np.uint64), *self.known.marginals]
