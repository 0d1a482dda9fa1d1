"""A recovered spike, and how far to trust it."""

import math
from dataclasses import dataclass

import numpy as np

from polyad.pca.arrays import Array, unit
from polyad.pca.observed import Observed
from polyad.pca.significance import p_value
from polyad.pca.theory import behind_score


@dataclass(frozen=True, eq=False, repr=False)
class Spike:
    """The best rank-one part that a method found in T = lam v^p + noise * W.

    Attributes
    ----------
    vectors
        A unit vector for each mode. They are one vector if the spike is `symmetric`.
    symmetric
        Whether all modes share one vector.
    strength
        The estimate of lam, for vectors of squared length n, less the noise that a best fit
        takes up. It is negative only for a symmetric spike of even order.
    score
        The inner product of the tensor with the unit vectors: their least-squares weight.
    noise
        The standard deviation of the noise in an entry whose indices differ.
    p_value
        The chance that any rank-one tensor fits pure Gaussian noise as well.
    detected
        Whether `p_value` is below the level asked for.
    overlaps
        For each mode, the cosine to expect between its vector and the true one. Like
        `strength`, it holds for a detected spike at a local maximum of the score.
    seed
        The seed that repeats this result.
    """

    vectors: tuple[Array, ...]
    symmetric: bool
    strength: float
    score: float
    noise: float
    p_value: float
    detected: bool
    overlaps: tuple[float, ...]
    seed: int

    @property
    def vector(self) -> Array:
        """The unit vector; the first mode's, if each has its own."""
        return self.vectors[0]

    @property
    def summary(self) -> str:
        """The strength, the noise and the verdict, in one line."""
        chance = "p < 1e-300" if self.p_value < 1e-300 else f"p = {self.p_value:.2g}"
        overlaps = self.overlaps[:1] if self.symmetric else self.overlaps
        verdict = (
            f"detected, {chance}; expected overlap {', '.join(f'{m:.2f}' for m in overlaps)}"
            if self.detected
            else f"not detected: pure noise fits as well, {chance}"
        )
        return f"strength {self.strength:.4g}, noise {self.noise:.4g}; {verdict}"

    def __repr__(self) -> str:
        return f"Spike({self.summary})"


def assess(observed: Observed, chain: Array, level: float, seed: int) -> Spike:
    vectors = [_upright(unit(chain[block])) for block in observed.blocks]
    score = float(observed.scores(np.concatenate(vectors)[:, None])[0])
    if score < 0 and (observed.order % 2 or not observed.symmetric):
        vectors[-1], score = -vectors[-1], -score

    sharing = {mode: len(group) for group in observed.groups for mode in group}
    tangents = [(n - 1) / sharing[mode] for mode, n in enumerate(observed.shape)]
    left_over = max(1.0, observed.dimension - 1 - sum(tangents))
    noise = math.sqrt(max(0.0, observed.squared_norm - score**2) / left_over)
    weight, overlaps = abs(score), [1.0] * observed.order
    if noise:
        weight, overlaps = behind_score(abs(score) / noise, tangents)
        weight *= noise
    chance = p_value(observed, score)
    return Spike(
        vectors=tuple(vectors * (observed.order // len(vectors))),
        symmetric=observed.symmetric,
        strength=math.copysign(weight, score) / math.sqrt(observed.array.size) * observed.unit,
        score=score * observed.unit,
        noise=noise / math.sqrt(observed.symmetries) * observed.unit,
        p_value=chance,
        detected=chance < level,
        overlaps=tuple(overlaps),
        seed=seed,
    )


def _upright(vector: Array) -> Array:
    return -vector if vector[np.argmax(np.abs(vector))] < 0 else vector
