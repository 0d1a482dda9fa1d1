"""Selective multiple power iteration (Ouerfelli, Tamaazousti and Rivasseau, 2021)."""

from dataclasses import dataclass

import numpy as np

from polyad import checks
from polyad.pca.arrays import Array
from polyad.pca.methods.method import Method, Task
from polyad.pca.methods.swarm import BATCH, Swarm, check_swarm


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
        check_swarm(shape)

    def run(self, task: Task, start: Array | None) -> Array:
        chains = task.random_chains(-(-self.chains // BATCH) * BATCH).astype(np.float32)
        if start is not None:
            chains[:, 0] = start
        swarm = Swarm(task.observed)
        for _ in range(self.steps):
            chains = task.observed.normalised(swarm.pull(chains))
        scores = swarm.scores(chains, swarm.pull(chains))
        return swarm.finish(chains[:, : self.chains], scores[: self.chains])
