"""How surprising a count is, given its mean and its dispersion, the variance over the mean.

Counts are negative binomial: clumps arrive as a Poisson process, and their sizes have a geometric
tail. A *surprise* is minus the log of a tail's probability.
"""

import math

from polyad.kernels.compiling import inlined, kernel
from polyad.tensor.arrays import Doubles

#: Means are classed by powers of four, from under 1 / 256 on.
CLASSES = 16
#: A dispersion that rests on no data of its own is worth this many observations.
PRIOR_VISITS = 4.0
# What one count may add to a dispersion: as much as one this many standard deviations out.
_CLIPPED = 3.5


@inlined
def class_of(mean: float) -> int:
    return min(max(math.frexp(mean)[1] + 9, 0) // 2, CLASSES - 1)


@inlined
def tail_surprise(count: float, mean: float, dispersion: float) -> float:
    """Of the tail that the count lies in.

    Only cells with events are listed, so an upper tail is conditional on there being some.
    """
    dispersion = max(dispersion, 1.001)
    shape, odds = mean / (dispersion - 1), 1 - 1 / dispersion
    log_none = -shape * math.log(dispersion)
    if count == 0:
        return -log_none
    presence = -math.log(-math.expm1(log_none)) if log_none > -20 else 0.0
    if mean < count <= 1 or (count - mean) ** 2 < 0.25 * mean * dispersion * (mean > 1):
        return 0.0
    log_chance = math.lgamma(count + shape) - math.lgamma(shape) - math.lgamma(count + 1)
    log_chance += log_none + count * math.log(odds)
    # The rest of the tail is taken as a geometric series.
    if count > mean:
        ratio, log_chance = odds * (count + shape) / (count + 1), log_chance + presence
    else:
        ratio = count / (odds * max(count - 1 + shape, 1e-9))
    return max(0.0, math.log(1 - ratio) - log_chance) if ratio < 1 else 0.0


@inlined
def softened(surprise: float, visits: float, stretch: float) -> float:
    """Student's allowance for a dispersion that was estimated, after an empirical `stretch`."""
    freedom = 0.5 * visits + PRIOR_VISITS
    return freedom * math.log1p(surprise / (stretch * freedom)) if surprise > 0 else 0.0


@inlined
def clipped(count: float, mean: float, dispersion: float) -> float:
    """The count as a dispersion may learn it, so that an incident does not excuse the next."""
    reach = _CLIPPED * math.sqrt(dispersion * mean)
    return min(max(count, mean - reach), mean + reach + _CLIPPED * dispersion)


@kernel
def all_surprises(
    counts: Doubles, means: Doubles, dispersions: Doubles, visits: Doubles, results: Doubles
) -> None:
    for at in range(len(counts)):
        own = tail_surprise(counts[at], means[at], dispersions[at])
        results[at] = softened(own, visits[at], 1.0)
