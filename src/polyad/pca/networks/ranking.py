"""A search through all small networks for those that tolerate the most noise at the least cost."""

import math
from typing import NamedTuple

from polyad import checks
from polyad.pca.arguments import checked_order
from polyad.pca.networks.network import Network
from polyad.pca.networks.threshold import Threshold
from polyad.progress import counting

_MOST_ENDS = 20
_MOST_OPEN_LEGS = 6
# Pieces combine into thousands of networks, which only order 2 could take further.
_MOST_COPIES_IN_PIECES = 7
# So large that a cost's leading power hides its constant.
_HUGE = 10**9


class Ranked(NamedTuple):
    """One of `rank_networks`' results.

    Attributes
    ----------
    network
        The network.
    threshold
        Its threshold when centred.
    cost
        The exponent of n in its `Cost.flops`.
    """

    network: Network
    threshold: Threshold
    cost: int


def rank_networks(
    order: int = 3, copies: int | None = None, open_legs: int = 4, connected: bool = True
) -> list[Ranked]:
    """Every distinct network with up to so many copies and open legs, the best first.

    Networks are ranked by threshold, then by cost, then by size. Those that differ only in the
    order of copies or legs, or by transposition, count as one.

    Parameters
    ----------
    order
        The tensor's order p.
    copies
        The most copies of T, which may have 20 legs in all. By default 4, or fewer at a high order.
    open_legs
        The most open legs, up to 6.
    connected
        Whether to leave out networks that fall into pieces. Those may have up to 7 copies.

    Returns
    -------
    list of Ranked
        Named tuples ``(network, threshold, cost)``: the threshold when centred, and the exponent of
        n in the flops.

    Examples
    --------
    >>> best = rank_networks(order=3, copies=2)[0]
    >>> print(best.network, best.threshold, best.cost)
    ijk,kll->i,j -3/4 3
    """
    from polyad.pca.networks.diagrams import distinct_wirings

    order, connected = checked_order(order), checks.flag("connected", connected)
    most = _MOST_ENDS // order if connected else min(_MOST_ENDS // order, _MOST_COPIES_IN_PIECES)
    copies = min(4, most) if copies is None else copies
    checks.whole_number(f"copies at order {order}", copies, 1, most)
    open_legs = checks.whole_number("open_legs", open_legs, 1, _MOST_OPEN_LEGS)
    networks = [
        Network(str(wiring))
        for size in range(1, copies + 1)
        for opens in range(1, open_legs + 1)
        for columns in range(opens // 2 + 1)
        for wiring in distinct_wirings(order, size, opens - columns, columns)
        if not connected or len(wiring.pieces()) == 1
    ]
    ranked: list[Ranked] = []
    with counting() as count:
        for network in networks:
            cost = round(math.log(network.cost(_HUGE).flops, _HUGE))
            ranked.append(Ranked(network, network.threshold(centred=True), cost))
            count("networks", len(ranked), len(networks))
    return sorted(ranked, key=lambda each: (each.threshold, each.cost))
