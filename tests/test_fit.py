"""What holds for every method, and the driver that they share."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import polyad
from polyad import MU, Adam, Cycle, Mode, Model, SparseTensor
from tests import oracles
from tests.running import posix_only

QUICK_ADAM = Adam(2, samples=(100, 100), steps=200)
METHODS = {
    "default": None,
    "mu": MU(30),
    "pdnr": polyad.PDNR(10),
    "pqnr": polyad.PQNR(10),
    "adam": QUICK_ADAM,
    "semi-stratified": Adam(2, samples=(100, 100), steps=200, sampling="semi-stratified"),
    "hybrid": Cycle([QUICK_ADAM, MU(10)], cycles=2),
}
every_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
ENDLESS = MU(10**9, tol=0)


def scattered(shape, events):
    coords = np.random.default_rng(0).integers(0, shape, (events, len(shape)))
    return SparseTensor(coords, np.ones(events), shape)


AWKWARD = {
    "more cells than int64": (scattered((70_000,) * 4, 2), 2),
    "tiny rates": (scattered((2000,) * 6, 600), 3),
    "no zeros": (SparseTensor.from_dense(np.arange(1, 65).reshape(4, 4, 4)), 2),
    "one zero": (SparseTensor.from_dense(np.arange(64).reshape(4, 4, 4)), 2),
    "empty slices": (scattered((50, 60, 70), 20), 3),
    "a mode of size 1": (scattered((1, 8, 9), 200), 3),
    "rank above the sizes": (scattered((2, 3, 2), 200), 9),
    "most components vanish": (scattered((30, 1, 200, 7, 2, 3, 30) * 2, 4), 30),
    "one cell": (scattered((1, 1), 5), 2),
    "a matrix": (scattered((15, 12), 300), 4),
    "fractions": (SparseTensor.from_dense(np.random.default_rng(0).random((5, 6, 4))), 2),
    "huge counts": (SparseTensor.from_dense(np.random.default_rng(0).poisson(1e12, (5, 6, 4))), 2),
}


@pytest.mark.filterwarnings("ignore::polyad.EmptyComponentWarning")
@every_method
@pytest.mark.parametrize(("tensor", "rank"), AWKWARD.values(), ids=AWKWARD)
def test_result_keeps_its_promises(tensor, rank, method):
    fit = polyad.fit(tensor, rank, method=method, seed=0)
    weights, factors = fit.model
    assert len(weights) == rank
    assert weights.sum() == pytest.approx(tensor.values.sum(), rel=1e-12)
    assert (np.diff(weights) <= 0).all()
    for factor in factors:
        assert (factor >= 0).all()
        np.testing.assert_allclose(factor.sum(0), 1, rtol=1e-10)
    assert fit.objective == pytest.approx(oracles.objective(tensor, fit.model), rel=1e-10)
    np.testing.assert_allclose(
        fit.model.values_at(tensor.coords), oracles.others(tensor, factors) @ weights
    )


@every_method
@pytest.mark.parametrize("starts", [1, 3])
def test_a_seed_gives_the_same_bits_on_any_threads(many_cores, method, starts):
    tensor, _ = polyad.planted((3, 150, 200), 4, 60_000, boost=5, seed=0)
    fits = []
    for threads in 1, 2, 3, 5:
        np.random.seed(threads)  # noqa: NPY002
        fits.append(polyad.fit(tensor, 10, method=method, starts=starts, seed=7, threads=threads))
        assert np.random.rand() == np.random.RandomState(threads).rand()  # noqa: NPY002
    for fit in fits[1:]:
        for run, first in zip(fit.runs, fits[0].runs, strict=True):
            assert (run.start, run.objective) == (first.start, first.objective)
            assert oracles.same_bits(run.model, first.model)


def test_every_run_is_kept_and_a_drawn_seed_repeats(small):
    fit = polyad.fit(small, 5, method=MU(3), starts=4)
    objectives = [run.objective for run in fit.runs]
    assert sorted(run.start for run in fit.runs) == [0, 1, 2, 3]
    assert objectives == sorted(set(objectives))
    assert objectives == pytest.approx([oracles.objective(small, run.model) for run in fit.runs])
    assert polyad.fit(small, 5, method=MU(3), starts=4, seed=fit.seed).objective == objectives[0]
    assert polyad.fit(small, 5, method=MU(3), starts=4).objective != objectives[0]


@every_method
def test_the_callers_data_and_start_are_unchanged(small, method):
    dense, init = small.to_dense(), oracles.random_model(small.shape, 3, total=7)
    polyad.fit(dense, 3, method=method, init=init, seed=0)
    assert np.array_equal(dense, small.to_dense())
    assert oracles.same_bits(init, oracles.random_model(small.shape, 3, total=7))


def test_sparse_data_is_never_made_dense():
    script = """
import re, pathlib, numpy as np, polyad
shape = (10_000,) * 3
coords = np.random.default_rng(0).integers(0, shape, (24, 3))
tensor = polyad.SparseTensor(coords, np.ones(24), shape)
for method in None, polyad.MU(), polyad.Adam(1):
    fit = polyad.fit(tensor, 3, method=method, seed=0)
    str(fit), polyad.match_score(fit.model, fit.model)
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""
    if sys.platform != "linux":
        pytest.skip("reads the peak from /proc")
    peak = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert int(peak) * 1024 < 500e6


def test_components_without_weight_are_named(small):
    init = Model([1, 0, 1], oracles.random_model(small.shape, 3).factors)
    with pytest.warns(polyad.EmptyComponentWarning, match="no weight: 2"):
        fit = polyad.fit(small, 3, method=MU(), init=init)
    assert fit.empty_components == (2,)
    assert str(fit).endswith("2. no weight")


def test_cycle_runs_its_stages_in_turn(small):
    fit = polyad.fit(small, 3, method=Cycle([QUICK_ADAM, MU(3), MU(0)], cycles=2), seed=0)
    one_cycle = [("Adam", 1), ("Adam", 2), ("MU", 1), ("MU", 2), ("MU", 3)]
    assert [step[:3] for step in fit.history] == [
        (stage, cycle, iteration) for cycle in (1, 2) for stage, iteration in one_cycle
    ]
    assert fit.objective == min(step.objective for step in fit.history)
    assert (fit.converged, fit.stop) == (False, "iteration limit")


def test_each_stage_starts_where_the_last_ended(small):
    whole, split = (
        polyad.fit(small, 3, method=method, seed=0) for method in (MU(6), Cycle([MU(2)], cycles=3))
    )
    assert split.objective == pytest.approx(whole.objective, rel=1e-6)


def test_a_strategy_sees_past_cycles_and_may_end_the_run(small):
    seen = []

    def strategy(past):
        seen[:] = past
        return [MU(len(past) + 1)] if len(past) < 3 else []

    fit = polyad.fit(small, 3, method=Cycle(strategy, cycles=99), seed=0)
    assert [step.cycle for step in fit.history] == [1, 2, 2, 3, 3, 3]
    assert [cycle.after for cycle in seen] == [fit.history[at].objective for at in (0, 2, 5)]
    assert seen[1].before == seen[0].after
    assert seen[2].stages == (MU(3),)


def test_the_best_model_survives_later_heating(small):
    fit = polyad.fit(small, 3, method=Cycle([MU(), Adam(1, steps=100, rate=0.5)]), seed=0)
    assert fit.objective == fit.history[-2].objective < fit.history[-1].objective
    assert fit.converged


def test_time_limit_returns_the_best_so_far(small):
    fit = polyad.fit(small, 3, method=ENDLESS, starts=1000, time_limit=0.05, seed=0)
    assert (fit.stop, fit.converged) == ("time limit", False)
    assert len(fit.runs) < 1000
    assert fit.objective == min(step.objective for step in fit.history)


@pytest.mark.parametrize("starts", [1, 5])
@posix_only
def test_ctrl_c_returns_the_best_so_far(starts):
    tensor, _ = polyad.planted((100, 100, 100), 3, 30_000, seed=0)
    once = threading.Lock()

    def press(start, step):
        if step.iteration == 5 and once.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGINT)

    fit = polyad.fit(tensor, 3, method=ENDLESS, starts=starts, callback=press)
    assert (fit.interrupted, fit.stop) == (True, "interrupted")
    assert fit.objective == pytest.approx(oracles.objective(tensor, fit.model))
    assert fit.objective == min(step.objective for run in fit.runs for step in run.history)


def test_an_error_in_one_start_ends_the_fit_and_its_threads(small):
    def fail(start, step):
        if start == 0:
            raise KeyError("from the callback")

    with pytest.raises(KeyError, match="from the callback"):
        polyad.fit(small, 3, method=ENDLESS, starts=2, callback=fail)
    time.sleep(0.1)
    assert not [thread for thread in threading.enumerate() if thread.name == "polyad"]


def test_progress_goes_to_standard_error(small, capsys):
    fit = polyad.fit(small, 3, method=MU(5), starts=2, progress=True, seed=0)
    shown = capsys.readouterr()
    assert shown.out == ""
    assert f"{fit.objective:,.8g}" in shown.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rank": 0}, "rank must be at least 1"),
        ({"rank": 2.5}, "rank must be a whole number"),
        ({"los": "poisson"}, "los"),
        ({"loss": "poison"}, "loss must be one of"),
        ({"method": MU}, "method must be a stage"),
        ({"method": polyad.stages.Split()}, "end it with Merge"),
        ({"method": MU(), "budget": 1}, "budget is for the default"),
        ({"starts": 0}, "starts"),
        ({"threads": 0}, "threads"),
        ({"seed": -1}, "seed"),
        ({"time_limit": float("nan")}, "time_limit"),
        ({"init": oracles.random_model((2, 3), 2)}, "init has shape"),
        ({"init": oracles.random_model((2, 2), 3)}, "init has rank"),
        ({"init": Model([1, -1], [np.ones((2, 2))] * 2)}, "negative"),
        ({"tensor": np.zeros((2, 2))}, "no nonzeros"),
        ({"tensor": np.array([[1, 0], [-3, 1]])}, r"mode0 1, mode1 0\) is negative: -3"),
        ({"tensor": np.array([[1, np.nan]] * 2)}, "NaN"),
        ({"tensor": "counts.csv"}, "polyad.read"),
        ({"tensor": scattered((2**31 - 1,) * 3, 2), "rank": 100}, "GB of memory"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        polyad.fit(**{"tensor": np.ones((2, 2)), "rank": 2, **arguments})


def test_a_start_with_other_labels_is_refused():
    tensor = SparseTensor.from_dense(np.ones((2, 2)), [Mode("who", "ab"), "when"])
    init = Model([1], [np.ones((2, 1))] * 2, [Mode("who", "ac"), "when"])
    with pytest.raises(ValueError, match="other labels"):
        polyad.fit(tensor, 1, init=init)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: MU(iterations=-1), "iterations"),
        (lambda: MU(inner=0), "inner"),
        (lambda: MU(tol=-1), "tol"),
        (lambda: Adam(samples=1000), "samples must be a pair"),
        (lambda: Adam(samples=(10, 0)), "samples"),
        (lambda: Adam(sampling="uniform"), "sampling"),
        (lambda: Adam(betas=(0.9, 1)), "betas"),
        (lambda: Adam(rate=0), "rate"),
        (lambda: Cycle([]), "empty"),
        (lambda: Cycle(MU()), "list of stages"),
        (lambda: Cycle([MU]), "list of stages"),
        (lambda: Cycle([MU()], cycles=0), "cycles"),
    ],
)
def test_bad_stages_are_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()
