"""New data as tables: its surprises, and the links that are likeliest to come."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from polyad.scoring import surprise
from polyad.scoring.fold_in import aligned, check_modes, places_in
from polyad.scoring.surprise import Calibration, Scored, false_discovery_rates
from polyad.tensor import Mode, Model, SparseTensor
from polyad.tensor.arrays import Cells
from polyad.tensor.sparse import AnySparse
from polyad.tensor.top_cells import likeliest_empty

_DIRECTIONS = "fewer", "equal", "more", "unseen label"


def score_cells(
    model: Model, new: SparseTensor, calibration: Calibration, fdr: float
) -> pd.DataFrame:
    known, unseen = aligned(model, new, calibration.free)
    adapted = surprise.adapt(model, known, calibration.free)
    table = ranked(adapted.modes, surprise.score_cells(adapted, known, calibration), fdr)
    if not unseen.any():
        return table
    for mode in compress(model.modes, map(np.all, unseen.T)):
        warnings.warn(
            f"no label of {mode.name!r} in the new data is known to the fit", stacklevel=3
        )
    strays = unseen.any(axis=1)
    return with_strays(table, own_labels(model, new), new.coords[strays], new.values[strays])


def score_slices(
    model: Model, new: SparseTensor, axis: int, calibration: Calibration, fdr: float
) -> pd.DataFrame:
    check_modes(model, new)
    mode, totals = own_labels(model, new)[axis], new.marginal(axis)
    if model.modes[axis].is_timeline:
        return ranked([mode], surprise.score_timeline(model, axis, mode, totals), fdr)
    if axis == calibration.free:
        raise ValueError(f"new slices of {mode.name!r} have no volume to be compared with")
    places = places_in(model.modes[axis], mode)
    observed = np.bincount(places[places >= 0], totals[places >= 0], model.shape[axis])
    scored = surprise.score_slices(model, axis, observed.astype(np.float64), calibration)
    strays = np.flatnonzero((places < 0) & (totals > 0))
    table = ranked([model.modes[axis]], scored, fdr)
    return with_strays(table, [mode], strays.astype(np.int32)[:, None], totals[strays])


def links(model: Model, tensor: SparseTensor, axes: Sequence[int], count: int) -> pd.DataFrame:
    modes = [model.modes[axis] for axis in axes]
    summed = Model(model.weights, [model.factors[axis] for axis in axes], modes)
    occupied = SparseTensor(tensor.coords[:, axes], tensor.values, summed.shape).coords
    if (
        len(modes) == 2
        and modes[0].labels == modes[1].labels
        and not isinstance(modes[0].labels, range)
    ):
        # Nobody asks for a link from someone to themselves.
        selves = np.repeat(np.arange(len(modes[0]), dtype=np.int32)[:, None], 2, axis=1)
        occupied = np.vstack([occupied[occupied[:, 0] != occupied[:, 1]], selves])
    cells = likeliest_empty(summed, occupied, count)
    return _frame(modes, cells, {"expected": summed.values_at(cells)})


def own_labels(model: Model, new: AnySparse) -> list[Mode]:
    pairs = zip(model.modes, new.modes, strict=True)
    return [replace(own, name=mode.name) for mode, own in pairs]


def ranked(
    modes: Sequence[Mode], scored: Scored, fdr: float, count: int | None = None
) -> pd.DataFrame:
    """`count` is the number of all rows, if these are only the most surprising."""
    order = np.argsort(scored.log_p)
    cells, observed, expected, log_p = Scored._make(each.take(order, axis=0) for each in scored)
    chances = np.exp(np.maximum(log_p, -690))
    rates = false_discovery_rates(chances, count or len(chances))
    return _scores(
        modes,
        cells,
        observed,
        expected,
        np.sign(observed - expected) + 1,
        chances,
        rates,
        rates <= fdr,
    )


def with_strays(
    table: pd.DataFrame, modes: Sequence[Mode], cells: Cells, totals: Any
) -> pd.DataFrame:
    """Cells with a label that the model lacks come last, the fullest first, with no p-value."""
    if not len(cells):
        return table
    order, blank = np.argsort(-totals, kind="stable"), np.full(len(cells), np.nan)
    kinds, flags = np.full(len(cells), 3), np.zeros(len(cells), np.bool_)
    strays = _scores(modes, cells[order], totals[order], blank, kinds, blank, blank, flags)
    return pd.concat([table, strays], ignore_index=True) if len(table) else strays


def _scores(modes: Sequence[Mode], cells: Cells, *columns: Any) -> pd.DataFrame:
    names = "observed", "expected", "direction", "p_value", "q_value", "flagged"
    facts = dict(zip(names, columns, strict=True))
    facts["direction"] = _labels(facts["direction"].astype(np.int8), _DIRECTIONS)
    return _frame(modes, cells, facts)


def _frame(modes: Sequence[Mode], cells: Cells, facts: Mapping[str, Any]) -> pd.DataFrame:
    labels = {
        f"{mode.name} label" if mode.name in facts else mode.name: _labels(column, mode.labels)
        for mode, column in zip(modes, cells.T, strict=True)
    }
    return pd.DataFrame(labels | dict(facts), copy=False)


def _labels(indices: Any, labels: Any) -> Any:
    index = pd.Index(labels)
    if index.dtype.kind == "i":
        return index.take(indices).to_numpy()
    return pd.Categorical.from_codes(indices, index, validate=False)
