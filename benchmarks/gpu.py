"""The GPU's targets, each checked against the CPU's result before it is timed.

In Triton's interpreter the same code runs on tiny inputs, and its times mean nothing.
"""

import numpy as np

import polyad
from benchmarks.measuring import Table, seconds, seconds_per_step
from polyad.backends.cuda import opened

INNER = 10


def plain_pytorch_mu(device, tensor, start):
    """A function for one iteration of the same update, without the kappa step or an objective."""
    import torch

    coords, counts = device.put(tensor.coords.T).long(), device.put(tensor.values, torch.float32)

    def iterate():
        weights, *factors = (device.put(a, torch.float32) for a in (start.weights, *start.factors))
        for mode, own in enumerate(coords):
            others = (
                each[at]
                for axis, (each, at) in enumerate(zip(factors, coords, strict=True))
                if axis != mode
            )
            products, rows = torch.stack(list(others)).prod(dim=0), factors[mode] * weights
            for _ in range(INNER):
                shares = (counts / (rows[own] * products).sum(dim=1))[:, None] * products
                rows = rows * torch.zeros_like(rows).index_add_(0, own, shares)
            weights = rows.sum(dim=0)
            factors[mode] = rows / weights
        return polyad.Model(weights.cpu().numpy(), [each.cpu().numpy() for each in factors])

    return iterate


def gpu(options):
    table = Table("On a GPU", "Work", "Measured", "Wanted", "Check")
    try:
        device = opened("cuda")
    except ValueError as missing:
        print(f"(skipping: {missing})")
        return table
    is_tiny = device.is_interpreted

    def row(work, measured, wanted, gap, is_right, is_quick):
        met = bool(is_right and is_quick) if not is_tiny else None if is_right else False
        table.row(work, "not measured" if is_tiny else measured, wanted, gap, met=met)

    shape, events = ((20, 20, 10), 2000) if is_tiny else ((20_000, 20_000, 5_000), 10_100_000)
    tensor = polyad.planted(shape, 20, events, boost=5, seed=options.seed).tensor
    start = polyad.fit(tensor, 32, method=polyad.MU(0), seed=options.seed).model

    def mu(iterations, place):
        stage = polyad.MU(iterations, INNER, kappa=0)
        return polyad.fit(tensor, 32, method=stage, init=start, device=place)

    plain = plain_pytorch_mu(device, tensor, start)
    match = polyad.match_score(plain(), mu(1, "cuda").model)
    fit = mu(6, "cuda")
    pace, gap = seconds_per_step(fit), abs(fit.objective / mu(6, "cpu").objective - 1)
    work = f"MU iteration, {tensor.nnz:,} nonzeros, rank 32"
    row(work, f"{pace * 1e3:.0f} ms", "40 ms", f"{gap:.0e}", gap < 1e-6, pace <= 0.04)
    ratio = seconds(plain, 3) / pace
    row(
        "That against plain PyTorch",
        f"{ratio:.1f}",
        "5",
        f"match {match:.4f}",
        match > 0.999,
        ratio >= 5,
    )

    tensor, starts, iterations = (
        (tensor, 4, 2) if is_tiny else (polyad.planted(seed=options.seed).tensor, 1000, 100)
    )
    given = {"method": polyad.MU(iterations), "seed": options.seed}
    polyad.fit(tensor, 20, **given, device="cuda")  # Compiles.
    many, few = (
        polyad.fit(tensor, 20, **given, starts=starts, device="cuda"),
        polyad.fit(tensor, 20, **given, starts=4),
    )
    reached = {run.start: run.objective for run in many.runs}
    gap = np.median([abs(reached[run.start] / run.objective - 1) for run in few.runs])
    work = f"{starts:,} starts of {iterations} MU iterations on a planted tensor"
    row(work, f"{many.seconds:.1f} s", "20 s", f"{gap:.0e}", gap < 1e-4, many.seconds <= 20)

    n = 60 if is_tiny else 1000
    array, vector, _ = polyad.pca.spiked(n, 3, c=2 if is_tiny else 1.2, seed=options.seed)
    found = []
    took = seconds(lambda: found.append(polyad.pca.recover(array, seed=0, device="cuda")), 2)
    overlap = polyad.pca.overlap(found[0].vector, vector)
    row(
        f"recover, n = {n}",
        f"{took:.1f} s",
        "5 s",
        f"overlap {overlap:.3f} with the spike",
        overlap > 0.9,
        took <= 5,
    )
    return table
