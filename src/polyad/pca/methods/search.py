"""The default: hot chains roam under a spectral guide, and the best are cooled to their summits."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polyad import checks
from polyad.pca.arrays import Array
from polyad.pca.methods.guide import Guide, guide_for
from polyad.pca.methods.method import Method, Task
from polyad.pca.methods.spectral import Unfolding
from polyad.pca.methods.swarm import (
    BATCH,
    Floats,
    Swarm,
    alike,
    check_swarm,
    distinct_chains,
)
from polyad.pca.significance import p_value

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
        check_swarm(shape)

    def run(self, task: Task, start: Array | None) -> Array:
        observed = task.observed
        if observed.order == 2:
            return Unfolding().run(task, None)
        contractions = self.effort * min(max(0.6 * observed.array.size ** (2 / 3), 4e3), 6e4)
        steps = min(max(sorted(observed.shape)[-2] // 3, 15), 100)
        rounds = math.ceil(contractions / (_HOT_CHAINS * steps))
        swarm = Swarm(task.observed)
        chains = task.random_chains(BATCH).astype(np.float32)
        if start is not None:
            chains[:, 0] = start
        summits = _cool(swarm, chains)
        agreeing = alike(observed, summits.chains)[0].sum()
        if agreeing >= _AGREEING and _is_sure(task, summits):
            return swarm.finish(*summits)
        guide = guide_for(swarm)
        for round_ in range(rounds):
            roamed = _roam(task, swarm, guide, steps, _LATER_DEPTH if round_ else _FIRST_DEPTH)
            kept = summits.chains[:, distinct_chains(observed, summits.chains)[:_KEPT_SUMMITS]]
            summits = _cool(swarm, np.hstack([kept, roamed])[:, :BATCH])
            if _is_sure(task, summits):
                return swarm.finish(*summits)
        return swarm.finish(*_cool(swarm, summits.chains))


def _is_sure(task: Task, summits: Summits) -> bool:
    return p_value(task.observed, float(summits.scores[0])) < task.level


def _cool(swarm: Swarm, chains: Floats) -> Summits:
    """Shifted power steps, each chain on the sign of T that it scores better on."""
    shifts, before = np.full(BATCH, _COLD_SHIFT, np.float32), np.zeros(BATCH, np.float32)
    for _ in range(_COLD_STEPS):
        pulls = swarm.pull(chains)
        heights = swarm.scores(chains, pulls) * swarm.scale
        pulls *= np.copysign(np.float32(1), heights)
        # A chain that falls has overshot, as happens where the tensor is far from Gaussian.
        shifts += (np.abs(heights) < _FALLEN * before) * (shifts + before) / 2
        before = np.abs(heights)
        chains = swarm.observed.normalised(pulls + shifts * chains)
    scores = np.abs(swarm.scores(chains, swarm.pull(chains)))
    order = np.argsort(-scores, kind="stable")
    return Summits(chains[:, order], scores[order])


def _roam(task: Task, swarm: Swarm, guide: Guide, steps: int, depth: int) -> Floats:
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
        pulls = swarm.pull(chains)
        if step >= steps - 3:
            heights += np.abs(swarm.scores(chains, pulls))
        pulls += _MATRIX_FORCE * guide.times(chains) + drift + shifts * chains
        chains = observed.normalised(pulls)
    return chains[:, np.argsort(-heights, kind="stable")]
