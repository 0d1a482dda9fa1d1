"""The combinations of labels that are likeliest to come, given that they have had no events.

A cell is impossible with some chance. Otherwise its rate is the model's, times a gamma variable of
mean 1. So a cell that should have had many events, and had none, is probably impossible.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from polyad.scoring.alerts import table_of
from polyad.scoring.strata import label_column, looked_up, model_of
from polyad.tensor import Model, SparseTensor
from polyad.tensor.arrays import Cells, Doubles
from polyad.tensor.sparse import sort_keys
from polyad.tensor.top_cells import empty_cells_above

_SHAPES = np.geomspace(0.01, 1000, 21)
_IMPOSSIBLE = 0.0, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7
_SAMPLE = 20_000
# Labels are searched in blocks, which settle for the best of about this many empty cells.
_BLOCK, _MOST_TRIED = 512, 2_000_000


class Heterogeneity(NamedTuple):
    shape: float  # of the gamma
    impossible: float

    @classmethod
    def of(cls, model: Model, tensor: SparseTensor) -> Self:
        """The likeliest pair on a grid. Cells drawn from the model stand for the empty ones."""
        random, step = np.random.default_rng(0), max(1, tensor.nnz // _SAMPLE)
        rates = np.maximum(model.values_at(tensor.coords[::step]), 1e-300)
        counts = tensor.values[::step]
        drawn = _drawn(model, random)
        keys = sort_keys(np.vstack([drawn, tensor.coords]), model.shape)
        missed = model.values_at(drawn[looked_up(keys[_SAMPLE:], keys[:_SAMPLE]) < 0])
        weights = model.weights.sum() / _SAMPLE / np.maximum(missed, 1e-100)
        distinct, repeats = np.unique(counts, return_counts=True)
        likelihoods = {}
        for shape in _SHAPES.tolist():
            full = repeats @ [math.lgamma(x + shape) - math.lgamma(shape) for x in distinct]
            full -= shape * np.log1p(rates / shape).sum() + counts @ np.log(rates + shape)
            some = -np.expm1(-shape * np.log1p(missed / shape))
            for share in _IMPOSSIBLE:
                empty = weights @ np.log1p(-np.minimum((1 - share) * some, 1 - 1e-15))
                own = (full + len(counts) * math.log1p(-share)) * tensor.nnz / len(counts)
                likelihoods[shape, share] = own + empty
        return cls(*max(likelihoods, key=likelihoods.__getitem__))

    def log_none(self, rates: Doubles) -> Doubles:
        """Of a possible cell's having no events."""
        return -self.shape * np.log1p(rates / self.shape)

    def given_none(self, rates: Doubles) -> Doubles:
        """The posterior mean of the rate, which is never above the model's."""
        none = (1 - self.impossible) * np.exp(np.maximum(self.log_none(rates), -300))
        return rates / (1 + rates / self.shape) * none / (self.impossible + none)


def _drawn(model: Model, random: np.random.Generator) -> Cells:
    sizes = random.multinomial(_SAMPLE, model.shares)
    columns = [
        np.concatenate(
            [
                random.choice(len(own), size, p=own / own.sum())
                for own, size in zip(factor.T, sizes, strict=True)
                if size
            ]
        )
        for factor in model.factors
    ]
    return np.column_stack(columns).astype(np.int32)


def openness(model: Model, tensor: SparseTensor, spread: Heterogeneity) -> list[Doubles]:
    """By mode: each label's cells with events, over as many as its events should have filled."""
    rates = np.maximum(model.values_at(tensor.coords), 1e-300)
    filled = tensor.values * -np.expm1(spread.log_none(rates)) / rates
    return [
        (np.bincount(own, minlength=size) + 1) / (np.bincount(own, filled, size) + 1)
        for own, size in zip(tensor.coords.T, tensor.shape, strict=True)
    ]


def links(
    model: Model, tensor: SparseTensor, axes: Sequence[int], count: int, per: int | None
) -> pd.DataFrame:
    """`per` is a place in `axes`."""
    modes = [model.modes[axis] for axis in axes]
    summed = Model(model.weights, [model.factors[axis] for axis in axes], modes)
    counts = SparseTensor(tensor.coords[:, axes], tensor.values, summed.shape)
    spread, occupied = Heterogeneity.of(summed, counts), counts.coords
    if (
        len(modes) == 2
        and modes[0].labels == modes[1].labels
        and not isinstance(modes[0].labels, range)
    ):
        # Nobody asks for a link from someone to themselves.
        selves = np.repeat(np.arange(len(modes[0]), dtype=np.int32)[:, None], 2, axis=1)
        occupied = np.vstack([occupied[occupied[:, 0] != occupied[:, 1]], selves])
    search = _Search(summed, spread, openness(summed, counts, spread), occupied, count)
    if per is None:
        cells = search.best(0, np.arange(summed.shape[0]), np.zeros(summed.shape[0], np.intp))
    else:
        rows = np.arange(summed.shape[per])
        blocks = np.split(rows, range(_BLOCK, len(rows), _BLOCK))
        cells = np.vstack([search.best(per, block, block - block[0]) for block in blocks])
    columns = zip(modes, cells.T, strict=True)
    labels = {mode.name: label_column(column, mode.labels) for mode, column in columns}
    return table_of(labels, {"expected": search.expected(cells)})


class _Search(NamedTuple):
    model: Model
    spread: Heterogeneity
    openness: list[Doubles]
    occupied: Cells
    wanted: int

    def expected(self, cells: Cells) -> Doubles:
        scales = (own[column] for own, column in zip(self.openness, cells.T, strict=True))
        return math.prod(scales, start=self.spread.given_none(self.model.values_at(cells)))

    def best(self, axis: int, rows: NDArray[np.intp], groups: NDArray[np.intp]) -> Cells:
        """The best empty cells of each group of consecutive rows, by group and then best first.

        The model times the openness bounds `expected`, and has low rank. So each group's threshold
        on it is lowered until enough cells expect more than the threshold.
        """
        turn = [axis, *(at for at in range(len(self.openness)) if at != axis)]
        first, *others = (self.model.factors[at] * self.openness[at][:, None] for at in turn)
        first, size = first[rows] * self.model.weights, int(groups[-1]) + 1
        occupied = self.occupied[np.isin(self.occupied[:, axis], rows)][:, turn]
        occupied[:, 0] -= rows[0]
        room = np.bincount(groups) * math.prod(float(len(each)) for each in others)
        room -= np.bincount(groups[occupied[:, 0]], minlength=size)
        limits = np.full(size, 1e-150)
        np.maximum.at(limits, groups, first @ math.prod(each.max(axis=0) for each in others))
        lowest, is_open, found = 1e-100 * limits, room > 0, [np.zeros((0, len(turn)), np.int32)]
        while is_open.any():
            limits /= 1.5
            bound = model_of([first * (is_open / limits)[groups, None], *others])
            cells = empty_cells_above(bound, occupied, 1.0, self.wanted + _BLOCK + len(occupied))
            own, cells = groups[cells[:, 0]], cells[:, np.argsort(turn)]
            cells[:, axis] += rows[0]
            expected, tried = self.expected(cells), np.bincount(own, minlength=size)
            is_done = np.bincount(own, expected >= limits[own], size) >= self.wanted
            is_done |= (tried >= room) | (tried >= self.wanted + _MOST_TRIED / size)
            is_done |= limits < lowest
            picks = np.flatnonzero(is_done[own])
            picks = picks[np.lexsort((-expected[picks], own[picks]))]
            places = np.arange(len(picks)) - np.searchsorted(own[picks], own[picks])
            found.append(cells[picks[places < self.wanted]])
            is_open &= ~is_done
        cells = np.vstack(found)
        return cells[np.argsort(groups[cells[:, axis] - rows[0]], kind="stable")]
