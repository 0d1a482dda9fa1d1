"""What a whole process costs: start-up time and peak memory."""

import subprocess
import sys
from pathlib import Path

from benchmarks.cases import reference_file
from benchmarks.measuring import Table, seconds

# The caller's own 64-bit coordinates and values stay alive throughout, and count.
_LARGE_FIT = """
import resource, numpy as np, polyad
from polyad.stages import *
shape = {shape}
random = np.random.default_rng(0)
coords = random.integers(0, shape, (10_000_000, 3))
values = 1.0 + random.integers(0, 3, len(coords), np.int8)
fit = polyad.fit(polyad.SparseTensor(coords, values, shape), 20, method={method}, seed=0)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, fit.seconds)
"""
# A whole search takes too long here. These stages hold the two layouts that it does.
_SEARCH_STAGES = "Cycle([Spectral(12), Merge(1), PDNR(1)])"


def _run(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def startup(options):
    table = Table(
        "Whole commands: under 3 times the import of Numba and DuckDB",
        "Command",
        "Seconds",
        "Ratio",
    )
    program = Path(sys.executable).with_name("polyad")
    imports = seconds(lambda: _run(sys.executable, "-c", "import numba, duckdb"), 7)
    commands = {"polyad --help": ["--help"]}
    if enron := reference_file("enron"):
        one_start = ["--rank", "10", "--method", "mu", "--starts", "1", "--seed", "0"]
        table_file = enron.with_name("enron.csv.gz")
        columns = ["--modes", "sender", "recipient", "time:week"]
        commands["polyad fit enron.tns.gz, one MU start"] = ["fit", enron, *one_start]
        commands["polyad fit enron.csv.gz, one MU start"] = [
            "fit",
            table_file,
            *columns,
            *one_start,
        ]
    for name, arguments in commands.items():
        own = seconds(lambda arguments=arguments: _run(program, *arguments), 7)
        table.row(name, f"{own:.2f}", f"{own / imports:.1f}", met=own < 3 * imports)
    return table


def memory(options):
    table = Table(
        "10 million nonzeros at rank 20: under 1.2 GB", "Shape", "Method", "Peak GB", "Seconds"
    )
    for shape in (20_000, 20_000, 5_000), (3, 100_000, 50_000):
        for method in "MU(3)", "Cycle([Adam(1), MU(3)])", _SEARCH_STAGES:
            script = _LARGE_FIT.format(shape=shape, method=method)
            _run(sys.executable, "-c", script.replace("10_000_000", "1000"))  # Fills the cache.
            peak, took = map(float, _run(sys.executable, "-c", script).split())
            table.row(shape, f"`{method}`", f"{peak / 1e9:.2f}", f"{took:.1f}", met=peak < 1.2e9)
    return table
