"""Contracting a network in the best order. One plan both prices the work and does it."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from polyad import checks
from polyad.pca.arrays import Array
from polyad.pca.networks.mean import noise_mean
from polyad.pca.networks.wiring import Wiring

# Forming a matrix runs at the speed of matrix products, and serves for all of a solver's steps.
_PRODUCTS_WORTH = 2000
_SMALL_ENTRIES = 2**18


class Cost(NamedTuple):
    """What an estimate takes, besides the tensor itself.

    `flops` forms the matrix or, if `matrix_free`, multiplies one vector by it; an eigenvector
    takes some tens of products. `memory` is in bytes.
    """

    flops: int
    memory: int
    matrix_free: bool


class Plan:
    """The contraction of arrays that have the given `legs`, each of size n."""

    def __init__(self, legs: tuple[str, ...], output: str, n: int) -> None:
        import opt_einsum

        self._legs = legs
        self._untraced = ["".join(leg for leg in each if each.count(leg) == 1) for each in legs]
        self._equation = f"{','.join(self._untraced)}->{output}"
        self._shapes = [(n,) * len(each) for each in self._untraced]
        self._path, facts = opt_einsum.contract_path(
            self._equation, *self._shapes, shapes=True, optimize="auto-hq"
        )
        self.flops = int(facts.opt_cost) + sum(
            n ** len(set(each)) for each in legs if len(set(each)) < len(each)
        )
        # A step holds its result, and its two operands before and after transposing them.
        self.largest = max(int(facts.largest_intermediate), n ** len(output))
        operands = 2 * (self.largest + n ** max(map(len, self._untraced))) if len(legs) > 1 else 0
        self.memory = 8 * (self.largest + operands)

    def bound(self, arrays: Sequence[Array]) -> Callable[..., Array]:
        """A function of the operands that follow `arrays`. Work on those alone is done once."""
        import opt_einsum

        traced = [
            array if legs == kept else opt_einsum.contract(f"{legs}->{kept}", array)
            for array, legs, kept in zip(arrays, self._legs, self._untraced, strict=False)
        ]
        options: dict[str, Any] = {"optimize": self._path}
        if len(arrays) == len(self._legs):
            return lambda: np.asarray(opt_einsum.contract(self._equation, *traced, **options))
        operands = *traced, *self._shapes[len(arrays) :]
        product: Callable[..., Array] = opt_einsum.contract_expression(
            self._equation, *operands, constants=list(range(len(arrays))), **options
        )
        return product


plan_for = lru_cache(maxsize=1024)(Plan)


def cost_of(wiring: Wiring, n: int) -> Cost:
    whole = plan_for(wiring.copies, wiring.open_legs, n)
    if wiring.rows and wiring.columns and len(wiring.copies) > 1:
        product = plan_for((*wiring.copies, wiring.columns), wiring.rows, n)
        is_large = whole.largest > max(product.largest, n**wiring.order, _SMALL_ENTRIES)
        if is_large or whole.flops > _PRODUCTS_WORTH * product.flops:
            return Cost(product.flops, product.memory, matrix_free=True)
    return Cost(whole.flops, whole.memory, matrix_free=False)


def contracted(wiring: Wiring, tensor: Array) -> Array:
    """The network's value, with an axis for each open leg. It may be a view of the tensor."""
    plan = plan_for(wiring.copies, wiring.open_legs, len(tensor))
    checks.fits_in_memory(f"contracting {wiring} at size {len(tensor)}", plan.memory)
    return plan.bound([tensor] * len(wiring.copies))()


def mean_terms(wiring: Wiring, n: int, ordered: bool) -> list[tuple[int, tuple[str, ...]]]:
    """The mean under unit noise, as factors and the legs of identity matrices."""
    return [(delta.at(n), tuple(delta.wires(wiring))) for delta in noise_mean(wiring, ordered)]


def mean_array(wiring: Wiring, n: int, ordered: bool) -> Array:
    opens = wiring.open_legs
    checks.fits_in_memory(f"the mean of {wiring} at size {n}", 24 * n ** len(opens))
    mean = np.zeros((n,) * len(opens))
    for factor, wires in mean_terms(wiring, n, ordered):
        deltas = plan_for(wires, opens, n).bound([np.eye(n)] * len(wires))() if wires else 1
        mean += float(factor) * deltas
    return mean
