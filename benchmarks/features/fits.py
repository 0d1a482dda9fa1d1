"""Whole calls of `fit`. Where a method is named, both sides take as many steps from one start."""

from functools import partial

import numpy as np

import polyad
from benchmarks.features import inputs
from benchmarks.features.feature import Feature, Race, listing
from benchmarks.features.inputs import RANK, fresh

FEATURES = []
feature = listing(FEATURES)


@feature("fit", "pyttb, one start cut at 10 s")
def default(size, seed, folder):
    import pyttb

    tensor = inputs.counts(size, seed)
    theirs = inputs.as_pyttb(tensor)
    return Race(
        lambda: polyad.fit(fresh(tensor), RANK, seed=seed),
        lambda: pyttb.cp_apr(theirs, RANK, stoptime=10, printitn=0),
    )


def _cp_apr(stage, size, seed, folder):
    import pyttb

    tensor = inputs.counts(size, seed)
    start, theirs = inputs.random_model(tensor.shape, seed), inputs.as_pyttb(tensor)
    name, init = stage.__name__.lower(), start.to_pyttb()
    return Race(
        lambda: polyad.fit(fresh(tensor), RANK, method=stage(3), init=start),
        lambda: pyttb.cp_apr(theirs, RANK, name, maxiters=3, init=init, printitn=0),
    )


FEATURES += [
    Feature("fit, MU(3)", partial(_cp_apr, polyad.MU), "pyttb"),
    Feature("fit, PDNR(3)", partial(_cp_apr, polyad.PDNR), "pyttb"),
    # pyttb's PQNR raises an error on tensors as sparse as these.
    Feature("fit, PQNR(3)", lambda *given: Race(_cp_apr(polyad.PQNR, *given).ours)),
]


@feature("fit, Adam(1)", "pyttb")
def adam(size, seed, folder):
    import pyttb
    from pyttb.gcp import fg_setup, handles, optimizers, samplers

    tensor = inputs.counts(size, seed)
    theirs, method = inputs.as_pyttb(tensor), polyad.Adam(1, (300, 300), steps=50)
    sampler = samplers.GCPSampler(
        theirs,
        samplers.Samplers.STRATIFIED,
        samplers.StratifiedCount(300, 300),
        samplers.Samplers.SEMISTRATIFIED,
        samplers.StratifiedCount(300, 300),
    )
    loss = fg_setup.setup(handles.Objectives.POISSON, theirs)

    def solve():
        solver = optimizers.Adam(max_iters=1, epoch_iters=50, printitn=0)
        pyttb.gcp_opt(theirs, RANK, loss, solver, sampler=sampler, printitn=0)

    return Race(lambda: polyad.fit(fresh(tensor), RANK, method=method, seed=seed), solve)


def _als(options, size, seed, folder):
    from tensorly.decomposition import non_negative_parafac_hals, parafac

    array, truth = inputs.dense(size, seed)
    start = inputs.random_model(array.shape, seed + 1, truth.rank)
    ours, theirs, solve = {"nonnegative": "nonnegative" in options}, {"tol": 0}, parafac
    if "missing" in options:
        ours["missing"] = np.random.default_rng(seed).random(array.shape) < 0.2
        theirs["mask"] = 1.0 - ours["missing"]
    if "nonnegative" in options:
        solve = non_negative_parafac_hals
    method = polyad.ALS(30, tol=0)
    return Race(
        lambda: polyad.fit(array, truth.rank, loss="gaussian", method=method, init=start, **ours),
        lambda: solve(array, truth.rank, 30, init=start.to_tensorly(), **theirs),
    )


FEATURES += [
    Feature(f"fit, ALS(30), {kind}", partial(_als, kind), "TensorLy")
    for kind in ("dense", "nonnegative", "missing cells")
]


@feature("fit, ALS(10), sparse", "pyttb")
def sparse_als(size, seed, folder):
    import pyttb

    tensor, method = inputs.counts(size, seed), polyad.ALS(10, tol=0)
    start, theirs = inputs.random_model(tensor.shape, seed), inputs.as_pyttb(tensor)
    init = start.to_pyttb()
    return Race(
        lambda: polyad.fit(fresh(tensor), RANK, loss="gaussian", method=method, init=start),
        lambda: pyttb.cp_als(theirs, RANK, 0, 10, init=init, printitn=0),
    )


@feature("fit, LBFGSB(20), gamma", "pyttb")
def lbfgsb(size, seed, folder):
    import pyttb
    from pyttb.gcp import handles, optimizers

    _, truth = inputs.dense(size, seed)
    array = np.random.default_rng(seed).gamma(2, truth.to_dense() / 2) + 1e-9
    start, theirs = inputs.random_model(array.shape, seed + 1, truth.rank), pyttb.tensor(array)
    method, loss = polyad.LBFGSB(20, tol=0), handles.Objectives.GAMMA

    def solve():
        solver = optimizers.LBFGSB(maxiter=20)
        pyttb.gcp_opt(theirs, truth.rank, loss, solver, init=start.to_pyttb(), printitn=0)

    return Race(
        lambda: polyad.fit(array, truth.rank, loss="gamma", method=method, init=start), solve
    )


@feature("fit, gaussian")
def gaussian(size, seed, folder):
    array, truth = inputs.dense(size, seed)
    return Race(lambda: polyad.fit(array, truth.rank, loss="gaussian", seed=seed))


@feature("fit, bernoulli-odds")
def binary(size, seed, folder):
    tensor = inputs.counts(size, seed)
    ones = np.ones(tensor.nnz)
    return Race(
        lambda: polyad.fit(tensor.with_values(ones), RANK, loss="bernoulli-odds", seed=seed)
    )


@feature("fit, with a checkpoint")
def checkpointed(size, seed, folder):
    import tempfile

    tensor = inputs.counts(size, seed)
    return Race(
        lambda: polyad.fit(fresh(tensor), RANK, seed=seed, checkpoint=tempfile.mkdtemp(dir=folder))
    )


@feature("select_rank")
def select_rank(size, seed, folder):
    tensor = inputs.counts(size, seed)
    return Race(lambda: polyad.select_rank(tensor, range(RANK - 1, RANK + 2), seed=seed))
