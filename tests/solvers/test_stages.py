"""The stages that work on counts, each against the same rule written in NumPy."""

import itertools

import numpy as np
import pytest
import scipy.linalg

import polyad
from polyad import MU, Adam, Cycle, Model, SparseTensor
from polyad.search.embedding import leading_eigenvectors
from polyad.search.merging import merge_costs
from polyad.solvers.cycle import PastCycle
from polyad.solvers.em import counts_of, measure_powers
from polyad.stages import (
    EM,
    Adaptive,
    Context,
    Grow,
    Merge,
    Pool,
    Prune,
    Regroup,
    Shake,
    Spectral,
    Split,
    Temper,
)
from tests import oracles


def context_for(tensor, rank):
    return Context(oracles.engine(tensor), rank, np.random.default_rng(0))


def advance(stage, model, context):
    *_, last = stage.advance(context.engine.evaluate(model), context)
    return last.iterate


def responsibilities(tensor, model, power=1):
    rates = (oracles.others(tensor, model.factors) * model.weights) ** power
    return rates / rates.sum(1, keepdims=True)


def refitted(tensor, shares):
    """The best model for these shares of each nonzero."""
    events = shares * tensor.values[:, None]
    factors = [np.zeros((size, shares.shape[1])) for size in tensor.shape]
    for factor, indices in zip(factors, tensor.coords.T, strict=True):
        np.add.at(factor, indices, events / events.sum(0))
    return Model(events.sum(0), factors)


def classification_loss(tensor, shares):
    model = refitted(tensor, shares)
    rates = oracles.others(tensor, model.factors) * model.weights
    return -(tensor.values @ (shares * np.log(rates + 1e-300))).sum()


@pytest.mark.parametrize("power", [1, 0.6])
@pytest.mark.parametrize(
    ("shape", "rank"), [((9, 40), 3), ((30, 20, 25), 17), ((4, 5, 6, 7, 8), 33)]
)
def test_tempered_passes_follow_the_rule(shape, rank, power):
    tensor, _ = polyad.planted(shape, 3, 5003, skew=1, seed=0)
    model = expected = oracles.random_model(shape, rank, total=5003)
    for each in np.linspace(power, 1, 3):
        expected = refitted(tensor, responsibilities(tensor, expected, each))
    found = advance(Temper(power, 3, momentum=0), model, context_for(tensor, rank))
    assert found.objective == pytest.approx(oracles.objective(tensor, found.model()), rel=1e-12)
    for a, b in zip(found.model().factors, expected.factors, strict=True):
        np.testing.assert_allclose(a, b, rtol=2e-4, atol=1e-9)


def test_reporting_more_often_changes_nothing(small, monkeypatch):
    rare = polyad.fit(small, 3, method=Temper(0.8, 50), seed=0)
    monkeypatch.setattr("polyad.solvers.em._WORK_PER_MOVE", 1)
    often = polyad.fit(small, 3, method=Temper(0.8, 50), seed=0)
    assert [len(fit.history) for fit in (rare, often)] == [1, 7]
    assert often.history[-1].objective == rare.history[-1].objective


def test_tempering_frees_what_mu_leaves_frozen():
    tensor, truth = polyad.planted((300, 300, 300), 8, 15_000, weights=np.ones(8), seed=0)
    frozen = polyad.fit(tensor, 8, method=MU(), init=truth)
    thawed = polyad.fit(tensor, 8, method=Cycle([Temper(), EM()]), init=frozen.model)
    assert thawed.objective < frozen.objective - 10
    assert polyad.match_score(thawed.model, truth) > 0.85


def test_overlapping_components_get_less_heat():
    powers = []
    for boost in 100, 4:
        tensor, truth = polyad.planted(
            (50, 50, 50), 4, 50_000, boost=boost, weights=[1] * 4, seed=0
        )
        context = context_for(tensor, 4)
        powers.append(measure_powers(advance(EM(), truth, context), context))
    distinct, overlapping = powers
    assert distinct.hot < distinct.warm < overlapping.hot < overlapping.warm < 1


def test_em_gives_up_a_target_out_of_reach(small):
    patient, hopeless = (
        polyad.fit(small, 6, method=EM(target=each), seed=0) for each in (np.inf, -1e9)
    )
    assert (hopeless.stop, len(hopeless.history)) == ("stalled", 1)
    assert patient.objective < hopeless.objective


def test_eigenvectors_match_a_dense_solver():
    tensor, _ = polyad.planted((30, 20, 25), 4, 20_000, weights=[1] * 4, seed=0)
    rows = tensor.coords + np.array([0, 30, 50])
    pairs = np.zeros((75, 75))
    for first, second in itertools.permutations(range(3), 2):
        np.add.at(pairs, (rows[:, first], rows[:, second]), tensor.values)
    degrees = pairs.sum(1) / 2 + 0.3 * np.repeat(20_000 / np.array([30, 20, 25]), [30, 20, 25])
    expected, directions = scipy.linalg.eigh(pairs, np.diag(degrees))
    values, vectors = leading_eigenvectors(context_for(tensor, 4), 4)
    np.testing.assert_allclose(values, expected[::-1][:4], rtol=1e-4)
    assert scipy.linalg.subspace_angles(vectors.astype(float), directions[:, -4:]).max() < 0.01


def test_spectral_starts_find_the_structure_more_often_than_random_ones():
    tensor, truth = polyad.planted((200, 200, 200), 10, 20_000, weights=np.ones(10), seed=0)

    def successes(method):
        runs = polyad.fit(tensor, 10, method=method, starts=20, seed=0).runs
        return sum(polyad.match_score(run.model, truth) > 0.9 for run in runs)

    assert successes(Cycle([Spectral(6), EM(20), Merge(), MU(30)])) >= max(
        18, successes(MU(100)) + 5
    )


@pytest.mark.parametrize(
    ("stage", "rank"),
    [(Grow(), 6), (Split(5), 8), (Shake(0.5), 3), (Spectral(2), 5), (Pool(MU(2)), 6)],
)
def test_edits_keep_every_rows_events(small, stage, rank):
    fitted = polyad.fit(small, 3, method=EM(), seed=0).model
    weights, factors = advance(stage, fitted, context_for(small, 3)).model()
    assert len(weights) == rank
    marginal = np.bincount(small.coords[:, 0], small.values)
    np.testing.assert_allclose(
        factors[0] @ weights, marginal, rtol=0.02 if isinstance(stage, Pool) else 1e-4
    )


def test_merge_costs_are_the_bound_and_bound_the_loss(small):
    model = polyad.fit(small, 6, method=MU(5000, tol=1e-6), seed=0).model
    context = context_for(small, 6)
    costs = merge_costs(
        counts_of(context.engine.evaluate(model), context.engine.em), context, exact=True
    )
    shares = responsibilities(small, model)
    for pair in map(list, itertools.combinations(range(6), 2)):
        merged = np.column_stack([np.delete(shares, pair, axis=1), shares[:, pair].sum(1)])
        entropy = -small.values @ (merged * np.log(merged + 1e-300)).sum(1)
        bound = (
            4000 + classification_loss(small, merged) - entropy - oracles.objective(small, model)
        )
        loss = oracles.objective(small, refitted(small, merged)) - oracles.objective(small, model)
        assert costs[tuple(pair)] == pytest.approx(bound, abs=0.005 * 4000)
        assert loss <= bound + 1e-6


@pytest.mark.parametrize("merge", [Merge(), Merge(exact=False), Regroup(5)])
def test_merging_undoes_a_split(small, merge):
    fitted = polyad.fit(small, 3, seed=0)
    merged = advance(Cycle([Split(7), merge]), fitted.model, context_for(small, 3))
    assert merged.objective == pytest.approx(fitted.objective, abs=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_regrouping_finds_the_best_of_all_groupings(seed):
    tensor, truth = polyad.planted((20, 25, 30), 7, 4000, seed=seed)
    shares = responsibilities(tensor, truth)
    groupings = (np.eye(3)[[0, *rest]] for rest in itertools.product(range(3), repeat=6))
    merged = (shares @ grouping for grouping in groupings if grouping.any(0).all())
    best = min(merged, key=lambda each: classification_loss(tensor, each))
    found = advance(Regroup(20), refitted(tensor, shares), context_for(tensor, 3))
    assert polyad.match_score(found.model(), refitted(tensor, best)) == pytest.approx(1, abs=1e-5)


def test_pruning_drops_the_diffuse_component_not_the_lightest():
    # Three blocks of 400 events, and an even background of 600 over the same rows.
    columns = np.column_stack([np.repeat(np.eye(3), 4, axis=0) / 4, np.full(12, 1 / 12)])
    model = Model([400, 400, 400, 600], [columns] * 3)
    tensor = SparseTensor.from_dense(model.to_dense())
    pruned = advance(Prune(), model, context_for(tensor, 3)).model()
    np.testing.assert_allclose(pruned.weights, 600, rtol=1e-5)
    assert polyad.match_score(pruned, model.select([0, 1, 2]), weight_penalty=False) > 0.9


def test_pooling_takes_the_right_parts_of_two_wrong_models():
    blocks = scipy.linalg.block_diag(*[np.full((3, 3), 10)] * 4)
    columns = np.repeat(np.eye(4), 3, axis=0) + 1e-6
    fused = [columns @ np.array(mix).T for mix in (
        [[1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 1, 0], [0, 0, 0, 1]],
        [[1, 0, 0, 0], [0, 1, 0, 0], [0, 1, 0, 0], [0, 0, 1, 1]],
    )]  # fmt: skip
    first, second = (Model(np.ones(4), [each, each]) for each in fused)
    fit = polyad.fit(
        SparseTensor.from_dense(blocks),
        4,
        method=Cycle([Pool(second), EM(), Merge(), MU()]),
        init=first,
    )
    np.testing.assert_allclose(fit.model.to_dense(), blocks, atol=0.01)


def test_adaptive_heats_after_no_gain_and_cools_longer_after_a_loss():
    strategy, past, plans = Adaptive(Adam(1, rate=1.0), MU(16)), [], []
    for after in 900, 900, 950, 950, 800:
        past.append(PastCycle((), min([1000, *(each.after for each in past)]), after))
        heating, cooling = strategy(past)
        plans.append((heating.rate, cooling.iterations))
    assert plans == [(1, 16), (3, 16), (9, 20), (27, 25), (1, 16)]


def test_adaptive_spends_exactly_its_work(small):
    strategy = Adaptive(Adam(1, steps=20), MU(7, tol=0), work=30)
    assert len(polyad.fit(small, 3, method=Cycle(strategy, 99, keep="best"), seed=0).history) == 30


@pytest.mark.parametrize("keep", ["best", "last"])
def test_a_worse_cycle_is_dropped_only_if_asked(small, keep):
    seen = []

    def strategy(past):
        seen[:] = past
        return [Shake()] if past else [MU()]

    polyad.fit(small, 3, method=Cycle(strategy, 4, keep=keep), seed=0)
    assert seen[2].before == (seen[0].after if keep == "best" else seen[1].after)
    assert seen[1].after > seen[0].after
