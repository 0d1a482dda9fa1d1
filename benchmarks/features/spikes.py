"""Each public function of `polyad.pca`, at three sizes, beside a peer where there is one."""

import itertools
import math
from fractions import Fraction
from functools import partial, reduce

import numpy as np

from benchmarks.features.feature import Feature, Race
from polyad import pca

# By order: sizes whose tensors differ tenfold from usual to large.
_SIZES = {
    2: {"small": 40, "usual": 460, "large": 1455},
    3: {"small": 12, "usual": 60, "large": 129},
    4: {"small": 8, "usual": 22, "large": 39},
}
_TENFOLD = {"small": 1, "usual": 100, "large": 1000}
# Strong enough for the spectral methods at every size, so that all sizes do the same job.
_STRENGTH = 3


def _tensor(size, seed, order=3, c=_STRENGTH):
    return pca.spiked(_SIZES[order][size], order, c=c, seed=seed).tensor


def _draw(order, size, seed, folder):
    n = _SIZES[order][size]

    def plainly():
        random = np.random.default_rng(seed)
        vector, noise = random.standard_normal(n), random.standard_normal((n,) * order)
        total = sum(noise.transpose(axes) for axes in itertools.permutations(range(order)))
        spike = reduce(np.multiply.outer, [vector / np.linalg.norm(vector)] * order)
        return total / math.sqrt(math.factorial(order)) + _STRENGTH * n ** (order / 4) * spike

    return Race(partial(pca.spiked, n, order, c=_STRENGTH, seed=seed), plainly)


def _recover(method, order, c, size, seed, folder):
    from tensorly.decomposition import symmetric_power_iteration

    tensor = _tensor(size, seed, order, c)
    return Race(
        partial(pca.recover, tensor, method, seed=seed, threads=1),
        partial(symmetric_power_iteration, tensor),
    )


def _method(method, order=3, c=_STRENGTH, cost=1.0, name=None):
    prepare = partial(_recover, method, order, c)
    return Feature(f"recover, {name or method}", prepare, "TensorLy", cost)


def _per_mode(c, size, seed, folder):
    from tensorly.decomposition import power_iteration

    n, random = _SIZES[3][size], np.random.default_rng(seed)
    shape = n - n // 6, n, n + n // 5
    spike = reduce(np.multiply.outer, map(random.standard_normal, shape))
    tensor = random.standard_normal(shape) + c * n**0.75 * spike / np.linalg.norm(spike)
    return Race(
        partial(pca.recover, tensor, seed=seed, threads=1), partial(power_iteration, tensor)
    )


def _exhaustive(size, seed, folder):
    tensor = pca.spiked({"small": 2, "usual": 3, "large": 6}[size], c=1, seed=seed).tensor
    return Race(partial(pca.recover, tensor, "exhaustive"))


def _several(size, seed, folder):
    from tensorly.decomposition import symmetric_parafac_power_iteration

    tensor = _tensor(size, seed, c=8) + _tensor(size, seed + 1, c=6)
    return Race(
        partial(pca.recover_many, tensor, 2, seed=seed, threads=1),
        partial(symmetric_parafac_power_iteration, tensor, 2),
    )


def _matrix(spec, size, seed, folder):
    tensor, network = _tensor(size, seed), pca.Network(spec)
    copies, opens = spec.split("->")
    equation, operands = f"{copies}->{opens.replace(',', '')}", [tensor] * network.copies
    return Race(
        partial(network.matrix, tensor), partial(np.einsum, equation, *operands, optimize=True)
    )


def _estimate(size, seed, folder):
    return Race(partial(pca.Network.named("partial-trace").estimate, _tensor(size, seed)))


def _mean(size, seed, folder):
    return Race(partial(pca.Network.named("partial-trace").mean, _SIZES[2][size]))


def _cumulant(size, seed, folder):
    table = np.random.default_rng(seed).exponential(size=(200 * _TENFOLD[size], 12))

    def plainly():
        centred = table - table.mean(axis=0)
        variances, axes = np.linalg.eigh(np.cov(centred.T, bias=True))
        white = centred @ (axes / np.sqrt(variances) @ axes.T)
        return np.einsum("ri,rj,rk->ijk", white, white, white, optimize=True) / len(table)

    return Race(partial(pca.cumulant, table), plainly)


def _overlap(size, seed, folder):
    vectors = np.random.default_rng(seed).standard_normal((2, 100 * _TENFOLD[size]))
    return Race(partial(pca.overlap, *vectors))


def _norm(size, seed, folder):
    return Race(partial(pca.low_degree_norm, 100, 3, 0.01, 10 * _TENFOLD[size]))


def _evolution(size, seed, folder):
    return Race(partial(pca.state_evolution, 100, 3, 0.05, 0.7, 10 * _TENFOLD[size]))


def _optimum_applied(size, seed, folder):
    n = _SIZES[3][size]
    return Race(partial(pca.best_estimator(n, 3, _STRENGTH * n**-0.75, 3), _tensor(size, seed)))


def _exact(name, ask):
    """Exact analysis reads no data, so a larger n must cost no more. Caches are emptied first."""

    def prepare(size, seed, folder):
        from polyad.pca import low_degree as estimation
        from polyad.pca import low_degree as optimum
        from polyad.pca.networks import contraction, moments
        from polyad.pca.networks import estimate as mean

        def afresh():
            for module in estimation, optimum, contraction, mean, moments:
                for member in vars(module).values():
                    getattr(member, "cache_clear", lambda: None)()
            return ask(_SIZES[3][size])

        return Race(afresh)

    return Feature(name, prepare)


_TRACE, _HSS = pca.Network.named("partial-trace"), pca.Network.named("hss")

FEATURES = [
    Feature("spiked, order 3", partial(_draw, 3), "NumPy"),
    Feature("spiked, order 4", partial(_draw, 4), "NumPy"),
    _method("auto", cost=4 / 3),
    # With no spike to stop at, it spends (entries)^(2/3) contractions.
    _method("auto", c=0, cost=5 / 3, name="auto on pure noise"),
    _method("auto", order=2, name="auto at order 2"),
    _method("auto", order=4, cost=5 / 4, name="auto at order 4"),
    _method("unfolding", cost=4 / 3),
    _method("partial-trace"),
    _method("hss", cost=4 / 3),
    _method("homotopy"),
    _method("kikuchi", order=4),
    *map(_method, ["power", "gradient", "langevin", "amp", "smpi", "summit"]),
    # The net has about (3 sqrt(n))^(n - 1) points: exponential, and this order from n = 3 to 6.
    Feature("recover, exhaustive", _exhaustive, None, 4.0),
    Feature("recover, a vector per mode", partial(_per_mode, _STRENGTH), "TensorLy", 4 / 3),
    Feature("recover, a vector per mode on pure noise", partial(_per_mode, 0), "TensorLy", 5 / 3),
    Feature("recover_many", _several, "TensorLy", 4 / 3),
    Feature("Network.matrix, partial trace", partial(_matrix, "ijl,kkl->i,j"), "NumPy"),
    Feature("Network.matrix, unfolding", partial(_matrix, "ikl,jkl->i,j"), "NumPy", 4 / 3),
    Feature("Network.estimate", _estimate),
    Feature("Network.mean", _mean),
    Feature("cumulant", _cumulant, "NumPy"),
    Feature("overlap", _overlap),
    Feature("low_degree_norm", _norm),
    Feature("state_evolution", _evolution),
    Feature("best_estimator, applied", _optimum_applied, None, 5 / 3),
    _exact("best_estimator", lambda n: pca.best_estimator(n, 3, 0.03, 5)),
    _exact("correlation_bound", lambda n: pca.correlation_bound(n, 3, Fraction(3, 100), 7)),
    _exact("Network.trace_moment", lambda n: _TRACE.trace_moment(3).subs("n", n)),
    _exact("Network.threshold", lambda n: _HSS.threshold(centred=True)),
    _exact("Network.pairings and draw", lambda n: _TRACE.draw(2, _TRACE.pairings(2)[0])),
    _exact("Network.cost", _HSS.cost),
    _exact("Network.norm_bound", _TRACE.norm_bound),
    _exact("Network.power_iterations", lambda n: _TRACE.power_iterations(n, 1)),
    _exact("rank_networks", lambda n: pca.rank_networks(3, 4)),
    _exact("chernoff_bound", pca.chernoff_bound),
    _exact("statistical_threshold", lambda n: pca.statistical_threshold(n, 3)),
]
