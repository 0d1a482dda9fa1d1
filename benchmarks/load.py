"""Default threads against one, on a machine that has other work."""

import multiprocessing
import statistics
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from re import search

import numpy as np

import polyad
from benchmarks.measuring import Table, seconds
from polyad import stages
from polyad.capacity import available_cores

BUSY = 0, 1, 2, 8
SLOWEST = 1.3
# Calls are repeated for this long, so that a time spans many of the scheduler's slices.
_SECONDS = 1.2


@cache
def _calls(seed):
    """Functions of `threads`, by name."""
    random = np.random.default_rng(seed)
    small = random.poisson(polyad.planted((30, 20, 25), 3, 30_000, seed=seed).model.to_dense())
    counts = polyad.planted((300, 400, 200), 8, 100_000, skew=0.5, seed=seed).tensor
    short = polyad.planted((3, 300, 500), 8, 200_000, seed=seed).tensor
    factors = [random.standard_normal((size, 5)) for size in (100, 110, 120)]
    dense = polyad.Model(np.ones(5), factors).to_dense() + random.standard_normal((100, 110, 120))
    spiked = polyad.pca.spiked(150, 3, c=1.1, seed=seed).tensor
    fit, recover = partial(polyad.fit, seed=0), partial(polyad.pca.recover, seed=0)
    return {
        "`MU`": partial(fit, counts, 10, method=polyad.MU(40)),
        "`MU`, a mode of 3 rows": partial(fit, short, 10, method=polyad.MU(40)),
        "`PDNR`": partial(fit, counts, 10, method=polyad.PDNR(10)),
        "`PQNR`": partial(fit, counts, 10, method=polyad.PQNR(10)),
        "`Adam`": partial(fit, counts, 30, method=polyad.Adam(3)),
        "`Temper`": partial(fit, counts, 10, method=stages.Temper(0.8)),
        "`ALS`, sparse": partial(fit, counts, 10, loss="gaussian", method=polyad.ALS(30)),
        "`ALS`, dense": partial(fit, dense, 10, loss="gaussian", method=polyad.ALS(60)),
        "`LBFGSB`, dense": partial(fit, dense, 5, loss="huber", method=polyad.LBFGSB(20)),
        "The search, 30 x 20 x 25": partial(fit, small, 5),
        "The search, 100,000 events": partial(fit, counts, 8),
        "The search, dense": partial(fit, dense, 5, loss="gaussian"),
        "`select_rank`": partial(polyad.select_rank, small, seed=0),
        "A fit and `trust`": lambda threads: fit(small, 3, threads=threads).trust(),
        "`pca.recover`": partial(recover, spiked),
        "`pca.recover`, a vector per mode": partial(recover, spiked[:60, :70, :80]),
        "`pca.recover`, unfolding": partial(recover, spiked, "unfolding"),
    }


@contextmanager
def busy(processes):
    spinning = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    children = [subprocess.Popen(spinning, stdout=subprocess.PIPE) for _ in range(processes)]
    try:
        for child in children:
            child.stdout.readline()
        yield
    finally:
        for child in children:
            child.kill()
            child.communicate()


def _ratio(call):
    """The mean time by default over that on one thread, the two taking turns."""
    times = {None: [], 1: []}
    while sum(times[1]) < _SECONDS or len(times[1]) < 2:
        for threads, own in times.items():
            own.append(seconds(partial(call, threads=threads)))
    return statistics.mean(times[None]) / statistics.mean(times[1])


def _in_worker(seed, name, threads, _):
    _calls(seed)[name](threads=threads)


def load(options):
    table = Table(
        f"Time by default over time with threads=1: at most {SLOWEST}",
        *("Call", "Seconds, one thread", *(f"{count} busy" for count in BUSY), "In a pool"),
    )
    workers = available_cores()
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        for name, call in _calls(options.seed).items():
            if not search(options.only, name):
                continue

            def pooled(threads, name=name):
                list(pool.map(partial(_in_worker, options.seed, name, threads), range(2 * workers)))

            alone, ratios = seconds(partial(call, threads=1), 2), []
            for count in BUSY:
                with busy(count):
                    ratios.append(_ratio(call))
            pooled(1)
            ratios.append(_ratio(pooled))
            cells = (f"{ratio:.2f}" for ratio in ratios)
            table.row(name, f"{alone:.3f}", *cells, met=max(ratios) <= SLOWEST)
    return table
