"""Each loss on its own, and the tracing that carries it into kernels."""

import math

import numpy as np
import pytest
from scipy import special, stats

import polyad
from polyad.backends.cpu.contractions import Formula
from polyad.losses import Custom, as_loss
from tests.planting import LOSSES, planted

ALL = [*LOSSES, "beta:-1", "beta:0", "beta:1", "beta:1.3", "beta:2", "beta:3"]


def points(loss, count=301):
    random = np.random.default_rng(0)
    x = random.integers(2 if "bernoulli" in loss.name else 6, size=count).astype(float)
    x += loss.ignores_zeros or (loss.accepted is not None and not loss.accepted.accepts(0.0))
    return x, np.exp(random.normal(0, 3, count)) if loss.nonnegative else random.normal(0, 4, count)


@pytest.mark.parametrize("loss", list(map(as_loss, ALL)), ids=ALL)
def test_derivatives_match_finite_differences(loss):
    x, m = points(loss)
    step = 1e-6 * abs(m)
    slopes = (loss.value(x, m + step) - loss.value(x, m - step)) / (2 * step)
    rounding = 1e-14 * (abs(loss.value(x, m)) + abs(m) + 1) / step
    assert (abs(loss.derivative(x, m) - slopes) <= 1e-6 * abs(slopes) + rounding).all()


@pytest.mark.parametrize(
    ("name", "log_density"),
    [
        ("gaussian", lambda x, m: stats.norm.logpdf(x, m, 0.5**0.5)),
        ("huber:0.5", lambda x, m: -2 * special.huber(0.5, x - m)),
        ("poisson", stats.poisson.logpmf),
        ("poisson-log", lambda x, m: stats.poisson.logpmf(x, np.exp(m))),
        (
            "zero-truncated-poisson",
            lambda x, m: stats.poisson.logpmf(x, m) - stats.poisson.logsf(0, m),
        ),
        ("bernoulli-odds", lambda x, m: stats.bernoulli.logpmf(x, m / (1 + m))),
        ("bernoulli-logit", lambda x, m: stats.bernoulli.logpmf(x, special.expit(m))),
        ("negative-binomial:4", lambda x, m: stats.nbinom.logpmf(x, 4, 1 / (1 + m))),
        ("gamma", lambda x, m: stats.expon.logpdf(x, scale=m)),
        ("rayleigh", lambda x, m: stats.rayleigh.logpdf(x, scale=m / math.sqrt(math.pi / 2))),
        ("beta:2", lambda x, m: stats.norm.logpdf(x, m)),
    ],
)
def test_values_are_negative_log_likelihoods(name, log_density):
    loss = as_loss(name)
    x, m = points(loss)
    change = loss.value(x, m) - loss.value(x, m * 0 + 1.3)
    np.testing.assert_allclose(change, log_density(x, 1.3) - log_density(x, m), atol=1e-7)
    np.testing.assert_allclose(loss.link(loss.mean(m / 4)), m / 4)


@pytest.mark.parametrize("loss", list(map(as_loss, ALL)), ids=ALL)
def test_kernels_compute_what_numpy_does(loss):
    x, m = points(loss)
    x[5] = np.nan
    formula = Formula(lambda x, m: (loss.value(x, m), loss.derivative(x, m)))
    assert formula.program is not None
    total = formula.apply(x, results := m.copy())
    assert total == pytest.approx(np.nansum(loss.value(x, m)), rel=1e-13)
    np.testing.assert_allclose(
        results, np.nan_to_num(loss.derivative(x, m)), rtol=1e-11, atol=1e-14
    )


FUNCTIONS = {
    "log": lambda x, m: np.log(m),
    "log1p": lambda x, m: np.log1p(m),
    "exp": lambda x, m: np.exp(m),
    "expm1": lambda x, m: np.expm1(m),
    "powers": lambda x, m: abs(m) ** 0.3 + abs(m) ** -1.5 + np.square(m) + m**0 + np.reciprocal(m),
    "comparisons": lambda x, m: (m <= x) * 1.0 + 2 * (m >= x) + 4 * (m != x) + 8 * (m > x),
    "truths": lambda x, m: (m > 0) + (m > 1) + (m != 2) * (x > 0) + 1,
    "logic": lambda x, m: np.where(~(m > 0) & (x < 2) | (m == 1), x, -m),
    "others": lambda x, m: np.sign(m) + np.tanh(m) + special.expit(m) + np.logaddexp(x, m),
}


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-13), (np.float32, 3e-6)])
@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_traced_functions_hold_at_their_edges(function, dtype, rtol):
    sizes = np.array([0, 1e-17, 1e-9, 1e-3, 0.34, 0.35, 1, 2, 30, 80, 1e3, 1e18], dtype)
    m = np.concatenate([sizes, -sizes[1:]])
    formula, x = Formula(lambda x, m: (0.0, function(x, m))), np.ones_like(m)
    assert formula.program is not None
    formula.apply(x, results := m.copy())
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(results, function(x, m), rtol=rtol)


def branching(x, m):
    return m - x * math.log(m) if x > 0 else m


@pytest.mark.parametrize(
    "functions",
    [
        (lambda x, m: m - x * np.log(m), lambda x, m: 1 - x / m),
        (lambda x, m: m - special.xlogy(x, m), lambda x, m: 1 - np.asarray(x) / m),
        (branching, lambda x, m: 1 - x / m if x else 1.0),
        (lambda x, m: branching(x, m), lambda x, m: 1 - x / m),
    ],
    ids=["traced", "arrays", "numbers", "uncompilable"],
)
def test_a_users_own_loss_fits_as_the_named_one_does(functions, tmp_path):
    array, _ = planted("poisson", (7, 8, 9), 2)
    named = polyad.fit(array, 2, method=polyad.LBFGSB(), seed=0)
    stage = polyad.Cycle([polyad.Adam(1, samples=(30, 30), steps=100), polyad.LBFGSB()])
    own = polyad.fit(array, 2, loss=functions, method=stage, seed=0)
    assert own.objective == pytest.approx(named.objective, rel=1e-8)
    own.save(tmp_path / "m.npz")
    assert polyad.load(tmp_path / "m.npz").predict([[1, 2, 3]]) == own.predict([[1, 2, 3]])
    with pytest.raises(ValueError, match="give it again"):
        polyad.load(tmp_path / "m.npz", array)


@pytest.mark.parametrize(
    ("array", "value", "derivative", "least"),
    [
        (
            np.eye(6)[:, :5] == 0,
            lambda x, m: -x * np.log(m) - (1 - x) * np.log(1 - m),
            lambda x, m: (m - x) / m / (1 - m),
            13.6,
        ),
        (
            np.full((4, 3), 1000),
            lambda x, m: np.exp(m) - x * m,
            lambda x, m: np.exp(m) - x,
            12_000 * (1 - math.log(1000)) + 1e-3,
        ),
        (
            np.full((4, 3), 1000),
            lambda x, m: np.log(np.cosh(m - x)),
            lambda x, m: np.tanh(m - x),
            1e-6,
        ),
    ],
)
def test_a_loss_that_is_finite_only_in_places_is_fitted(array, value, derivative, least):
    assert polyad.fit(array, 1, loss=(value, derivative), seed=0).objective < least


def test_the_default_search_serves_a_signed_loss_of_ones_own():
    array, truth = planted("huber")
    cauchy = Custom(
        lambda x, m: np.log1p((m - x) ** 2), lambda x, m: 2 * (m - x) / (1 + (m - x) ** 2)
    )
    assert polyad.match_score(polyad.fit(array, 3, loss=cauchy, seed=0).model, truth) > 0.95


@pytest.mark.parametrize(
    ("loss", "value", "message"),
    [
        *(
            (name, -1, "negative: -1")
            for name in ["poisson", "poisson-log", "negative-binomial", "beta"]
        ),
        *(
            (name, 0, 'not positive: 0; missing="zeros"')
            for name in ["gamma", "rayleigh", "beta:0"]
        ),
        *((name, 2, "neither 0 nor 1: 2") for name in ["bernoulli-odds", "bernoulli-logit"]),
        ("zero-truncated-poisson", 0.5, "not a whole count"),
        ("gaussian", np.inf, "infinite"),
        ("huber", np.nan, 'NaN.*missing="nan"'),
        (
            (lambda x, m: (np.log(x) - m) ** 2, lambda x, m: 2 * (m - np.log(x))),
            -1,
            "where the loss",
        ),
    ],
)
def test_data_outside_the_domain_is_refused(loss, value, message):
    with pytest.raises(ValueError, match=rf"mode0 1, mode1 0\) is {message}"):
        polyad.fit(np.array([[1, 1], [value, 1]]), 1, loss=loss)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        ("bernoulli", "one of .*bernoulli-odds"),
        ("gamma:2", "no parameter"),
        ("huber:wide", "must be a number"),
        ("huber:0", "threshold must lie"),
        (np.square, "two functions"),
        ((1, 2), "two functions"),
        ((lambda x, m: (x - m) ** 2, lambda x, m: 2 * (x - m)), "does not match its value"),
        ("gamma", "9,999 cells are 0"),
    ],
)
def test_bad_losses_are_named(loss, message):
    with pytest.raises((ValueError, TypeError), match=message):
        polyad.fit(polyad.SparseTensor([[0, 0]], [2], (100, 100)), 1, loss=loss)


def test_parameters_are_estimated_when_none_is_given():
    shape = polyad.fit(planted("negative-binomial")[0], 3, loss="Negative_Binomial", seed=0).loss
    assert as_loss(shape).shape == pytest.approx(4, rel=0.15)
    threshold = as_loss(
        polyad.fit(1e6 * planted("huber")[0], 3, loss="huber", seed=0).loss
    ).threshold
    assert threshold == pytest.approx(1.345 * 1.4826 * 0.3e6 * stats.t.ppf(0.75, 1.5), rel=0.1)
