import copy
import itertools
import pickle
from fractions import Fraction
from xml.etree import ElementTree

import numpy as np
import pytest

from polyad import pca
from polyad.pca.networks.diagrams import distinct_wirings
from tests.pca.oracles import draw_many, matrices, pairings, random_spec

TRACE = pca.Network.named("partial-trace")


@pytest.mark.parametrize("k", [None, 3])
@pytest.mark.parametrize(
    ("name", "order", "plain", "centred"),
    [
        ("unfolding", 2, "-1/2", "-1/2"),
        ("partial-trace", 3, "-3/4", "-3/4"),
        ("hss", 3, "-1/2", "-3/4"),
        ("unfolding", 3, "-1/2", "-3/4"),
        ("homotopy", 3, "-1/2", "-1/2"),
        ("unfolding", 4, "-1", "-1"),
        ("partial-trace", 5, "-5/4", "-5/4"),
        ("unfolding", 6, "-3/2", "-3/2"),
    ],
)
def test_thresholds_of_the_named_networks(name, order, plain, centred, k):
    network = pca.Network.named(name, order)
    assert network.threshold(k) == Fraction(plain)
    assert network.threshold(k, centred=True) == Fraction(centred)
    assert network.threshold(k).proved == (k is None)


def test_a_threshold_is_a_fraction_that_keeps_its_status():
    threshold = TRACE.threshold(2)
    assert TRACE.threshold().norms == {0: Fraction(3, 2), 1: Fraction(2), 2: Fraction(3)}
    for same in pickle.loads(pickle.dumps(threshold)), copy.deepcopy(threshold):
        assert repr(same) == "Threshold(-3/4: extrapolated in k)"
    assert threshold * 4 == -3


@pytest.mark.parametrize("noise", ["symmetric", "independent"])
@pytest.mark.parametrize(
    "size", [(3, 2, 1, 1), (3, 2, 2, 2), (3, 2, 1, 3), (2, 3, 1, 1), (4, 1, 1, 3), (3, 2, 2, 0)]
)
def test_minimum_cuts_agree_with_the_growth_of_moments(size, noise):
    for seed, centred in itertools.product(range(4), [False, True]):
        network = pca.Network(random_spec(np.random.default_rng(seed), *size))
        proved, extrapolated = (
            network.threshold(k, centred=centred, noise=noise) for k in (None, 3)
        )
        assert proved == extrapolated, network


@pytest.mark.parametrize("spec", ["iab,jbc,kca->i,jk", "iab,jcd,ace,bde->i,j", "iab,acd,bce->i,de"])
def test_minimum_cuts_give_the_growth_of_real_norms(spec):
    network, random = pca.Network(spec), np.random.default_rng(0)
    norms = [
        [np.linalg.norm(network.matrix(random.normal(size=(n,) * 3)), 2) for _ in range(4)]
        for n in (16, 40)
    ]
    slope = np.diff(np.log(np.mean(norms, axis=1)))[0] / np.log(40 / 16)
    assert slope == pytest.approx(float(network.threshold(noise="independent").norms[0]), abs=0.2)


@pytest.mark.parametrize("noise", ["symmetric", "independent"])
def test_norm_bounds_hold_and_are_not_far_off(noise):
    tensors, _ = draw_many(np.random.default_rng(0), 400, 20, 3, 0, noise)
    norms = np.linalg.norm(matrices(str(TRACE), tensors), 2, axis=(1, 2))
    markov, chernoff = TRACE.norm_bound(20, 0, 0.1, noise=noise), pca.chernoff_bound(20, 0.1, noise)
    reached = np.quantile(norms, 0.9)
    assert reached < markov < 1.7 * reached
    assert reached < chernoff < 3 * reached
    assert TRACE.norm_bound(20, k=1) == pytest.approx(
        (100 * (320000 + 112000 + 17600 + 960)) ** 0.5
    )


def test_the_gap_and_its_power_iterations_hold_on_drawn_tensors():
    n, lam = 30, 0.55
    steps, rest = TRACE.power_iterations(n, lam), TRACE.norm_bound(n, lam)
    assert TRACE.power_iterations(n, lam / 3) is None
    assert TRACE.power_iterations(n, 10 * lam) < steps
    for seed in range(20):
        tensor, vector, _ = pca.spiked(n, lam=lam, seed=seed)
        matrix = TRACE.matrix(tensor)
        others = np.linalg.norm(matrix - TRACE.signal_norm(n, lam) * np.outer(vector, vector), 2)
        assert rest / 4 < others < rest
        first, *smaller = np.linalg.svd(matrix).S ** steps
        assert first > sum(smaller)


def classes_by_brute_force(order, copies, rows, columns):
    legs, seen = list(range(order * copies)), set()
    for opens in itertools.combinations(legs, rows + columns):
        for chosen, pairs in itertools.product(
            itertools.combinations(opens, rows), list(pairings([x for x in legs if x not in opens]))
        ):
            seen.add(
                (
                    tuple(sorted((a // order, b // order) for a, b in pairs)),
                    tuple(leg // order for leg in chosen),
                    tuple(leg // order for leg in opens if leg not in chosen),
                )
            )
    return {
        min(
            (
                tuple(sorted(tuple(sorted((to[a], to[b]))) for a, b in wires)),
                *(tuple(sorted(to[each] for each in side)) for side in sides),
            )
            for to in itertools.permutations(range(copies))
            for sides in [(left, right), (right, left)]
        )
        for wires, left, right in seen
    }


@pytest.mark.parametrize(
    "size", [(3, 2, 2, 2), (3, 3, 2, 1), (3, 4, 1, 1), (4, 2, 3, 1), (2, 5, 2, 2), (3, 3, 1, 0)]
)
def test_every_distinct_network_is_listed_once(size):
    assert len(distinct_wirings(*size)) == len(classes_by_brute_force(*size))


def test_connected_cubic_multigraphs_are_counted_right():
    # OEIS A005967.
    closed = [distinct_wirings(3, copies, 0, 0) for copies in (2, 4, 6)]
    assert [sum(len(w.pieces()) == 1 for w in each) for each in closed] == [2, 5, 17]


def test_no_small_network_beats_the_spectral_exponent():
    ranked = pca.rank_networks(order=3, copies=4)
    keys = [(each.threshold, each.cost) for each in ranked]
    assert keys == sorted(keys)
    assert keys[0] == (Fraction(-3, 4), 3)
    assert (Fraction(-3, 4), 4) in keys
    assert len(pca.rank_networks(3, 2, connected=False)) > len(pca.rank_networks(3, 2))
    tensor, vector, _ = pca.spiked(12, c=8, seed=0)
    assert all(pca.overlap(each.network.estimate(tensor), vector) > 0.9 for each in ranked)


def shapes(drawing, tag):
    return ElementTree.fromstring(drawing.svg).findall("{http://www.w3.org/2000/svg}" + tag)


@pytest.mark.parametrize(
    "size", [(3, 2, 1, 1), (3, 4, 2, 2), (4, 1, 0, 0), (5, 3, 3, 0), (2, 4, 2, 2)]
)
def test_drawings_have_every_copy_and_wire(size):
    order, copies, rows, columns = size
    for seed in range(4):
        network = pca.Network(random_spec(np.random.default_rng(seed), *size))
        wires = (order * copies + rows + columns) // 2
        for k, blocks in (None, 1), (3, 6):
            drawing = network.draw(k)
            assert "nan" not in drawing.svg
            assert len(shapes(drawing, "polyline")) == blocks * wires
            centres = [
                complex(float(c.get("cx")), float(c.get("cy"))) for c in shapes(drawing, "circle")
            ]
            assert len(centres) == blocks * copies
            assert all(abs(a - b) > 27 for a, b in itertools.combinations(centres, 2)), network
    assert network._repr_svg_() == network.draw()._repr_svg_()


def test_a_pairing_is_drawn_with_a_colour_for_each_free_label(tmp_path):
    pairing = TRACE.pairings(2)[0]
    drawing = TRACE.draw(2, pairing)
    wires = [line for line in shapes(drawing, "polyline") if not line.get("stroke-dasharray")]
    assert len({line.get("stroke") for line in wires}) == pairing.free_labels == 7
    drawing.save(tmp_path / "trace.svg")
    assert (tmp_path / "trace.svg").read_text(encoding="utf-8") == drawing.svg
    with pytest.raises(ValueError, match=r"pairings\(3\)"):
        TRACE.draw(3, pairing)
