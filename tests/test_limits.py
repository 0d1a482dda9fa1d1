"""Requests that are too large, and models that would lead a kernel out of its arrays."""

import json
from dataclasses import replace

import numpy as np
import psutil
import pytest

import polyad
from polyad import Model
from polyad.capacity import available_memory
from polyad.stages import ALS, EM, LBFGSB, MU, Adam, Cycle, Outcome, Pool, Search, Stage, Stop
from tests import oracles
from tests.running import posix_only, python

TOO_LARGE = {
    "polyad.fit(ids, 2)": "if they are ids",
    "polyad.fit(ids, 2, loss='huber')": "if they are ids",
    "polyad.select_rank(ids)": "if they are ids",
    "fit.score(ids)": "if they are ids",
    "fit.fold_in(ids, 1)": "if they are ids",
    "polyad.fit(X, 10_001)": "at most 10,000",
    "polyad.fit(X, 10_000)": "may use 4.0 GB",
    "polyad.fit(X, 10_000, loss='gaussian', method=ALS())": "ALS at rank 10,000",
    "polyad.fit(X, 3, method=Cycle([Grow(10_000), Merge()]))": "merging 10,003 components",
    "polyad.fit(X, 3, starts=10**12)": "GB of memory",
    "polyad.fit(X, 3, method=Adam(samples=(10**400, 1)))": "GB of memory",
    "polyad.select_rank(X, range(1, 10**12))": "at most 10,000",
    "polyad.fit(np.broadcast_to(1.0, (10**5,) * 3), 2)": "GB of memory",
    "polyad.fit(np.broadcast_to(1.0, (10**5,) * 3), 2, loss='gaussian')": "GB of memory",
    "polyad.SparseTensor(np.broadcast_to(0, (10**12, 2)), [1], (2, 2))": "GB of memory",
    "polyad.SparseTensor([[0, 0]], [1], (10**15, 2))": "at most 2,147,483,647",
    "polyad.Mode('a', range(10**30))": "more than 2,147,483,647 labels",
    "polyad.Model([1], [np.ones((10**4, 1))] * 4).to_dense()": "GB of memory",
    "polyad.planted((2,) * 33)": "2 to 32 modes",
    "polyad.planted(events=10**13)": "GB of memory",
}
_UNDER_CAPS = """
import json, resource, signal, sys
resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9,) * 2)
import numpy as np, polyad
from polyad.stages import *
X = polyad.planted((30, 20, 25), 3, 2000, seed=0).tensor
fit = polyad.fit(X, 3, seed=0, threads=1)
fit.score(X)
ids = polyad.SparseTensor([[5, 2 * 10**9, 1], [7, 3, 0]], [100, 200], (8, 2 * 10**9 + 1, 2))
messages = {}
for request in sys.argv[1:]:
    signal.alarm(20)
    try:
        eval(request)
    except ValueError as error:
        messages[request] = str(error)
print(json.dumps(messages))
"""


@posix_only
def test_too_much_is_refused_under_caps_on_memory_and_time():
    messages = json.loads(python("-c", _UNDER_CAPS, *TOO_LARGE, OPENBLAS_NUM_THREADS="1"))
    for request, cause in TOO_LARGE.items():
        assert cause in messages[request], request


def test_the_machines_memory_is_known_on_every_system():
    assert 10**8 < available_memory() <= psutil.virtual_memory().total
    with pytest.raises(ValueError, match="GB of memory"):
        polyad.planted(events=10**13)


def test_more_rows_than_kernels_can_number_are_refused(monkeypatch):
    monkeypatch.setattr("polyad.checks.available_memory", lambda: 1e18)
    with pytest.raises(ValueError, match="add up to less than"):
        polyad.fit(polyad.SparseTensor([[0, 0]], [1], (2**30, 2**30)), 1)


def test_new_data_with_a_long_range_of_indices_is_matched(small):
    fit = polyad.fit(small, 2, method=MU(3), seed=0)
    new = polyad.SparseTensor([[1, 2, 3], [1, 999_999, 3]], [4, 5], (30, 10**6, 25))
    scores = fit.score(new).query("observed > 0").sort_values("mode1")
    assert scores["mode1"].tolist() == [2, 999_999]
    assert scores["direction"].eq("unseen label").tolist() == [False, True]


def misshapen(shape):
    """Models of other shapes, and some that were changed after they were checked."""
    for other in (*shape, 2), shape[1:], shape[::-1], (shape[0] - 1, *shape[1:]):
        yield oracles.random_model(other, 2)
    for change in (lambda f: f[:, :1], lambda f: f[:3], lambda f: np.hstack([f, f]), np.ravel):
        model = oracles.random_model(shape, 2)
        model.factors[1] = change(model.factors[1])
        yield model


class Smuggle(Stage):
    """Hands on a model that no engine has seen."""

    def __init__(self, model):
        self.model = model

    def advance(self, start, context):
        yield from ()
        return Outcome(replace(start, model=lambda: self.model), Stop.BUDGET)


@pytest.mark.parametrize(
    ("stage", "loss", "is_dense"),
    [
        *((stage, "poisson", False) for stage in (MU(1), EM(1), Adam(1, steps=1), LBFGSB(1))),
        *((stage, "gaussian", d) for stage in (ALS(1), Adam(1, steps=1)) for d in (False, True)),
        *((LBFGSB(1), "huber:1", is_dense) for is_dense in (False, True)),
    ],
)
def test_no_misshapen_model_reaches_a_kernel(small, stage, loss, is_dense):
    tensor = small.to_dense() + 1 if is_dense else small
    for model in misshapen(small.shape):
        for options in (
            {"method": stage, "init": model},
            {"method": Cycle([Smuggle(model), stage])},
            {"method": Cycle([Pool(model), stage])},
            {"method": Search(0.01, False, [model])},
        ):
            with pytest.raises(ValueError, match=r"shape|column for each|matrix"):
                polyad.fit(tensor, 2, loss=loss, seed=0, **options)


def test_a_fit_whose_model_was_changed_folds_nothing_in(small):
    fit = polyad.fit(small, 2, method=MU(1), prior=0.1, seed=0)
    fit.model.factors[1] = fit.model.factors[1][:3]
    with pytest.raises(ValueError, match="shape"):
        fit.fold_in(small, 0)


@pytest.mark.parametrize("components", [[], [2], [-3], [[0]], [0.5], 0])
def test_only_existing_components_are_selected(components):
    with pytest.raises(ValueError, match="components"):
        Model([1, 2], [[[1, 1]], [[1, 1]]]).select(components)


def test_sums_past_the_largest_number_are_refused():
    with pytest.raises(ValueError, match="infinite"):
        polyad.SparseTensor([[0, 0], [0, 0]], [1e308, 1e308], (1, 1))
    with pytest.raises(ValueError, match="rescale"):
        polyad.fit(np.full((3, 3, 3), 1e308), 2)
