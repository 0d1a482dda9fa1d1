"""Schramm and Wein's (2022) bound on estimation by polynomials.

Corr^2 <= sum over d of |kappa_d|^2 / d!, where kappa_d is the joint cumulant of v_1 and d entries
of the signal. A cumulant is a sum over set partitions, each block with a spike of its own. So its
squared norm is a sum over pairs of partitions, of the mean of a product of inner products between
their spikes.
"""

import math
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from functools import cache, lru_cache
from itertools import product

from polyad.pca.low_degree.request import Strength, checked_estimation, exact_strength

_MOST_LEGS = 33

#: How often the inner product of each two vectors is a factor; symmetric, with a zero diagonal.
Graph = tuple[tuple[int, ...], ...]


def correlation_bound(n: int, order: int, lam: Strength, degree: int) -> Strength:
    """An upper bound on the squared correlation with v of any polynomial up to `degree`.

    This is Schramm and Wein's (2022). The mean squared error of such an estimate is at least n (1 -
    bound).

    Parameters
    ----------
    n
        The size of each mode.
    order
        The tensor's order, which must be odd.
    lam
        The signal's strength in T = lam v^p + W, where |v|^2 = n. A `Fraction` gives an exact
        result.
    degree
        Its highest odd value, times the order, may be up to 33.

    Returns
    -------
    float or Fraction
        The bound, which says nothing once it passes 1.

    Examples
    --------
    >>> correlation_bound(n=3, order=3, lam=Fraction(1, 2), degree=3)
    Fraction(18297, 77000)
    """
    n, order, degree = checked_estimation(n, order, degree, _MOST_LEGS)
    signal = exact_strength(lam) ** 2 / math.factorial(order)
    terms = (signal**d * _squared_cumulant(n, order, d) for d in range(1, degree + 1, 2))
    bound = sum(terms, Fraction(0))
    if isinstance(lam, Fraction):
        return bound
    return float(bound) if bound < 10**308 else math.inf


@lru_cache(maxsize=1024)
def _squared_cumulant(n: int, order: int, d: int) -> Fraction:
    """|kappa_d|^2 / d! for the signal v^p. By symmetry v_1 w_1 may be taken as <v, w> / n."""
    known: dict[Graph, int] = {}
    total = Fraction(0)
    for graph, weight in _partition_pairs(order, d).items():
        # On the sphere of radius sqrt(n), each vector lacks a Gaussian's varying length.
        lengths = math.prod(Fraction(n, n + m) for row in graph for m in range(0, sum(row), 2))
        total += weight * lengths * _gaussian_mean(graph, n, known)
    return total / (n * math.factorial(d))


@cache
def _partition_pairs(order: int, d: int) -> dict[Graph, int]:
    """Element 0 stands for v_1. A block with an odd number of elements has mean zero."""
    weights: Counter[Graph] = Counter()
    for first, count in _partitions((1, d)).items():
        # The other partition sees element 0, the rest of its block, and each other block.
        groups = (1, *(entries for _, entries in first))
        home = next(block for block, (special, _) in enumerate(first) if special)
        for second, ways in _partitions(groups).items():
            table = [
                [order * block[1 + row] + block[0] * (row == home) for block in second]
                for row in range(len(first))
            ]
            rows = [(0,) * len(first) + tuple(row) for row in table]
            columns = [column + (0,) * len(second) for column in zip(*table, strict=True)]
            weight = count * ways * _moebius(len(first)) * _moebius(len(second))
            weights[_sorted([*rows, *columns])] += weight
    return weights


def _moebius(blocks: int) -> int:
    return math.factorial(blocks - 1) * (1 if blocks % 2 else -1)


@cache
def _partitions(groups: tuple[int, ...]) -> dict[tuple[tuple[int, ...], ...], int]:
    """Partitions into even blocks of sets of these sizes, by what each block takes from each."""
    if not any(groups):
        return {(): 1}
    counts: Counter[tuple[tuple[int, ...], ...]] = Counter()
    first = next(place for place, size in enumerate(groups) if size)
    for block in product(*(range(size + 1) for size in groups)):
        if block[first] and sum(block) % 2 == 0:
            # The block is the one that holds the first element.
            ways = math.prod(map(math.comb, groups, block)) * block[first] // groups[first]
            left = tuple(size - taken for size, taken in zip(groups, block, strict=True))
            for rest, count in _partitions(left).items():
                counts[tuple(sorted([block, *rest]))] += ways * count
    return counts


def _gaussian_mean(graph: Graph, n: int, known: dict[Graph, int]) -> int:
    """Of the product of inner products of independent standard Gaussian vectors."""
    if graph and graph not in known:
        known[graph] = sum(
            factor * _gaussian_mean(smaller, n, known) for factor, smaller in _by_parts(graph, n)
        )
    return known.get(graph, 1)


def _by_parts(graph: Graph, n: int) -> Iterator[tuple[int, Graph]]:
    """Pair one of the first vector's factors with each of its others."""
    one = min((factors, place) for place, factors in enumerate(graph[0]) if factors)[1]
    for other, factors in enumerate(graph[0]):
        if ways := factors - (other == one):
            table = [list(row) for row in graph]
            for end in one, other:
                table[0][end] = table[end][0] = table[0][end] - 1
            if other == one:
                ways *= n + sum(table[one])  # The mean of a squared length beside the rest.
            else:
                table[one][other] = table[other][one] = table[one][other] + 1
            yield ways, _sorted(table)


def _sorted(table: list[list[int]] | list[tuple[int, ...]]) -> Graph:
    """Without unused vectors, and with those that have the fewest factors first."""
    keys = sorted((sum(row), sorted(row), place) for place, row in enumerate(table) if any(row))
    places = [place for *_, place in keys]
    return tuple(tuple(table[row][column] for column in places) for row in places)
