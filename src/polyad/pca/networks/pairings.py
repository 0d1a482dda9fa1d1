"""The pairings of a trace diagram that leave the most labels free, and so lead its moment."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from polyad.pca.networks.diagrams import Ends, matchings, splice, without
from polyad.pca.networks.expansion import Expansion
from polyad.pca.networks.moments import Matrix, ring, trace_moment

_MOST_COPIES, _MOST_ENDS = 16, 48
_MOST_PAIRINGS = 2000
# Matchings of legs that one step tries: a few seconds.
_MOST_TRIES = 200_000

Pairs = tuple[tuple[int, int], ...]


class Pairing(NamedTuple):
    """Copies of the noise that are equal in pairs. It adds ways * n^free_labels to the moment.

    Attributes
    ----------
    pairs
        Of copies. Copy c of the b-th matrix has the number b * copies + c.
    free_labels
        The number of wires that are left to choose freely.
    ways
        The number of ways to match the pairs' legs that leave so many.
    labels
        One of those ways: a label for each leg of each copy.
    """

    pairs: Pairs
    free_labels: int
    ways: int
    labels: tuple[tuple[int, ...], ...]


class _Partial(NamedTuple):
    pairs: Pairs
    matchings: tuple[tuple[int, ...], ...]
    ends: Ends  # the whole diagram's; those of paired copies are stale
    loops: int
    ways: int


def dominant_pairings(matrix: Matrix, k: int) -> list[Pairing]:
    """Pair one more copy at a time, and keep what can still reach the moment's degree."""
    order, copies = matrix.wiring.order, 2 * k * len(matrix.wiring.copies)
    most = min(_MOST_COPIES, _MOST_ENDS // order)
    if copies > most:
        raise ValueError(
            f"pairings are listed for up to {most} copies of order {order}, "
            f"and k = {k} has {copies}"
        )
    goal = max(degree for degree, _ in trace_moment(matrix, k, signal=False))
    diagram = ring(matrix.wiring, k)
    partials = [_Partial((), (), diagram, 0, 1)]
    for others in range(copies - 1, 0, -2):
        if len(partials) * others * len(matchings(order, matrix.ordered)) > _MOST_TRIES:
            raise ValueError(f"the pairings at k = {k} match legs in too many ways to list")
        longer = _merged(order, matrix.ordered, (e for p in partials for e in _extended(matrix, p)))
        rests = [without(each.ends, _paired_ends(each.pairs, order)) for each in longer]
        means = Expansion(rests, order, ordered=matrix.ordered, signal=False).polynomials()
        partials = [
            each
            for each, mean in zip(longer, means, strict=True)
            if each.loops + max(mean)[0] >= goal
        ]
        if len(partials) > _MOST_PAIRINGS:
            raise ValueError(f"more than {_MOST_PAIRINGS:,} pairings are in the lead at k = {k}")
    return [
        Pairing(each.pairs, each.loops, each.ways, _labels(diagram, each, order))
        for each in sorted(partials, key=lambda each: each.pairs)
    ]


def _extended(matrix: Matrix, partial: _Partial) -> Iterator[_Partial]:
    order, size = matrix.wiring.order, len(matrix.wiring.copies)
    paired = {copy for pair in partial.pairs for copy in pair}
    one, *others = (copy for copy in range(len(partial.ends) // order) if copy not in paired)
    for other in others:
        pairs, block = (*partial.pairs, (one, other)), one // size
        # A matrix whose copies all pair with each other is its mean, which centring removes.
        if matrix.centred and 2 * sum(a // size == block == b // size for a, b in pairs) == size:
            continue
        for matching in matchings(order, matrix.ordered).tolist():
            ends = partial.ends.copy()
            links = ((one * order + leg, other * order + far) for leg, far in enumerate(matching))
            loops = partial.loops + sum(splice(ends, *link) for link in links)
            yield _Partial(pairs, (*partial.matchings, tuple(matching)), ends, loops, partial.ways)


def _merged(order: int, ordered: bool, partials: Iterator[_Partial]) -> list[_Partial]:
    groups = defaultdict(list)
    for each in partials:
        seen = each.ends.copy() if ordered else each.ends // order
        seen[_paired_ends(each.pairs, order)] = 0
        wires = seen if ordered else np.sort(seen.reshape(-1, order))
        groups[each.pairs, each.loops, wires.tobytes()].append(each)
    return [group[0]._replace(ways=sum(each.ways for each in group)) for group in groups.values()]


def _paired_ends(pairs: Pairs, order: int) -> list[int]:
    return [copy * order + leg for pair in pairs for copy in pair for leg in range(order)]


def _labels(diagram: Ends, paired: _Partial, order: int) -> tuple[tuple[int, ...], ...]:
    twins = {}
    for (one, other), matching in zip(paired.pairs, paired.matchings, strict=True):
        for leg, far in enumerate(matching):
            twins[one * order + leg], twins[other * order + far] = (
                other * order + far,
                one * order + leg,
            )
    labels = [-1] * len(diagram)
    for start in range(len(diagram)):
        end, label = start, max(labels) + 1
        while labels[end] < 0:
            labels[end] = labels[diagram[end]] = label
            end = twins[int(diagram[end])]
    return tuple(tuple(labels[at : at + order]) for at in range(0, len(labels), order))
