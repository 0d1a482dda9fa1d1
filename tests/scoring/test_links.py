import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import polyad
from polyad.scoring.links import Heterogeneity, openness
from polyad.tensor.top_cells import cells_above
from tests.oracles import labelled_cells


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("axes", [[0, 1, 2, 3], [1, 3]])
def test_cells_and_links_match_brute_force(seed, axes, monkeypatch):
    monkeypatch.setattr("polyad.scoring.links._BLOCK", 4)
    tensor = polyad.planted((7, 19, 5, 16), 3, 300, boost=8, seed=seed).tensor
    fit = polyad.fit(tensor, 3, method=polyad.MU(20), seed=0)
    assert (
        sorted(cells_above(fit.model, 0.4).tolist())
        == np.argwhere(fit.model.to_dense() >= 0.4).tolist()
    )
    model = polyad.Model(fit.model.weights, [fit._smoothed.factors[axis] for axis in axes])
    dense = tensor.to_dense().sum(axis=tuple({0, 1, 2, 3} - set(axes)))
    counts = polyad.SparseTensor.from_dense(dense)
    spread = Heterogeneity.of(model, counts)
    scales = polyad.Model([1], [each[:, None] for each in openness(model, counts, spread)])
    rates = spread.given_none(model.to_dense()) * scales.to_dense() * (dense == 0)
    best = fit.links(30, axes)
    np.testing.assert_allclose(best["expected"], np.sort(rates, axis=None)[::-1][:30])
    np.testing.assert_allclose(rates[tuple(best.to_numpy(int)[:, :-1].T)], best["expected"])
    each = fit.links(3, axes, per=3)
    rows = np.sort(rates.reshape(-1, 16), axis=0)[::-1][:3].T
    np.testing.assert_allclose(each["expected"], rows[rows > 0])
    assert each["mode3"].tolist() == np.nonzero(rows)[0].tolist()


def test_the_posterior_mean_is_the_integral():
    prior = stats.gamma(2, scale=3 / 2)
    none, mean = (
        0.8 * integrate.quad(lambda x, k=k: x**k * np.exp(-x) * prior.pdf(x), 0, 99)[0]
        for k in (0, 1)
    )
    assert Heterogeneity(2, 0.2).given_none(np.array([3.0])) == pytest.approx(mean / (0.2 + none))


def test_impossible_cells_give_way_to_those_that_come():
    random = np.random.default_rng(0)
    rates = np.outer(*random.lognormal(0, 1.2, (2, 80))) * (random.random((80, 80)) > 0.2)
    old, new = random.poisson(rates, (2, 80, 80))
    fit = polyad.fit(old, 1, seed=0)
    links = fit.links(50)
    came = new[links["mode0"], links["mode1"]].sum()
    by_rate = np.argsort(-fit.model.to_dense() * (old == 0), axis=None)[:50]
    assert came > 3 * max(new.ravel()[by_rate].sum(), 5)
    assert links["expected"].sum() == pytest.approx(came, rel=0.5)


def test_links_leave_out_oneself():
    frame = pd.DataFrame({"a": list("xxyz"), "b": list("yzzx")})
    tensor = polyad.read(frame, ["a", "b"], shared=["a", "b"])
    links = polyad.fit(tensor, 1, seed=0).links()
    assert set(zip(links["a"], links["b"], strict=True)) == {("y", "x"), ("z", "y")}
    assert len(labelled_cells(tensor)) == 4
