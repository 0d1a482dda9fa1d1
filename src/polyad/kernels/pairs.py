"""What merging each pair of components would cost, from their counts.

Keeping every event's shares as they are bounds the loss of likelihood from above. The bound has
two sums, each of the same function of a pair: over the counts' rows, and over the events.
"""

from polyad.kernels.compiling import inlined, kernel
from polyad.kernels.functions import quick_logarithm
from polyad.kernels.memory import load, store
from polyad.kernels.packed import Reals
from polyad.kernels.shuffles import total
from polyad.kernels.streams import Streams, batches_of
from polyad.kernels.tempered import Tables, rates_at
from polyad.kernels.threads import Seat, enter, leave, share, wait_for_team
from polyad.kernels.vector import LANES, lowest_bit, to_bits, widened
from polyad.tensor.arrays import Doubles

# A component with less than this share of a row or an event adds next to nothing.
NEGLIGIBLE = 2e-3


@inlined
def _add_entropies(
    parts: Reals, first: int, stride: int, amount: float, sums: Doubles, origin: int, width: int
) -> None:
    """Add `p[r] * log(1 + p[s] / p[r])` to `sums[r, s]`, with p scaled to add up to `amount`."""
    whole = 0.0
    for column in range(0, width, LANES):
        whole += total(load(parts, first + column * stride, LANES))
    for column in range(0, width, LANES):
        at = first + column * stride
        large = to_bits(load(parts, at, LANES) > NEGLIGIBLE * whole)
        while large:
            lane = lowest_bit(large)
            large &= large - 1
            own = parts[at + lane]
            for other in range(0, width, LANES):
                terms = quick_logarithm(
                    1.0 + load(parts, first + other * stride, LANES) * (1 / own)
                )
                place = origin + (column + lane) * width + other
                store(
                    sums, place, load(sums, place, LANES) + widened(terms) * (own * amount / whole)
                )


@kernel
def mixing_entropies(
    seat: Seat,
    streams: Streams,
    tables: Tables,
    products: Reals,
    sums: Doubles,
    events: bool,
    by_row: bool,
) -> None:
    """Add to `sums`, by part and pair, the entropies of the `events`, less those `by_row`."""
    float_mode = enter(seat)
    width, rows = len(products) // LANES, len(streams.marginals)
    first_part, last_part = share(seat, streams.parts)
    for part in range(first_part, last_part):
        origin = part * width * width
        begin, end = batches_of(streams, part)
        for batch in range(begin, end if events else 0):
            rates_at(streams, tables.rates, products, batch)
            for lane in range(LANES):
                amount = streams.shares[batch * LANES + lane]
                _add_entropies(products, lane * LANES, LANES, amount, sums, origin, width)
        for row in range(
            rows * part // streams.parts, rows * (part + 1) // streams.parts if by_row else 0
        ):
            _add_entropies(
                tables.counts, row * width, 1, -streams.marginals[row], sums, origin, width
            )
    wait_for_team(seat)
    leave(seat, float_mode)
