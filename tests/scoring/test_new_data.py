import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import polyad
from polyad.scoring.surprise import Tail, false_discovery_rates
from polyad.selection.holdout import split_events
from polyad.tensor.top_cells import cells_above
from tests.oracles import labelled_cells
from tests.test_fit import AWKWARD

DAYS = np.arange("2024-01-01", "2024-04-01", dtype="M8[D]")


def table_of(counts, days):
    who, what, day = np.nonzero(counts)
    columns = {"who": [f"u{at}" for at in who], "what": what, "day": days[day].astype(str)}
    return pd.DataFrame(columns | {"n": counts[who, what, day]})


@pytest.fixture(scope="module")
def office():
    """A fit to 77 days with quiet weekends, and the true rates of 14 more."""
    _, truth = polyad.planted((10, 12, 91), 3, 10, noise=0, boost=10, seed=0)
    random, weekly = np.random.default_rng(0), np.resize([1, 1, 1, 1, 1, 0.3, 0.3], 91)
    days = weekly[:, None] * random.uniform(250, 290, (91, 3))
    rates = polyad.Model(np.ones(3), [*truth.factors[:2], days]).to_dense()
    old = table_of(random.poisson(rates[..., :77]), DAYS)
    return polyad.fit(polyad.read(old, ["who", "what", "day:day"], "n"), 3, seed=0), rates[..., 77:]


def test_predictions_are_never_zero_and_keep_the_total():
    old, new = split_events(
        polyad.planted((80,) * 3, 5, 3000, seed=0).tensor, 0.2, np.random.default_rng(0)
    )
    fit = polyad.fit(old, 5, seed=0, starts=1)
    assert fit.model.values_at(new.coords).min() < 1e-12 < 1e-7 < fit.predict(new.coords).min()
    everywhere = list(itertools.product(range(80), repeat=3))
    assert fit.predict(everywhere).sum() == pytest.approx(old.values.sum())


def test_a_prior_gives_the_fixed_point_of_smoothed_counts():
    tensor = polyad.planted((9, 8, 7), 2, 400, seed=0).tensor
    fit, dense = polyad.fit(tensor, 2, seed=0, prior=0.5), tensor.to_dense()
    weights, factors = fit.model
    shares = np.einsum("r,ir,jr,kr->ijkr", weights, *factors)
    counts = dense[..., None] * shares / shares.sum(axis=-1, keepdims=True)
    for axis, factor in enumerate(factors):
        added = counts.sum(axis=tuple({0, 1, 2} - {axis})) + 0.5
        np.testing.assert_allclose(factor, added / added.sum(axis=0), atol=1e-4)
    model = fit.model.to_dense()
    assert fit.objective == pytest.approx(model.sum() - np.sum(dense * np.log(model)))
    assert fit.converged
    np.testing.assert_array_equal(fit.predict(tensor.coords), fit.model.values_at(tensor.coords))


def test_new_days_fold_in_at_their_true_rates(office):
    fit, rates = office
    folded = fit.fold_in(table_of(1000 * rates, DAYS[77:]))
    assert folded.modes[2].labels[0] == "2024-03-18"
    np.testing.assert_allclose(folded.factors[0], fit.model.factors[0], atol=1e-3)
    assert np.abs(folded.to_dense() / 1000 - rates).sum() < 0.04 * rates.sum()


def test_a_burst_and_an_outage_lead_and_little_else_is_flagged(office, tmp_path):
    fit, rates = office
    counts = np.random.default_rng(1).poisson(rates)
    assert (fit.score(table_of(counts, DAYS[77:]))["p_value"] < 0.01).mean() < 0.02
    busiest = np.unravel_index(np.argmax(rates), rates.shape)
    counts[busiest], counts[3, 4, 5] = 0, counts[3, 4, 5] + 40
    new = table_of(counts, DAYS[77:])
    scores = fit.score(new)
    flagged = scores[scores["flagged"]].set_index(["who", "what", "day:day"])["direction"]
    assert flagged.to_dict() == {
        ("u3", 4, "2024-03-23"): "more",
        (f"u{busiest[0]}", busiest[1], str(DAYS[77 + busiest[2]])): "fewer",
    }
    assert scores["observed"].sum() == counts.sum()
    assert scores["p_value"].is_monotonic_increasing
    fit.save(tmp_path / "m.npz")
    pd.testing.assert_frame_equal(polyad.load(tmp_path / "m.npz").score(new), scores)


def test_days_are_judged_against_their_own_weekday(office):
    fit, rates = office
    counts = np.random.default_rng(2).poisson(rates)
    # A Wednesday as quiet as a weekend, a Sunday as busy as a weekday, and a day of nothing.
    counts[..., 2], counts[..., 6], counts[..., 8] = counts[..., 5], counts[..., 1], 0
    scores = fit.score(table_of(counts, DAYS[77:]), by="day")
    assert scores[scores["flagged"]].set_index("day:day")["direction"].to_dict() == {
        "2024-03-20": "fewer",
        "2024-03-24": "more",
        "2024-03-26": "fewer",
    }


def test_unseen_labels_and_missing_ones_are_reported(office):
    fit, rates = office
    table = table_of(np.random.default_rng(3).poisson(rates), DAYS[77:])
    strangers = pd.DataFrame(
        {"who": ["eve", "u1"], "what": ["1", "x"], "day": "2024-03-19", "n": [7, 2]}
    )
    table = pd.concat([table[table["who"] != "u2"].astype({"what": str}), strangers])
    scores = fit.score(table)
    assert scores["observed"].sum() == table["n"].sum()
    last = scores.tail(2)
    assert last[["who", "observed"]].to_numpy().tolist() == [["eve", 7], ["u1", 2]]
    assert (last["direction"] == "unseen label").all()
    assert last["p_value"].isna().all()
    assert scores["p_value"][:-2].between(1e-300, 1).all()
    people = fit.score(table, by="who")
    assert people.iloc[[0, -1]][["who", "direction"]].to_numpy().tolist() == [
        ["u2", "fewer"],
        ["eve", "unseen label"],
    ]
    with pytest.warns(UserWarning, match="9 events have unseen labels"):
        fit.fold_in(table)
    assert fit.score(table, by="what")["observed"].sum() == table["n"].sum()
    with pytest.warns(UserWarning, match="no label of 'who'"):
        assert fit.score(strangers[:1])["direction"].tolist() == ["unseen label"]
    floats = table[:-2].assign(what=table["what"][:-2] + ".0")
    assert fit.score(floats)["p_value"].notna().all()


def test_an_outage_cannot_hide_itself(office):
    fit, rates = office
    random, later = np.random.default_rng(4), DAYS[77] + np.arange(56)
    assert fit.score(table_of(random.poisson(np.tile(rates, 4) / 10), later), "day")[
        "flagged"
    ].all()
    table = table_of(random.poisson(rates), later)
    busiest = table.groupby("who")["n"].sum().nlargest(3)
    people = fit.score(table[~table["who"].isin(busiest.index)], "who").head(3)
    assert people["flagged"].all()
    assert people.set_index("who")["expected"].to_dict() == pytest.approx(
        busiest.to_dict(), rel=0.1
    )
    with pytest.warns(UserWarning, match="1 bin.s. after 2024-03-17"):
        fit.score(table[table["day"] > "2024-03-18"], "day")


def test_a_late_row_leaves_the_other_days_as_they_were(office):
    fit, rates = office
    table = table_of(np.random.default_rng(5).poisson(rates), DAYS[77:])
    with pytest.warns(UserWarning, match="far before"):
        days = fit.score(pd.concat([table, table[:1].assign(day="2024-01-20")]), "day")
    assert days["day:day"][0] == "2024-01-20"
    np.testing.assert_array_equal(days["p_value"][1:], fit.score(table, "day")["p_value"])


def test_new_dates_are_read_in_the_order_that_the_old_ones_showed():
    old = pd.DataFrame({"a": "x", "t": ["28/02/2024", "29/02/2024"]})
    fit = polyad.fit(polyad.read(old, ["a", "t:day"]), 1, seed=0)
    assert fit.score(old[:1].assign(t="01/03/2024"))["t:day"].tolist() == ["2024-03-01"]
    with pytest.raises(ValueError, match="'t:week' for the fit's 't:day'"):
        fit.score(polyad.read(old, ["a", "t:week"]), by="t")


@pytest.mark.parametrize(("size", "share"), [(25, 0.5), (200, 0.5), (200, 0.05), (200, 0.9)])
def test_p_values_hold_on_drawn_data_of_any_volume(size, share):
    whole = polyad.planted((size,) * 3, 4, 60_000, seed=1).tensor
    old, new = split_events(whole, share, np.random.default_rng(0))
    scores = polyad.fit(old, 4, seed=0, starts=1).score(new)
    assert (scores["p_value"] < 0.01).mean() < 0.02
    assert scores["flagged"].mean() < 0.001


def test_a_tail_follows_its_sample_and_ignores_outliers():
    random = np.random.default_rng(0)
    sample, fresh = 50 * random.pareto(2, (2, 20_000))
    for ordinary in sample, np.append(sample, [1e9] * 5):
        chances = np.exp(Tail.of(ordinary).log_chances(fresh))
        for level in 0.1, 0.01:
            assert np.mean(chances < level) == pytest.approx(level, rel=0.2)
        assert Tail.of(ordinary).log_chances(np.array([1e9])) < np.log(1e-8)


def test_false_discovery_rates_match_scipy():
    chances = np.sort(np.random.default_rng(0).random(200) ** 3)
    np.testing.assert_allclose(
        false_discovery_rates(chances, len(chances)), stats.false_discovery_control(chances)
    )


@pytest.mark.parametrize("seed", range(4))
def test_cells_and_links_match_brute_force(seed):
    tensor = polyad.planted((7, 9, 5, 6), 3, 300, boost=8, seed=seed).tensor
    fit = polyad.fit(tensor, 3, method=polyad.MU(20), seed=0)
    assert (
        sorted(cells_above(fit.model, 0.4).tolist())
        == np.argwhere(fit.model.to_dense() >= 0.4).tolist()
    )
    rates = fit.predict(list(np.ndindex(tensor.shape))).reshape(tensor.shape)
    for modes, summed in (None, ()), ([1, 3], (0, 2)):
        unseen = rates.sum(axis=summed)[tensor.to_dense().sum(axis=summed) == 0]
        np.testing.assert_allclose(fit.links(30, modes)["expected"], np.sort(unseen)[::-1][:30])


def test_links_leave_out_oneself():
    frame = pd.DataFrame({"a": list("xxyz"), "b": list("yzzx")})
    tensor = polyad.read(frame, ["a", "b"], shared=["a", "b"])
    links = polyad.fit(tensor, 1, seed=0).links()
    assert set(zip(links["a"], links["b"], strict=True)) == {("y", "x"), ("z", "y")}
    assert len(labelled_cells(tensor)) == 4


def test_a_saved_fit_holds_no_data_until_it_is_given_some(office, tmp_path):
    fit, _ = office
    fit.save(tmp_path / "m.npz")
    with pytest.raises(ValueError, match=r"use load\(path, X\)"):
        polyad.load(tmp_path / "m.npz").links()
    pd.testing.assert_frame_equal(polyad.load(tmp_path / "m.npz", fit.tensor).links(), fit.links())
    with pytest.raises(ValueError, match="not those of the fit"):
        polyad.load(tmp_path / "m.npz", polyad.read(np.ones((2, 2, 2))))


@pytest.mark.parametrize(
    ("ask", "cause"),
    [
        (lambda fit: fit.score(np.ones((2, 2))), "has 2 modes"),
        (lambda fit: fit.score(-np.ones((2, 2, 2))), "negative count"),
        (lambda fit: fit.score(fit.tensor, by="where"), "no one mode is named 'where'"),
        (lambda fit: fit.score(fit.tensor, fdr=5), "fdr must"),
        (lambda fit: fit.score(pd.DataFrame({"who": [1]})), "no column 'what'"),
        (lambda fit: fit.links(modes=["who", "who"]), "different modes"),
    ],
)
def test_bad_questions(office, ask, cause):
    with pytest.raises(ValueError, match=cause):
        ask(office[0])


@pytest.mark.parametrize("fold", [None, 2])
def test_a_huge_burst_does_not_make_other_cells_look_short(fold):
    whole = polyad.planted((8, 9, 10), 2, 40_000, noise=0, boost=3, seed=0).tensor
    old, new = split_events(whole, 0.5, np.random.default_rng(0))
    dense = new.to_dense()
    dense[1, 2, 3] += 1e5
    scores = polyad.fit(old, 2, seed=0).score(dense, fold=fold)
    assert scores[scores["flagged"]].iloc[:, :3].to_numpy().tolist() == [[1, 2, 3]]


@pytest.mark.filterwarnings("ignore::polyad.EmptyComponentWarning")
@pytest.mark.parametrize(("tensor", "rank"), AWKWARD.values(), ids=AWKWARD)
def test_awkward_tensors_are_saved_scored_and_smoothed(tensor, rank, tmp_path):
    fit = polyad.fit(tensor, rank, method=polyad.MU(10), seed=0)
    fit.save(tmp_path / "m.npz")
    for scores in polyad.load(tmp_path / "m.npz").score(tensor), fit.score(tensor, 0, fold=1):
        assert scores["observed"].sum() == pytest.approx(tensor.values.sum())
        assert scores["p_value"].between(1e-300, 1).all()
    assert (fit.links(3)["expected"] > 0).all()
    assert np.isfinite(polyad.fit(tensor, rank, method=polyad.MU(2), seed=0, prior=0.1).objective)


def test_huge_sparse_counts_list_a_bounded_number_of_empty_cells(tmp_path):
    random, shape = np.random.default_rng(0), (3000, 3000, 300)
    coords, counts = random.integers(0, shape, (5000, 3)), random.integers(1, 10**9, 5000)
    tensor = polyad.SparseTensor(coords, counts, shape)
    fit = polyad.fit(tensor, 2, method=polyad.MU(2), seed=0)
    fit.save(tmp_path / "m.npz")
    assert tensor.nnz <= len(fit.score(tensor)) < 10**6
