"""Tensor PCA beside TensorLy, on the same fresh tensors."""

import time
import tracemalloc
from functools import partial, reduce

import numpy as np
from tensorly.decomposition import parafac, power_iteration, symmetric_power_iteration

from benchmarks.measuring import Table
from polyad import pca
from polyad.experiments.phase import SUCCESS


def _seeds(options, count, *case):
    return np.random.SeedSequence([options.seed, *case]).generate_state(count).tolist()


def _own(tensor, method="auto"):
    return pca.recover(tensor, method, seed=0).vectors


def _peer(tensor):
    return [symmetric_power_iteration(tensor)[1]]


def _trial(find, tensor, vectors):
    """Whether it succeeds, and its seconds."""
    began = time.perf_counter()
    found = find(tensor)
    seconds = time.perf_counter() - began
    return min(map(pca.overlap, found, vectors)) >= SUCCESS, seconds


def _warm_up():
    for order in 3, 4:
        pca.recover(pca.spiked(12, order, c=0, seed=0).tensor, "unfolding+auto")


def spikes(options):
    table = Table(
        "Order 3: success, in a quarter of TensorLy's time and twice the tensor's memory",
        *("n", "c", "Trials", "Success", "Mean ms", "Slowest ms", "Memory / tensor"),
        *("TensorLy's trials", "Its success", "Its mean ms", "Ratio"),
    )
    _warm_up()
    for n, c, goal, trials, peer_trials in (
        (100, 1.0, 0.8, 1000, 200),
        (200, 0.9, 0.9, 150, 20),
        (400, 1.0, 0.9, 30, 2),
    ):
        own, peer = [], []
        for seed in _seeds(options, trials, n):
            tensor, vector, _ = pca.spiked(n, c=c, seed=seed)
            own.append(_trial(_own, tensor, [vector]))
            if len(peer) < peer_trials:
                peer.append(_trial(_peer, tensor, [vector]))
        noise = pca.spiked(n, c=0, seed=0).tensor
        tracemalloc.start()
        _own(noise, pca.Search(0.1))
        memory = tracemalloc.get_traced_memory()[1] / noise.nbytes
        tracemalloc.stop()
        (success, seconds), (peer_success, peer_seconds) = np.mean(own, 0), np.mean(peer, 0)
        table.row(
            *(n, c, trials, f"{success:.1%}", f"{1e3 * seconds:.0f}"),
            *(f"{1e3 * np.max(own, 0)[1]:.0f}", f"{memory:.2f}", len(peer), f"{peer_success:.0%}"),
            *(f"{1e3 * peer_seconds:.0f}", f"{peer_seconds / seconds:.1f}"),
            met=bool(success >= goal and 4 * seconds <= peer_seconds and memory <= 2),
        )
    return table


def order_four(options):
    strengths, trials = [1.0, 1.2, 1.4, 1.7, 2.0], 40
    table = Table(
        f"Order 4, n = 40: successes in {trials} trials",
        *("Method", *(f"c = {c}" for c in strengths), "Mean ms"),
    )
    names = ["auto", "smpi", "unfolding", "unfolding+power", "partial-trace+power", "power", "amp"]
    methods = {f"`{name}`": partial(_own, method=name) for name in names}
    methods |= {"`Kikuchi(3)`": partial(_own, method=pca.Kikuchi(3)), "TensorLy": _peer}
    _warm_up()
    results = {name: [] for name in methods}
    for c in strengths:
        for seed in _seeds(options, trials, 4):
            tensor, vector, _ = pca.spiked(40, 4, c=c, seed=seed)
            for name, find in methods.items():
                results[name].append(_trial(find, tensor, [vector]))
    successes = {
        name: np.reshape(runs, (-1, trials, 2))[..., 0].sum(1) for name, runs in results.items()
    }
    seconds = {name: np.mean(runs, 0)[1] for name, runs in results.items()}
    halfway = {
        name: np.interp(trials / 2, np.maximum.accumulate(counts), strengths)
        for name, counts in successes.items()
    }
    met = halfway["`auto`"] <= min(halfway.values()) and seconds["`auto`"] < seconds["TensorLy"]
    for name, counts in successes.items():
        cells = name, *counts.astype(int), f"{1e3 * seconds[name]:.0f}"
        table.row(*cells, met=bool(met) if name == "`auto`" else None)
    return table


def other_spikes(options):
    table = Table(
        "A vector per mode: as much success as TensorLy, in half the time of its power iteration",
        *(
            "Shape",
            "Weight",
            "Success",
            "Mean ms",
            "`power_iteration`",
            "Its ms",
            "`parafac`",
            "Its ms",
        ),
    )
    finders = (
        _own,
        lambda tensor: power_iteration(tensor)[1],
        lambda tensor: [factor[:, 0] for factor in parafac(tensor, 1).factors],
    )
    _warm_up()
    for shape, weight in (
        ((80, 100, 120), 32),
        ((80, 100, 120), 60),
        ((20, 25, 30, 35), 32),
        ((3000, 30, 10), 62),
    ):
        results = []
        for seed in _seeds(options, 20, weight, *shape):
            random = np.random.default_rng(seed)
            vectors = [(v := random.standard_normal(n)) / np.linalg.norm(v) for n in shape]
            tensor = weight * reduce(np.multiply.outer, vectors) + random.standard_normal(shape)
            results.append([_trial(find, tensor, vectors) for find in finders])
        own, power, als = np.mean(results, axis=0)
        cells = [
            text
            for rate, seconds in (own, power, als)
            for text in (f"{rate:.0%}", f"{1e3 * seconds:.0f}")
        ]
        met = own[0] >= max(power[0], als[0]) and 2 * own[1] <= power[1]
        table.row(" x ".join(map(str, shape)), weight, *cells, met=bool(met))
    return table


def false_alarms(options):
    table = Table("Pure noise: detected at most 5% of the time", "Order", "n", "Trials", "Detected")
    sizes = {
        3: [(10, 2000), (20, 2000), (50, 1000), (100, 500), (200, 100)],
        2: [(10, 2000), (200, 2000)],
        4: [(10, 1000), (30, 300)],
    }
    for order, cases in sizes.items():
        for n, trials in cases:
            noises = (
                pca.spiked(n, order, c=0, seed=s).tensor for s in _seeds(options, trials, order, n)
            )
            rate = np.mean([pca.recover(noise, seed=0).detected for noise in noises])
            table.row(order, n, trials, f"{rate:.1%}", met=bool(rate <= 0.05))
    return table
