"""The peers' solvers for other losses. Each takes a case, and returns seconds and its model."""

import logging
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

import polyad
from benchmarks.measuring import seconds

PYTTB_LOSSES = {
    "gaussian": ("GAUSSIAN", None),
    "huber:0.5": ("HUBER", 0.5),
    "poisson": ("POISSON", None),
    "poisson-log": ("POISSON_LOG", None),
    "bernoulli-odds": ("BERNOULLI_ODDS", None),
    "bernoulli-logit": ("BERNOULLI_LOGIT", None),
    "gamma": ("GAMMA", None),
    "rayleigh": ("RAYLEIGH", None),
    "beta:0.5": ("BETA", 0.5),
}
PYGENTEN_LOSSES = {
    "gaussian": "gaussian",
    "poisson": "poisson",
    "bernoulli-odds": "bernoulli",
    "gamma": "gamma",
    "rayleigh": "rayleigh",
}


def _as_pyttb(tensor):
    import pyttb

    if isinstance(tensor, np.ndarray):
        return pyttb.tensor(tensor)
    return pyttb.sptensor(
        tensor.coords.astype(np.int64), tensor.values[:, None].copy(), tensor.shape
    )


def _timed(solve, repeats):
    results = []
    return seconds(lambda: results.append(solve()), repeats), polyad.read_model(results[0])


def tensorly_als(array, start, iterations, repeats, threads):
    from tensorly.decomposition import parafac

    def solve():
        init = start.to_tensorly()
        return parafac(array, start.rank, iterations, init=init, tol=0)

    return _timed(solve, repeats)


def pyttb_als(array, start, iterations, repeats, threads):
    import pyttb

    tensor, init = _as_pyttb(array), start.to_pyttb()
    options = {"stoptol": 0, "maxiters": iterations, "init": init, "printitn": 0}
    return _timed(lambda: pyttb.cp_als(tensor, start.rank, **options)[0], repeats)


def pygenten_als(tensor, start, iterations, repeats, threads):
    options = {"maxiters": iterations, "tol": 1e-300}
    return in_pygenten("cp_als", tensor, start, threads, max(2, repeats), **options)[:2]


def pyttb_lbfgsb(array, start, loss, iterations):
    """Seconds until each iteration, and the model then."""
    import pyttb
    from pyttb.gcp import fg_setup, handles, optimizers

    name, parameter = PYTTB_LOSSES[loss]
    objective = fg_setup.setup(handles.Objectives[name], None, parameter)
    steps, tensor = [], _as_pyttb(array)
    solver = optimizers.LBFGSB(
        maxiter=iterations, callback=lambda x: steps.append((time.perf_counter() - began, x.copy()))
    )
    began = time.perf_counter()
    pyttb.gcp_opt(tensor, start.rank, objective, solver, init=start.to_pyttb(), printitn=0)

    def model(vector):
        blocks = np.split(vector, np.cumsum(start.shape)[:-1] * start.rank)
        return polyad.Model(np.ones(start.rank), [b.reshape(start.rank, -1).T for b in blocks])

    return [(at, model(vector)) for at, vector in steps]


def in_pygenten(solver, tensor, start, threads, repeats=1, **options):
    """pygenten prints from C++ and can abort at exit, so it gets a process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_in_pygenten, solver, tensor, start, threads, repeats, options).result()


def _in_pygenten(solver, tensor, start, threads, repeats, options):
    import os

    os.environ.update(OMP_NUM_THREADS=str(threads), OMP_PROC_BIND="false")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    import pygenten

    if "sampling_type" in options:
        options["sampling_type"] = getattr(pygenten, options["sampling_type"])
    logging.disable()
    data = _as_pyttb(tensor)
    data = (
        pygenten.make_gt_tensor if isinstance(tensor, np.ndarray) else pygenten.make_gt_sptensor
    )(data)
    solve, whole = getattr(pygenten, solver), np.inf
    for _ in range(repeats):
        init = pygenten.make_gt_ktensor(start.to_pyttb().normalize("all"))
        began = time.perf_counter()
        model, _, history = solve(data, init=init, rank=start.rank, printitn=0, **options)
        whole = min(whole, time.perf_counter() - began)
    model = pygenten.make_ttb_ktensor(model)
    entries = [history.getEntry(at) for at in range(history.size())]
    return whole, polyad.read_model(model), [(each.cum_time, each.residual) for each in entries]


def pygenten_online(history, model, new):
    """Seconds and the last factors, for each of several settings. The dates are the last mode."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_pygenten_online, history, model, new).result()


def _pygenten_online(history, model, new):
    import os

    os.environ.update(OMP_NUM_THREADS="1", OMP_PROC_BIND="false")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    import pygenten

    logging.disable()
    slices, shape, results = [], (*new.shape[:-1], 1), []
    for at in np.unique(new.coords[:, -1]):
        rows = new.coords[:, -1] == at
        cells = new.coords[rows] * (np.arange(new.order) < new.order - 1)
        slices.append(_as_pyttb(polyad.SparseTensor(cells, new.values[rows], shape)))
    # The sample sizes are those of GenTen's own streaming example.
    common = {"fnzs": 10_000, "fzs": 10_000, "gnzs": 1000, "gzs": 1000, "hash": True, "fails": 3}
    common |= {"sampling": "stratified", "fuse": True, "epochiters": 20, "maxiters": 2}
    streaming = {"type": "poisson", "rank": model.rank, "window-size": 20, "printitn": 0}
    for rate in 1e-5, 1e-4, 1e-3:
        start = model.to_pyttb().redistribute(new.order - 1)
        temporal = common | {"rate": 0.1 * new.total / len(slices) / model.rank}
        began = time.perf_counter()
        found = pygenten.online_gcp(
            slices, _as_pyttb(history), start, temporal, common | {"rate": rate}, **streaming
        )[0]
        took, factors = time.perf_counter() - began, [f + 1e-300 for f in found.factor_matrices]
        modes = [*model.modes[:-1], model.modes[-1].relabelled(model.modes[-1].labels[:1])]
        last = factors[-1].sum(axis=0, keepdims=True) + model.weights
        results.append((took, polyad.Model(found.weights, [*factors[:-1], last], modes)))
    return results
