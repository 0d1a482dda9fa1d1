"""What large-n theory predicts: thresholds, AMP's overlaps, and the strength behind a score."""

import math
from collections.abc import Callable, Sequence

from polyad import checks
from polyad.pca.arguments import checked_n, checked_order
from polyad.pca.model import convert_strength


def statistical_threshold(n: int, order: int) -> float:
    """The lam below which no method recovers anything of the spike.

    This is the large-n result of Jagannath, Lopatto and Miolane (2020).

    Parameters
    ----------
    n
        The size of each mode.
    order
        The tensor's order p.

    Returns
    -------
    float
        The threshold, as lam.

    Examples
    --------
    >>> round(convert_strength(statistical_threshold(100, 3), 100, 3, to="b"), 6)
    1.206556
    """
    n, order = checked_n(n), checked_order(order)

    def cost(t: float) -> float:
        return -math.log1p(-t) - t

    # b^2 is the least of cost(t) / t^p. At order 2 that is its limit at 0, which is 1/2.
    t = least(lambda t: t * t / (1 - t) > order * cost(t), 1e-4, 1 - 1e-9)
    return convert_strength(math.sqrt(cost(t) / t**order if order > 2 else 0.5), n, order, "b")


def state_evolution(n: int, order: int, lam: float, overlap: float, steps: int) -> list[float]:
    """AMP's overlap after each step, from a start that does not depend on the noise.

    Parameters
    ----------
    n
        The size of each mode.
    order
        The tensor's order p.
    lam
        The signal's strength in T = lam v^p + W, where |v|^2 = n.
    overlap
        The start's absolute cosine with v.
    steps
        The number of steps, up to a million.

    Returns
    -------
    list of float
        The overlap that large-n theory predicts after each step.

    Examples
    --------
    >>> lam = convert_strength(2.5, 200, 3, source="beta")
    >>> [round(overlap, 3) for overlap in state_evolution(200, 3, lam, 0.7, steps=3)]
    [0.775, 0.832, 0.866]
    """
    beta = abs(convert_strength(lam, n, order, to="beta"))
    overlaps = [checks.real_number("overlap", overlap, "[0, 1]")]
    for _ in range(checks.whole_number("steps", steps, 0, 10**6)):
        signal = beta * overlaps[-1] ** (order - 1)
        overlaps.append(signal / math.hypot(1, signal))
    return overlaps[1:]


def behind_score(score: float, tangents: Sequence[float]) -> tuple[float, list[float]]:
    """The weight, and each mode's overlap, that explain a local maximum's score.

    Score and weight are in units of the noise in one score. A maximum has fitted some noise: in
    a mode with d `tangents`, the part z with z (rest + z) = d, where rest = weight times the
    product of the overlaps, and 1 - overlap^2 = z^2 / d. The score is rest + sum(z).
    """

    def fitted(rest: float) -> list[float]:
        return [2 * d / (rest + math.sqrt(rest**2 + 4 * d)) for d in tangents]

    def is_stable(rest: float) -> bool:
        return sum(z / (rest + 2 * z) for z in fitted(rest)) < 1

    top = score + math.sqrt(sum(tangents)) * len(tangents) + 1
    rest = least(lambda rest: is_stable(rest) and rest + sum(fitted(rest)) >= score, 1e-6, top)
    overlaps = [math.sqrt(rest / (rest + z)) for z in fitted(rest)]
    # A score that no weight explains gets its share of the least weight that shows at all.
    explained = score / (rest + sum(fitted(rest)))
    weight = rest / math.prod(overlaps) * explained
    return weight, overlaps if explained > 1 - 1e-9 else [0.0] * len(tangents)


def least(holds: Callable[[float], bool], low: float, high: float) -> float:
    """The least positive number for which `holds`, by bisection."""
    while high > low * (1 + 1e-14):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high
