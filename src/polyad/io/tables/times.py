"""Bins of time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyad.tensor import Mode

EARLIEST, LATEST = "1000-01-01", "9999-12-31T23:59:59.999999"
MAX_BINS = 1_000_000
DATE_ORDERS = {
    "day-first": "'%d %m %y', '%d %m %Y'",
    "month-first": "'%m %d %y', '%m %d %Y'",
    "year-first": "'%y %m %d'",
}
_WEEKDAYS = "Mon Tue Wed Thu Fri Sat Sun"
_MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec"


class Unit(NamedTuple):
    """A bin is `length` of NumPy's `code` long, and bin 0 starts `lead` of them before 1970."""

    sql: str  # the number of the bin that holds the timestamp {0}
    code: str
    length: int = 1
    lead: int = 0
    cycle: Sequence[object] = ()  # the labels, if bins recur

    def bins(self, moments: NDArray[np.datetime64]) -> NDArray[np.int64]:
        """As `sql` numbers them."""
        bins = moments.astype(f"M8[{self.code}]").view(np.int64) + self.lead
        bins //= self.length
        return bins % len(self.cycle) if self.cycle else bins

    def labels(self, bins: NDArray[np.int64]) -> list[str]:
        starts = (bins * self.length - self.lead).astype(f"M8[{self.code}]")
        return list(np.datetime_as_string(starts).tolist())


# Weeks start on Monday, three days before day 0.
UNITS = {
    "hour": Unit("floor(epoch({0}) / 3600)", "m", length=60),
    "day": Unit("floor(epoch({0}) / 86400)", "D"),
    "week": Unit("floor((epoch({0}) / 86400 + 3) / 7)", "D", length=7, lead=3),
    "month": Unit("datediff('month', TIMESTAMP '1970-01-01', {0})", "M"),
    "year": Unit("year({0}) - 1970", "Y"),
    "hour_of_day": Unit("hour({0})", "h", cycle=tuple(range(24))),
    "day_of_week": Unit("isodow({0}) - 1", "D", lead=3, cycle=_WEEKDAYS.split()),
    "month_of_year": Unit("month({0}) - 1", "M", cycle=_MONTHS.split()),
}


def binned(name: str, bins: NDArray[np.int64], unit: str) -> tuple[Mode, NDArray[np.intp]]:
    """A mode with every bin from the first to the last, and each bin's index in it."""
    if cycle := UNITS[unit].cycle:
        return Mode(name, cycle, ordered=True), bins
    labels, first, last = UNITS[unit].labels, int(bins.min()), int(bins.max())
    if last - first >= MAX_BINS:
        start, end = labels(np.array([first, last]))
        raise ValueError(
            f"{name} runs from {start} to {end}, which is more than {MAX_BINS:,} bins; "
            "check those dates or take a longer unit"
        )
    return Mode(name, labels(np.arange(first, last + 1)), ordered=True), bins - first
