"""Contracting a network in the best order. One plan both prices the work and does it."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from polyad import checks
from polyad.pca.arguments import checked_tensor, in_double_precision, largest_entry
from polyad.pca.linalg import Array, matrix_product
from polyad.pca.networks.wiring import Wiring

# Forming a matrix runs at the speed of matrix products, and serves for all of a solver's steps.
_PRODUCTS_WORTH = 2000
_SMALL_ENTRIES = 2**18
# With more ends of wires, or at n = 1 where all orders tie, seeking the best can take minutes.
_ENDS_FOR_BEST_ORDER = 84

_Operands: TypeAlias = dict[int, Array]


class Cost(NamedTuple):
    """What an estimate takes, besides the tensor itself.

    Attributes
    ----------
    flops
        To form the matrix or, if `matrix_free`, to multiply one vector by it. An eigenvector takes
        some tens of products.
    memory
        In bytes.
    matrix_free
        Whether the matrix is known by its products only.
    """

    flops: int
    memory: int
    matrix_free: bool


class _Step(NamedTuple):
    """Two operands, transposed so that the wires between them are the inner side of a product."""

    left: int
    right: int
    left_axes: tuple[int, ...]
    right_axes: tuple[int, ...]
    inner: int
    shape: tuple[int, ...]

    def apply(self, left: Array, right: Array, symmetric: int) -> Array:
        """The first `symmetric` operands need no transposing, which would copy them."""
        left = left if self.left < symmetric else left.transpose(self.left_axes)
        right = right if self.right < symmetric else right.transpose(self.right_axes)
        product = matrix_product(left.reshape(-1, self.inner), right.reshape(self.inner, -1))
        return product.reshape(self.shape)


class Plan:
    """The contraction of arrays that have the given `legs`, each of size n.

    opt_einsum finds the order. A wire has two ends, so every step is a plain matrix product;
    taking it here saves the parsing of each call, and lets Ctrl-C into a long one.
    """

    def __init__(self, legs: tuple[str, ...], output: str, n: int) -> None:
        import opt_einsum

        untraced = ["".join(leg for leg in each if each.count(leg) == 1) for each in legs]
        self._traces = [
            (_places(each, each), _places(kept, each)) if each != kept else ()
            for each, kept in zip(legs, untraced, strict=True)
        ]
        is_worth_searching = n > 1 and sum(map(len, untraced)) <= _ENDS_FOR_BEST_ORDER
        path, facts = opt_einsum.contract_path(
            f"{','.join(untraced)}->{output}",
            *((n,) * len(each) for each in untraced),
            shapes=True,
            optimize="auto-hq" if is_worth_searching else "auto",
        )
        self._steps, last = _steps(untraced, path, n)
        self._output = _places(output, last)
        self.flops = int(facts.opt_cost) + sum(
            n ** len(set(each)) for each in legs if len(set(each)) < len(each)
        )
        # A step holds its result, and its two operands before and after transposing them.
        self.largest = max(int(facts.largest_intermediate), n ** len(output))
        operands = 2 * (self.largest + n ** max(map(len, untraced))) if len(legs) > 1 else 0
        self.memory = 8 * (self.largest + operands)

    def value(self, arrays: Sequence[Array]) -> Array:
        (result,) = self._advanced(self._traced(arrays), symmetric=0).values()
        return result.transpose(self._output)

    def by_last(self, others: Sequence[Array]) -> Callable[[Array], Array]:
        """A function of the last operand. Work on the `others`, all symmetric, is done once."""
        count = len(others)
        ready = self._advanced(self._traced(others), symmetric=count)

        def value(last: Array) -> Array:
            (result,) = self._advanced(ready | {count: last}, symmetric=count).values()
            return result.transpose(self._output)

        return value

    def _traced(self, arrays: Sequence[Array]) -> _Operands:
        calls: list[Any] = [
            [each, *trace] for each, trace in zip(arrays, self._traces, strict=False)
        ]
        return {at: np.einsum(*call) if call[1:] else call[0] for at, call in enumerate(calls)}

    def _advanced(self, known: _Operands, symmetric: int) -> _Operands:
        """Take each step whose operands are known."""
        for number, step in enumerate(self._steps, len(self._traces)):
            if step.left in known and step.right in known:
                known[number] = step.apply(known.pop(step.left), known.pop(step.right), symmetric)
        return known


def _steps(operands: list[str], path: Sequence[Sequence[int]], n: int) -> tuple[list[_Step], str]:
    """The steps of opt_einsum's path, and the last one's legs. Results get the next numbers."""
    legs, waiting, steps = list(operands), list(range(len(operands))), []
    for places in path:
        right, *lefts = (waiting.pop(place) for place in sorted(places, reverse=True))
        for left in lefts:
            one, other = legs[left], legs[right]
            shared = "".join(leg for leg in other if leg in one)
            own, far = ("".join(leg for leg in each if leg not in shared) for each in (one, other))
            axes = _places(own + shared, one), _places(shared + far, other)
            steps.append(_Step(left, right, *axes, n ** len(shared), (n,) * len(own + far)))
            right = len(legs)
            legs.append(own + far)
        waiting.append(right)
    return steps, legs[-1]


def _places(legs: str, among: str) -> tuple[int, ...]:
    return tuple(map(among.index, legs))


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
    if plan.largest > _SMALL_ENTRIES:
        checks.fits_in_memory(f"contracting {wiring} at size {len(tensor)}", plan.memory)
    return plan.value([tensor] * len(wiring.copies))


def matrix_of(wiring: Wiring, tensor: object) -> Array:
    """The network's matrix for a user's tensor."""
    array = checked_tensor(tensor)
    n = len(array)
    if array.shape != (n,) * wiring.order:
        raise ValueError(f"{wiring} needs {wiring.order} modes of one size, not {array.shape}")
    with np.errstate(over="ignore", invalid="ignore"):
        value = contracted(wiring, in_double_precision(array))
    matrix = value.reshape(n ** len(wiring.rows), -1)
    # Looking at the result first saves a pass over the tensor.
    if not np.isfinite(matrix).all():
        raise ValueError(
            f"with entries up to {largest_entry(array):.3g}, {wiring} is too large for a float"
        )
    return matrix.copy() if len(wiring.copies) == 1 else matrix
