"""The cost of an MU iteration and of an Adam epoch."""

import polyad
from benchmarks import peers
from benchmarks.cases import speed_cases
from benchmarks.measuring import Table, fastest_fit, seconds_per_step

ITERATIONS = 8
SAMPLES = 1000


def mu(options):
    table = Table(
        "MU iteration on one thread: 75 times pyttb, to as low an objective",
        *("Tensor", "polyad ms", "pyttb ms", "Ratio", "With set-up", "SparTen ratio"),
        "Objective minus pyttb's",
    )
    for case in speed_cases(options.seed):
        peer, peer_objective = peers.pyttb_mu(case, ITERATIONS)
        fit = fastest_fit(case, polyad.MU(ITERATIONS), threads=1)
        own = seconds_per_step(fit)
        native = options.sparten and peers.sparten_mu(options.sparten, case, ITERATIONS)
        gap = (fit.objective - peer_objective) / abs(peer_objective)
        table.row(
            *(case, f"{own * 1e3:.2f}", f"{peer * 1e3:.0f}", f"{peer / own:.0f}"),
            f"{peer * ITERATIONS / fit.seconds:.0f}",
            f"{native / own:.0f}" if native else "",
            f"{gap:+.2%}",
            met=peer / own >= 75 and gap < 1e-3,
        )
    return table


def adam(options):
    table = Table(
        f"Adam epoch on one thread, {SAMPLES} + {SAMPLES} samples: 8 times pygenten",
        *("Tensor", "Stratified ms", "Ratio", "Semi-stratified ms", "Ratio"),
    )
    for case in speed_cases(options.seed):
        cells, ratios = [], []
        for sampling in "stratified", "semi-stratified":
            stage = polyad.Adam(3, samples=(SAMPLES, SAMPLES), sampling=sampling)
            own = seconds_per_step(fastest_fit(case, stage, threads=1, repeats=2))
            ratios.append(peers.pygenten_epoch(case, SAMPLES, sampling) / own)
            cells += [f"{own * 1e3:.0f}", f"{ratios[-1]:.0f}"]
        table.row(case, *cells, met=min(ratios) >= 8)
    return table


def threads(options):
    table = Table("Two threads against one: 1.7 times", "Tensor", "MU", "Adam")
    for case in speed_cases(options.seed):
        gains = []
        for stage, repeats in (polyad.MU(20), 7), (polyad.Adam(3), 3):
            one, two = (seconds_per_step(fastest_fit(case, stage, n, repeats)) for n in (1, 2))
            gains.append(one / two)
        table.row(case, *(f"{gain:.2f}" for gain in gains), met=gains[0] >= 1.7)
    return table
