"""What every method is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from polyad import checks
from polyad.pca.arguments import check_equal_modes
from polyad.pca.linalg import Array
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
    """A way to estimate the spike, to be given to `recover`.

    Attributes
    ----------
    per_mode
        Whether it can look for a vector per mode.
    takes_start
        Whether it goes on from a start.
    """

    per_mode = True
    takes_start = True

    def check(self, shape: tuple[int, ...]) -> None:
        """Refuse a tensor that this method cannot take, before any entry is read.

        Parameters
        ----------
        shape
            The tensor's shape.

        Raises
        ------
        ValueError
            If the order or the sizes do not suit the method, or its work cannot fit in memory.
        """
        if not self.per_mode:
            check_equal_modes(shape)

    @abstractmethod
    def run(self, task: Task, start: Array | None) -> Array:
        """Estimate the spike. `recover` calls this, for each method in turn.

        Parameters
        ----------
        task
            The checked tensor, the random stream, the test's level and the number of threads.
        start
            The user's `init` or the estimate of the method before, if there is one.

        Returns
        -------
        numpy.ndarray
            The unit vector, or those of all modes end to end.
        """


def best_chain(observed: Observed, chains: Array) -> Array:
    best = np.argmax(np.abs(observed.scores(chains))) if chains.shape[1] > 1 else 0
    return chains[:, best]
