"""How near the headline kernels come to one core's limits, which are measured in the same run."""

import numpy as np

import polyad
from benchmarks.cases import speed_cases
from benchmarks.measuring import Table, fastest_fit, seconds, seconds_per_step
from polyad.backends.cpu.engine import CpuEngine
from polyad.backends.cpu.store import Store
from polyad.kernels.compiling import kernel
from polyad.kernels.em.streams import width_for
from polyad.kernels.packed import aligned_zeros, padded
from polyad.kernels.simd import LANES, full, load, store
from polyad.objective.arguments import problem_of
from polyad.solvers.em import after_passes, counts_of

_WIDE = 8 * LANES  # Enough independent sums to hide the latency.
_INNER, _PASSES, _SAMPLES = 10, 30, 1000


@kernel
def _multiply_add(numbers, repeats):
    sums = full(numbers, 0.0, _WIDE)
    for _ in range(repeats):
        for at in range(0, len(numbers), _WIDE):
            sums += load(numbers, at, _WIDE) * 0.5
    store(numbers, 0, sums)


@kernel
def _add_in_place(numbers, repeats):
    for _ in range(repeats):
        for at in range(0, len(numbers), _WIDE):
            store(numbers, at, load(numbers, at, _WIDE) + 0.5)


def _rate(loop, size):
    """Numbers a second, over an array of so many bytes."""
    numbers, repeats = aligned_zeros(size // 4, np.float32), max(1, 2**31 // size)
    return len(numbers) * repeats / seconds(lambda: loop(numbers, repeats), 4)


def _em_pass(case):
    with CpuEngine(Store(problem_of(case.tensor)), 1) as engine:
        counts = counts_of(engine.evaluate(case.start()), engine.em)
        passes = [0.9] * _PASSES
        return seconds(lambda: after_passes(engine.em, counts, passes, 0.5), 5) / _PASSES


def roofline(options):
    limits = Table("One core, in single precision", "Array", "GFlop/s", "Read and written, GB/s")
    rates = {}
    for name, size in {"16 kB": 2**14, "512 kB": 2**19, "8 MB": 2**23, "512 MB": 2**29}.items():
        rates[name] = 2 * _rate(_multiply_add, size), 8 * _rate(_add_in_place, size)
        limits.row(name, *(f"{rate / 1e9:.0f}" for rate in rates[name]), met=None)
    (peak, _), (_, traffic) = rates["16 kB"], rates["512 kB"]
    table = Table(
        "Shares of the first cache's GFlop/s, and of the second's GB/s",
        *("Tensor", "MU, GFlop/s", "Share", "EM, GB/s", "Share", "Adam, GB/s", "Share"),
    )
    for case in speed_cases(options.seed):
        tensor, rank, rows = case.tensor, case.rank, sum(case.tensor.shape)
        visits = tensor.nnz * tensor.order
        # With no tolerance, every row takes all its inner iterations.
        mu = seconds_per_step(fastest_fit(case, polyad.MU(8, _INNER, tol=0), 1))
        flops = visits * rank * (4 * _INNER + tensor.order) / mu
        # A visit reads a row of rates, and reads and writes one of sums. A row's own update makes
        # eight such moves in EM, and in Adam those of its gradient, parameters and two moments.
        em = 4 * width_for(rank) * (3 * visits + 8 * rows) / _em_pass(case)
        stage = polyad.Adam(3, (_SAMPLES, _SAMPLES), steps=300, failures=3)
        step = seconds_per_step(fastest_fit(case, stage, 1, 2)) / stage.steps
        adam = 4 * padded(rank) * (3 * 2 * _SAMPLES * tensor.order + 8 * rows) / step
        pairs = (flops, peak), (em, traffic), (adam, traffic)
        cells = [text for own, most in pairs for text in (f"{own / 1e9:.0f}", f"{own / most:.0%}")]
        table.row(case, *cells, met=None)
    return table
