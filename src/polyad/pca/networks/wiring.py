"""A network's wiring, read from einsum-like text, and the wirings of the literature."""

import string
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, count, islice

from polyad.pca.arguments import MAX_ORDER

MOST_COPIES = 16
MOST_OPEN_LEGS = 12
_EXAMPLE = "as in 'ijl,kkl->i,j'"


@dataclass(frozen=True)
class Wiring:
    """Each copy's legs, and the open legs that index rows and columns. A letter is one wire."""

    copies: tuple[str, ...]
    rows: str
    columns: str

    @property
    def order(self) -> int:
        return len(self.copies[0])

    @property
    def open_legs(self) -> str:
        return self.rows + self.columns

    def transposed(self) -> "Wiring":
        return Wiring(self.copies, self.columns, self.rows)

    def renamed(self) -> "Wiring":
        """With the wires named in the order in which they appear."""
        names = dict(zip(map(ord, dict.fromkeys("".join(self.copies))), letters(), strict=False))
        return parse(str(self).translate(names))

    def pieces(self) -> list["Wiring"]:
        """The parts that no wire joins."""
        groups: list[list[str]] = []
        for copy in self.copies:
            touching = [group for group in groups if set(copy) & set("".join(group))]
            groups = [group for group in groups if group not in touching]
            groups.append([*chain.from_iterable(touching), copy])

        def piece(copies: list[str]) -> Wiring:
            inside = set("".join(copies)).__contains__
            rows, columns = ("".join(filter(inside, side)) for side in (self.rows, self.columns))
            return Wiring(tuple(copies), rows, columns)

        return [piece(group) for group in groups]

    def __str__(self) -> str:
        sides = f"{self.rows},{self.columns}" if self.columns else self.rows
        return f"{','.join(self.copies)}->{sides}"


def letters() -> Iterator[str]:
    """Names for wires, without end."""
    latin = "ijklmabcdefghopqrstuwxyznv" + string.ascii_uppercase
    return chain(latin, filter(str.isalpha, map(chr, count(0xC0))))


def parse(spec: object) -> Wiring:
    if not isinstance(spec, str):
        raise TypeError(f"a network is written as text, {_EXAMPLE}, not {spec!r}")
    text = "".join(spec.split()).replace("\N{RIGHTWARDS ARROW}", "->")
    if text.count("->") != 1:
        raise ValueError(f"a network needs one '->' before its open legs, {_EXAMPLE}")
    left, right = text.split("->")
    copies, sides = tuple(left.split(",")), right.split(",")
    if len(sides) > 2:
        raise ValueError(f"the open legs form rows and columns, not {len(sides)} groups")
    for leg in "".join([*copies, *sides]):
        if not leg.isalpha():
            raise ValueError(f"leg {leg!r} is not a letter")
    wiring = Wiring(copies, sides[0], "".join(sides[1:]))
    _check_sizes(wiring)
    _check_legs(wiring)
    return wiring


def _check_sizes(wiring: Wiring) -> None:
    if len(wiring.copies) > MOST_COPIES:
        raise ValueError(f"a network has at most {MOST_COPIES} copies, not {len(wiring.copies)}")
    if len(wiring.open_legs) > MOST_OPEN_LEGS:
        raise ValueError(
            f"a network has at most {MOST_OPEN_LEGS} open legs, not {len(wiring.open_legs)}"
        )
    for copy in wiring.copies:
        if len(copy) != wiring.order:
            raise ValueError(
                f"every copy needs the same number of legs, but {wiring.copies[0]!r} has "
                f"{wiring.order} and {copy!r} has {len(copy)}"
            )
    if not 2 <= wiring.order <= MAX_ORDER:
        raise ValueError(f"a copy has 2 to {MAX_ORDER} legs, not {wiring.order}")


def _check_legs(wiring: Wiring) -> None:
    inside, outside = Counter("".join(wiring.copies)), Counter(wiring.open_legs)
    for leg, uses in outside.items():
        if uses > 1:
            raise ValueError(f"leg {leg!r} is listed {uses} times after '->'")
        if leg not in inside:
            raise ValueError(f"leg {leg!r} is listed after '->' but belongs to no copy")
    for leg, uses in inside.most_common():
        if uses > 2:
            raise ValueError(f"leg {leg!r} is used {uses} times, but a wire has two ends")
        if uses == 2 and leg in outside:
            raise ValueError(f"leg {leg!r} joins two legs, so it cannot be open too")
        if uses == 1 and leg not in outside:
            raise ValueError(f"leg {leg!r} is loose: join it to another, or list it after '->'")


# The networks of the literature, at any order.


def _groups(*sizes: int) -> list[str]:
    names = letters()
    return ["".join(islice(names, size)) for size in sizes]


def _loops(legs: str) -> str:
    return "".join(2 * leg for leg in legs)


def _unfolding(order: int) -> str:
    """Montanari and Richard (2014). An odd unfolding is taken times its transpose."""
    rows, columns, shared = _groups(order // 2, order // 2, order - order // 2)
    copies = f"{rows}{shared},{columns}{shared}" if order % 2 else rows + columns
    return f"{copies}->{rows},{columns}"


def _partial_trace(order: int) -> str:
    """Hopkins, Schramm, Shi and Steurer (2016)."""
    i, j, traced, shared, others = _groups(1, 1, (order - 1) // 2, 1, (order - 2) // 2)
    if order % 2:
        return f"{i}{j}{_loops(others)}{shared},{_loops(traced)}{shared}->{i},{j}"
    return f"{i}{j}{_loops(traced)}->{i},{j}"


def _hss(order: int) -> str:
    """Hopkins, Shi and Steurer (2015)."""
    if order % 2 == 0:
        raise ValueError(f"the hss network needs an odd order, not {order}; use unfolding")
    a, b, c, d, shared = _groups(*[order // 2] * 4, 1)
    return f"{a}{c}{shared},{b}{d}{shared}->{a}{b},{c}{d}"


def _homotopy(order: int) -> str:
    """Anandkumar, Deng, Ge and Mobahi (2016). At even orders it is the partial trace."""
    i, _, traced = _groups(1, 1, order // 2)
    return f"{i}{_loops(traced)}->{i}" if order % 2 else _partial_trace(order)


NAMED: dict[str, Callable[[int], str]] = {
    "unfolding": _unfolding,
    "partial-trace": _partial_trace,
    "hss": _hss,
    "homotopy": _homotopy,
}
