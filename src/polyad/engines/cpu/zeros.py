"""A loss summed over all cells as if each held zero, without a pass over them."""

import math

import numpy as np
from numpy.typing import NDArray

from polyad.engines.cpu.formula import Formula
from polyad.engines.cpu.store import Store
from polyad.engines.problem import Problem
from polyad.engines.protocol import Factors
from polyad.kernels.packed import Doubles
from polyad.tensor import Model

_SAMPLES = 50_000


def _others(parts: list[Doubles], axis: int) -> Doubles:
    return math.prod(parts[:axis] + parts[axis + 1 :], start=np.ones(1))


def _multiple(problem: Problem) -> float:
    return float(problem.loss.value(0.0, 1.0))


def closed_form(problem: Problem, factors: Factors) -> tuple[float, Factors]:
    """The sum and its gradient, for a loss that is a power of the model at zero."""
    multiple, axes = _multiple(problem), range(len(factors))
    if problem.loss.zero_power == 1:
        sums = [factor.sum(axis=1, keepdims=True) for factor in factors]
        slopes = [multiple * _others(sums, axis) for axis in axes]
        return float(np.vdot(slopes[0], sums[0])), slopes
    grams = [factor @ factor.T for factor in factors]
    slopes = [2 * multiple * _others(grams, axis) @ factors[axis] for axis in axes]
    return float(np.vdot(slopes[0], factors[0])) / 2, slopes


def closed_curvatures(problem: Problem, products: Factors) -> Factors:
    """Its Hessians' entries, given the products of pairs of components."""
    sums = [each.sum(axis=1, keepdims=True) for each in products]
    multiple = 2 * _multiple(problem) * (problem.loss.zero_power == 2)
    return [multiple * _others(sums, axis) for axis in range(len(sums))]


def estimate(store: Store, model: Model, at_zero: Formula) -> tuple[float, float]:
    """The sum and its standard error, by importance sampling with fixed random numbers.

    A nonnegative model is nearly in proportion to its loss at zero, so it guides its own sample.
    For a signed one, half of the cells follow the data's marginals and half are uniform.
    """
    if store.problem.loss.nonnegative and store.problem.loss.counts_events and model.weights.any():
        cells, chances = _draw(store, model)
    else:
        cells, chances = store.once("cells", lambda: _draw(store, _from_marginals(store)))
    terms = model.values_at(cells)
    at_zero.apply(np.zeros(len(terms)), terms)
    terms /= chances
    return float(terms.mean()), float(terms.std()) / math.sqrt(len(terms))


def _from_marginals(store: Store) -> Model:
    columns = zip(store.sparse.coords.T, store.shape, strict=True)
    counts = [np.bincount(column, minlength=size) for column, size in columns]
    factors = [
        np.column_stack([each / each.sum(), np.ones(len(each)) / len(each)]) for each in counts
    ]
    return Model([0.5, 0.5], factors)


def _draw(store: Store, guide: Model) -> tuple[NDArray[np.intp], Doubles]:
    """Cells in proportion to a model whose columns sum to 1, and their chances."""
    shape = len(store.shape), _SAMPLES
    uniforms = store.once("uniforms", lambda: np.random.default_rng(0).random(shape))
    ends = np.cumsum(guide.weights / guide.weights.sum())
    components = np.searchsorted(ends[:-1], (np.arange(_SAMPLES) + 0.5) / _SAMPLES)
    cells = np.empty(shape, np.intp)
    for indices, factor, draws in zip(cells, guide.factors, uniforms, strict=True):
        places = np.searchsorted(np.cumsum(factor.T), components + draws)
        indices[:] = np.clip(places - components * len(factor), 0, len(factor) - 1)
    return cells.T, guide.values_at(cells.T) / guide.weights.sum()
