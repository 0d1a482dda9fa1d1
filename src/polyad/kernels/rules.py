"""How CP-APR solves for a row. A rule's class selects the kernel. This file imports no Numba."""

from typing import NamedTuple, TypeAlias


class Multiplicative(NamedTuple):
    inner: int
    tol: float
    kappa: float
    kappa_tol: float

    def matrix_vectors(self, rank: int) -> int:
        return 0


class DampedNewton(NamedTuple):
    inner: int
    tol: float

    def matrix_vectors(self, rank: int) -> int:
        return rank * (rank + 1) // 2


class QuasiNewton(NamedTuple):
    inner: int
    tol: float
    memory: int

    def matrix_vectors(self, rank: int) -> int:
        return self.memory * (2 * rank + 2)


RowRule: TypeAlias = Multiplicative | DampedNewton | QuasiNewton
