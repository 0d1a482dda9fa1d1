"""Local methods that move one start, in double precision and exactly by their formulas.

Y(x) is the tensor contracted with x in all modes but one, scaled so that noise gives it length 1.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from polyad import checks
from polyad.pca.linalg import Array
from polyad.pca.methods.method import Method, Task, best_chain

_SETTLED = 1e-12
# A climb on T and one on -T: a spike of negative strength, or the other side of an odd one.
_BOTH_SIGNS: Array = np.array([1.0, -1.0])


def _iterate(
    task: Task, start: Array | None, steps: int, signs: int, move: Callable[[Array], Array]
) -> Array:
    chains = np.tile(task.random_chains(1) if start is None else start[:, None], signs)
    for _ in range(steps):
        before, chains = chains, task.observed.normalised(move(chains))
        if np.abs(chains - before).max() < _SETTLED:
            break
    return best_chain(task.observed, chains)


@dataclass(frozen=True)
class Power(Method):
    """The tensor power method: x <- Y(x) + shift x, normalised.

    Y(x) is T contracted with x in all modes but one, scaled so that noise gives it length 1.

    Parameters
    ----------
    steps
        The most steps. It stops sooner once the vector has settled.
    shift
        Steadies the climb. With a shift, both signs of T are tried.

    Examples
    --------
    >>> from polyad.pca import recover, spiked
    >>> recover(spiked(12, 3, c=6, seed=0).tensor, Power(shift=0.5), seed=0).detected
    True
    """

    steps: int = 100
    shift: float = 0.0

    def __post_init__(self) -> None:
        checks.whole_number("steps", self.steps, 0)
        checks.real_number("shift", self.shift, "[0, 1e12]")

    def run(self, task: Task, start: Array | None) -> Array:
        signs = _BOTH_SIGNS[: 2 if self.shift else 1]

        def move(chains: Array) -> Array:
            return signs * task.observed.pull(chains) + self.shift * chains

        return _iterate(task, start, self.steps, len(signs), move)


@dataclass(frozen=True)
class Langevin(Method):
    """Noisy ascent on the sphere, on both signs of T.

    A step is x <- x + rate (I - x x^T) Y(x) + sqrt(2 rate temperature / n) xi, normalised, for
    standard Gaussian xi and the Y of `Power`.

    Parameters
    ----------
    steps
        The most steps. It stops sooner once the vector has settled.
    rate
        The step's length. It is cut where a strong spike would make it overshoot.
    temperature
        Sets the size of the random kicks.

    Examples
    --------
    >>> from polyad.pca import recover, spiked
    >>> recover(spiked(12, 3, c=6, seed=0).tensor, Langevin(rate=0.5), seed=0).detected
    True
    """

    steps: int = 100
    rate: float = 0.3
    temperature: float = 0.1

    def __post_init__(self) -> None:
        checks.whole_number("steps", self.steps, 0)
        checks.real_number("rate", self.rate, "(0, 1e12]")
        checks.real_number("temperature", self.temperature, "[0, 1e12]")

    def run(self, task: Task, start: Array | None) -> Array:
        observed = task.observed

        def move(chains: Array) -> Array:
            steps, kicks = _BOTH_SIGNS * observed.pull(chains), observed.gaussian(task.random, 2)
            for block in observed.blocks:
                along = np.einsum("ij,ij->j", chains[block], steps[block])
                # On a strong spike a longer step than the power method's would overshoot.
                rate = self.rate / np.maximum(1, self.rate * np.abs(along))
                steps[block] = rate * (steps[block] - along * chains[block])
                steps[block] += np.sqrt(2 * rate * self.temperature) * kicks[block]
            return chains + steps

        return _iterate(task, start, self.steps, 2, move)


@dataclass(frozen=True)
class Gradient(Langevin):
    """Gradient ascent on the sphere: `Langevin` with no noise.

    Parameters
    ----------
    steps
        The most steps. It stops sooner once the vector has settled.
    rate
        The step's length. It is cut where a strong spike would make it overshoot.
    temperature
        As for `Langevin`, but 0 by default.

    Examples
    --------
    >>> from polyad.pca import recover, spiked
    >>> recover(spiked(12, 3, c=6, seed=0).tensor, Gradient(rate=0.5), seed=0).detected
    True
    """

    temperature: float = 0.0


@dataclass(frozen=True)
class AMP(Method):
    """Approximate message passing (Montanari and Richard, 2014), for a symmetric spike.

    A step is y <- Y(x) - o x' and x = y / |y|, for the previous x', the Y of `Power`, and o = (p -
    1) <x, x'>^(p-2) / |y|. `state_evolution` predicts its overlaps.

    Parameters
    ----------
    steps
        The most steps. It stops sooner once the vector has settled.

    Examples
    --------
    >>> from polyad.pca import recover, spiked
    >>> recover(spiked(12, 3, c=6, seed=0).tensor, ["homotopy", AMP(20)], seed=0).detected
    True
    """

    steps: int = 100
    per_mode = False

    def __post_init__(self) -> None:
        checks.whole_number("steps", self.steps, 0)

    def run(self, task: Task, start: Array | None) -> Array:
        order, reaction = task.observed.order, np.zeros((task.observed.size, 1))

        def move(chains: Array) -> Array:
            message = task.observed.pull(chains) - reaction
            length = np.linalg.norm(message) or 1.0
            cosine = np.vdot(message, chains) / length
            reaction[:] = (order - 1) * cosine ** (order - 2) / length * chains
            return message

        return _iterate(task, start, self.steps, 1, move)
