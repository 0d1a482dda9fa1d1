"""The `Passes` on the CPU: which cells each one visits, and with which formula."""

from collections.abc import Iterator
from functools import cache, cached_property

import numpy as np

from polyad import checks
from polyad.engines.cpu import subspaces, zeros
from polyad.engines.cpu.blocks import Blocks
from polyad.engines.cpu.formula import Formula, Kind, loss_formula
from polyad.engines.cpu.listed import Bench
from polyad.engines.cpu.store import Store
from polyad.engines.cpu.team import Team
from polyad.engines.problem import ALWAYS_EXACT_CELLS, MOST_EXACT_CELLS
from polyad.engines.protocol import Factors
from polyad.kernels.least_squares import least_squares, scratch_for
from polyad.kernels.packed import Integers, Reals
from polyad.tensor import DenseTensor, Model
from polyad.tensor.arrays import Doubles
from polyad.tensor.unfolding import split_of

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


class CpuPasses:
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
        self._bench = Bench(team, store.shape)
        self._scratch = cache(scratch_for)

    def objective(self, model: Model, final: bool) -> tuple[float, float]:
        """With the ridge; and its standard error."""
        problem, factors = self._problem, [np.array(each.T, order="C") for each in model.factors]
        factors[0] *= model.weights[:, None]
        penalty = problem.penalty(model)
        if not problem.zeros_exceed(MOST_EXACT_CELLS if final else ALWAYS_EXACT_CELLS):
            return penalty + self._sweep("value", factors, None)[0], 0.0
        at_zero = self._store.once(
            "at zero", lambda: Formula(lambda x, m: (0.0, problem.loss.value(x, m)))
        )
        value, error = zeros.estimate(self._store, model, at_zero, final)
        formula = self._formula("value", 1, 0)
        value += self._store.entries().sweep(self._bench, factors, formula, None)[0]
        return penalty + value, error

    def gradient(self, factors: Factors) -> tuple[float, Factors]:
        if self._is_dense and self._problem.is_least_squares and not self._data.missing:
            # Two products and no pass over the residuals, unless those are lost in the difference.
            sides = list(self.contractions(factors, list(range(len(factors))), rough=False))
            energy, slopes = zeros.closed_form(self._problem, factors)
            value = self._data.squares - 2 * float(np.vdot(sides[0], factors[0])) + energy
            if value > _LEAST_DIFFERENCE * (self._data.squares + _uncancelled(factors)):
                return value, [slope - 2 * side for slope, side in zip(slopes, sides, strict=True)]
        return self._sweep("gradient", factors, factors)

    def curvatures(self, factors: Factors) -> Factors:
        squares = [each**2 for each in factors]
        if self._problem.is_least_squares and not self._data.missing:
            return zeros.closed_curvatures(self._problem, squares)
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
            self._bench.load(factors, (other for other in stale if other != axis))
            yield entries.contract(self._bench, entries.data, range(axis, axis + 1))[0]
            # With missing cells, the bench has held products of pairs meanwhile.
            stale = stale if self._data.missing else range(axis, axis + 1)

    def observed_grams(self, factors: Factors, axis: int, gram: Doubles) -> Doubles:
        triangle: Doubles = gram.take(_triangle(len(gram)))
        if not self._data.missing:
            return triangle
        checks.fits_in_memory("ALS with missing cells", 16 * len(triangle) * factors[axis].shape[1])
        pieces = self._products(factors)
        sums = np.concatenate([self._summed(products, axis) for products in pieces])
        return triangle - sums if len(self._data.gaps) else sums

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
            return [
                subspaces.singular_vectors(tensor, at, count) for at in range(len(tensor.shape))
            ]

        return self._store.once(f"{count} singular vectors", build)

    def _sweep(
        self, kind: Kind, factors: Factors, multipliers: Factors | None
    ) -> tuple[float, Factors]:
        if self._visits_all:
            return self._blocks.sweep(self._team, factors, self._formula(kind, 1, 0), multipliers)
        value, sums = self._over_lists(kind, factors, multipliers)
        if self._data.only_entries or not self._problem.loss.zero_power:
            return value, sums
        rest, slopes = zeros.closed_form(self._problem, factors)
        if kind == "curvature" and multipliers:
            slopes = zeros.closed_curvatures(self._problem, multipliers)
        return value + rest, list(map(np.add, sums, slopes))

    def _over_lists(
        self, kind: Kind, factors: Factors, multipliers: Factors | None
    ) -> tuple[float, Factors]:
        """What the entries and the missing cells add to a tensor of zeros."""
        has_zeros = not self._data.only_entries
        formula = self._formula(kind, 1, -1 if has_zeros else 0)
        value, sums = self._store.entries().sweep(self._bench, factors, formula, multipliers)
        if len(self._data.gaps):
            formula = self._formula(kind, 0, -1)
            less, slopes = self._store.gaps().sweep(self._bench, factors, formula, multipliers)
            return value + less, list(map(np.add, sums, slopes))
        return value, sums

    def _summed(self, products: Factors, axis: int) -> Doubles:
        """Contract ones: at the listed missing cells if there are any, or else at the observed."""
        if self._is_dense:
            values = self._data.tensor.values
            mask = self._store.once("mask", lambda: 1.0 - np.isnan(values))
            return next(self._blocks.contractions(self._team, mask, products, [axis]))
        cells = self._store.gaps() if len(self._data.gaps) else self._store.entries()
        ones, axes = self._store.once("ones", cells.ones), range(axis, axis + 1)
        self._bench.load(products, range(len(products)))
        return cells.contract(self._bench, ones, axes)[0]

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
