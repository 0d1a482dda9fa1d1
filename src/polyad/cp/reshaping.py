"""Adding, dropping and shaking components, for models that are not counts of events."""

import numpy as np

from polyad.cp.factors import as_model, balanced
from polyad.cp.stage import Context
from polyad.cp.starts import random_start, without_zeros
from polyad.engines import Factors, Problem
from polyad.tensor import Model
from polyad.tensor.arrays import Doubles

_NEW_SHARE = 0.05
# Least squares only ranks the components to drop; the loss itself chooses among the first few.
_CANDIDATES = 3
_DAMPING = 1e-10


def joined(first: Model, second: Model, shares: tuple[float, float]) -> Model:
    weights = np.append(shares[0] * first.weights, shares[1] * second.weights)
    pairs = zip(first.factors, second.factors, strict=True)
    return Model(weights, map(np.hstack, pairs), first.modes)


def grown(model: Model, extra: int, context: Context) -> Model:
    new = random_start(context.engine.problem, extra, context.random)
    return joined(model, new, (1, _NEW_SHARE))


def shaken(model: Model, share: float, context: Context) -> Model:
    problem = context.engine.problem
    other = random_start(problem, model.rank, context.random)
    pairs = zip(balanced(model, problem), balanced(other, problem), strict=True)
    return as_model([(1 - share) * own + share * drawn for own, drawn in pairs], problem)


def pruned(model: Model, context: Context) -> Model:
    """Drop components one by one, down to the fit's rank."""
    engine = context.engine
    while model.rank > context.rank:
        factors = balanced(model, engine.problem)
        costs = drop_costs(factors)
        cheapest = np.argsort(costs.min(axis=0))[:_CANDIDATES]
        options = [dropped(factors, r, engine.problem) for r in cheapest]
        model = min(options, key=lambda option: engine.evaluate(option).objective)
    return model


def twin(factors: Factors) -> tuple[int, float]:
    """The lighter of the two components most alike, and the size of their cosines' product."""
    gram = np.prod([factor @ factor.T for factor in factors], axis=0)
    lengths = np.sqrt(np.maximum(gram.diagonal(), 1e-300))
    alike = np.triu(abs(gram) / lengths / lengths[:, None], 1)
    pair = np.unravel_index(np.argmax(alike), alike.shape)
    return int(min(pair, key=lengths.__getitem__)), float(alike.max())


def _inverse_grams(factors: Factors) -> Factors:
    grams = [factor @ factor.T for factor in factors]
    inverses = []
    for axis in range(len(grams)):
        others = np.prod(grams[:axis] + grams[axis + 1 :], axis=0)
        scales = np.maximum(others.diagonal(), 1e-200) ** -0.5
        unit = others * scales * scales[:, None]
        np.fill_diagonal(unit, 1 + _DAMPING)
        inverses.append(np.linalg.inv(unit) * scales * scales[:, None])
    return inverses


def drop_costs(factors: Factors) -> Doubles:
    """By mode and component: how far the model moves if it goes and that mode makes up for it."""
    pairs = zip(factors, _inverse_grams(factors), strict=True)
    return np.array([(factor**2).sum(axis=1) / inverse.diagonal() for factor, inverse in pairs])


def dropped(factors: Factors, component: int, problem: Problem) -> Model:
    """The model without a component, whose part the others take over as well as they can."""
    axis = int(np.argmin(drop_costs(factors)[:, component]))
    inverse = _inverse_grams(factors)[axis][component]
    shares = -inverse / inverse[component]
    factor = factors[axis] + np.outer(shares, factors[axis][component])
    if problem.nonnegative:
        factor = np.maximum(factor, 0.1 * factors[axis])
    changed = [*factors[:axis], factor, *factors[axis + 1 :]]
    model = as_model([np.delete(each, component, axis=0) for each in changed], problem)
    return problem.normalised(without_zeros(model, problem)) if problem.nonnegative else model
