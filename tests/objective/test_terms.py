"""A new constraint or penalty is one class. These two are not part of polyad."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.optimize import isotonic_regression, minimize

import polyad
from polyad.objective.arguments import problem_of
from polyad.objective.terms import Constraint, Nonnegative, Penalty, Ridge
from polyad.runtime.placement import HERE
from polyad.runtime.running import run_starts
from polyad.solvers.driver import Control


class Increasing(Constraint):
    name = "an increasing factor"

    def project(self, columns):
        return np.array([isotonic_regression(column).x for column in columns])


@dataclass(frozen=True, eq=False)
class Smooth(Penalty):
    name = "a smooth factor"
    strength: float

    def cost(self, columns):
        steps = np.diff(columns)
        slopes = -2 * np.diff(steps, prepend=0, append=0)
        return self.strength * float((steps**2).sum()), self.strength * slopes


def best_run(problem, rank):
    return run_starts(problem, rank, 0, HERE, Control())[0]


def drawn(loss):
    random = np.random.default_rng(0)
    rising = np.linspace(0.1, 1, 25)[:, None] ** [0.4, 3]
    truth = polyad.Model([3, 5], [random.random((8, 2)) ** 2, rising, random.random((7, 2)) ** 2])
    rates = truth.to_dense()
    return truth, random.poisson(rates) if loss == "poisson" else random.normal(rates, 0.2)


@pytest.mark.parametrize("loss", ["gaussian", "poisson"])
@pytest.mark.parametrize("term", [Increasing(), Smooth(30.0)], ids=lambda term: term.name)
def test_the_search_honours_a_new_term(loss, term):
    truth, array = drawn(loss)
    plain = problem_of(array, loss)
    free, held = best_run(plain, 2), best_run(plain.with_terms({1: term}), 2)
    assert held.converged
    rates, columns = held.model.to_dense(), held.model.normalised(2).factors[1].T
    cost = np.sum(
        plain.loss.value(array, np.maximum(rates, 1e-300) if loss == "poisson" else rates)
    )
    if isinstance(term, Constraint):
        assert np.diff(columns).min() > -1e-12 > np.diff(free.model.factors[1].T).min()
        assert polyad.match_score(held.model, truth) > polyad.match_score(free.model, truth)
    else:
        assert term.cost(columns)[0] < 0.9 * term.cost(free.model.normalised(2).factors[1].T)[0]
        cost += term.cost(columns)[0]
    assert held.objective == pytest.approx(cost, rel=1e-9)


def test_one_nonnegative_mode_reaches_scipys_optimum():
    random = np.random.default_rng(1)
    matrix = np.outer(random.normal(size=6), random.normal(0.5, 1, size=9))
    run = best_run(problem_of(matrix, "gaussian").with_terms({1: Nonnegative()}), 1)

    def loss(entries):
        return np.sum((np.outer(entries[:6], entries[6:]) - matrix) ** 2)

    bounds = [(None, None)] * 6 + [(0, None)] * 9
    best = min(minimize(loss, random.normal(size=15), bounds=bounds).fun for _ in range(20))
    assert run.model.factors[1].min() == 0
    assert run.objective == pytest.approx(best, rel=1e-6)


def test_the_penalised_gradient_matches_finite_differences():
    problem = problem_of(np.ones((3, 5)), "gaussian", ridge=0.3).with_terms({1: Smooth(2.0)})
    random = np.random.default_rng(0)
    factors, step = ([random.normal(size=(2, n)) for n in (3, 5)] for _ in range(2))

    def at(length):
        moved = [factor + length * change for factor, change in zip(factors, step, strict=True)]
        return problem.penalty(polyad.Model([1, 1], [each.T for each in moved]))

    value, slopes = problem.penalised(factors, 0.0, [np.zeros_like(each) for each in factors])
    assert value == pytest.approx(at(0))
    assert sum(map(np.vdot, slopes, step)) == pytest.approx((at(1e-6) - at(-1e-6)) / 2e-6)


def test_unequal_ridges_act_as_their_geometric_mean():
    problem = problem_of(np.ones((1, 1)), "gaussian").with_terms({0: Ridge(1.0), 1: Ridge(9.0)})
    least = min(a**2 + 9 * (2 / a) ** 2 for a in np.linspace(1, 4, 3001))
    assert problem.penalty(polyad.Model([2], [[[1]], [[1]]])) == pytest.approx(least, rel=1e-6)


@pytest.mark.parametrize("stage", [polyad.MU(), polyad.Adam(), polyad.LBFGSB()], ids=repr)
def test_a_stage_that_cannot_honour_a_term_refuses_it(stage):
    problem = problem_of(np.ones((3, 4))).with_terms({1: Increasing()})
    with pytest.raises(ValueError, match=r"cannot serve an increasing factor.*can: .*Search"):
        stage.check(problem)
