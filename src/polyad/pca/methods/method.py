"""What every method is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from polyad import checks
from polyad.pca.arrays import Array
from polyad.pca.observed import Observed


@dataclass(frozen=True)
class Task:
    observed: Observed
    random: np.random.Generator
    level: float
    threads: int

    def random_chains(self, count: int) -> Array:
        size = self.observed.size
        checks.fits_in_memory(f"moving {count} chains of {size:,} entries", 32 * size * count)
        return self.observed.normalised(self.observed.gaussian(self.random, count))


class Method(ABC):
    #: Whether the method can look for a vector per mode, and whether it goes on from a start.
    per_mode = True
    takes_start = True

    @abstractmethod
    def run(self, task: Task, start: Array | None) -> Array:
        """One chain, as a vector: the method's estimate."""


def best_chain(observed: Observed, chains: Array) -> Array:
    best = np.argmax(np.abs(observed.scores(chains))) if chains.shape[1] > 1 else 0
    return chains[:, best]
