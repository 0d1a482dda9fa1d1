import numpy as np
import pytest

import polyad
from polyad import MU, Adam, Cycle, Model, SparseTensor
from polyad.backends.cpu.engine import CpuEngine
from polyad.backends.cpu.store import Store
from polyad.backends.protocol import AdamSettings
from polyad.backends.team import Team
from polyad.kernels import packed
from polyad.kernels.compiling import kernel
from polyad.kernels.gcp import mttkrp
from polyad.kernels.gcp.sampling import draw, empty_sample, occupancy, source_of
from polyad.objective.arguments import problem_of
from polyad.tensor import Observations
from tests import oracles

draw = kernel(draw)


def exact_gradient(tensor, factors):
    rank = factors[0].shape[1]
    gradients = []
    for mode, factor in enumerate(factors):
        mass = np.prod([each.sum(0) for axis, each in enumerate(factors) if axis != mode], axis=0)
        gradients.append(mass - oracles.ratios(tensor, factors, mode, factor))
    return np.concatenate(gradients).reshape(-1, rank)


def sampler(data, stratified, nonzeros, zeros):
    """A sample, and a function that fills it from a key."""
    source = source_of(data, stratified)
    sample = empty_sample(data, source, nonzeros, zeros, np.float32)
    return sample, lambda key: Team(1).run(lambda seat: draw(seat, source, sample, np.uint64(key)))


def sampled_gradients(problem, factors, samples, stratified, draws):
    """With no memory, Adam's first moment is a step's gradient."""
    rank, rows = factors[0].shape[1], sum(map(len, factors))
    settings = AdamSettings(*samples, stratified, 1, (0.0, 0.0), 1.0, -np.inf, 0.0)
    start = CpuEngine(Store(problem), 1).start_adam(Model(np.ones(rank), factors), settings)
    keys = np.random.default_rng(0).integers(2**63, size=draws)
    moments = (start.after_epoch(1e-3, key).state.first_moments for key in keys)
    tables = (mttkrp.to_table(each, rank).reshape(-1, packed.padded(rank)) for each in moments)
    return np.array([table[:rows, :rank] for table in tables], float)


def test_exact_gradient_matches_finite_differences():
    tensor = SparseTensor.from_dense(np.random.default_rng(0).poisson(1, (3, 4, 2)))
    factors = oracles.random_model(tensor.shape, 2).factors
    direction = np.random.default_rng(1).normal(size=(9, 2))

    def moved(step):
        shifted = np.split(np.concatenate(factors) + step * direction, [3, 7])
        return oracles.objective(tensor, Model([1, 1], shifted))

    slope = (moved(1e-7) - moved(-1e-7)) / 2e-7
    assert (exact_gradient(tensor, factors) * direction).sum() == pytest.approx(slope, rel=1e-6)


@pytest.mark.parametrize("stratified", [True, False])
@pytest.mark.parametrize(
    ("shape", "rank", "mean"),
    [
        ((6, 5), 3, 0.3),
        ((5, 4, 6), 10, 1),
        ((4, 4, 4), 2, 2.5),
        ((4, 4, 4), 2, 50),
        ((3, 2, 4, 3, 2), 17, 0.2),
    ],
)
def test_sampled_gradient_is_unbiased(shape, rank, mean, stratified):
    random = np.random.default_rng(rank)
    tensor = SparseTensor.from_dense(random.poisson(mean, shape))
    factors = [random.uniform(0.3, 1, (size, rank)) for size in shape]
    gradients = sampled_gradients(problem_of(tensor), factors, (70, 45), stratified, draws=4000)
    errors = gradients.mean(0) - exact_gradient(tensor, factors)
    assert np.abs(errors / (gradients.std(0) / np.sqrt(len(gradients)))).max() < 4.5


def test_stratified_zeros_are_zeros_where_the_filter_is_hashed():
    tensor, _ = polyad.planted((400, 300, 200), 2, 200_000, noise=1, seed=0)
    cells = occupancy(tensor.coords, tensor.shape)
    assert len(cells.table) > 0
    drawn = {}
    for stratified in False, True:
        sample, fill = sampler(Observations(tensor), stratified, 16, 80_000)
        fill(1)
        indices = sample.rows.reshape(3, -1)[:, 16:] - cells.first_rows[:-1, None]
        drawn[stratified] = np.ravel_multi_index(indices, tensor.shape)
    nonzeros = np.ravel_multi_index(tensor.coords.T, tensor.shape)
    hits = np.isin(drawn[False], nonzeros)
    assert hits.sum() > 500
    assert not np.isin(drawn[True], nonzeros).any()
    assert np.array_equal(drawn[True] != drawn[False], hits)


def test_no_sample_touches_another_modes_rows(small):
    # Threads divide the gradient by mode, so even padding of weight 0 would be a race.
    sample, fill = sampler(Observations(small), True, 3, 2)
    fill(0)
    modes = np.searchsorted(np.cumsum(small.shape), sample.rows.reshape(3, -1), side="right")
    assert (modes.T == [0, 1, 2]).all()


def test_steps_follow_adams_rule():
    # With one cell, every sample is that cell and the gradient is exact.
    tensor = SparseTensor([[0, 0]], [5], (1, 1))
    weights = np.array([9.0, 0.25])
    entries, mean, square = np.sqrt(weights), 0, 0
    for step in range(1, 31):
        gradient = (1 - 5 / (entries**2).sum()) * entries
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        entries = entries - 0.01 * mean / (1 - 0.9**step) / (
            np.sqrt(square / (1 - 0.999**step)) + 1e-8
        )
    stage = Adam(1, samples=(4, 4), steps=30, rate=0.01)
    fit = polyad.fit(tensor, 2, method=stage, init=Model(weights, [np.ones((1, 2))] * 2))
    np.testing.assert_allclose(fit.model.weights, 5 * entries**2 / (entries**2).sum(), rtol=1e-4)


@pytest.mark.parametrize("sampling", ["stratified", "semi-stratified"])
def test_ends_within_a_tenth_of_the_best_known(reference, sampling):
    tensor = polyad.read(reference / "data" / "planted.tns.gz")
    fit = polyad.fit(tensor, 20, method=Adam(sampling=sampling), seed=0)
    assert fit.stop == "stalled"
    assert fit.objective < 1.1 * 637_125
    assert fit.objective == pytest.approx(oracles.objective(tensor, fit.model), rel=1e-12)


def test_failed_epochs_are_undone_and_the_second_stops(small):
    history = polyad.fit(small, 3, method=Adam(steps=200, rate=0.01), seed=0).history
    undone = [place for place, step in enumerate(history) if step.event == "undone"]
    assert len(undone) == 2
    assert undone[-1] == len(history) - 1
    assert all(history[place].objective == history[place - 1].objective for place in undone)
    assert history[-1].objective < history[0].objective


def test_heats_a_converged_model(small):
    cooled = polyad.fit(small, 3, method=MU(), seed=0)
    fit = polyad.fit(small, 3, method=Cycle([Adam(1, rate=0.05), MU()]), init=cooled.model, seed=0)
    assert fit.history[0].objective > cooled.objective + 1
    assert fit.objective <= cooled.objective + 1e-3
