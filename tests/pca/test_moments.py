import math
from collections import Counter

import numpy as np
import pytest
import sympy
from sympy.abc import n

from polyad import pca
from tests.pca.oracles import brute_force_terms, draw_many, matrices, random_spec

lam = sympy.Symbol("lam")
GOE = pca.Network("ij->i,j")
TRACE, HSS, GRAM = map(pca.Network.named, ["partial-trace", "hss", "unfolding"])


def falling(top, *coefficients):
    return sum(coefficient * n ** (top - at) for at, coefficient in enumerate(coefficients))


@pytest.mark.parametrize(
    ("network", "k", "part", "expected"),
    [
        (GOE, 1, "all", n**2 + n + lam**2 * n**2),
        (GOE, 2, "all", falling(3, 2, 5, 5) + lam**2 * falling(3, 4, 8) + lam**4 * n**4),
        (GOE, 3, "noise", falling(4, 5, 22, 52, 41)),
        (
            TRACE,
            1,
            "all",
            falling(4, 2, 14, 44, 48) + lam**2 * falling(5, 1, 9, 26) + lam**4 * n**6,
        ),
        (TRACE, 2, "noise", falling(7, 8, 156, 1660, 10016, 32912, 54976, 36352)),
        (TRACE, 2, "signal", lam**8 * n**12),
        (
            TRACE,
            2,
            "cross",
            lam**2 * falling(8, 8, 180, 2100, 12640, 36496, 39296)
            + lam**4 * falling(9, 10, 291, 2329, 4930)
            + lam**6 * falling(10, 28, 140),
        ),
        (
            TRACE,
            3,
            "noise",
            falling(10, 40, 1488, 30640, 394680, 3286144, 17977056, 63801600)
            + falling(3, 140048640, 171134976, 88313856),
        ),
    ],
)
def test_known_polynomials(network, k, part, expected):
    assert network.trace_moment(k, part) == sympy.expand(expected)


@pytest.mark.parametrize("k", range(1, 6))
def test_leading_term_and_number_of_terms_of_the_partial_trace(k):
    moment = sympy.Poly(TRACE.trace_moment(k, "noise"), n)
    assert moment.terms()[0] == ((3 * k + 1,), 2**k * sympy.catalan(k))
    assert moment.eval(1) == sympy.factorial2(4 * k - 1) * 6 ** (2 * k)
    assert (
        sympy.Poly(TRACE.trace_moment(k, "noise", centred=True), n).terms()[0] == moment.terms()[0]
    )


@pytest.mark.parametrize(
    ("network", "centred", "degrees"),
    [
        (GOE, False, [2, 3, 4]),
        (GRAM, True, [4, 7, 10]),
        (HSS, True, [5, 8, 11]),
        (HSS, False, [5, 8, 12]),
        (pca.Network.named("unfolding", 4), False, [4, 6, 8]),
        (pca.Network.named("unfolding", 6), False, [6, 9, 12]),
        (pca.Network("ijk->i,jk"), False, [3, 5, 7]),
    ],
)
def test_noise_degrees(network, centred, degrees):
    moments = [network.trace_moment(k, "noise", centred=centred) for k in (1, 2, 3)]
    assert [sympy.degree(moment, n) for moment in moments] == degrees


def test_a_long_matrix_moment_follows_ledoux():
    # The five-term recursion for moments of the Gaussian orthogonal ensemble (Ledoux, 2009).
    b = {k: GOE.trace_moment(k, "noise").subs(n, 7) for k in range(12, 17)}
    k, m = 16, 13
    assert (k + 1) * b[k] == (
        (4 * k - 1) * m * b[k - 1]
        + (2 * k - 3) * (10 * k * k - 9 * k - 8 * 49 + 8 * 7) * b[k - 2]
        - 5 * (2 * k - 3) * (2 * k - 4) * (2 * k - 5) * m * b[k - 3]
        - 2 * math.prod(range(2 * k - 7, 2 * k - 2)) * b[k - 4]
    )


# Order, copies, rows, columns and k, few enough for every term to be listed.
SIZES = {
    "symmetric": [
        (2, 2, 1, 1, 2),
        (2, 3, 2, 2, 1),
        (3, 1, 1, 2, 3),
        (3, 2, 2, 2, 1),
        (3, 2, 0, 0, 1),
        (3, 3, 3, 0, 1),
        (4, 2, 1, 3, 1),
        (4, 1, 1, 1, 2),
    ],
    "independent": [
        (3, 2, 1, 1, 2),
        (3, 4, 2, 2, 1),
        (4, 2, 2, 2, 2),
        (3, 1, 2, 1, 4),
        (5, 3, 1, 2, 1),
        (2, 2, 2, 2, 2),
    ],
}
DRAWN = [
    (random_spec(np.random.default_rng(seed), *size), k, noise)
    for noise, sizes in SIZES.items()
    for *size, k in sizes
    for seed in range(3)
]


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize(("spec", "k", "noise"), DRAWN)
def test_random_networks_agree_with_brute_force(spec, k, noise, centred):
    network, terms = pca.Network(spec), list(brute_force_terms(spec, k, noise, centred))
    counts = Counter((free, signals) for _, free, signals in terms)
    expected = sum(count * n**free * lam**signals for (free, signals), count in counts.items())
    assert network.trace_moment(k, centred=centred, noise=noise) == expected

    most = max(free for free, signals in counts if not signals)
    dominant = Counter(pairs for pairs, free, signals in terms if (free, signals) == (most, 0))
    listed = Counter()
    for pairing in network.pairings(k, centred=centred, noise=noise):
        listed[pairing.pairs] += pairing.ways
        assert pairing.free_labels == most == len(np.unique(pairing.labels))
        assert all(sorted(pairing.labels[a]) == sorted(pairing.labels[b]) for a, b in pairing.pairs)
    assert listed == dominant


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize(("spec", "k", "noise"), [*DRAWN[::3], ("ijl,kkl->i,j", 2, "symmetric")])
def test_random_networks_agree_with_simulation(spec, k, noise, centred):
    network, size, count = pca.Network(spec), 3, 10_000
    tensors, _ = draw_many(np.random.default_rng(1), count, size, network.order, 0.8, noise)
    each = matrices(spec, tensors) - centred * network.mean(size, noise)
    traces = np.linalg.matrix_power(each @ each.mT, k).trace(axis1=1, axis2=2)
    exact = float(network.trace_moment(k, centred=centred, noise=noise).subs({n: size, lam: 0.8}))
    assert abs(traces.mean() - exact) < min(5 * traces.std() / count**0.5, 0.3 * exact)


@pytest.mark.parametrize(
    ("ask", "cause"),
    [
        (lambda: GOE.trace_moment(0), "k must be at least 1"),
        (lambda: GOE.trace_moment(1, "both"), "part must be"),
        (lambda: GOE.trace_moment(1, noise="iid"), "noise must be"),
        (lambda: pca.Spectral("best"), "name must be one of"),
        (lambda: TRACE.matrix(np.full((2, 2, 2), np.nan)), r"entry \(0, 0, 0\) is NaN"),
        (lambda: pca.correlation_bound(10, 4, 0.1, 3), "v and -v"),
    ],
)
def test_a_bad_request_is_refused(ask, cause):
    with pytest.raises(ValueError, match=cause):
        ask()


def test_pairings_with_too_many_matchings_are_refused(monkeypatch):
    monkeypatch.setattr("polyad.pca.networks.moments._MOST_TRIES", 40)
    assert TRACE.pairings(1)
    with pytest.raises(ValueError, match="too many ways"):
        TRACE.pairings(2)


def test_matchings_in_several_batches_count_once_each():
    # E |W|^2 is the number of permutations times that of the distinct entries.
    assert pca.Network("abcdefg->abc,defg").trace_moment(1, "noise") == sympy.expand(
        math.prod(n + at for at in range(7))
    )


@pytest.mark.parametrize("terminal", [True, False])
def test_long_work_shows_progress_in_a_terminal(terminal, monkeypatch, capsys):
    monkeypatch.setattr("polyad.progress.PATIENCE", 0)
    monkeypatch.setattr("rich.console.Console.is_terminal", terminal)
    monkeypatch.setenv("TERM", "xterm")
    pca.Network("abc,cde->ab,de" if terminal else "abc,cde->a,bde").trace_moment(2)
    assert ("diagrams of" in capsys.readouterr().err) == terminal
