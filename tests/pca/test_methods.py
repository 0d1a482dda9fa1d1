import itertools
import math
import platform
import sys

import numpy as np
import pytest

from polyad import pca
from polyad.kernels.simd import FEATURES
from polyad.pca import fibres
from polyad.pca.fibres import ByteFibres
from polyad.pca.linalg import on_threads
from polyad.pca.methods.chains import RoundedTensor
from polyad.pca.observed import Observed
from tests.pca.oracles import outer, rotated, units
from tests.running import python

SPECTRAL = ["unfolding", "partial-trace", "hss", "homotopy", "kikuchi"]
LOCAL = ["power", "gradient", "langevin", "amp", "smpi", "summit", "auto"]


def applies(method, order):
    return {"hss": order % 2, "kikuchi": order % 2 == 0}.get(method, True)


@pytest.mark.parametrize(
    ("order", "n", "c"), [(2, 60, 6), (3, 30, 8), (4, 16, 10), (5, 8, 25), (6, 8, -60)]
)
def test_any_spectral_method_starts_any_local_one(order, n, c):
    tensor, vector, _ = pca.spiked(n, order, c=c, seed=order)
    for spectral in (name for name in SPECTRAL if applies(name, order)):
        for local in LOCAL:
            spike = pca.recover(tensor, f"{spectral}+{local}", seed=0)
            assert pca.overlap(spike.vector, vector) > 0.95, (spectral, local)
            assert spike.detected


@pytest.mark.parametrize("order", [3, 4])
@pytest.mark.parametrize("method", [*SPECTRAL[:4], "power", "gradient", "amp", "summit", "auto"])
def test_rotating_the_tensor_rotates_the_estimate(method, order):
    if not applies(method, order):
        method = pca.Network("iabc,jabc->i,j")
    random = np.random.default_rng(0)
    tensor = pca.spiked(14, order, c=2.5, seed=1).tensor
    rotation = np.linalg.qr(random.standard_normal((14, 14))).Q
    start = random.standard_normal(14) if method in LOCAL[:-1] else None
    plain = pca.recover(tensor, method, init=start, seed=0)
    start = None if start is None else rotation @ start
    turned = pca.recover(rotated(tensor, rotation), method, init=start, seed=1)
    assert pca.overlap(turned.vector, rotation @ plain.vector) == pytest.approx(1, abs=1e-9)
    assert turned.strength == pytest.approx(plain.strength)


@pytest.mark.parametrize("c", [1.5, 3])
def test_a_matrix_spike_has_the_overlap_of_the_theory(c):
    drawn = [pca.spiked(450, 2, c=c, seed=seed) for seed in range(8)]
    squares = [pca.overlap(pca.recover(tensor).vector, v) ** 2 for tensor, v, _ in drawn]
    assert np.mean(squares) == pytest.approx(1 - 1 / c**2, abs=0.04)


@pytest.mark.parametrize(("order", "n", "beta"), [(2, 400, 1.5), (3, 100, 2.5)])
def test_amp_follows_its_state_evolution_and_the_power_method_does_not(order, n, beta):
    lam, random = pca.convert_strength(beta, n, order, "beta"), np.random.default_rng(0)
    first = 0.5 if order == 2 else 0.75
    methods, overlaps = [pca.AMP(1), pca.AMP(2), pca.AMP(3), pca.Power(2)], []
    for seed in range(40):
        tensor, vector, _ = pca.spiked(n, order, lam=lam, seed=seed)
        across = np.linalg.qr(np.column_stack([vector, random.standard_normal(n)])).Q[:, 1]
        start = first * vector + math.sqrt(1 - first**2) * across
        found = [pca.recover(tensor, method, init=start) for method in methods]
        overlaps.append([pca.overlap(spike.vector, vector) for spike in found])
    *amp, power = np.mean(overlaps, axis=0)
    np.testing.assert_allclose(amp, pca.state_evolution(n, order, lam, first, 3), atol=0.02)
    assert abs(power - amp[1]) > 0.03


def test_one_step_of_each_local_rule():
    tensor, start = pca.spiked(9, 3, c=1, seed=0).tensor, np.full(9, 1 / 3)
    pull = tensor @ start @ start / math.sqrt(9 * np.sum(tensor**2) / math.comb(11, 3) / 3)
    slope = pull - (pull @ start) * start
    for method, steps in (
        (pca.Power(1), [pull]),
        (pca.Power(1, shift=2), [2 * start + pull, 2 * start - pull]),
        (pca.Gradient(1, rate=0.1), [start + 0.1 * slope, start - 0.1 * slope]),
    ):
        best = max(steps, key=lambda x: abs(tensor @ x @ x @ x) / np.linalg.norm(x) ** 3)
        assert pca.overlap(pca.recover(tensor, method, init=start).vector, best) > 1 - 1e-12


def test_langevin_spreads_as_its_temperature_says():
    n, beta, temperature = 300, 5, 0.1
    tensor, vector, _ = pca.spiked(n, 2, lam=pca.convert_strength(beta, n, 2, "beta"), seed=0)
    top, method = pca.recover(tensor).vector, pca.Langevin(100, 0.02, temperature)
    ends = [pca.recover(tensor, method, init=top, seed=seed).vector for seed in range(10)]
    spread = np.mean([1 - (end @ top) ** 2 for end in ends])
    assert spread == pytest.approx(temperature / beta, rel=0.2)
    assert pca.overlap(top, vector) > 0.97


@pytest.mark.parametrize(("order", "level"), [(2, 2), (4, 2), (4, 3), (4, 4), (6, 3)])
def test_kikuchi_equals_the_matrix_written_out(order, level):
    n = 8
    tensor = pca.spiked(n, order, c=2, seed=level).tensor
    sets = [frozenset(each) for each in itertools.combinations(range(n), level)]
    matrix = [[tensor[*s ^ u] if len(s ^ u) == order else 0 for u in sets] for s in sets]
    values, vectors = np.linalg.eigh(matrix)
    weight = dict(zip(sets, vectors[:, np.argmax(np.abs(values))], strict=True))
    votes = [
        [
            sum(weight[s] * weight[s ^ {i, j}] for s in sets if i in s and j not in s)
            for j in range(n)
        ]
        for i in range(n)
    ]
    found = pca.recover(tensor, pca.Kikuchi(level)).vector
    assert pca.overlap(found, np.linalg.eigh(votes)[1][:, -1]) > 1 - 1e-9


@pytest.mark.parametrize(("n", "order"), [(1, 3), (2, 5), (3, 4), (5, 3)])
def test_exhaustive_search_beats_random_points_and_the_default_equals_it(n, order):
    random = np.random.default_rng(0)
    for seed in range(6):
        tensor = pca.spiked(n, order, lam=0, seed=seed).tensor
        best = abs(pca.recover(tensor, "exhaustive").score)
        sampled = max(abs(np.vdot(tensor, outer(*[x] * order))) for x in units(random, *[n] * 300))
        assert best >= sampled - 1e-9
        assert abs(pca.recover(tensor, seed=seed).score) == pytest.approx(best)


@pytest.mark.parametrize("shape", [(30, 40, 50), (6, 7, 1, 8), (9, 12)], ids=str)
def test_the_summit_of_noise_is_a_local_maximum_in_each_mode(shape):
    random = np.random.default_rng(0)
    for seed in range(4):
        tensor = random.normal(size=shape)
        spike = pca.recover(tensor, "summit", seed=seed)
        for mode, vector in enumerate(spike.vectors):
            others = [x for m, v in enumerate(spike.vectors) if m != mode for x in (v, [m])]
            pull = np.einsum(tensor, range(len(shape)), *others, [mode])
            np.testing.assert_allclose(pull, spike.score * vector, atol=1e-7)
        nudged = [v + 1e-2 * random.normal(size=len(v)) for v in spike.vectors]
        assert pca.recover(tensor, "summit", init=nudged).score == pytest.approx(spike.score)


@pytest.mark.parametrize(
    ("shape", "symmetric", "firsts", "size"),
    [
        ((3, 4), False, [0, 3], 6),
        ((3, 4), False, [-1, 0], 9),
        ((3, 4, 4), True, [0] * 3, 4),
        ((1, 2**17 + 1), False, [0, 1], 2**18),
    ],
)
def test_the_byte_kernel_is_given_no_index_outside_its_vectors(shape, symmetric, firsts, size):
    with pytest.raises(ValueError, match=r"do not lie in|cannot be kept"):
        ByteFibres(np.ones(shape), symmetric, firsts, size, 1.0)


SHAPES = [(37,) * 3, (10,) * 4, (5,) * 5, (9, 50, 3), (4, 1, 30, 7), (130,) * 3, (6, 9)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_rounded_and_exact_contractions_match_einsum(shape):
    random = np.random.default_rng(0)
    order, is_cube = len(shape), len(set(shape)) == 1
    array = (
        pca.spiked(shape[0], order, c=1, seed=0).tensor if is_cube else random.normal(size=shape)
    )
    observed = Observed.of(array)
    chains = observed.normalised(observed.gaussian(random, 64))
    vectors, expected = observed.vectors(chains), []
    for mode in range(len(observed.blocks)):
        others = [x for m in range(order) if m != mode for x in (vectors[m], [m, 9])]
        pull = np.einsum(array, range(order), *others, [mode, 9], optimize="greedy")
        expected.append(pull * observed.pull_scale(mode))
    np.testing.assert_allclose(observed.pull(chains), np.vstack(expected), atol=1e-12)
    with on_threads(2):
        rounded = RoundedTensor(observed)
        error = rounded.pull(chains.astype(np.float32)) - np.vstack(expected)
        assert np.linalg.norm(error) < 0.02 * np.linalg.norm(np.vstack(expected))
        if is_cube:
            gram, rows = rounded.gram(), array.reshape(shape[0], -1)
            exact = rows @ rows.T
            np.testing.assert_allclose(gram / gram.trace(), exact / exact.trace(), atol=1e-3)


@pytest.mark.parametrize("features", ["", "+avx,+avx2"], ids=["plain", "avx2"])
def test_other_processors_contract_alike_within_bounds(features):
    if features and "+avx2" not in FEATURES:
        pytest.skip("needs a processor with AVX2")
    script = """
import numpy as np
from polyad.pca import spiked
from polyad.pca.methods.chains import RoundedTensor
from polyad.pca.observed import Observed
random = np.random.default_rng(0)
cubes = [spiked(*size, c=1, seed=0).tensor for size in [(21, 3), (1, 3), (2, 3), (2, 12), (3, 7)]]
shapes = [(3, 5, 9, 6), (1, 1, 2), (1, 70, 1), (2, 1, 2, 1, 3), (17, 2, 33)]
for array in *cubes, *(random.normal(size=shape) for shape in shapes):
    observed = Observed.of(array)
    chains = observed.normalised(observed.gaussian(random, 32))
    print(np.abs(RoundedTensor(observed).pull(np.float32(chains)) - observed.pull(chains)).mean())
"""
    processor = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    errors = python("-c", script, NUMBA_BOUNDSCHECK="1", **processor).split()
    assert len(errors) == 10
    assert max(float(errors[0]), float(errors[5])) < 0.004
    # Fewer entries average less of the rounding away.
    assert max(map(float, errors)) < 0.03


@pytest.mark.skipif("+dotprod" not in FEATURES and sys.platform != "darwin", reason="may lack SDOT")
@pytest.mark.skipif(platform.machine() not in {"aarch64", "arm64"}, reason="needs an ARM processor")
def test_arm_takes_byte_products_by_its_dot_product():
    assert fibres._add_dots is fibres._by_neon
