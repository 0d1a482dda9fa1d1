"""Living in a user's program: its threads, its child processes, and how it was installed."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import polyad
from tests import oracles
from tests.running import posix_only, python


def test_fits_from_several_threads_match_those_in_turn(many_cores):
    tensor, _ = polyad.planted((40, 50, 60), 3, 20_000, seed=0)
    requests = [
        {},
        {"method": polyad.Cycle([polyad.Adam(1, steps=50), polyad.MU(5)])},
        {"loss": "gaussian", "method": polyad.ALS(10)},
        {"loss": "negative-binomial:3", "method": polyad.LBFGSB(5)},
    ] * 3

    def fit(seed):
        return polyad.fit(tensor, 3, seed=seed, threads=2, **requests[seed]).model

    before = threadpool_info()
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(fit, range(len(requests))))
    assert all(map(oracles.same_bits, together, map(fit, range(len(requests)))))
    assert all(library in threadpool_info() for library in before)


_WORKERS = """
import multiprocessing, sys, threading
import polyad

def work(seed):
    tensor = polyad.read(sys.argv[2], ["a", "b", "c"])
    options = {"loss": "gaussian"} if seed else {"method": polyad.MU(5)}
    return polyad.fit(tensor, 2, seed=seed, **options).objective

if __name__ == "__main__":
    expected = [work(0), work(1)]
    # A fit is under way in another thread as the workers start.
    begun, endless = threading.Event(), polyad.ALS(10**9, tol=0)
    options = {"loss": "gaussian", "method": endless, "callback": lambda *_: begun.set()}
    tensor = polyad.read(sys.argv[2], ["a", "b", "c"])
    threading.Thread(target=lambda: polyad.fit(tensor, 2, time_limit=1, **options)).start()
    begun.wait()
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        print(pool.map_async(work, [0, 1]).get(100) == expected)
"""


@pytest.mark.parametrize("kind", [pytest.param("fork", marks=posix_only), "spawn"])
def test_workers_give_the_parents_results(kind, tmp_path):
    rows = np.random.default_rng(0).integers(0, 30, (12_000, 3))
    np.savetxt(table := tmp_path / "t.csv", rows, "%d", ",", header="a,b,c", comments="")
    (script := tmp_path / "workers.py").write_text(_WORKERS)
    assert python(script, kind, table).strip() == "True"


def test_an_install_that_cannot_be_written_to_compiles_in_memory(tmp_path):
    package = tmp_path / "polyad"
    shutil.copytree(Path(polyad.__file__).parent, package, ignore=shutil.ignore_patterns("__pyc*"))
    # Permissions do not stop the superuser, but nobody can make a folder where a file is.
    for folder in [package, *(each for each in package.rglob("*") if each.is_dir())]:
        (folder / "__pycache__").touch()
    nowhere = str(package / "py.typed" / "cache")
    files = sorted(tmp_path.rglob("*"))
    script = """
import polyad
counts, _ = polyad.planted((9, 9, 9), 2, 900, seed=0)
fit = polyad.fit(counts, 2, method=polyad.MU(0), seed=0)
print(polyad.__file__, fit.objective)
"""
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], nowhere)
    file, objective = python("-c", script, PYTHONPATH=str(tmp_path), **places).split()
    counts, _ = polyad.planted((9, 9, 9), 2, 900, seed=0)
    assert Path(file).parent == package
    assert float(objective) == polyad.fit(counts, 2, method=polyad.MU(0), seed=0).objective
    assert sorted(tmp_path.rglob("*")) == files


def test_a_damaged_cache_is_compiled_again(tmp_path):
    script = """
import numpy, polyad.kernels.cp_apr.layout as lanes
lengths = numpy.zeros(2, numpy.int64)
lanes._count_rows(numpy.int32([1, 0, 1, 1]), 2, 0, lengths)
print(lengths)
"""
    cache = {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert python("-c", script, **cache) == "[0 2]\n"
    for pattern in "*.nbc", "*.nbi":
        (file,) = tmp_path.rglob(pattern)
        file.write_bytes(file.read_bytes()[:60])
        assert python("-c", script, **cache) == "[0 2]\n"
        assert file.stat().st_size > 60
