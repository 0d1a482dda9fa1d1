"""A loss summed over the zeros of a sparse tensor, without a pass over them."""

import math
from dataclasses import replace

import numpy as np

from polyad.engines.cpu.formula import Formula
from polyad.engines.cpu.store import Store
from polyad.engines.problem import Problem
from polyad.engines.protocol import Factors
from polyad.kernels.occupancy import are_listed
from polyad.kernels.packed import Indices
from polyad.losses.bounded import EXACT_ZERO, Bounded
from polyad.tensor import Model, SparseTensor
from polyad.tensor.arrays import Doubles
from polyad.tensor.cells import empty_cells_above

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
    taken = np.vstack([tensor.coords, problem.data.gaps.reshape(-1, tensor.order)])
    cells = empty_cells_above(model, taken, least * (1 + 1e-9))
    stored = np.append(tensor.values, np.full(len(cells), EXACT_ZERO))
    listed = SparseTensor(np.vstack([tensor.coords, cells]), stored, tensor.shape, tensor.modes)
    data = replace(problem.data, tensor=listed)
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
