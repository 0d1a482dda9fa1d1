"""Removing surplus components: by greedy merges, by a search over groupings, or by pruning."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from polyad import checks
from polyad.backends.protocol import Matrix
from polyad.search.structure import UNFIXED, pruned
from polyad.solvers.em import Edit, after_passes, information, totals
from polyad.solvers.stage import Context
from polyad.tensor import Model

# The share of the surplus that one round merges away.
_MERGED_PER_ROUND = 0.4
# Relative to what a typical component's third-cheapest merge costs.
_NEARLY_FREE = 0.03


@dataclass(frozen=True)
class Merge(Edit, listed=True):
    """Merge the pairs that cost least likelihood, a few at a time, down to the fit's rank.

    Parameters
    ----------
    passes
        EM passes after each round of merges.
    exact
        Price a merge by a bound on the likelihood that it loses. Otherwise, pairs that share
        events are cheaper, which leaves more distinct components and needs no pass over the data.
    spare
        Stop this many components above the rank, as for `Prune` to follow.
    """

    passes: int = 4
    exact: bool = True
    spare: int = 0

    def __post_init__(self) -> None:
        checks.whole_number("passes", self.passes, 1, 10**7)
        checks.whole_number("spare", self.spare, 0)

    def _edited(self, counts: Matrix, context: Context) -> Matrix:
        while (surplus := counts.shape[1] - context.rank - self.spare) > 0:
            merged = _merged(
                counts, _cheapest_pairs(merge_costs(counts, context, bool(self.exact)), surplus)
            )
            counts = after_passes(context.engine.em, merged, [1] * self.passes, 0.5)
        return counts


@dataclass(frozen=True)
class Regroup(Edit, listed=True):
    """Merge down to the fit's rank at once, by the best grouping that a local search finds.

    `Merge` never undoes a merge. This swaps and moves components between random groups, and keeps
    the best of `tries` such searches, which matters most where the rank is too low for the data.
    """

    tries: int = 2

    def __post_init__(self) -> None:
        checks.whole_number("tries", self.tries, 1)

    def _edited(self, counts: Matrix, context: Context) -> Matrix:
        if counts.shape[1] <= context.rank:
            return counts
        even = np.arange(counts.shape[1]) % context.rank
        starts = (context.random.permutation(even) for _ in range(self.tries))
        found = (context.engine.em.regrouped(counts, start) for start in starts)
        groups, _ = min(found, key=lambda each: each[1])
        merged: Matrix = np.einsum(
            "ip,pg->ig", counts, np.eye(context.rank, dtype=np.float32)[groups]
        )
        return merged


@dataclass(frozen=True)
class Prune(Edit, listed=True):
    """Go down to the fit's rank by dropping the least informative components.

    All the others share out their events. A diffuse component is cheap to lose in this way,
    though dear to merge with any single one. Under other losses, the components go whose part the
    rest can best take over.
    """

    scope = UNFIXED

    def _reshaped(self, model: Model, context: Context) -> Model:
        return pruned(model, context)

    def _edited(self, counts: Matrix, context: Context) -> Matrix:
        em = context.engine.em
        worth = totals(counts) * information(counts, em)
        kept: Matrix = counts[:, np.argsort(-worth)[: context.rank]]
        sizes = totals(kept)
        dropped: Matrix = np.maximum(em.marginals - np.einsum("ir->i", kept)[:, None], 0)
        return np.asarray(kept + dropped * (sizes / sizes.sum()).astype(np.float32))


def merge_costs(counts: Matrix, context: Context, exact: bool) -> NDArray[np.float64]:
    """What each pair's merge adds to the objective if all events keep their shares."""
    em, order = context.engine.em, len(context.engine.modes)
    sizes = np.maximum(totals(counts) / order, 1e-30)
    halves = em.mixing_entropies(counts, exact)
    halves += (order - 1) * sizes[:, None] * np.log1p(sizes / sizes[:, None])
    return (halves + halves.T) * em.unit


def _cheapest_pairs(costs: NDArray[np.float64], surplus: int) -> list[tuple[int, int]]:
    """One round's pairs, no component twice: a share of the surplus, and any nearly free."""
    rows, columns = np.triu_indices(len(costs), 1)
    order = np.argsort(costs[rows, columns], kind="stable")
    pairs: list[tuple[int, int]] = []
    taken: set[int] = set()
    for pair in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if taken.isdisjoint(pair):
            pairs.append(pair)
            taken.update(pair)
            if len(pairs) == surplus:
                break
    nearest = np.sort(costs + np.diag([np.inf] * len(costs)))
    cheap = _NEARLY_FREE * np.median(np.abs(nearest[:, min(2, len(costs) - 2)]))
    least = math.ceil(_MERGED_PER_ROUND * surplus)
    return pairs[:least] + [pair for pair in pairs[least:] if costs[pair] < cheap]


def _merged(counts: Matrix, pairs: list[tuple[int, int]]) -> Matrix:
    kept, absorbed = map(list, zip(*pairs, strict=True))
    counts = counts.copy()
    counts[:, kept] += counts[:, absorbed]
    return np.delete(counts, absorbed, axis=1)
