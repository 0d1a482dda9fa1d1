"""Independent answers, written plainly in NumPy."""

import numpy as np

import polyad
from polyad.backends.cpu.engine import CpuEngine
from polyad.backends.cpu.store import Store
from polyad.objective.arguments import problem_of


def engine(tensor, **terms):
    return CpuEngine(Store(problem_of(tensor, **terms)), 1)


def random_model(shape, rank, seed=0, total=1.0):
    random = np.random.default_rng(seed)
    factors = [random.random((size, rank)) + 0.01 for size in shape]
    return polyad.Model(np.full(rank, total / rank), [each / each.sum(0) for each in factors])


def others(tensor, factors, mode=None):
    """The product of the factors' rows at each nonzero, leaving out one mode."""
    rows = [each[tensor.coords[:, axis]] for axis, each in enumerate(factors) if axis != mode]
    return np.prod(rows, axis=0)


def objective(tensor, model):
    weights, factors = model
    mass = weights @ np.prod([factor.sum(0) for factor in factors], axis=0)
    return mass - tensor.values @ np.log(others(tensor, factors) @ weights)


def ratios(tensor, factors, mode, rows):
    """CP-APR's Phi."""
    products = others(tensor, factors, mode)
    indices = tensor.coords[:, mode]
    result = np.zeros_like(rows)
    np.add.at(
        result, indices, products * (tensor.values / (rows[indices] * products).sum(1))[:, None]
    )
    return result


def kkt(tensor, model):
    weights, factors = model
    return max(
        np.abs(np.minimum(each * weights, 1 - ratios(tensor, factors, mode, each * weights))).max()
        for mode, each in enumerate(factors)
    )


def mu(tensor, model, iterations, inner):
    weights, factors = model.weights, list(model.factors)
    for _ in range(iterations):
        for mode in range(tensor.order):
            rows = factors[mode] * weights
            for _ in range(inner):
                rows = rows * ratios(tensor, factors, mode, rows)
            weights = rows.sum(0)
            factors[mode] = rows / weights
    return polyad.Model(weights, factors).largest_first()


def same_bits(a, b):
    pairs = zip([a.weights, *a.factors], [b.weights, *b.factors], strict=True)
    return all(np.array_equal(x, y) for x, y in pairs)


def same_cells(a, b):
    return (
        a.shape == b.shape
        and np.array_equal(a.coords, b.coords)
        and np.array_equal(a.values, b.values)
    )


def labelled_cells(tensor):
    return {
        tuple(mode.labels[index] for mode, index in zip(tensor.modes, cell, strict=True)): value
        for cell, value in zip(tensor.coords.tolist(), tensor.values.tolist(), strict=True)
    }
