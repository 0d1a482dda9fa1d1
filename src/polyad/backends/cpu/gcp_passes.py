"""The `GCPPasses` on the CPU: which cells each one visits, and with which formula."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from polyad import checks
from polyad.backends.cpu.contractions import Blocks, Formula, Kind, SheetBuffers, loss_formula
from polyad.backends.cpu.store import Store
from polyad.backends.protocol import Factors
from polyad.backends.team import Team
from polyad.kernels.gcp.sampling import are_listed
from polyad.kernels.least_squares import least_squares, scratch_for
from polyad.kernels.packed import Indices, Integers, Reals
from polyad.losses import Gaussian
from polyad.losses.loss import EXACT_ZERO, Bounded
from polyad.objective.problem import ALWAYS_EXACT_CELLS, MOST_EXACT_CELLS, Problem
from polyad.tensor import DenseTensor, Model, SparseTensor
from polyad.tensor.arrays import Doubles, split_of
from polyad.tensor.sparse import sort_keys
from polyad.tensor.top_cells import empty_cells_above

# Products of pairs of components are contracted this many numbers at a time.
_MOST_PRODUCTS = 8_000_000
# Poisson counts are always a list. With this share of nonzeros, blocks are quicker all the same.
_FULL = 0.4
_LEAST_DIFFERENCE = 1e-4
_ROUGH_CELLS, _ROUGH_SIZES = 100_000, (1e-9, 1e9)

_pairs = cache(np.tril_indices)


@cache
def _triangle(rank: int) -> Integers:
    """A column of the places of a flat matrix's lower triangle."""
    return np.ravel_multi_index(_pairs(rank), (rank, rank))[:, None]


def _uncancelled(factors: Factors) -> float:
    """The sum of the components' squared lengths."""
    return float(np.prod([np.einsum("ri,ri->r", each, each) for each in factors], axis=0).sum())


class CpuGCP:
    def __init__(self, store: Store, team: Team) -> None:
        self._store, self._team, self._problem = store, team, store.problem
        self._data = store.problem.data
        self._is_dense = isinstance(self._data.tensor, DenseTensor)
        is_full = self._data.tensor.values.size > _FULL * self._data.tensor.cells
        self._visits_all = self._is_dense or self._problem.zeros_exceed(0) or is_full
        is_moderate = _ROUGH_SIZES[0] < self._problem.typical < _ROUGH_SIZES[1]
        self.can_be_rough = (
            self._is_dense and is_moderate and self._data.tensor.cells > _ROUGH_CELLS
        )
        self._is_quadratic = type(self._problem.loss) is Gaussian and not self._data.missing
        self._buffers = SheetBuffers(team, store.shape)
        self._scratch = cache(scratch_for)

    def objective(self, model: Model, final: bool) -> tuple[float, float]:
        """With the penalties; and its standard error."""
        problem, factors = self._problem, [np.array(each.T, order="C") for each in model.factors]
        factors[0] *= model.weights[:, None]
        penalty = problem.penalty(model)
        if not problem.zeros_exceed(MOST_EXACT_CELLS if final else ALWAYS_EXACT_CELLS):
            return penalty + self._sweep("value", factors, None)[0], 0.0
        at_zero = self._store.once(
            "at zero", lambda: Formula(lambda x, m: (0.0, problem.loss.value(x, m)))
        )
        value, error = estimate(self._store, model, at_zero, final)
        formula = self._formula("value", 1, 0)
        value += self._store.entries().sweep(self._buffers, factors, formula, None)[0]
        return penalty + value, error

    def gradient(self, factors: Factors) -> tuple[float, Factors]:
        if self._is_dense and self._is_quadratic:
            # Two products and no pass over the residuals, unless those are lost in the difference.
            sides = list(self.contractions(factors, list(range(len(factors))), rough=False))
            energy, slopes = closed_form(self._problem, factors)
            value = self._data.squares - 2 * float(np.vdot(sides[0], factors[0])) + energy
            if value > _LEAST_DIFFERENCE * (self._data.squares + _uncancelled(factors)):
                return value, [slope - 2 * side for slope, side in zip(slopes, sides, strict=True)]
        return self._sweep("gradient", factors, factors)

    def curvatures(self, factors: Factors) -> Factors:
        squares = [each**2 for each in factors]
        if self._is_quadratic:
            return closed_curvatures(self._problem, squares)
        return self._sweep("curvature", factors, squares)[1]

    def contractions(self, factors: Factors, axes: list[int], rough: bool) -> Iterator[Doubles]:
        if self._is_dense:
            filled: Reals = self._filled()
            if rough:
                filled = self._store.once("single", lambda: filled.astype(np.float32))
            yield from self._blocks.contractions(self._team, filled, factors, axes)
            return
        entries, stale = self._store.entries(), range(len(factors))
        for axis in axes:
            self._buffers.load(factors, (other for other in stale if other != axis))
            yield entries.contract(self._buffers, entries.data, range(axis, axis + 1))[0]
            # With missing cells, the buffers have held products of pairs meanwhile.
            stale = stale if self._data.missing else range(axis, axis + 1)

    def observed_grams(self, factors: Factors, axis: int, gram: Doubles) -> Doubles:
        triangle: Doubles = gram.take(_triangle(len(gram)))
        if not self._data.missing:
            return triangle
        checks.fits_in_memory("ALS with missing cells", 16 * len(triangle) * factors[axis].shape[1])
        pieces = self._products(factors)
        sums = np.concatenate([self._summed(products, axis) for products in pieces])
        return triangle - sums if len(self._data.missing_cells) else sums

    def least_squares(
        self, grams: Doubles, added: Doubles, sides: Doubles, factor: Doubles
    ) -> tuple[float, float, float]:
        rank, rows = factor.shape
        is_square = grams.shape in {(rank * (rank + 1) // 2, count) for count in (1, rows)}
        if not is_square or len(added) != rank or sides.shape != factor.shape:
            raise ValueError("the systems and their sides differ in size")
        flat = grams.ravel(), added, sides.ravel(), factor.reshape(-1, copy=False)
        return least_squares(*flat, self._problem.nonnegative, self._scratch(rank))

    def singular_vectors(self, count: int) -> Factors:
        def build() -> Factors:
            tensor = self._filled() if self._is_dense else self._store.sparse
            return [singular_vectors(tensor, at, count) for at in range(len(tensor.shape))]

        return self._store.once(f"{count} singular vectors", build)

    def _sweep(
        self, kind: Kind, factors: Factors, multipliers: Factors | None
    ) -> tuple[float, Factors]:
        if self._visits_all:
            return self._blocks.sweep(self._team, factors, self._formula(kind, 1, 0), multipliers)
        value, sums = self._over_lists(kind, factors, multipliers)
        if self._data.only_entries or not self._problem.loss.zero_power:
            return value, sums
        rest, slopes = closed_form(self._problem, factors)
        if kind == "curvature" and multipliers:
            slopes = closed_curvatures(self._problem, multipliers)
        return value + rest, list(map(np.add, sums, slopes))

    def _over_lists(
        self, kind: Kind, factors: Factors, multipliers: Factors | None
    ) -> tuple[float, Factors]:
        """What the entries and the missing cells add to a tensor of zeros."""
        has_zeros = not self._data.only_entries
        formula = self._formula(kind, 1, -1 if has_zeros else 0)
        value, sums = self._store.entries().sweep(self._buffers, factors, formula, multipliers)
        if len(self._data.missing_cells):
            formula = self._formula(kind, 0, -1)
            less, slopes = self._store.missing_cells().sweep(
                self._buffers, factors, formula, multipliers
            )
            return value + less, list(map(np.add, sums, slopes))
        return value, sums

    def _summed(self, products: Factors, axis: int) -> Doubles:
        """Contract ones: at the listed missing cells if there are any, or else at the observed."""
        if self._is_dense:
            values = self._data.tensor.values
            mask = self._store.once("mask", lambda: 1.0 - np.isnan(values))
            return next(self._blocks.contractions(self._team, mask, products, [axis]))
        cells = (
            self._store.missing_cells() if len(self._data.missing_cells) else self._store.entries()
        )
        ones, axes = self._store.once("ones", cells.ones), range(axis, axis + 1)
        self._buffers.load(products, range(len(products)))
        return cells.contract(self._buffers, ones, axes)[0]

    def _products(self, factors: Factors) -> Iterator[Factors]:
        (first, second), shape = _pairs(len(factors[0])), self._store.shape
        step = 8 * max(
            1, _MOST_PRODUCTS // 8 // sum(split_of(shape)[1:] if self._is_dense else shape)
        )
        for at in range(0, len(first), step):
            left, right = first[at : at + step], second[at : at + step]
            yield [each.take(left, axis=0) * each.take(right, axis=0) for each in factors]

    @cached_property
    def _blocks(self) -> Blocks:
        return self._store.once("blocks", lambda: Blocks(self._data))

    def _filled(self) -> Doubles:
        values = self._data.tensor.values
        return self._store.once(
            "filled",
            lambda: np.where(np.isnan(values), 0, values) if self._data.missing else values,
        )

    def _formula(self, kind: Kind, own: int, zero: int) -> Formula:
        key = f"{kind} {own} {zero}"
        return self._store.once(key, lambda: loss_formula(self._problem, kind, own, zero))


# A loss summed over the zeros of a sparse tensor, without a pass over them.


_SAMPLES, _FINAL_SAMPLES = 20_000, 500_000
_PLAIN_SHARE = 0.1
# Under this value, a loss of events is within 1.5% of its tangent.
_LEAST_FOCUSED = 0.03
_FOCUSED_PER_NONZERO, _SPARE_FOCUSED, _MOST_FOCUSED = 4, 150_000, 5_000_000


def _others(parts: list[Doubles], axis: int) -> Doubles:
    return math.prod(parts[:axis] + parts[axis + 1 :], start=np.ones(1))


def _multiple(problem: Problem) -> float:
    return float(problem.loss.value(0.0, 1.0))


def closed_form(problem: Problem, factors: Factors) -> tuple[float, Factors]:
    """The sum as if every cell were zero, and its gradient, for a loss with a `zero_power`."""
    multiple, axes = _multiple(problem), range(len(factors))
    if problem.loss.zero_power == 1:
        sums = [factor.sum(axis=1, keepdims=True) for factor in factors]
        slopes = [multiple * _others(sums, axis) for axis in axes]
        return float(np.vdot(slopes[0], sums[0])), slopes
    grams = [factor @ factor.T for factor in factors]
    slopes = [2 * multiple * _others(grams, axis) @ factors[axis] for axis in axes]
    return float(np.vdot(slopes[0], factors[0])) / 2, slopes


def closed_curvatures(problem: Problem, squares: Factors) -> Factors:
    """Its second derivatives, given the factors' squares."""
    sums = [each.sum(axis=1, keepdims=True) for each in squares]
    multiple = 2 * _multiple(problem) * (problem.loss.zero_power == 2)
    return [multiple * _others(sums, at) * np.ones(each.shape) for at, each in enumerate(squares)]


def estimate(store: Store, model: Model, loss: Formula, final: bool) -> tuple[float, float]:
    """The loss over the observed zeros, and its standard error, by importance sampling.

    The random numbers are always the same, so that similar models err alike.
    """
    cells, chances = _sample(store, model, _FINAL_SAMPLES if final else _SAMPLES)
    terms = model.values_at(cells)
    loss.apply(np.zeros(len(terms)), terms)
    terms /= chances
    return float(terms.mean()), float(terms.std()) / math.sqrt(len(terms))


def focused(store: Store, model: Model) -> Problem:
    """The problem under its `Bounded` loss, with as many of the highest zeros as are affordable."""
    problem, tensor = store.problem, store.sparse
    cells, chances = _sample(store, model, _SAMPLES)
    order = np.argsort(-(values := model.values_at(cells)))
    values, counts = values[order], np.cumsum(1 / chances[order]) / len(cells)
    most = min(_MOST_FOCUSED, _FOCUSED_PER_NONZERO * tensor.nnz + _SPARE_FOCUSED)
    least = values[counts > most].max(initial=_LEAST_FOCUSED)
    taken = np.vstack([tensor.coords, problem.data.missing_cells.reshape(-1, tensor.order)])
    cells = empty_cells_above(model, taken, least * (1 + 1e-9))
    stored = np.append(tensor.values, np.full(len(cells), EXACT_ZERO))
    listed = SparseTensor(np.vstack([tensor.coords, cells]), stored, tensor.shape, tensor.modes)
    data = replace(problem.data, source=listed)
    return replace(problem, data=data, loss=Bounded(problem.loss))


def _sample(store: Store, model: Model, count: int) -> tuple[Indices, Doubles]:
    """Cells and their chances, which are infinite for those that are not observed zeros.

    A model of events is nearly in proportion to its loss at zero, so it guides its own sample.
    """
    plain, problem = store.once("guide", lambda: _from_marginals(store)), store.problem
    if not problem.loss.counts_events or not model.weights.any():
        return store.once(f"sample {count}", lambda: _draw(store, plain, count))
    # A diverging component lies on nonzeros, and must not take the whole sample there.
    weights = np.minimum(model.weights, problem.typical * problem.data.count)
    weights = np.append(weights / weights.sum(), _PLAIN_SHARE * plain.weights)
    return _draw(
        store, Model(weights, map(np.hstack, zip(model.factors, plain.factors, strict=True))), count
    )


def _from_marginals(store: Store) -> Model:
    """Half as the nonzeros lie, mode by mode, and half uniform."""
    columns = zip(store.sparse.coords.T, store.shape, strict=True)
    counts = [np.bincount(column, minlength=size) for column, size in columns]
    factors = [np.column_stack([each, np.ones(len(each))]) for each in counts]
    return Model([0.5, 0.5], Model([1, 1], factors).normalised().factors)


def _draw(store: Store, guide: Model, count: int) -> tuple[Indices, Doubles]:
    """Cells in proportion to a model whose columns sum to 1."""
    shape = len(store.shape), count
    uniforms = store.once(f"uniforms {count}", lambda: np.random.default_rng(0).random(shape))
    ends = np.cumsum(guide.weights / guide.weights.sum())
    components = np.searchsorted(ends[:-1], (np.arange(count) + 0.5) / count)
    cells = np.empty(shape, np.int32)
    for indices, factor, draws in zip(cells, guide.factors, uniforms, strict=True):
        places = np.searchsorted(np.cumsum(factor.T), components + draws)
        indices[:] = np.clip(places - components * len(factor), 0, len(factor) - 1)
    chances = guide.values_at(cells.T) / guide.weights.sum()
    is_taken = are_listed(store.source(stratified=True).cells, cells)
    return cells.T, np.where(is_taken | (chances == 0), np.inf, chances)


# The leading singular vectors of a tensor's unfoldings.


_SPARE_VECTORS, _ROUNDS = 4, 4


def singular_vectors(tensor: SparseTensor | Doubles, axis: int, count: int) -> Doubles:
    """As rows, times their singular values, by subspace iteration. A start needs few rounds."""
    matrix = _unfolding(tensor, axis)
    size = matrix.shape[0]
    basis = np.random.default_rng(axis).standard_normal((size, min(size, count + _SPARE_VECTORS)))
    # A short mode's Gram matrix costs less than the rounds, and is exact.
    if isinstance(matrix, np.ndarray) and size <= 20 * basis.shape[1] + 200:
        squares, vectors = np.linalg.eigh(matrix @ matrix.T)
    else:
        for _ in range(_ROUNDS):
            basis = np.linalg.qr(matrix @ (matrix.T @ basis)).Q
        image = matrix.T @ basis
        squares, rotation = np.linalg.eigh(image.T @ image)
        vectors = basis @ rotation
    leading: Doubles = (vectors * np.sqrt(np.maximum(squares, 0))).T[::-1][:count]
    return leading


def _unfolding(tensor: SparseTensor | Doubles, axis: int) -> Any:
    if isinstance(tensor, np.ndarray):
        return np.moveaxis(tensor, axis, 0).reshape(tensor.shape[axis], -1)
    from scipy.sparse import csr_array

    # Only the fibres that hold a nonzero get a column.
    others = np.delete(tensor.coords, axis, axis=1), tensor.shape[:axis] + tensor.shape[axis + 1 :]
    fibres, columns = np.unique(sort_keys(*others), return_inverse=True)
    shape = tensor.shape[axis], len(fibres)
    return csr_array((tensor.values, (tensor.coords[:, axis], columns)), shape)
