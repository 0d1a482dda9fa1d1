"""The methods that advance many chains at once: the default search, and SMPI."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyad import checks
from polyad.pca.linalg import Array, slab_rows, summed, team_for, unit
from polyad.pca.methods.method import Method, Task, best_chain
from polyad.pca.methods.spectral import Unfolding
from polyad.pca.methods.summit import summit
from polyad.pca.observed import Observed
from polyad.pca.spike import p_value

# Many chains that advance together, on a copy of the tensor that is rounded to bytes.
#
# Rounding adds about a ten-thousandth to the noise's variance, and makes a step many times quicker.


Floats = NDArray[np.float32]

#: Chains come in multiples of this, which suits the kernel on every processor.
BATCH = 32
# Rounded scores are this close to exact ones.
_RIVAL = 0.995
_SAME_SUMMIT = 0.95
_MOST_RIVALS = 4
# Chains this short are multiplied sooner by BLAS than by the byte kernel.
_SHORT = 64


class RoundedTensor:
    """`Observed.pull` in low precision."""

    def __init__(self, observed: Observed) -> None:
        from polyad.pca.fibres import ByteFibres

        self.observed, self.scale = observed, np.float32(observed.pull_scale())
        self._copies: dict[int, ByteFibres] = {}
        firsts = [block.start for block in observed.blocks] * observed.order
        for axes in _layouts(observed):
            self._copies[axes[-1]] = ByteFibres(
                observed.array.transpose(axes),
                observed.symmetric,
                [firsts[axis] for axis in axes],
                observed.size,
                observed.pull_scale() / (observed.order - 1 if observed.symmetric else 1),
            )
        scales = [
            observed.pull_scale(b) / observed.pull_scale() for b in range(len(observed.blocks))
        ]
        self._scales = np.repeat(scales, observed.lengths).astype(np.float32)[:, None]
        self.team = team_for(min((copy.parts for copy in self._copies.values()), default=1))

    def pull(self, chains: Floats) -> Floats:
        if held := self.observed.held:
            vectors, blocks = self.observed.vectors(chains), range(len(self.observed.blocks))
            pulls = np.vstack([held.contracted(vectors, [block], rough=True) for block in blocks])
            return np.asarray(pulls * self._scales * self.scale)
        if not self._copies:
            return self.observed.pull(chains.astype(np.float64)).astype(np.float32)
        (left_out, first), *others = self._copies.items()
        pulls = first.pulls(chains, self.team)
        for _, second in others:
            block = self.observed.blocks[left_out]
            pulls[block] = second.pulls(chains, self.team)[block]
            pulls *= self._scales
        return pulls

    def scores(self, chains: Floats, pulls: Floats) -> Floats:
        block = self.observed.blocks[0]
        products: Floats = np.einsum("ij,ij->j", chains[block], pulls[block])
        return products / self.scale

    def gram(self) -> Floats:
        """Of a symmetric tensor's unfolding, up to a positive factor."""
        if self.observed.held:
            return self.observed.held.gram(self.observed.order - 1).astype(np.float32)
        return next(iter(self._copies.values())).gram(self.team)

    def multiplier(self, matrices: list[tuple[slice, Array]]) -> Callable[[Floats], Floats]:
        """Products of chains with a symmetric matrix for each of some blocks."""
        from polyad.pca.fibres import ByteFibres

        size = self.observed.size
        if size <= _SHORT:
            whole = np.zeros((size, size), np.float32)
            for block, matrix in matrices:
                whole[block, block] = matrix
            return lambda chains: whole @ chains
        copies = [ByteFibres(each, False, [at.start] * 2, size, 1.0) for at, each in matrices]
        return lambda chains: reduce(np.add, (copy.pulls(chains, self.team) for copy in copies))

    def finish(self, chains: Floats, scores: Floats) -> Array:
        """The best of the exact summits above the chains that may be the best."""
        order = np.argsort(-np.abs(scores), kind="stable")
        rivals = order[np.abs(scores[order]) >= _RIVAL * np.abs(scores[order[0]])]
        distinct = rivals[distinct_chains(self.observed, chains[:, rivals])][:_MOST_RIVALS]
        summits = [summit(self.observed, chains[:, rival].astype(np.float64)) for rival in distinct]
        return best_chain(self.observed, np.column_stack(summits))


def check_rounded_copy(shape: tuple[int, ...]) -> None:
    """Refuse a shape whose copy could not fit even if the tensor turns out symmetric."""
    repeats = math.factorial(len(shape) - 1) if len(set(shape)) == 1 else 1
    checks.fits_in_memory("a search's copy of the tensor", math.prod(shape) / repeats)


def alike(observed: Observed, chains: Floats) -> NDArray[np.bool_]:
    """For each two chains, whether they are on one summit."""
    cosines = [np.abs(np.einsum("ij,ik", chains[b], chains[b])) for b in observed.blocks]
    return np.asarray(np.min(cosines, axis=0) > _SAME_SUMMIT)


def distinct_chains(observed: Observed, chains: Floats) -> NDArray[np.intp]:
    """The chains that are like no earlier one."""
    return np.flatnonzero(~np.tril(alike(observed, chains), -1).any(axis=1))


def _layouts(observed: Observed) -> list[list[int]]:
    """Orders of the axes. A copy gives the pull in every mode but its last, so one needs two."""
    from polyad.pca.fibres import LONGEST_FIBRE

    axes = sorted(range(observed.order), key=lambda axis: observed.shape[axis])
    lasts = [axis for axis in axes if observed.shape[axis] <= LONGEST_FIBRE][-2:]
    if observed.order == 2 or len(lasts) < 2 or observed.held:
        return []
    lasts = lasts[-1:] if observed.symmetric else lasts
    return [[*(axis for axis in axes if axis != last), last] for last in lasts]


# What the spectral estimators know of the spike, as a field that steers chains.


@dataclass(frozen=True)
class Guide:
    """For each block a matrix whose noise has spectral radius 1, and one vector of length 1.

    Under an odd symmetric tensor these are the unfolding's Gram matrix plus the partial trace,
    and the homotopy start: the terms by which smoothing changes the likelihood.
    """

    times: Callable[[Floats], Floats]
    vector: Floats


def guide_for(rounded: RoundedTensor) -> Guide:
    observed = rounded.observed
    vector = np.zeros(observed.size)
    if not observed.symmetric:
        # A mode longer than all others together follows from them, and needs no guide.
        modes = [mode for mode, n in enumerate(observed.shape) if n * n <= observed.array.size]
        matrices = [(observed.blocks[mode], _mode_gram(observed, mode)) for mode in modes]
    elif observed.order % 2 == 0:
        matrices = [(observed.blocks[0], _traced(observed, 2).array)]
    else:
        cubic = _traced(observed, 3)
        vector = unit(_traced(cubic, 1).array)
        gram = rounded.gram() if cubic is observed else _mode_gram(cubic, 0)
        gram = gram * (cubic.squared_norm / (np.trace(gram) or 1.0))
        trace = cubic.contracted([_traced(cubic, 1).array[:, None]] * 3, [0, 1])[..., 0]
        matrices = [(observed.blocks[0], gram + trace)]
    return Guide(
        rounded.multiplier([(block, _standardised(matrix)) for block, matrix in matrices]),
        vector.astype(np.float32)[:, None],
    )


def _mode_gram(observed: Observed, mode: int) -> Array:
    """The Gram matrix of the unfolding whose rows are `mode`."""
    if observed.held:
        return observed.held.gram(mode)
    n = observed.shape[mode]
    checks.fits_in_memory(f"a guide for a mode of size {n:,}", 32 * n * n)
    moved = np.moveaxis(observed.array, mode, -1)

    def of_slab(rows: slice) -> Array:
        fibres = np.ascontiguousarray(moved[rows], np.float32).reshape(-1, n)
        return np.asarray(fibres.T @ fibres, np.float64)

    return summed(of_slab, slab_rows(moved.shape), n * n)


def _traced(observed: Observed, order: int) -> Observed:
    while observed.order > order:
        observed = Observed(np.trace(observed.array, 0, -2, -1, np.float64), symmetric=True)
    return observed


def _standardised(matrix: Array) -> Array:
    n = len(matrix)
    traceless = matrix - np.trace(matrix) / n * np.eye(n)
    radius = 2 * np.linalg.norm(traceless) / math.sqrt(n)
    return np.asarray(traceless / (radius or 1.0))


# The default: hot chains roam under a spectral guide, and the best are cooled to their summits.


# In units of the pull that noise gives.
_VECTOR_FORCE = 0.02
_MATRIX_FORCE = 0.3
_HOT_SHIFT = 0.15
_COLD_SHIFT = 0.3

_HOT_CHAINS = 2 * BATCH
_COLD_STEPS = 12
_FALLEN = 0.99
# Products with the guide that a start gets: up to its eigenvector at first, and then few.
_FIRST_DEPTH, _LATER_DEPTH = 24, 3
_KEPT_SUMMITS = 8
_AGREEING = BATCH // 4


class Summits(NamedTuple):
    """Cooled chains, best first."""

    chains: Floats
    scores: Floats


@dataclass(frozen=True)
class Search(Method):
    """The default method: many chains roam under a spectral guide, and the best climb.

    It stops once it has a spike that pure noise would not reach. At order 2 it is the leading
    eigenvector.

    Parameters
    ----------
    effort
        Multiplies the work that is spent before giving up.

    Examples
    --------
    >>> from polyad.pca import recover, spiked
    >>> recover(spiked(12, 3, c=6, seed=0).tensor, Search(effort=10), seed=0).detected
    True
    """

    effort: float = 1.0

    def __post_init__(self) -> None:
        checks.real_number("effort", self.effort, "(0, 1e9]")

    def check(self, shape: tuple[int, ...]) -> None:
        check_rounded_copy(shape)

    def run(self, task: Task, start: Array | None) -> Array:
        observed = task.observed
        if observed.order == 2:
            return Unfolding().run(task, None)
        contractions = self.effort * min(max(0.6 * observed.array.size ** (2 / 3), 4e3), 6e4)
        steps = min(max(sorted(observed.shape)[-2] // 3, 15), 100)
        rounds = math.ceil(contractions / (_HOT_CHAINS * steps))
        rounded = RoundedTensor(task.observed)
        chains = task.random_chains(BATCH).astype(np.float32)
        if start is not None:
            chains[:, 0] = start
        summits = _cool(rounded, chains)
        agreeing = alike(observed, summits.chains)[0].sum()
        if agreeing >= _AGREEING and _is_sure(task, summits):
            return rounded.finish(*summits)
        guide = guide_for(rounded)
        for round_ in range(rounds):
            roamed = _roam(task, rounded, guide, steps, _LATER_DEPTH if round_ else _FIRST_DEPTH)
            kept = summits.chains[:, distinct_chains(observed, summits.chains)[:_KEPT_SUMMITS]]
            summits = _cool(rounded, np.hstack([kept, roamed])[:, :BATCH])
            if _is_sure(task, summits):
                return rounded.finish(*summits)
        return rounded.finish(*_cool(rounded, summits.chains))


def _is_sure(task: Task, summits: Summits) -> bool:
    return p_value(task.observed, float(summits.scores[0])) < task.level


def _cool(rounded: RoundedTensor, chains: Floats) -> Summits:
    """Shifted power steps, each chain on the sign of T that it scores better on."""
    shifts, before = np.full(BATCH, _COLD_SHIFT, np.float32), np.zeros(BATCH, np.float32)
    for _ in range(_COLD_STEPS):
        pulls = rounded.pull(chains)
        heights = rounded.scores(chains, pulls) * rounded.scale
        pulls *= np.copysign(np.float32(1), heights)
        # A chain that falls has overshot, as happens where the tensor is far from Gaussian.
        shifts += (np.abs(heights) < _FALLEN * before) * (shifts + before) / 2
        before = np.abs(heights)
        chains = rounded.observed.normalised(pulls + shifts * chains)
    scores = np.abs(rounded.scores(chains, rounded.pull(chains)))
    order = np.argsort(-scores, kind="stable")
    return Summits(chains[:, order], scores[order])


def _roam(task: Task, rounded: RoundedTensor, guide: Guide, steps: int, depth: int) -> Floats:
    """New chains after guided power steps, the highest first.

    With so small a shift they are slow to rest on a maximum of the noise. They also find the
    spike less often as they age, so every round starts afresh.
    """
    observed = task.observed
    either_sign = observed.symmetric and observed.order % 2 == 0
    signs = np.resize(np.array([1, -1] if either_sign else [1], np.float32), _HOT_CHAINS)
    chains = task.random_chains(_HOT_CHAINS).astype(np.float32)
    depths = np.linspace(0, 1, _HOT_CHAINS) ** 2 * depth
    for step in range(depth):
        chains = observed.normalised(chains + (depths > step) * signs * guide.times(chains))

    drift, shifts = _VECTOR_FORCE * guide.vector, _HOT_SHIFT * signs
    heights = np.zeros(_HOT_CHAINS, np.float32)
    for step in range(steps):
        pulls = rounded.pull(chains)
        if step >= steps - 3:
            heights += np.abs(rounded.scores(chains, pulls))
        pulls += _MATRIX_FORCE * guide.times(chains) + drift + shifts * chains
        chains = observed.normalised(pulls)
    return chains[:, np.argsort(-heights, kind="stable")]


# Selective multiple power iteration (Ouerfelli, Tamaazousti and Rivasseau, 2021).


@dataclass(frozen=True)
class SMPI(Method):
    """Many random starts of the power method at once, of which the best is finished exactly.

    Selective multiple power iteration, of Ouerfelli, Tamaazousti and Rivasseau (2021).

    Parameters
    ----------
    chains
        The number of starts, up to 10,000.
    steps
        The power steps that each takes.

    Examples
    --------
    >>> from polyad.pca import recover, spiked
    >>> recover(spiked(12, 3, c=6, seed=0).tensor, SMPI(chains=64), seed=0).detected
    True
    """

    chains: int = 128
    steps: int = 150

    def __post_init__(self) -> None:
        checks.whole_number("chains", self.chains, 1, 10**4)
        checks.whole_number("steps", self.steps, 0)

    def check(self, shape: tuple[int, ...]) -> None:
        check_rounded_copy(shape)

    def run(self, task: Task, start: Array | None) -> Array:
        chains = task.random_chains(-(-self.chains // BATCH) * BATCH).astype(np.float32)
        if start is not None:
            chains[:, 0] = start
        rounded = RoundedTensor(task.observed)
        for _ in range(self.steps):
            chains = task.observed.normalised(rounded.pull(chains))
        scores = rounded.scores(chains, rounded.pull(chains))
        return rounded.finish(chains[:, : self.chains], scores[: self.chains])
