"""The wanted columns of a pandas frame."""

import sys
from collections.abc import Sequence
from typing import Any

from polyad.io.tables import names

NAME = "the data frame"


def is_pandas(frame: object) -> bool:
    return "pandas" in sys.modules and isinstance(frame, sys.modules["pandas"].DataFrame)


def wanted_series(frame: Any, wanted: Sequence[str]) -> list[Any]:
    """Named levels of the index count as columns."""
    header = list(frame.columns)
    levels = [level for level in frame.index.names if level and level not in header]
    found = []
    for place in names.positions(NAME, list(map(str, header + levels)), wanted):
        if place >= len(header):
            series = frame.index.get_level_values(levels[place - len(header)]).to_series()
        else:
            series = frame[header[place]] if frame.columns.is_unique else frame.iloc[:, place]
        found.append(_retyped(series))
    return found


def _retyped(series: Any) -> Any:
    """DuckDB knows neither periods, which become their first moments, nor ``pandas.cut``'s bins."""
    pandas, kind = sys.modules["pandas"], series.dtype
    if isinstance(kind, pandas.CategoricalDtype):
        is_cut = isinstance(kind.categories, pandas.IntervalIndex)
        return series.cat.rename_categories(str) if is_cut else series
    return series.dt.start_time if isinstance(kind, pandas.PeriodDtype) else series
