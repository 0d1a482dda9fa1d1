"""CP-APR iterations on whole arrays, for several models at once."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from polyad.engines.distant.nonzeros import Array, Models, Nonzeros, Solved
from polyad.engines.protocol import Iterate, State, Sweep
from polyad.kernels.rules import (
    LEAST_SHARE,
    LEAST_SINGLE_KKT,
    Multiplicative,
    RowRule,
    multiplicative,
)
from polyad.tensor import Model


def sweeps(
    held: Nonzeros, start: Callable[[], Model], rule: RowRule, state: State | None
) -> Iterator[Sweep]:
    """Sum in single precision, and in double if that overflows or would be too coarse."""
    if state:
        weights, *factors = np.split(state["model"], np.cumsum([1, *held.tensor.shape[:-1]]))
        current, precise = as_models(held, weights[0], factors), bool(state["precise"])
    else:
        current, precise = as_models(held, *start()), rule.tol < LEAST_SINGLE_KKT
    while True:
        key, serve = (rule, precise, current.weights.shape), partial(_advance, held, rule, precise)
        reached, iterate = (
            held.batcher.call(key, current, serve) if held.batcher else serve([current])[0]
        )
        if iterate.objective == math.inf and not precise:
            precise = True
            continue
        current = reached
        yield Sweep(iterate, partial(_state, iterate, precise))


def as_models(held: Nonzeros, weights: Array, factors: list[Array]) -> Models:
    return Models(held.put(weights[None]), [held.put(factor[None]) for factor in factors])


def _state(iterate: Iterate, precise: bool) -> State:
    weights, factors = iterate.model()
    return {"model": np.vstack([weights, *factors]), "precise": np.array(precise)}


def _as_model(held: Nonzeros, one: Models) -> Model:
    factors = (held.get(factor[0]) for factor in one.factors)
    return Model(held.get(one.weights[0]), factors, held.tensor.modes)


@np.errstate(all="ignore")  # An overflow shows in the objective.
def _advance(
    held: Nonzeros, rule: RowRule, precise: bool, requests: list[Models]
) -> list[tuple[Models, Iterate]]:
    xp, events = held.xp, float(held.marginals[0].sum())
    weights = xp.concat([each.weights for each in requests])
    factors = [xp.concat(own) for own in zip(*(each.factors for each in requests), strict=True)]
    kkt = lifted = xp.zeros_like(weights[:, 0])
    for axis in range(len(factors)):
        models = Models(weights, factors)
        solved = None if precise else held.solved(models, axis, rule)
        solved = solved or _multiply(held, models, axis, multiplicative(rule), precise)
        kkt, lifted = xp.maximum(kkt, solved.kkt), lifted + solved.lifted
        # A column that has all but vanished is put back with next to no weight.
        sums = xp.sum(solved.rows, axis=1)
        is_lost = sums < LEAST_SHARE * events
        factors[axis] = xp.where(is_lost[:, None], factors[axis], solved.rows / sums[:, None])
        weights = xp.where(is_lost & (weights > 0), LEAST_SHARE * events, sums)
    weights = weights * (events / xp.sum(weights, axis=1, keepdims=True))
    objectives = events - held.log_likelihood(Models(weights, factors))

    answers = []
    for at, (objective, measure, lifts) in enumerate(
        held.get(xp.stack([objectives, kkt, lifted], axis=1)).tolist()
    ):
        own = Models(weights[at : at + 1], [factor[at : at + 1] for factor in factors])
        objective = objective if math.isfinite(objective) else math.inf
        model = partial(_as_model, held, own)
        answers.append(
            (own, Iterate(objective, weights.shape[1], model, measure, "kappa" if lifts else ""))
        )
    return answers


def _multiply(
    held: Nonzeros, models: Models, axis: int, rule: Multiplicative, precise: bool
) -> Solved:
    """The rule of `kernels.multiplicative`, which the conformance tests hold it to."""
    xp, weights, ratios_at = held.xp, models.weights[:, None], held.ratios(models, axis, precise)
    rows = models.factors[axis] * weights * held.occupied[axis]
    is_lifted = xp.zeros_like(rows[..., :1]) > 0
    # A kappa step is always followed by an update, which restores the row's total.
    for iteration in range(max(rule.inner, 2 if rule.kappa else 1)):
        ratios = ratios_at(rows)
        violations = xp.max(xp.abs(xp.minimum(rows, 1 - ratios)), axis=2, keepdims=True)
        if iteration == 0:
            kkt = xp.max(violations, axis=(1, 2))
        unsolved = (violations >= rule.tol) & (is_lifted | (iteration < rule.inner))
        if not xp.any(unsolved):
            break
        rows = xp.where(unsolved, rows * ratios, rows)
        if iteration == 0 and rule.kappa:
            stuck = (ratios > 1 + rule.tol) & (rows < rule.kappa_tol * weights)
            rows, is_lifted = (
                rows + stuck * weights * rule.kappa,
                xp.any(stuck, axis=2, keepdims=True),
            )
    return Solved(rows, kkt, xp.any(is_lifted, axis=(1, 2)))
