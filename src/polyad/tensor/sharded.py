"""A sparse tensor whose cells lie on other machines."""

from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from polyad.tensor.mode import Mode
from polyad.tensor.sparse import Reading, SparseTensor


class Summary(NamedTuple):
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
    summary: Summary

    def __init__(
        self, client: Any, modes: tuple[Mode, ...], summary: Summary, reading: Reading
    ) -> None:
        known = {"client": client, "modes": modes, "summary": summary, "reading": reading}
        vars(self).update(known, shape=tuple(map(len, modes)))

    def _elsewhere(self) -> NoReturn:
        raise ValueError("this needs all cells in one process, but the tensor is sharded")

    coords = values = property(_elsewhere)

    @property
    def nnz(self) -> int:
        return self.summary.nnz

    @property
    def total(self) -> float:
        return float(self.summary.marginals[0].sum())

    @property
    def least(self) -> float:
        return self.summary.least

    def marginal(self, axis: int) -> NDArray[np.float64]:
        return self.summary.marginals[axis].copy()

    def identity(self) -> list[NDArray[Any]]:
        return [np.array([self.nnz, self.summary.checksum], np.uint64), *self.summary.marginals]
