"""Many chains that advance together, on a copy of the tensor that is rounded to bytes.

Rounding adds about a ten-thousandth to the noise's variance, and makes a step many times quicker.
"""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from polyad import checks
from polyad.pca.arrays import Array
from polyad.pca.methods.method import best_chain
from polyad.pca.methods.summit import summit
from polyad.pca.observed import Observed
from polyad.pca.threads import team_for

Floats = NDArray[np.float32]

#: Swarms have a multiple of this many chains, which suits the kernel on every processor.
BATCH = 32
# Rounded scores are this close to exact ones.
_RIVAL = 0.995
_SAME_SUMMIT = 0.95
_MOST_RIVALS = 4
# Chains this short are multiplied sooner by BLAS than by the byte kernel.
_SHORT = 64


class Swarm:
    """`Observed.pull` in low precision."""

    def __init__(self, observed: Observed) -> None:
        from polyad.engines.cpu.fibres import ByteFibres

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
        from polyad.engines.cpu.fibres import ByteFibres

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


def check_swarm(shape: tuple[int, ...]) -> None:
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
    from polyad.engines.cpu.fibres import LONGEST_FIBRE

    axes = sorted(range(observed.order), key=lambda axis: observed.shape[axis])
    lasts = [axis for axis in axes if observed.shape[axis] <= LONGEST_FIBRE][-2:]
    if observed.order == 2 or len(lasts) < 2 or observed.held:
        return []
    lasts = lasts[-1:] if observed.symmetric else lasts
    return [[*(axis for axis in axes if axis != last), last] for last in lasts]
