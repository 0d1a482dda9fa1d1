"""Running the peers, each on one thread and timed by its own clock where it has one."""

import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks.measuring import seconds


def _as_pyttb(case):
    import pyttb

    tensor, (weights, factors) = case.tensor, case.start()
    values = tensor.values[:, None].copy()
    sparse = pyttb.sptensor(tensor.coords.astype(np.int64), values, tensor.shape)
    return sparse, pyttb.ktensor(factors, weights)


def pyttb_mu(case, iterations):
    """Seconds per iteration after the first, and the objective reached."""
    import pyttb

    tensor, start = _as_pyttb(case)
    # pyttb's default guard of 1e-10 against division by zero would swamp very sparse tensors.
    *_, output = pyttb.cp_apr(
        tensor, case.rank, init=start, maxiters=iterations, printitn=0, epsDivZero=1e-100
    )
    return float(np.diff(output["times"]).mean()), -output["obj"]


def sparten_mu(program, case, iterations):
    """Seconds per iteration, as the difference between a long run and a short one."""
    import pyttb

    with tempfile.TemporaryDirectory() as folder:
        for name, data in zip(("tensor", "start"), _as_pyttb(case), strict=True):
            pyttb.export_data(data, str(Path(folder, name)))
        command = [Path(program).resolve(), "--input", "tensor", "--init", "start"]
        command += ["--output", "result", "--method", "Multiplicative-Update"]
        command += ["--rank", str(case.rank), "--maxinneriters", "10", "--maxiters"]

        def run(count):
            subprocess.run([*command, str(count)], cwd=folder, check=True, capture_output=True)

        return (seconds(lambda: run(iterations)) - seconds(lambda: run(1), 2)) / (iterations - 1)


def pygenten_epoch(case, samples, sampling):
    """Seconds per epoch. pygenten prints from C++ and can abort at exit, so it gets a process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_pygenten_epoch, case, samples, sampling).result()


def _pygenten_epoch(case, samples, sampling):
    import os

    os.environ.update(OMP_NUM_THREADS="1", OMP_PROC_BIND="false")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    import pygenten

    tensor = pygenten.make_gt_sptensor(_as_pyttb(case)[0])
    is_semi = sampling == "semi-stratified"
    options = {
        "rank": case.rank,
        "loss_function_type": "poisson",
        "sampling_type": pygenten.SemiStratified if is_semi else pygenten.Stratified,
        "fuse": is_semi,
        "hash": True,
        "num_samples_nonzeros_grad": samples,
        "num_samples_zeros_grad": samples,
        # Its estimate of the objective is kept small, so that only the steps count.
        "num_samples_nonzeros_value": 1000,
        "num_samples_zeros_value": 1000,
        "printitn": 0,
    }
    history = pygenten.gcp_sgd(tensor, maxiters=2, **options)[-1]
    times = [history.getEntry(entry).cum_time for entry in range(history.size())]
    return float(np.diff(times[:3]).min())
