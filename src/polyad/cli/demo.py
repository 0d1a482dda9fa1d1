"""`polyad demo`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import polyad
from polyad.cli.fit import finish
from polyad.io.files import check_writable

FLIGHTS = Path(__file__).parent / "data" / "flights.csv.gz"
_MODES = ["origin", "carrier", "dest", "hour", "month"]


def demo(
    *, rank: int = 10, seed: int = 0, output: Annotated[Path | None, Parameter(alias="-o")] = None
) -> int:
    """Find the patterns in all flights that left New York in 2013.

    Parameters
    ----------
    rank
        The number of components.
    seed
        The same seed gives the same result.
    output
        Save the fit to this file.
    """
    if output:
        check_writable(output)
    print("Flights scheduled from New York in 2013 (nycflights13, Hadley Wickham, CC0)", flush=True)
    flights = polyad.read(FLIGHTS, _MODES, count="flights")
    result = polyad.fit(flights, rank, seed=seed, unit="flights", progress=True)
    return finish(result, output, top=3)
