"""Exact trace moments E Tr (M M^T)^k."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from polyad.pca.networks.diagrams import CAP, Ends, Shape, canonical, check_size, ends_of, joined
from polyad.pca.networks.expansion import Expansion, Polynomial, check_work
from polyad.pca.networks.mean import noise_mean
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
