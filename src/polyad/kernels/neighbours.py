"""The sum of a tensor's pairwise marginals, as an operator that is never formed."""

from polyad.kernels.compiling import kernel
from polyad.kernels.memory import add_to_rows, gather_rows, load, store
from polyad.kernels.packed import Reals
from polyad.kernels.shuffles import as_rows
from polyad.kernels.streams import STRETCH, Streams, carry, collect, request_rows, take_part
from polyad.kernels.threads import Seat, share, wait_for_team
from polyad.kernels.vector import LANES
from polyad.tensor.arrays import Doubles


@kernel
def sum_neighbours(
    seat: Seat, streams: Streams, table: Reals, sums: Reals, carried: Doubles
) -> None:
    """Replace each row by the sum, over its events, of all their rows (its own among them)."""
    width = len(table) // len(streams.marginals)
    step = (len(streams.first_rows) - 1) * LANES
    for done in range(0, streams.parts, seat.members):
        begin, end, origin = take_part(seat, streams, sums, len(table), done)
        for stretch in range(begin, end, STRETCH):
            for batch in range(stretch, min(stretch + STRETCH, end)):
                request_rows(streams, batch + 1, table, sums, origin)
                for column in range(0, width, LANES):
                    first = batch * step
                    block = gather_rows(
                        table, (streams.rows, first, 1, width, column), LANES, LANES
                    )
                    for at in range(first + LANES, first + step, LANES):
                        block += gather_rows(
                            table, (streams.rows, at, 1, width, column), LANES, LANES
                        )
                    block *= as_rows(load(streams.shares, batch * LANES, LANES), LANES)
                    for at in range(first, first + step, LANES):
                        add_to_rows(sums, (streams.rows, at, 1, width, origin + column), block)
            carry(seat, streams, sums, origin, width, carried, stretch + STRETCH >= end)
    wait_for_team(seat)
    first, last = share(seat, len(table) // LANES)
    for at in range(first * LANES, last * LANES, LANES):
        store(table, at, collect(sums, at, len(table)))
    wait_for_team(seat)
