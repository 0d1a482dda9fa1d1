"""Exact means of diagrams under the spiked model, by Gaussian integration by parts.

The first vertex of a diagram is signal, or pairs with another. Either leaves a smaller diagram,
and equal ones are worked out once. The mean is a polynomial in n and lam with whole coefficients.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from polyad.pca.networks.diagrams import Ends, Shape, as_keys, as_rows, canonical, matchings, moves
from polyad.progress import Counter, counting

#: Coefficients by the powers of n and of lam.
Polynomial: TypeAlias = dict[tuple[int, int], int]

# Copies, and wires that join different copies, without and with the signal.
_LIMITS = {False: (28, 40), True: (24, 32)}
# At order 2 there are as many wires as copies, and far fewer diagrams.
_MATRIX_LIMITS = {False: (62, 62), True: (40, 40)}
# Work is counted in moves, of about two microseconds. One layer's limit stops a dense diagram
# while it is still spreading, which is long before the limit on all layers would.
# Under independent noise fewer diagrams are equal, so the same k needs wider layers.
_MOST_WORK_IN_A_LAYER, _MOST_WORK = {False: 6e6, True: 1.2e7}, 3.5e7
# What costs as much as a move: matchings that are tried, and the bits of a number that is added.
_TRIES_IN_A_MOVE, _BITS_IN_A_MOVE = 14, 20_000
# Long numbers stay in the cache in batches of this size.
_ADDED_AT_ONCE = 2**11


class _Moves(NamedTuple):
    signal: bool
    parents: NDArray[np.int32]
    children: NDArray[np.int32]
    loops: NDArray[np.uint8]
    ways: NDArray[np.int32]

    @property
    def taken(self) -> int:
        """The number of vertices that the moves take out."""
        return 1 if self.signal else 2


#: A layer's numbers, and for each move its place among them.
_Side: TypeAlias = tuple[NDArray[Any], NDArray[np.int32]]
#: Multiplies sums by what a batch's moves from so many vertices give, by the loops they close.
_Weigh: TypeAlias = Callable[[NDArray[Any], NDArray[np.int64], bool, int], NDArray[Any]]


class Expansion:
    """Every diagram that the `roots` reduce to, and the moves between them.

    Without `signal` the tensor is pure noise. With `opens` open legs, the reduction ends in
    several `leaves`: the ways to wire those legs to each other and to the spike.
    """

    def __init__(
        self,
        roots: Sequence[Ends],
        order: int,
        *,
        ordered: bool,
        signal: bool,
        opens: int = 0,
    ) -> None:
        self._order, self._ordered, self._signal = order, ordered, signal
        known: dict[int, dict[bytes, int]] = defaultdict(dict)
        self._roots = []
        for root in roots:
            vertices = (len(root) - opens) // order
            key = canonical(root, Shape(vertices, order, ordered))
            self._roots.append((vertices, known[vertices].setdefault(key, len(known[vertices]))))
        self._vertices = max(known)
        self._counts: dict[int, int] = {}
        self._moves: dict[int, list[_Moves]] = defaultdict(list)
        self._move_count, self._work = 0, 0.0
        # A polynomial is kept as one whole number, its value at huge powers of two. A mean's powers
        # of lam are all even or all odd, so its digits go by lam^2, and within that by n.
        self._bits = _count_of_terms(
            self._vertices, 1 if ordered else math.factorial(order), signal
        ).bit_length()
        self._degrees = self._vertices * order // 2 + 1
        with counting() as count:
            for vertices in range(self._vertices, 0, -1):
                if layer := known.pop(vertices, None):
                    self._counts[vertices] = len(layer)
                    self._expand(as_rows(layer), vertices, known, count)
        self.leaves = [np.frombuffer(key, np.uint8) for key in known[0]]

    def values(self, n: int, lam: int, variance: int) -> list[int]:
        """Each closed root's mean at whole numbers."""
        powers = _integers([n**loops for loops in range(self._order + 1)])
        factors = {True: powers * lam, False: powers * variance}
        return self._from_leaves(lambda sums, loops, signal, _: sums * factors[signal][loops])

    def polynomials(self) -> list[Polynomial]:
        """Each closed root's mean."""
        values = self._from_leaves(self._shifted)
        return [
            self._unpacked(value, vertices)
            for value, (vertices, _) in zip(values, self._roots, strict=True)
        ]

    def leaf_weights(self) -> list[Polynomial]:
        """For one root, the coefficient of each leaf in its mean."""
        layers = {vertices: _integers([0] * size) for vertices, size in self._counts.items()}
        layers[0], layers[self._vertices] = _integers([0] * len(self.leaves)), _integers([1])
        for vertices in sorted(self._counts, reverse=True):
            above = layers.pop(vertices)
            for batch in self._moves[vertices]:
                below = layers[vertices - batch.taken]
                self._add(
                    batch, vertices, self._shifted, (above, batch.parents), (below, batch.children)
                )
        return [self._unpacked(value, self._vertices) for value in layers[0]]

    def _from_leaves(self, weigh: _Weigh) -> list[int]:
        layers = {0: _integers([1] * len(self.leaves))}
        needed = {vertices for vertices, _ in self._roots}
        done = 0
        with counting() as count:
            for vertices, size in sorted(self._counts.items()):
                layers[vertices] = sums = _integers([0] * size)
                for batch in self._moves[vertices]:
                    below = layers[vertices - batch.taken]
                    self._add(
                        batch, vertices, weigh, (below, batch.children), (sums, batch.parents)
                    )
                    count("sums", done := done + len(batch.ways), self._move_count)
                if vertices - 2 not in needed:
                    layers.pop(vertices - 2, None)
        return [layers[vertices][index] for vertices, index in self._roots]

    def _add(
        self, batch: _Moves, vertices: int, weigh: _Weigh, source: _Side, target: _Side
    ) -> None:
        """The numbers are long, so those that share a factor are added before it weighs them."""
        (numbers, sources), (sums, targets) = source, target
        groups = targets * np.int64(self._order + 1) + batch.loops
        by_group = np.argsort(groups)
        for start in range(0, len(groups), _ADDED_AT_ONCE):
            some = by_group[start : start + _ADDED_AT_ONCE]
            distinct, firsts = np.unique(groups[some], return_index=True)
            terms, ways = numbers[sources[some]], batch.ways[some]
            terms[ways > 1] *= ways[ways > 1].astype(object)
            places, loops = np.divmod(distinct, self._order + 1)
            totals = np.add.reduceat(terms, firsts)
            np.add.at(sums, places, weigh(totals, loops, batch.signal, vertices))

    def _shifted(
        self, sums: NDArray[Any], loops: NDArray[np.int64], signal: bool, vertices: int
    ) -> NDArray[Any]:
        digits = loops + self._degrees * (signal and vertices % 2 == 0)
        return np.asarray(sums << (self._bits * digits).astype(object))

    def _unpacked(self, value: int, vertices: int) -> Polynomial:
        return {
            (degree, 2 * half + vertices % 2): coefficient
            for half, row in enumerate(_digits(value, self._bits * self._degrees))
            for degree, coefficient in enumerate(_digits(row, self._bits))
            if coefficient
        }

    def _expand(
        self, layer: Ends, vertices: int, known: dict[int, dict[bytes, int]], count: Counter
    ) -> None:
        shape = Shape(vertices, self._order, self._ordered)
        for to_signal in compress((True, False), (self._signal, vertices > 1)):
            below, made = known[vertices - (1 if to_signal else 2)], 0
            for done, found in moves(layer, shape, 1, to_signal):
                children = [below.setdefault(key, len(below)) for key in as_keys(found.ends)]
                indices = np.array(children, np.int32)
                self._moves[vertices].append(
                    _Moves(to_signal, found.parents, indices, found.loops, found.ways)
                )
                made += len(children)
                if not to_signal:
                    self._check_pace(vertices, made / done, len(layer), len(below))
                count(f"diagrams of {vertices} copies, down to 0", done, len(layer))
            self._move_count += made
            if not to_signal:
                self._work += len(layer) * self._work_of_one(vertices, made / len(layer))

    def _work_of_one(self, vertices: int, moves_each: float) -> float:
        """To pair off a diagram's first vertex, and later to add up what that leaves."""
        tries = (vertices - 1) * len(matchings(self._order, self._ordered))
        digits = self._degrees * vertices / 2 if self._signal else vertices * self._order / 2
        return tries / _TRIES_IN_A_MOVE + moves_each * (1 + self._bits * digits / _BITS_IN_A_MOVE)

    def _check_pace(self, vertices: int, moves_each: float, here: int, below: int) -> None:
        """Refuse as soon as the diagrams found so far are too many to work out."""
        this = here * self._work_of_one(vertices, moves_each)
        fewer = max(1, vertices - 2)
        later = below * self._work_of_one(fewer, moves_each * (fewer - 1) / (vertices - 1))
        if later > _MOST_WORK_IN_A_LAYER[self._ordered] or self._work + this + later > _MOST_WORK:
            scope = "the noise alone, " if self._signal else ""
            raise ValueError(
                f"this mean is too densely wired to find exactly: its {self._vertices} copies of T "
                f"lead to more than {below:,} diagrams of {vertices - 2}; ask for {scope}a lower k "
                "or a smaller network"
            )


def _count_of_terms(vertices: int, ways: int, signal: bool) -> int:
    """Of a mean, at n = lam = 1, which no coefficient can pass."""
    counts = [1, 1]
    for size in range(2, vertices + 1):
        counts.append(signal * counts[-1] + (size - 1) * ways * counts[-2])
    return max(counts)


def check_work(what: str, ends: Ends, order: int, opens: int, signal: bool) -> None:
    """Refuse by its size alone a diagram that is sure to be too much work."""
    copies = (len(ends) - opens) // order
    others = ends[: copies * order] // order
    wires = int(np.sum((others > np.arange(len(others)) // order) & (others < copies)))
    most_copies, most_wires = (_LIMITS if order > 2 else _MATRIX_LIMITS)[signal]
    if copies > most_copies or wires > most_wires:
        scope = "with the signal (the noise alone goes further)" if signal else "for pure noise"
        raise ValueError(
            f"{what} has {copies} copies of T and {wires} wires between copies; the limits are "
            f"{most_copies} and {most_wires} {scope}"
        )


def _digits(number: int, bits: int) -> list[int]:
    """In base 2 ** `bits`, the lowest first."""
    return [number >> place & (1 << bits) - 1 for place in range(0, number.bit_length(), bits)]


def _integers(numbers: list[int]) -> NDArray[Any]:
    return np.array(numbers, object)
