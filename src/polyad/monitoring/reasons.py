"""A monitor's tests as a table of alerts, each with its reason in words."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from polyad.kernels.stream.judging import (
    CELLS,
    EXPECTED,
    FAMILY_SHARE,
    IS_FIRM,
    LOG_P,
    MEASURE,
    OBSERVED,
    SCORE,
    SURPRISE,
    TESTS,
    Rows,
)
from polyad.report.text import amount, shortened
from polyad.scoring.alerts import (
    DIRECTIONS,
    LEAST_LOG_P,
    categories,
    false_discovery_rates,
    table_of,
)
from polyad.tensor import Mode
from polyad.tensor.timeline import Timeline

_CELL = 2
# A bin's level is worth a mention from this many times its forecast.
_NOTABLE_LEVEL = 1.25
_FLAGGED_FIRST = 1e3
_WAITING = "the bin is still open, so a shortfall is not judged yet"


class Wording(NamedTuple):
    modes: Sequence[Mode]  # of the tensor, without their labels
    axis: int  # of the dates
    timeline: Timeline
    labels: Sequence[Mapping[int, Any]]  # by other mode: each hash's label
    unit: str
    event: float


def sides_of(rows: Rows) -> NDArray[np.int8]:
    """-1 for fewer and 1 for more. A flagged row's is that of the test that flagged it."""
    sides = np.sign(rows.facts[:, OBSERVED] - rows.facts[:, EXPECTED]).astype(np.int8)
    flagged = np.flatnonzero(rows.causes >= 0)
    causes = rows.causes[flagged]
    sides[flagged] = np.sign(rows.facts[causes, SURPRISE + rows.facts[causes, MEASURE].astype(int)])
    return sides


def must_wait(rows: Rows) -> NDArray[np.bool_]:
    """The rows that would mislead if their bin were only part-filled."""
    is_short = (sides_of(rows) < 0) & ((rows.families < _CELL) | (rows.facts[:, OBSERVED] == 0))
    return np.asarray(np.where(rows.causes >= 0, rows.facts[:, IS_FIRM] != 1, is_short))


def alerts_of(
    rows: Rows, shown: NDArray[np.bool_], waiting: NDArray[np.bool_], wording: Wording
) -> pd.DataFrame:
    """The `shown` rows, the flagged first, by score. The `waiting` have no verdict yet."""
    facts, sides = rows.facts, sides_of(rows)
    chances = np.exp(np.maximum(facts[:, LOG_P], LEAST_LOG_P))
    rates = false_discovery_rates(
        chances, 3 * rows.times + rows.families, facts[:, TESTS], FAMILY_SHARE
    )
    flagged = np.flatnonzero((rows.causes >= 0) & shown & ~waiting)
    causes = rows.causes[flagged]
    chances[flagged] = np.minimum(chances[flagged], chances[causes])
    rates[flagged] = np.minimum(rates[flagged], rates[causes])
    chances[waiting] = rates[waiting] = 1
    observed, expected = facts[:, OBSERVED], facts[:, EXPECTED].copy()
    # In a quiet bin a surge may stay under the forecast; it is then shown against the bin's level.
    hidden = flagged[(observed[flagged] - expected[flagged]) * sides[flagged] <= 0]
    expected[hidden] *= rows.levels[hidden, 0]

    texts, reasons = {"": 0, _WAITING: 1}, waiting.astype(np.int32)
    for own in flagged[causes == flagged], flagged[causes != flagged]:
        distinct, places = np.unique(rows.causes[own], return_inverse=True)
        said = _reasons(rows, distinct, wording, with_label=bool((distinct[places] != own).any()))
        reasons[own] = np.array([texts.setdefault(text, len(texts)) for text in said], int)[places]

    scores = facts[:, SCORE]
    order = np.flatnonzero(shown)
    order = order[np.argsort(-(scores + _FLAGGED_FIRST * (reasons > 1))[order])]
    columns = [_labels(rows.hashes[order, mode], own) for mode, own in enumerate(wording.labels)]
    times, places = pd.factorize(rows.times[order], sort=True)[::-1]
    columns.insert(wording.axis, categories(places, wording.timeline.labels(times)))
    return table_of(
        {mode.name: column for mode, column in zip(wording.modes, columns, strict=True)},
        {
            "observed": observed[order] * wording.event,
            "expected": expected[order] * wording.event,
            "direction": categories(sides[order] + 1, DIRECTIONS[:3]),
            "score": scores[order],
            "p_value": chances[order],
            "q_value": rates[order],
            "flagged": reasons[order] > 1,
            "reason": categories(reasons[order], list(texts)),
        },
    )


def leading(alerts: pd.DataFrame) -> pd.DataFrame:
    """The flagged rows, without the cells that only came with a flagged label."""
    flagged = alerts[alerts["flagged"]]
    return flagged[~flagged["reason"].astype(str).str.startswith("with ")]


def listed(alerts: pd.DataFrame) -> list[tuple[list[str], str, float, str]]:
    """For people to read: each row's labels, direction, q-value and reason."""
    labels = alerts.iloc[:, : list(alerts.columns).index("observed")].astype(object)
    texts = labels.where(labels.notna(), "(all)").map(str).to_numpy().tolist()
    return list(zip(texts, alerts["direction"], alerts["q_value"], alerts["reason"], strict=True))


def tally(alerts: pd.DataFrame) -> str:
    flagged = int(alerts["flagged"].sum())
    members = flagged - len(leading(alerts))
    text = f"{flagged:,} of {len(alerts):,} rows are flagged"
    return f"{text}; {members:,} of those are cells of a flagged label." if members else f"{text}."


def _labels(hashes: NDArray[np.uint64], labels: Mapping[int, Any]) -> Any:
    codes, distinct = pd.factorize(hashes)
    is_label = distinct != 0
    found = [labels[each] for each in distinct[is_label].tolist()]
    return categories(np.where(is_label, np.cumsum(is_label) - 1, -1)[codes], found)


def _reasons(rows: Rows, tests: NDArray[np.intp], wording: Wording, with_label: bool) -> list[str]:
    """What each test found; `with_label`, as the cells that were flagged with it say it."""
    names = [mode.name for at, mode in enumerate(wording.modes) if at != wording.axis]
    texts = []
    parts = rows.facts[tests], rows.levels[tests], rows.hashes[tests], rows.families[tests]
    for facts, levels, hashes, family in zip(*(each.tolist() for each in parts), strict=True):
        measure = int(facts[MEASURE])
        what, scale = ("distinct cells", 1.0) if measure == CELLS else (wording.unit, wording.event)
        level, mean = levels[measure], facts[EXPECTED + measure] * scale
        text = f"{amount(facts[OBSERVED + measure] * scale)} {what} against {amount(mean)} expected"
        if not 1 / _NOTABLE_LEVEL < level < _NOTABLE_LEVEL:
            text += f" ({amount(mean * level)} at this bin's level)"
        if with_label:
            mode = next(at for at, each in enumerate(hashes) if each)
            label = shortened(str(wording.labels[mode][hashes[mode]]), 60)
            text = f"with {names[mode]} {label}, which had {text}"
        texts.append(text if family else f"the whole bin had {text}")
    return texts
