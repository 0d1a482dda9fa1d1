import numpy as np
import pytest

from polyad import pca
from polyad.pca.networks import contraction
from tests.pca.oracles import draw_many, matrices, permutation_sum, random_spec

SIZES = [
    (3, 2, 1, 1),
    (3, 2, 2, 2),
    (3, 3, 1, 2),
    (3, 4, 2, 2),
    (4, 2, 2, 2),
    (4, 3, 1, 3),
    (3, 3, 3, 0),
]
DRAWN = [random_spec(np.random.default_rng(seed), *size) for size in SIZES for seed in range(3)]


@pytest.mark.parametrize("spec", DRAWN)
def test_matrix_is_the_einsum(spec):
    network = pca.Network(spec)
    tensor = np.random.default_rng(0).standard_normal((4,) * network.order)
    np.testing.assert_allclose(network.matrix(tensor), matrices(spec, tensor[None])[0], atol=1e-9)


@pytest.mark.parametrize("noise", ["symmetric", "independent"])
@pytest.mark.parametrize("spec", DRAWN[:15])
def test_mean_agrees_with_simulation(spec, noise):
    network, count = pca.Network(spec), 10_000
    tensors, _ = draw_many(np.random.default_rng(0), count, 2, network.order, 0, noise)
    samples = matrices(spec, tensors)
    errors = (samples.mean(axis=0) - network.mean(2, noise)) / samples.std(axis=0) * count**0.5
    assert np.abs(errors).max() < 4.5


def test_known_means():
    eye = np.eye(5)
    np.testing.assert_array_equal(pca.Network.named("partial-trace").mean(5), 14 * eye)
    np.testing.assert_array_equal(pca.Network.named("unfolding").mean(5), 42 * eye)
    crossed = np.einsum("ij,kl->ijkl", eye, eye) + np.einsum("il,jk->ijkl", eye, eye)
    np.testing.assert_array_equal(pca.Network.named("hss").mean(5), 7 * crossed.reshape(25, 25))


@pytest.mark.parametrize("matrix_free", [False, True])
@pytest.mark.parametrize("spec", [*DRAWN, "ikm,jlm->ij,kl", "ijkl->ij,kl", "ijk->jk,i"])
def test_estimate_is_the_leading_vector_of_the_centred_matrix(spec, matrix_free, monkeypatch):
    monkeypatch.setattr(contraction, "_PRODUCTS_WORTH", 0 if matrix_free else 1e9)
    network, n = pca.Network(spec), 6
    tensor = 3 * pca.spiked(n, network.order, c=2, seed=0).tensor
    variance = np.sum(tensor**2) / np.prod(range(n, n + network.order))
    centred = matrices(spec, tensor[None])[0] - variance ** (network.copies / 2) * network.mean(n)

    def symmetric_rows(matrix):
        legs = round(np.log(len(matrix)) / np.log(n))
        return np.array([permutation_sum(each.reshape((n,) * legs)).ravel() for each in matrix.T]).T

    matrix = symmetric_rows(symmetric_rows(centred).T).T
    matrix = matrix.T if 1 < matrix.shape[1] < len(matrix) else matrix
    if len(matrix) == matrix.shape[1]:
        values, vectors = np.linalg.eigh(matrix + matrix.T)
        leading = vectors[:, np.argmax(np.abs(values) if network.copies % 2 else values)]
    else:
        leading = np.linalg.svd(matrix).U[:, 0]
    expected = np.linalg.svd(leading.reshape(n, -1)).U[:, 0]
    assert pca.overlap(network.estimate(tensor), expected) > 1 - 1e-9


def test_hss_needs_its_centring():
    network, drawn = pca.Network.named("hss"), [pca.spiked(40, c=1.3, seed=s) for s in range(8)]
    assert network.cost(40).matrix_free
    centred, plain = (
        np.median([pca.overlap(network.estimate(T, centred), v) for T, v, _ in drawn])
        for centred in (True, False)
    )
    assert centred > plain + 0.1


def test_cost_is_known_beforehand():
    n = 10**4
    assert pca.Network.named("hss").cost(n).flops == 4 * n**4
    assert pca.Network.named("partial-trace").cost(n).flops == 2 * n**3 + n**2
    assert pca.Network.named("unfolding").cost(100) == (2 * 100**4, pytest.approx(2e7, 0.3), False)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("ijl,kkk->i,j", "leg 'k' is used 3 times"),
        ("ijl,kkm->i,j", "leg 'l' is loose"),
        ("ijl,kkl->i,x", "leg 'x' is listed after '->' but belongs to no copy"),
        ("ijl,kkl->il,j", "leg 'l' joins two legs"),
        ("ijl,kkl->i,ij", "leg 'i' is listed 2 times"),
        ("ij1,kk1->i,j", "leg '1' is not a letter"),
        ("ijl,kl->i,jk", "'kl' has 2"),
        ("ijk,->i,jk", "'' has 0"),
        ("ijl,kkl", "needs one '->'"),
        ("ijk->i,j,k", "not 3 groups"),
        ("i->i", "2 to 12 legs"),
        (",".join(["aa"] * 17) + "->", "at most 16 copies"),
    ],
)
def test_a_malformed_network_is_refused(spec, cause):
    with pytest.raises(ValueError, match=cause):
        pca.Network(spec)


def test_spaces_and_other_alphabets():
    assert pca.Network(" i j l , k k l -> i, j ") == pca.Network.named("partial-trace")
    tensor = pca.spiked(5, c=1, seed=0).tensor
    greek = pca.Network("\u03b1\u03b2l,kkl\u2192\u03b1,\u03b2")
    np.testing.assert_allclose(greek.matrix(tensor), tensor @ np.einsum("kkl", tensor))


def test_a_mean_with_many_open_legs():
    # At n = 1 the matrix is W^6, whose mean is 15 times the cube of W's variance.
    network = pca.Network("abcm,mden,nfgo,ohip,pjkq,qlrr->abcdef,ghijkl")
    assert network.mean(1, "independent").item() == 15
    assert pca.Network("abm,mcn,ndo,oep,pfq,qgh->abcd,efgh").mean(1).item() == 15 * 6**3
