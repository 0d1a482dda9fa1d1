"""Changes to the input that must not change the answer."""

import copy
import inspect
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest

from polyad import pca
from polyad.pca import linalg
from polyad.pca import linalg as arrays
from tests.pca.oracles import matrices, outer, random_spec, rotated, units

METHODS = [
    *("auto", "unfolding", "partial-trace", "hss", "homotopy", "smpi"),
    *("homotopy+power", "homotopy+gradient", "homotopy+amp", "homotopy+summit"),
]
CUBE = pca.spiked(9, c=6, seed=0).tensor


def oblong(seed, shape=(5, 8, 3, 6)):
    random = np.random.default_rng(seed)
    return 25 * outer(*units(random, *shape)) + random.normal(size=shape)


def term(spike):
    return spike.score * outer(*spike.vectors)


def assert_alike(spike, other, expected, scale=1.0, tolerance=1e-7):
    np.testing.assert_allclose(term(spike) / scale, expected, atol=tolerance * abs(other.score))
    assert abs(spike.strength / scale) == pytest.approx(abs(other.strength), rel=tolerance)
    assert spike.noise / abs(scale) == pytest.approx(other.noise, rel=tolerance)
    assert spike.p_value == pytest.approx(other.p_value, rel=1e3 * tolerance, abs=0)


@pytest.mark.parametrize(
    ("method", "order"),
    [*((each, 3) for each in METHODS), ("auto", 2), ("auto", 4), ("kikuchi", 4)],
)
def test_coordinates_may_be_permuted_and_flipped_and_the_tensor_negated(method, order):
    for seed in range(3):
        random, tensor = np.random.default_rng(seed), pca.spiked(9, order, c=8, seed=seed).tensor
        change = random.permutation(np.eye(9)) * random.choice([-1, 1], 9)
        plain = pca.recover(tensor, method, seed=0)
        changed = pca.recover(-rotated(tensor, change), method, seed=1)
        assert_alike(changed, plain, -rotated(term(plain), change))


@pytest.mark.parametrize("method", ["auto", "unfolding", "smpi", "unfolding+power"])
def test_modes_may_be_permuted(method):
    for seed in range(3):
        tensor, axes = oblong(seed), np.random.default_rng(seed).permutation(4)
        plain = pca.recover(tensor, method, seed=0)
        moved = pca.recover(np.flip(tensor).transpose(axes), method, seed=1)
        assert_alike(moved, plain, np.flip(term(plain)).transpose(axes))


# Either side of 1e10 and 1e-10, past which the tensor is rescaled.
SCALES = {
    np.float64: [1e-250, 1e-150, 1e-40, 1e-11, 2e-10, 1e9, 1e11, 1e40, 1e150, 1e250],
    np.float32: [1e-30, 1e-19, 2e-10, 1e9, 1e19, 1e30],
}


@pytest.mark.parametrize("dtype", SCALES)
@pytest.mark.parametrize(
    ("method", "tensor"),
    [*((each, CUBE) for each in METHODS), ("auto", oblong(0)), ("auto", oblong(0, (7, 30)))],
    ids=lambda each: str(getattr(each, "shape", each)),
)
def test_the_scale_of_the_data_changes_nothing(method, tensor, dtype):
    plain, tolerance = pca.recover(tensor, method, seed=0), 1e-7 if dtype is np.float64 else 1e-5
    for scale in SCALES[dtype]:
        scaled = pca.recover((scale * tensor).astype(dtype), method, seed=0)
        assert_alike(scaled, plain, term(plain), scale, tolerance)


@pytest.mark.parametrize("scale", [1e-150, 2e-10, 1e9, 1e150])
def test_scale_changes_nothing_for_long_networks_several_spikes_or_cumulants(scale):
    chain = pca.Network("ia,ab,bc,cd,de,ef,fg,gh,hk,kl,lm,mo,op,pq,jr,st->ijs,qrt")
    longer = pca.Network("ia,ab,bc,cd,de,ef,fg,gh,hk,kl,lm,mo,op,jr,st->ij,prst")
    matrix = pca.spiked(6, 2, c=3, seed=0).tensor
    for network in chain, longer:
        found = (network.estimate(each * matrix, centred=False) for each in (1, scale))
        assert pca.overlap(*found) > 1 - 1e-9
    two = CUBE + pca.spiked(9, c=12, seed=1).tensor
    plain, scaled = (pca.recover_many(each * two, 2, seed=0) for each in (1, scale))
    for spike, other in zip(scaled, plain, strict=True):
        assert_alike(spike, other, term(other), scale, 1e-6)
    table = np.random.default_rng(0).exponential(size=(50, 3))
    np.testing.assert_allclose(pca.cumulant(scale * table).tensor, pca.cumulant(table).tensor)


def containers(whole, folder):
    np.save(folder / "t.npy", np.asfortranarray(whole.astype(">i4")))
    wide = np.repeat(whole, 2, axis=-1)
    wide.setflags(write=False)
    unaligned = np.frombuffer(b"\0" + whole.tobytes(), offset=1).reshape(whole.shape)
    yield from (np.asfortranarray(whole), wide[..., ::2], np.flip(np.flip(whole).copy()), unaligned)
    yield from (whole.tolist(), np.load(folder / "t.npy", mmap_mode="r"))
    yield from (whole.astype(kind) for kind in ("i1", ">i2", "i8", "f2", "f4", ">f4", ">f8", "g"))


@pytest.mark.parametrize(
    ("method", "tensor"),
    [
        *((each, CUBE) for each in ("auto", "hss", "partial-trace+amp")),
        ("kikuchi", pca.spiked(6, 4, c=3, seed=0).tensor),
        ("auto", oblong(0)),
        ("unfolding", oblong(0)),
        ("auto", oblong(0, (6, 6, 6))),
    ],
    ids=lambda each: str(getattr(each, "shape", each)),
)
def test_any_type_and_layout_gives_the_same_spike(method, tensor, tmp_path):
    # Up to 127, so that a sum or a product in the array's own type would overflow.
    whole = np.rint(127 * tensor / np.abs(tensor).max())
    plain = pca.recover(whole, method, seed=0)
    for same in containers(whole, tmp_path):
        assert_alike(pca.recover(same, method, seed=0), plain, term(plain))
        np.testing.assert_array_equal(same, whole)


def test_any_type_and_layout_gives_the_same_matrix_and_cumulant(tmp_path):
    whole, spec = np.rint(127 * CUBE / np.abs(CUBE).max()), "iab,jcc,abk->i,jk"
    for same in containers(whole, tmp_path):
        np.testing.assert_array_equal(
            pca.Network(spec).matrix(same), matrices(spec, whole[None])[0]
        )
        assert pca.recover_many(same, 1, seed=0)[0].detected
    table = whole.reshape(-1, 3)
    for same in containers(table, tmp_path):
        np.testing.assert_allclose(pca.cumulant(same).tensor, pca.cumulant(table).tensor)
    assert not np.shares_memory(pca.Network("ijk->i,jk").matrix(whole), whole)
    assert not pca.Network(spec).matrix(np.zeros((2, 2, 2), bool)).any()


@pytest.mark.parametrize("shape", [(30,) * 3, (9,) * 4, (20, 70, 9)], ids=str)
def test_neither_threads_nor_pauses_for_ctrl_c_change_a_bit(shape, many_cores, monkeypatch):
    monkeypatch.setattr("polyad.pca.fibres._PART_ENTRIES", 500)
    tensor, methods = oblong(0, shape) % 1 - 0.5, [pca.Search(0.1), pca.SMPI(96, 5)]
    expected = pca.recover(tensor, methods, seed=0, threads=1).vectors
    for threads in 2, 5:
        found = pca.recover(tensor, methods, seed=0, threads=threads).vectors
        np.testing.assert_array_equal(np.concatenate(found), np.concatenate(expected))
        monkeypatch.setattr("polyad.pca.fibres._PRODUCTS_AT_ONCE", 1)


@pytest.mark.parametrize("sides", [(41, 5, 7), (5, 41, 7), (5, 7, 41), (9, 9, 9), (1, 500, 1)])
def test_a_product_in_parts_is_the_product(sides, monkeypatch):
    monkeypatch.setattr(arrays, "_PRODUCTS_AT_ONCE", 100)
    random = np.random.default_rng(0)
    left, right = random.normal(size=sides[:2]), random.normal(size=sides[1:])
    np.testing.assert_allclose(linalg.matrix_product(left, right), left @ right, atol=1e-12)


def rewritten(spec, random, legs):
    """With other letters and the copies in another order; with `legs`, their legs too."""
    left, right = spec.split("->")
    copies = random.permutation(left.split(","))
    copies = ["".join(random.permutation(list(each))) if legs else each for each in copies]
    names = random.permutation(
        list("abcdefghijklmXYZ\u03b1\u03b2\u0436\u05d0\u4e09\xe9\xdf\xaa\u01c5N")
    )
    return f"{','.join(copies)}->{right}".translate(dict(enumerate(map(str, names), ord("a"))))


@pytest.mark.parametrize("noise", ["symmetric", "independent"])
@pytest.mark.parametrize("size", [(3, 2, 1, 1), (3, 3, 2, 1), (4, 2, 2, 2), (2, 4, 1, 3)], ids=str)
def test_legs_may_be_renamed_and_copies_reordered(size, noise):
    def facts(network):
        options = {"centred": True, "noise": noise}
        moment, pairings = network.trace_moment(1, **options), network.pairings(1, **options)
        ways = sum(pairing.ways for pairing in pairings)
        return moment, ways, network.threshold(**options).norms, network.mean(2, noise).tolist()

    for seed in range(3):
        random = np.random.default_rng(seed)
        spec = random_spec(random, *size)
        one, other = map(pca.Network, (spec, rewritten(spec, random, legs=noise == "symmetric")))
        tensor = pca.spiked(4, size[0], c=4, noise=noise, seed=seed).tensor
        assert facts(one) == facts(other)
        np.testing.assert_allclose(one.matrix(tensor), other.matrix(tensor), atol=1e-9)
        assert pca.overlap(one.estimate(tensor), other.estimate(tensor)) > 1 - 1e-9


def test_calls_from_several_threads_at_once(many_cores):
    def everything(seed):
        tensor = pca.spiked(11, c=2, seed=seed % 2).tensor
        network = pca.Network(["abx,xyy->a,b", "acx,bdx->ab,cd"][seed % 2])
        spikes = [pca.recover(tensor, each, seed=0, threads=2) for each in ("auto", network)]
        exact = (
            network.trace_moment(2, centred=True),
            pca.best_estimator(11, 3, 0.2, 3)(tensor).tolist(),
        )
        return [(spike.vector.tolist(), spike.p_value) for spike in spikes], exact

    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(everything, range(6)))
    assert together == [everything(0), everything(1)] * 3


@pytest.mark.parametrize("again", [lambda x: pickle.loads(pickle.dumps(x)), copy.deepcopy])
def test_results_and_methods_can_be_pickled_and_copied(again):
    network = pca.Network.named("partial-trace")
    for value in (
        *(network, network.cost(9), network.pairings(1), network.trace_moment(1), network.draw()),
        *(pca.rank_networks(3, 2), pca.Spectral(network), pca.Search(2), pca.Kikuchi(3)),
        pca.low_degree_norm(9, 3, Fraction(1, 9), 4),
    ):
        assert again(value) == value
    for value in pca.recover(CUBE, seed=0), pca.recover(oblong(0), seed=0):
        np.testing.assert_equal(vars(again(value)), vars(value))
    for value in pca.spiked(3, c=1), pca.cumulant(CUBE.reshape(-1, 3)):
        np.testing.assert_equal(again(value), value)
    best = pca.best_estimator(9, 3, 0.3, 3)
    np.testing.assert_array_equal(again(best)(CUBE), best(CUBE))


@pytest.mark.parametrize("name", pca.__all__)
def test_every_public_parameter_and_result_is_documented(name):
    public = getattr(pca, name)
    members = inspect.getmembers(public, inspect.isroutine) if inspect.isclass(public) else []
    for each in public, *(member for key, member in members if not key.startswith("_")):
        text, signature = inspect.getdoc(each), inspect.signature(each)
        listed = ", ".join(re.findall(r"^(\w+(?:, \w+)*)\n    \S", text, re.MULTILINE)).split(", ")
        assert set(signature.parameters) - {"self"} <= set(listed), each
        assert ("\nReturns\n" in text) == (
            signature.return_annotation not in (None, signature.empty)
        )
