import itertools

import numpy as np
import pytest
from scipy.io import loadmat

import polyad
from polyad import MU, Model, SparseTensor
from tests import oracles


@pytest.mark.parametrize(
    ("case", "weights", "objective"),
    [("count", [3092.3908, 2243.6092], 3145.3256), ("binary", [65.2423, 34.7577], 485.1934)],
)
def test_reproduces_matlab(reference, case, weights, objective):
    def load(name):
        arrays = loadmat(reference / "formats" / "pycp_apr" / f"{name}.mat")
        return [array for key, array in sorted(arrays.items()) if not key.startswith("__")]

    tensor = SparseTensor(load("subs")[0] - 1, load(f"vals_{case}")[0].ravel(), (10, 30, 40))
    start = loadmat(reference / "formats" / "pycp_apr" / "minit.mat")
    init = Model(np.ones(2), [start[f"init_f{mode}"] for mode in range(3)])
    fit = polyad.fit(tensor, 2, method=MU(), init=init)
    assert fit.converged
    assert fit.objective == pytest.approx(objective, abs=1e-4)
    np.testing.assert_allclose(fit.model.weights, weights, rtol=1e-4)


@pytest.mark.parametrize(
    ("shape", "rank", "events", "skew"),
    [
        ((7, 9), 1, 100, 0),
        ((40, 30, 50), 5, 3000, 1.5),  # rows of every spread, and empty ones
        ((3, 200, 300), 17, 40_000, 0),  # rows in pieces
        ((300, 20, 10, 8), 8, 6000, 1),
        ((1, 6, 5, 4, 9), 24, 2000, 0.5),
        ((20, 30, 25), 70, 5000, 0),
    ],
)
def test_agrees_with_the_plain_update(shape, rank, events, skew):
    tensor, _ = polyad.planted(shape, 3, events, skew=skew, noise=0.01, seed=rank)
    init = oracles.random_model(shape, rank, total=events)
    fit = polyad.fit(tensor, rank, method=MU(2, inner=3, tol=0, kappa=0), init=init)
    expected = oracles.mu(tensor, init, iterations=2, inner=3)
    np.testing.assert_allclose(fit.model.weights, expected.weights, rtol=2e-5)
    for found, factor in zip(fit.model.factors, expected.factors, strict=True):
        np.testing.assert_allclose(found, factor, rtol=1e-4, atol=1e-12)
    assert fit.objective == pytest.approx(oracles.objective(tensor, fit.model), rel=1e-13)


def test_rows_too_long_for_the_buffer_give_the_same_bits(monkeypatch):
    tensor, _ = polyad.planted((2, 300, 300), 3, 30_000, seed=0)
    kept = polyad.fit(tensor, 10, method=MU(3), seed=0)
    monkeypatch.setattr("polyad.kernels.cp_apr.pi._KEPT_BYTES", 50_000)
    assert oracles.same_bits(polyad.fit(tensor, 10, method=MU(3), seed=0).model, kept.model)


@pytest.mark.parametrize("inner", [1, 10])
@pytest.mark.parametrize("kappa", [0, 0.01])
@pytest.mark.parametrize("seed", range(4))
def test_objective_rises_only_by_a_kappa_step(seed, kappa, inner):
    tensor, _ = polyad.planted((160, 150, 140), 6, 3000, seed=seed)
    history = polyad.fit(tensor, 6, method=MU(1000, inner, kappa=kappa), seed=seed).history
    assert any(step.event == "kappa" for step in history) == (kappa > 0)
    for before, after in itertools.pairwise(history):
        assert after.event == "kappa" or after.objective <= before.objective + 1e-8


@pytest.mark.parametrize("tol", [1e-4, 1e-9])
def test_convergence_means_a_small_kkt_measure(small, tol):
    fit = polyad.fit(small, 3, method=MU(5000, tol=tol), seed=0)
    assert (fit.converged, fit.stop) == (True, "converged")
    assert oracles.kkt(small, fit.model) < 1.02 * tol


def test_rank_one_is_the_product_of_the_marginals(small):
    model = polyad.fit(small, 1, method=MU(), seed=0).model
    for mode, factor in enumerate(model.factors):
        marginal = np.bincount(small.coords[:, mode], small.values)
        np.testing.assert_allclose(factor[:, 0] * model.weights, marginal, rtol=1e-5)


def test_kappa_step_frees_a_wrong_zero(small):
    best = polyad.fit(small, 3, method=MU(), seed=0)
    weights, factors = best.model.normalised()
    factors[0][np.argmax(factors[0][:, 0]), 0] = 0
    stuck, freed = (
        polyad.fit(small, 3, method=MU(kappa=kappa), init=Model(weights, factors))
        for kappa in (0, 0.01)
    )
    assert stuck.objective > best.objective + 10
    assert freed.objective == pytest.approx(best.objective, abs=0.1)


@pytest.mark.parametrize("zeroed", [[0], [0, 1, 2]])
def test_recovers_from_a_model_that_is_zero_at_a_count(small, zeroed):
    weights, factors = oracles.random_model(small.shape, 3)
    for mode in zeroed:
        factors[mode][:10] = 0
    init = Model(weights, factors)
    assert np.isfinite(polyad.fit(small, 3, method=MU(1), init=init).objective)
    assert polyad.fit(small, 3, method=MU(), init=init).converged


@pytest.mark.parametrize("scale", [1e-60, 1e-3, 1e9, 1e60])
def test_scaling_the_counts_scales_the_weights(small, scale):
    stage = MU(5, tol=0, kappa=0)
    scaled = SparseTensor(small.coords, small.values * scale, small.shape)
    plain, other = (polyad.fit(each, 3, method=stage, seed=0).model for each in (small, scaled))
    np.testing.assert_allclose(other.weights / scale, plain.weights, rtol=1e-4)


def test_products_beyond_single_precision():
    tensor, _ = polyad.planted((30_000,) * 12, 2, 200, seed=0)
    fit = polyad.fit(tensor, 3, method=MU(20), seed=0)
    assert fit.objective == pytest.approx(oracles.objective(tensor, fit.model), rel=1e-12)
    assert fit.model.weights.sum() == pytest.approx(200)
