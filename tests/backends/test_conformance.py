"""The conformance suite: every engine is held to the CPU's results."""

import numpy as np
import pandas as pd
import pytest

import polyad
from polyad import MU, PDNR, Adam, Cycle, Model, SparseTensor
from polyad.objective.arguments import problem_of
from polyad.runtime.placement import Placement
from polyad.solvers.driver import Control
from polyad.stages import EM, Merge, Spectral, Temper
from tests import oracles


def as_parquet(tensor, folder, files=3):
    """Rows in no order, with some cells split over two of them."""
    table = pd.DataFrame(tensor.coords, columns=[f"mode{axis}" for axis in range(tensor.order)])
    halves = [
        table.assign(n=part) for part in (tensor.values // 2, tensor.values - tensor.values // 2)
    ]
    rows = pd.concat(halves).sample(frac=1, random_state=0)
    for number in range(files):
        rows[number::files].to_parquet(folder / f"{number}.parquet", row_group_size=len(rows) // 5)
    return list(table.columns)


def occupied(shape, rank, events, **options):
    """Every row has an event, so that labels are indices."""
    drawn = polyad.planted(shape, rank, events, seed=0, **options).tensor
    diagonal = np.arange(max(shape))[:, None] % shape
    values = np.append(drawn.values, np.ones(len(diagonal)))
    return SparseTensor(np.vstack([drawn.coords, diagonal]), values, shape)


TENSORS = {
    "cube": occupied((20, 25, 30), 3, 3000, boost=30),
    "short modes": occupied((2, 40, 3, 9), 3, 3000, boost=30),
    "only short modes": occupied((3, 2), 3, 1000),
}


@pytest.fixture(scope="module", params=["cluster", "gpu"])
def place(request):
    return request.param


@pytest.fixture(scope="module", params=TENSORS)
def case(request, place, tmp_path_factory):
    """A tensor, and the arguments that fit it elsewhere."""
    tensor = TENSORS[request.param]
    if place == "gpu":
        request.getfixturevalue("gpu")
        return tensor, {"tensor": tensor, "device": "cuda"}
    client, folder = request.getfixturevalue("client"), tmp_path_factory.mktemp("shards")
    modes = as_parquet(tensor, folder)
    size = tensor.nnz // 2
    return tensor, {
        "tensor": polyad.read_sharded(folder, modes, "n", client=client, shard_size=size)
    }


def assert_same_fit(own, other, rtol):
    assert other.objective == pytest.approx(own.objective, rel=rtol)
    np.testing.assert_allclose(other.model.weights, own.model.weights, rtol=30 * rtol)
    for ours, theirs in zip(own.model.factors, other.model.factors, strict=True):
        np.testing.assert_allclose(theirs, ours, atol=30 * rtol)


@pytest.mark.parametrize("stage", [MU(3, inner=4), MU(2, inner=1), MU(2, inner=2, tol=0)], ids=repr)
def test_mu_takes_the_same_steps(case, stage):
    tensor, elsewhere = case
    start = oracles.random_model(tensor.shape, 3, total=tensor.total)
    start.factors[1][0, 0] = 0  # For a kappa step.
    own = polyad.fit(tensor, 3, method=stage, init=start)
    other = polyad.fit(rank=3, method=stage, init=start, **elsewhere)
    assert_same_fit(own, other, 1e-6)
    assert other.objective == pytest.approx(oracles.objective(tensor, other.model), rel=1e-12)
    assert [step.event for step in other.history] == [step.event for step in own.history]
    assert [s.kkt for s in other.history] == pytest.approx(
        [s.kkt for s in own.history], rel=1e-3, abs=1e-5
    )


def test_counting_passes_agree(case):
    tensor, elsewhere = case
    problem = problem_of(elsewhere["tensor"])
    placement = Placement.of(problem, 1, elsewhere.get("device", "cpu"), None)
    other = placement.launcher(problem, 3, 0, Control()).open_engine(1).em
    own = oracles.engine(tensor).em
    counts = (
        own.marginals * np.random.default_rng(0).dirichlet([1] * 19, len(own.marginals))
    ).astype("f")
    schedule = np.array([0.7, 0.9, 1.0]), np.array([0.5, 0.5, 0.2])
    for run in (
        lambda each: np.array([now.copy() for now in each.tempered_passes(counts, *schedule, 2)]),
        lambda each: each.mixing_entropies(counts, events=True),
        lambda each: each.mixing_entropies(counts, events=False),
        lambda each: each.sum_neighbours(counts - 1),
        lambda each: each.evaluate(counts).objective,
    ):
        expected = run(own)
        np.testing.assert_allclose(
            run(other), expected, rtol=1e-4, atol=2e-5 * np.max(np.abs(expected))
        )
    drawn = other.sample_events(40_000, np.random.default_rng(0))
    expected = own.marginals[:, 0] * own.unit / tensor.total * 40_000
    assert (
        abs((np.bincount(drawn.ravel(), minlength=len(expected)) - expected) / expected**0.5).max()
        < 5
    )


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_row_with_very_many_nonzeros_keeps_its_events(device, request):
    """Summed one by one in single precision, these rows would be 0.4% off."""
    if device == "cuda":
        request.getfixturevalue("gpu")
    length = 500_000
    problem = problem_of(np.ones((length, 2)))
    engine = Placement(1, device).launcher(problem, 3, 0, Control()).open_engine(1)
    counts = np.float32(np.outer(engine.em.marginals, [0.3, 0.1, 0.6]))
    shared = next(engine.em.tempered_passes(counts, np.ones(1), np.zeros(1), 1))
    np.testing.assert_allclose(shared[-2:], counts[-2:], rtol=1e-3)
    sums = engine.em.sum_neighbours(np.full((length + 2, 1), 0.15, np.float32))
    np.testing.assert_allclose(sums[-2:], 0.3 * length, rtol=1e-3)
    start = Model([2 * length], [np.full((length, 1), 1 / length), [[0.3], [0.7]]])
    swept = next(engine.sweeps(lambda: start, MU(1, 1)._rule())).iterate
    np.testing.assert_allclose(swept.model().factors[1], 0.5, rtol=1e-5)


@pytest.mark.parametrize("case", ["cube"], indirect=True)
@pytest.mark.parametrize(
    "method", [None, Cycle([Spectral(2), Temper(0.9, 8), Merge(), EM(20)])], ids=["default", "own"]
)
def test_searches_reach_the_same_optimum(case, method):
    tensor, elsewhere = case
    own = polyad.fit(tensor, 3, seed=0)
    other = polyad.fit(rank=3, method=method, starts=1, seed=0, **elsewhere)
    assert other.converged == (method is None)
    assert other.objective == pytest.approx(own.objective, rel=1e-3 if method else 1e-6)
    assert polyad.match_score(own.model, other.model) > 0.99


@pytest.mark.parametrize("case", ["cube"], indirect=True)
def test_a_start_that_is_zero_at_a_count_recovers_and_a_checkpoint_resumes(case, tmp_path):
    tensor, elsewhere = case
    start = oracles.random_model(tensor.shape, 2)
    start.factors[0][:3] = 0
    options = {"rank": 2, "method": MU(3, inner=2), "init": start, **elsewhere}
    assert len(polyad.fit(**options, checkpoint=tmp_path, time_limit=0).history) == 1
    resumed = polyad.fit(**options, checkpoint=tmp_path)
    assert_same_fit(polyad.fit(tensor, 2, method=MU(3, inner=2), init=start), resumed, 1e-6)


@pytest.mark.parametrize("case", ["cube"], indirect=True)
def test_what_cannot_run_there_is_refused(case, place):
    elsewhere = case[1]
    for options in {"loss": "gaussian"}, {"missing": [[0, 0, 0]]}, {"ridge": 1}:
        with pytest.raises(ValueError, match="only the poisson loss"):
            polyad.fit(rank=2, **options, **elsewhere)
    for stage in polyad.LBFGSB(), PDNR() if place == "gpu" else Adam():
        with pytest.raises(ValueError, match=r"cannot run on .*MU"):
            polyad.fit(rank=2, method=stage, **elsewhere)
    with pytest.raises(ValueError, match="has shape"):
        polyad.fit(rank=1, method=polyad.stages.Pool(Model([1], [[[1]]] * 3)), **elsewhere)
