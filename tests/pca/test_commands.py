import itertools
import json
import re

import numpy as np
import pandas as pd
import pytest

from polyad import pca
from polyad.experiments import phase_results
from polyad.experiments.phase import STRENGTHS, Plan
from polyad.pca.networks.wiring import letters
from polyad.pca.printing import Analysis
from tests.pca.oracles import outer, units


def test_pca_prints_and_saves_what_the_library_finds(run):
    tensor = pca.spiked(12, c=4, seed=0).tensor
    np.save("t.npy", tensor)
    np.savetxt("t.tns", [[*np.add(index, 1), x] for index, x in np.ndenumerate(tensor)])
    spike = pca.recover(tensor, seed=1)
    for file, first in ("t.npy", 0), ("t.tns", 1):
        status, printed, errors = run(f"pca {file} --seed 1 -o v.csv")
        assert (status, errors) == (0, "")
        assert spike.summary in printed
        assert f"vector: [{first + np.argmax(spike.vector)}] " in printed
        saved = pd.read_csv("v.csv")
        assert saved["index"].tolist() == list(range(first, first + 12))
        np.testing.assert_allclose(saved["value"], spike.vector, atol=1e-12)


def test_pca_lists_all_spikes_mode_by_mode(run):
    random, shape = np.random.default_rng(0), (9, 12, 10)
    noise = random.normal(size=shape)
    np.save("t.npy", noise + sum(weight * outer(*units(random, *shape)) for weight in (50, 30)))
    np.save("noise.npy", noise)
    printed = run("pca t.npy --spikes all --seed 0")[1]
    assert (printed.count("; detected"), printed.count("mode 2: ")) == (2, 2)
    assert "No spike is detected" in run("pca noise.npy --spikes all --seed 0")[1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("pca nan.npy", "entry (0, 0) is NaN"),
        ("pca t.csv", "is a table"),
        ("pca absent.npy", "No such file"),
        ("pca nan.npy -o nan.npy", "overwrite the input"),
        ("pca nan.npy -o v.npy", "must end in .csv"),
        ("pca nan.npy --method ijk->i,j", "leg 'k' is loose"),
        ("network ijl,kkk->i,j", "leg 'k' is used 3 times"),
        ("network ijl,kkl-", "in quotes"),
        ("network partial-trace -k 7", "the noise alone goes further"),
        ("network hss -k 9", "the limits are"),
        ("network hss -o hss.png", "must end in .svg"),
        ("experiment phase --sizes 20", "two or more"),
    ],
)
def test_bad_input_gets_one_line(run, line, cause):
    np.save("nan.npy", np.full((2, 2), np.nan))
    status, _, errors = run(line)
    assert (status, errors.count("\n")) == (2, 1)
    assert cause in errors


def test_phase_experiment_finds_the_matrix_threshold_and_resumes(run, tmp_path):
    line = "experiment phase out --order 2 --sizes 30 120 --methods auto"
    assert run(f"{line} --trials 5")[0] == 0
    journal = tmp_path / "out/runs.jsonl"
    first = journal.read_text()
    status, printed, _ = run(f"{line} --trials 12")
    assert status == 0
    assert journal.read_text().startswith(first)
    assert len([json.loads(row) for row in journal.read_text().split("\n")[1:]]) == 24
    *_, threshold, exponent = printed.split("`auto`")[1].split("(")[0].split("|")
    assert float(threshold) == pytest.approx(1.4, abs=0.15)  # 1 - 1 / c^2 = 0.7^2
    assert float(exponent) == pytest.approx(-0.5, abs=0.15)
    assert (tmp_path / "out/phase.png").read_bytes().startswith(b"\x89PNG")


def test_exponents_are_fitted_to_the_crossings():
    plan = Plan(3, (10, 40, 160), ("amp", "power"), trials=2, seed=0)
    overlaps = {
        (method, n, trial): list((1.01 * (n / 10) ** 0.5 if method == "amp" else 99) < STRENGTHS)
        for method in plan.methods
        for n in plan.sizes
        for trial in range(2)
    }
    curves = phase_results.curves(plan, overlaps)
    np.testing.assert_allclose(curves["amp"].thresholds, np.array([1, 2, 4]) * 2 ** (1 / 6))
    assert curves["amp"].exponent == pytest.approx(-0.25)
    assert "| `power` | none | none | none | none (none) |" in phase_results.report(plan, curves)


def test_network_prints_its_analysis_and_saves_drawings(run, tmp_path):
    status, printed, errors = run(
        "network ijl,kkl->i,j -k 1 --lam 0.3 -o a.svg --trace-output b.svg"
    )
    assert (status, errors) == (0, "")
    for expected in (
        "lam >> n^(-3/4), proved",
        "noise: 2*n**4 + 14*n**3 + 44*n**2 + 48*n\n",
        "cross: lam**2*(n**5 + 9*n**4 + 26*n**3)\n",
        "Dominant pairings: 1, with 4 free labels\n  0-2 1-3, in 2 way(s)",
        "2e+06 flops",
        "(matrix Chernoff)",
        "power iterations suffice",
    ):
        assert expected in printed
    assert (tmp_path / "a.svg").read_text() == pca.Network("ijl,kkl->i,j").draw().svg
    assert "4 free labels" in (tmp_path / "b.svg").read_text(encoding="utf-8")


def test_network_by_name_in_latex_tells_what_centring_gains(run):
    printed = run("network HSS --latex")[1]
    assert "n^(-1/2), proved, up to logarithms; centred, n^(-3/4)" in printed
    assert r"signal: \lambda^{8} n^{12}" in printed
    assert "Chernoff" not in printed


def test_a_cost_past_the_range_of_a_float_is_printed():
    # Each two of 11 copies share a wire, so some step has 30 legs or more.
    names = dict(zip(itertools.combinations(range(11), 2), letters(), strict=False))
    copies = ("".join(name for pair, name in names.items() if at in pair) for at in range(11))
    *_, line = Analysis(pca.Network(",".join(copies) + "->"), False, "symmetric").overview(10**12)
    assert re.fullmatch(r"Cost at .*: 1e\+[3-6]\d\d flops to form M; 1e\+\d+ bytes", line)


def test_networks_are_listed(run):
    assert (
        run("networks --copies 2 --top 1")[1].splitlines()[2]
        == "| `ijk,kll->i,j` | n^(-3/4) | n^3 |"
    )
