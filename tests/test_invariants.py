"""What must not change a result, on tensors drawn from seeds."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest

import polyad
from polyad import ALS, LBFGSB, MU, PDNR, Mode, Model, SparseTensor
from polyad.stages import EM
from polyad.tensor.sparse import sort_in_place
from tests import oracles

pytestmark = pytest.mark.filterwarnings("ignore::polyad.EmptyComponentWarning")
seeds = pytest.mark.parametrize("seed", range(8))
# One pass at a time, they take the same steps from the same start.
STAGES = {
    "mu": (MU(4, tol=0, kappa=0), "poisson"),
    "pdnr": (PDNR(2, 60, 1e-4), "poisson"),
    "em": (EM(5, momentum=0), "poisson"),
    "als": (ALS(4, tol=0), "gaussian"),
    "lbfgsb": (LBFGSB(4, tol=0), "negative-binomial:2"),
}
stages = pytest.mark.parametrize(("stage", "loss"), STAGES.values(), ids=STAGES)


def drawn(seed):
    """Counts of a random order, shape and density, and a start of a random rank."""
    random = np.random.default_rng(seed)
    order = random.integers(3, 6)
    shape = tuple(random.integers(4, 3 + 150 // order**2, order).tolist())
    events = int(random.integers(1500, 4000))
    tensor, _ = polyad.planted(shape, 3, events, boost=8, skew=random.random(), seed=seed)
    return tensor, oracles.random_model(shape, int(random.integers(1, 5)), seed, events), random


def fitted(tensor, start, stage, loss="poisson", **options):
    return polyad.fit(tensor, start.rank, loss=loss, method=stage, init=start, seed=0, **options)


def assert_alike(first, second, tolerance=2e-3):
    np.testing.assert_allclose(first, second, atol=tolerance * abs(second).max())


@seeds
@stages
def test_renumbering_labels_and_components(stage, loss, seed):
    tensor, start, random = drawn(seed)
    orders = [random.permutation(size) for size in tensor.shape]
    moved = SparseTensor.from_dense(tensor.to_dense()[np.ix_(*orders)])
    factors = [factor[order] for factor, order in zip(start.factors, orders, strict=True)]
    moved_start = Model(start.weights, factors).select(random.permutation(start.rank))
    expected = fitted(tensor, start, stage, loss).model.to_dense()[np.ix_(*orders)]
    assert_alike(fitted(moved, moved_start, stage, loss).model.to_dense(), expected)


@seeds
@pytest.mark.parametrize("name", ["em", "lbfgsb"])  # The others take the modes in turn.
def test_reordering_modes(name, seed):
    tensor, start, random = drawn(seed)
    axes = random.permutation(tensor.order)
    moved = SparseTensor(tensor.coords[:, axes], tensor.values, [tensor.shape[at] for at in axes])
    moved_start = Model(start.weights, [start.factors[at] for at in axes])
    expected = fitted(tensor, start, *STAGES[name]).model.to_dense().transpose(axes)
    assert_alike(fitted(moved, moved_start, *STAGES[name]).model.to_dense(), expected)


@seeds
def test_the_default_finds_one_optimum_under_any_names_and_units(seed):
    random = np.random.default_rng(seed)
    tensor, _ = polyad.planted(random.integers(15, 30, 3), 3, 8000, noise=0, boost=30, seed=seed)
    axes, scale = random.permutation(3), 10.0 ** random.integers(-3, 9)
    moved = SparseTensor.from_dense(scale * tensor.to_dense().transpose(axes)[::-1])
    restored = polyad.fit(moved, 3, seed=seed + 1).model.to_dense()[::-1] / scale
    assert_alike(restored, polyad.fit(tensor, 3, seed=seed).model.to_dense().transpose(axes), 0.01)


@seeds
@pytest.mark.parametrize("name", ["mu", "em", "als"])
def test_scaling_the_data_scales_the_weights(name, seed):
    tensor, start, random = drawn(seed)
    scale = 10.0 ** random.uniform(-20, 20)
    scaled = tensor.with_values(scale * tensor.values), Model(scale * start.weights, start.factors)
    expected = fitted(tensor, start, *STAGES[name]).model.to_dense()
    assert_alike(fitted(*scaled, *STAGES[name]).model.to_dense() / scale, expected)


@seeds
@pytest.mark.parametrize("name", ["mu", "als", "lbfgsb"])
def test_dense_and_sparse_forms(name, seed, monkeypatch):
    tensor, start, random = drawn(seed)
    missing = (random.random(tensor.shape) < 0.1) if seed % 2 else None
    monkeypatch.setattr("polyad.objective.arguments._SPARSE", 0)
    dense = fitted(
        np.asfortranarray(tensor.to_dense(), np.float32), start, *STAGES[name], missing=missing
    )
    monkeypatch.setattr("polyad.objective.arguments._DENSE", 2)
    sparse = fitted(tensor, start, *STAGES[name], missing=missing)
    assert isinstance(dense.tensor, SparseTensor) == (name == "mu")
    assert isinstance(sparse.tensor, SparseTensor)
    assert sparse.objective == pytest.approx(dense.objective, rel=1e-8)
    assert_alike(sparse.model.to_dense(), dense.model.to_dense(), 1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_any_team_gives_the_same_bits(many_cores, seed):
    random = np.random.default_rng(seed)
    shape = (10 ** random.uniform(0.5, 3.3, random.integers(2, 5))).astype(int)
    tensor, _ = polyad.planted(shape, 5, 90_000, boost=4, skew=random.random(), seed=seed)
    method = polyad.Cycle(
        [polyad.stages.Spectral(), EM(3), polyad.Adam(1, steps=5), MU(1), PDNR(1)]
    )
    rank, threads = int(random.integers(1, 40)), int(random.integers(2, 8))
    alone, team = (polyad.fit(tensor, rank, method=method, seed=0, threads=n) for n in (1, threads))
    assert [step.objective for step in alone.history] == [step.objective for step in team.history]
    assert oracles.same_bits(alone.model, team.model)


@seeds
def test_saving_copying_and_pickling(seed, tmp_path):
    tensor, start, random = drawn(seed)
    letters = list("aZ 0=,'\"\\\n\t\u00e9\u4e2d\U0001f600")
    modes = [
        Mode(f"m{axis}", [f"{''.join(random.choice(letters, 3))}{n}" for n in range(size)])
        for axis, size in enumerate(tensor.shape)
    ]
    tensor = SparseTensor(tensor.coords, tensor.values, tensor.shape, modes)
    stage, loss = list(STAGES.values())[seed % len(STAGES)]
    fit = fitted(tensor, start, stage, loss, starts=2)
    fit.save(tmp_path / "fit")
    for again in polyad.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit)), copy.deepcopy(fit):
        assert str(again) == str(fit)
        assert again.model.modes == tensor.modes
        assert all(map(oracles.same_bits, *([r.model for r in f.runs] for f in (again, fit))))
        assert np.array_equal(again.predict(tensor.coords), fit.predict(tensor.coords))
        assert loss != "poisson" or again.score(tensor).equals(fit.score(tensor))


@seeds
def test_empty_slices_change_nothing(seed):
    tensor, start, random = drawn(seed)
    rows = [np.sort(random.choice(5000, size, replace=False)) for size in tensor.shape]
    coords = np.column_stack([each[at] for each, at in zip(rows, tensor.coords.T, strict=True)])
    spread = SparseTensor(coords, tensor.values, (5000,) * tensor.order)
    plain, wide = (polyad.fit(each, start.rank, seed=seed) for each in (tensor, spread))
    assert wide.objective == pytest.approx(oracles.objective(spread, wide.model), rel=1e-10)
    assert_alike(wide.model.values_at(coords), plain.model.values_at(tensor.coords))
    assert oracles.kkt(spread, wide.model) < 1e-3


@seeds
def test_folding_in_is_em_with_the_other_modes_fixed(seed):
    tensor, _, random = drawn(seed)
    axis, rank = int(random.integers(tensor.order)), int(random.integers(1, 20))
    fit = replace(polyad.fit(tensor, rank, method=MU(2), seed=0), prior=1.0)  # Not smoothed.
    new = tensor.with_values(random.poisson(tensor.values) * (tensor.coords[:, axis] != 1))
    rows = np.outer(new.marginal(axis), fit.model.shares)
    moving = np.ones((len(rows), 1), bool)
    for _ in range(200):
        after = rows * oracles.ratios(new, fit.model.factors, axis, rows)
        moved = abs(after - rows).sum(1, keepdims=True) > 1e-4 * after.sum(1, keepdims=True)
        rows, moving = np.where(moving, after, rows), moving & moved
    folded = fit.fold_in(new, axis)
    assert_alike(folded.factors[axis] * folded.weights, rows, 1e-9)


@pytest.mark.parametrize("bits", [3, 52, 53, 54, 63])
def test_sorting_is_stable_for_keys_of_any_size(bits):
    keys = np.random.default_rng(bits).choice([0, 1, 2 ** (bits - 1), 2**bits - 1], 1000)
    expected = np.argsort(keys, kind="stable"), np.sort(keys)
    assert np.array_equal([sort_in_place(keys), keys], expected)
