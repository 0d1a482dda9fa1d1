"""Exact trace moments E Tr (M M^T)^k, their leading pairings, and the threshold that follows."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyad.pca.networks.diagrams import (
    CAP,
    Ends,
    Shape,
    as_keys,
    as_rows,
    canonical,
    check_size,
    ends_of,
    joined,
    matchings,
    moves,
    splice,
    without,
)
from polyad.pca.networks.estimate import noise_mean
from polyad.pca.networks.expansion import Expansion, Polynomial, check_work
from polyad.pca.networks.threshold import Threshold
from polyad.pca.networks.wiring import Wiring

# Of a chain of matrices and one more term: some seconds.
_MOST_JOINS = 100_000


class Matrix(NamedTuple):
    """A network's matrix: less its noise mean if `centred`, under `ordered` (independent) noise."""

    wiring: Wiring
    ordered: bool
    centred: bool

    @property
    def signal_degree(self) -> int:
        """Twice the power of n in the norm of the term in which every copy is signal."""
        return len(self.wiring.copies) * self.wiring.order


def ring(wiring: Wiring, k: int) -> Ends:
    """The diagram of Tr (M M^T)^k. Copy c of the b-th matrix is vertex b * copies + c."""
    check_size(2 * k * len(wiring.copies), 0)
    links = [link for step in range(2 * k) for link in _ring_links(wiring, step, 2 * k)]
    return joined([(ends_of(wiring), len(wiring.open_legs))] * (2 * k), links)[0]


def _ring_links(wiring: Wiring, step: int, steps: int) -> Iterator[tuple[int, int]]:
    opens, rows = len(wiring.open_legs), len(wiring.rows)
    for leg in range(rows) if step % 2 else range(rows, opens):
        yield step * opens + leg, (step + 1) % steps * opens + leg


@lru_cache(maxsize=256)
def trace_moment(matrix: Matrix, k: int, signal: bool, less_signal: bool = False) -> Polynomial:
    """Without `signal`, of pure noise. With `less_signal`, of M less its pure signal term."""
    wiring = matrix.wiring
    check_work(f"the moment at k = {k}", ring(wiring, k), wiring.order, 0, signal)
    terms = [(ends_of(wiring), {(0, 0): 1})]
    for delta in noise_mean(wiring, matrix.ordered) if matrix.centred else []:
        weight = {(degree, 0): -count for degree, count in delta.coefficients.items()}
        terms.append((np.array(delta.partners, np.uint8), weight))
    if less_signal:
        opens = len(wiring.open_legs)
        weight = {((matrix.signal_degree - opens) // 2, len(wiring.copies)): -1}
        terms.append((np.full(opens, CAP, np.uint8), weight))

    rings = _rings(matrix, terms, k)
    roots = [np.frombuffer(key, np.uint8) for key in rings]
    expansion = Expansion(roots, wiring.order, ordered=matrix.ordered, signal=signal)
    total: Counter[tuple[int, int]] = Counter()
    for weight, mean in zip(rings.values(), expansion.polynomials(), strict=True):
        total.update(_product(weight, mean))
    return {powers: count for powers, count in total.items() if count}


def _rings(matrix: Matrix, terms: list[tuple[Ends, Polynomial]], k: int) -> dict[bytes, Polynomial]:
    """Multiply out the sum of `terms` 2k times, merging equal chains as they grow."""
    wiring = matrix.wiring
    rows, opens = len(wiring.rows), len(wiring.open_legs)
    chains, chain_opens = (
        {np.roll(np.arange(2 * rows, dtype=np.uint8), rows).tobytes(): {(0, 0): 1}},
        2 * rows,
    )
    for step in range(2 * k):
        # A chain's open legs are the first matrix's rows, and then the side that is still free.
        side = range(rows, opens) if step % 2 else range(rows)
        links = [(rows + place, chain_opens + leg) for place, leg in enumerate(side)]
        if step == 2 * k - 1:
            links += [(leg, chain_opens + leg) for leg in range(rows)]
        if len(chains) * len(terms) * (2 * k - step) > _MOST_JOINS:
            raise ValueError(
                f"the mean of {wiring} has {len(terms) - 1:,} terms, too many to take out of the "
                f"moment at k = {k}; ask for a lower k, or leave the matrix uncentred"
            )
        longer_opens = chain_opens + opens - 2 * len(links)
        longer: dict[bytes, Counter[tuple[int, int]]] = defaultdict(Counter)
        for key, weight in chains.items():
            for term, factor in terms:
                ends, loops = joined(
                    [(np.frombuffer(key, np.uint8), chain_opens), (term, opens)], links
                )
                shape = Shape(
                    (len(ends) - longer_opens) // wiring.order, wiring.order, matrix.ordered
                )
                longer[canonical(ends, shape)].update(_product(weight, factor, loops))
        chains, chain_opens = {key: dict(weight) for key, weight in longer.items()}, longer_opens
    return chains


def _product(first: Polynomial, second: Polynomial, loops: int = 0) -> Polynomial:
    product: Polynomial = defaultdict(int)
    for (degree, power), count in first.items():
        for (other_degree, other_power), other_count in second.items():
            product[degree + other_degree + loops, power + other_power] += count * other_count
    return product


# The pairings of a trace diagram that leave the most labels free, and so lead its moment.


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


# A network's threshold, from the exponent of n in the spectral norm of each part of its matrix.
#
# Turn some copies into signal and pair some others. What remains is a Gaussian chaos, whose norm
# is, up to logarithms, that of its largest flattening (the noncommutative Khintchine inequality,
# once for each copy). A flattening sends each copy to the rows or to the columns, and gains sqrt(n)
# for each wire that it does not cut. So the norm follows from a minimum cut.


_MOST_THRESHOLD_COPIES, _MOST_THRESHOLD_ENDS = 10, 32


def by_cuts(matrix: Matrix) -> Threshold:
    wiring = matrix.wiring
    copies, order = len(wiring.copies), wiring.order
    if copies > _MOST_THRESHOLD_COPIES or copies * order > _MOST_THRESHOLD_ENDS:
        raise ValueError(
            "a threshold is found for up to "
            f"{min(_MOST_THRESHOLD_COPIES, _MOST_THRESHOLD_ENDS // order)} copies of "
            f"order {order}, not {copies}"
        )
    # By the copies left and those turned into signal: each diagram's most loops.
    found: dict[tuple[int, int], dict[bytes, int]] = defaultdict(dict)
    found[copies, 0][canonical(ends_of(wiring), Shape(copies, order, matrix.ordered))] = 0
    doubled: dict[int, int] = defaultdict(int)
    for left in range(copies, -1, -1):
        for power in range((copies - left) % 2, copies - left + 1, 2):
            loops = np.array(list(found[left, power].values()))
            diagrams, shape = as_rows(found[left, power]), Shape(left, order, matrix.ordered)
            if left or power or not matrix.centred:
                uncut = _uncut_wires(diagrams, shape, len(wiring.rows))
                doubled[power] = max(doubled[power], int(np.max(2 * loops + uncut)))
            for signal in [True, False][:left]:
                below = found[left - 1, power + 1] if signal else found[left - 2, power]
                for _, moved in moves(diagrams, shape, left, signal):
                    totals = (loops[moved.parents] + moved.loops).tolist()
                    for key, total in zip(as_keys(moved.ends), totals, strict=True):
                        below[key] = max(total, below.get(key, 0))
    norms = {power: Fraction(twice, 2) for power, twice in doubled.items()}
    return Threshold.of(_crossing(norms), norms)


def _uncut_wires(diagrams: Ends, shape: Shape, rows: int) -> NDArray[np.int64]:
    """For each diagram, the most wires that a flattening leaves uncut. None cuts a capped one."""
    inner, length = shape.vertices * shape.order, diagrams.shape[1]
    is_capped = diagrams == CAP
    others = np.where(is_capped, np.arange(length), diagrams)
    fewest = np.full(len(diagrams), length)
    for chosen in range(2**shape.vertices):
        in_rows = np.arange(length) < inner + rows
        in_rows[:inner] = chosen >> np.arange(inner) // shape.order & 1
        fewest = np.minimum(fewest, np.count_nonzero(in_rows[others] != in_rows, axis=1))
    # Each wire was counted at both ends, or at its only one.
    return np.asarray((length + is_capped.sum(axis=1) - fewest) // 2)


def by_moments(matrix: Matrix, k: int) -> Threshold:
    """The exponent that the k-th moment needs is off by a multiple of 1 / k, once k is large."""

    def needed(steps: int) -> Fraction:
        degrees: dict[int, Fraction] = {}
        for degree, power in sorted(trace_moment(matrix, steps, signal=True)):
            degrees[power] = Fraction(degree)
        return _crossing(degrees)

    return Threshold.of(k * needed(k) - (k - 1) * needed(k - 1), {})


def _crossing(degrees: dict[int, Fraction]) -> Fraction:
    """The least a for which the highest power of lam = n^a leads, given each power's degree."""
    top = max(degrees)
    return max((degrees[power] - degrees[top]) / (top - power) for power in degrees if power < top)
