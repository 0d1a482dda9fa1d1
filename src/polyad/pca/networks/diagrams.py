"""Wirings as arrays of wire ends, and the moves on them. Importing this imports Numba."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice, permutations, product

import numpy as np
from numpy.typing import NDArray

from polyad.kernels.canonical import (
    FIRST_MARK,
    MOST_VERTICES,
    Ends,
    Shape,
    new_scratch,
    write_canonical,
)
from polyad.kernels.surgery import CAP, Found, cap_off, pair_off, splice
from polyad.pca.networks.wiring import Wiring, letters

__all__ = ["CAP", "FIRST_MARK", "Ends", "Shape", "splice"]

#: Marks for legs that are open but not told apart, and for legs that are not wired yet.
ROW, COLUMN, LOOSE = 254, 253, 252

# Pairing two vertices tries order! matchings of their legs.
_HIGHEST_SYMMETRIC_ORDER = 8
_FOUND_AT_ONCE = 2**16
# The kernel compares each matching's result with all earlier ones, and does not see Ctrl-C.
_MATCHINGS_AT_ONCE = 2520


def ends_of(wiring: Wiring, marked: bool = False) -> Ends:
    """The open legs come last, rows first; if `marked`, they are ROW and COLUMN marks instead."""
    legs = "".join(wiring.copies) + ("" if marked else wiring.open_legs)
    ends = [legs.find(leg) + legs.rfind(leg) - end for end, leg in enumerate(legs)]
    if marked:
        marks = dict.fromkeys(wiring.rows, ROW) | dict.fromkeys(wiring.columns, COLUMN)
        ends = [marks.get(leg, end) for leg, end in zip(legs, ends, strict=True)]
    return np.array(ends, np.uint8)


def check_size(vertices: int, ends: int) -> None:
    if vertices > MOST_VERTICES or ends > FIRST_MARK:
        raise ValueError(
            f"a diagram holds at most {MOST_VERTICES} copies of T and {FIRST_MARK} ends of wires"
        )


def canonical(ends: Ends, shape: Shape) -> bytes:
    check_size(shape.vertices, len(ends))
    scratch, out = new_scratch(), np.empty(len(ends), np.uint8)
    scratch.ends[: len(ends)] = ends
    write_canonical(shape, len(ends) - shape.vertices * shape.order, 0, scratch, out, 0)
    return out.tobytes()


def fingerprint(wiring: Wiring) -> bytes:
    """Equal for wirings that differ in the order of copies, of their legs, or within a side."""
    return canonical(ends_of(wiring, marked=True), Shape(len(wiring.copies), wiring.order, False))


def joined(
    blocks: Sequence[tuple[Ends, int]], links: Sequence[tuple[int, int]]
) -> tuple[Ends, int]:
    """One diagram from blocks, each with its number of open legs, and the loops that this closes.

    Open legs are numbered through the blocks. `links` joins them to each other or to a CAP.
    """
    total = sum(len(block) for block, _ in blocks)
    inner = total - sum(opens for _, opens in blocks)
    check_size(0, total)
    ends, start, first_open = np.empty(total, np.uint8), 0, inner
    for block, opens in blocks:
        own, places = len(block) - opens, np.arange(256)
        places[:own] += start
        places[own : own + opens] += first_open - own
        ends[places[: len(block)]] = places[block]
        start, first_open = start + own, first_open + opens
    pairs = [(inner + one, CAP if other == CAP else inner + other) for one, other in links]
    loops = sum(splice(ends, *pair) for pair in pairs)
    return without(ends, [end for pair in pairs for end in pair if end != CAP]), loops


def without(ends: Ends, unused: Sequence[int]) -> Ends:
    """The diagram renumbered, once no wire leads to the `unused` ends."""
    is_kept = np.ones(len(ends), np.bool_)
    is_kept[list(unused)] = False
    places = np.arange(256, dtype=np.uint8)
    places[: len(ends)] = np.cumsum(is_kept) - 1
    return places[ends[is_kept]]


def wiring_of(ends: Ends, order: int) -> Wiring:
    """Undo `ends_of` for marked legs, up to the order of the copies and of their legs."""
    rows, columns = np.flatnonzero(ends == ROW), np.flatnonzero(ends == COLUMN)
    firsts = np.flatnonzero(ends < np.arange(len(ends)))[::-1]
    named = np.concatenate([rows, columns, firsts])
    wires = np.empty(len(ends), np.int64)
    wires[named] = range(len(named))
    wires[ends[firsts]] = wires[firsts]
    names = "".join(islice(letters(), len(named)))
    copies = sorted(np.sort(wires.reshape(-1, order)).tolist())
    return Wiring(
        tuple("".join(names[wire] for wire in copy) for copy in copies),
        names[: len(rows)],
        names[len(rows) : len(rows) + len(columns)],
    )


@cache
def matchings(order: int, ordered: bool) -> NDArray[np.int64]:
    """The ways in which two copies of the noise share their indices."""
    if ordered:
        return np.arange(order)[None, :]
    if order > _HIGHEST_SYMMETRIC_ORDER:
        raise ValueError(
            f"exact means under symmetric noise go up to order {_HIGHEST_SYMMETRIC_ORDER}, "
            f"not {order}"
        )
    return np.array(list(permutations(range(order))))


def moves(diagrams: Ends, shape: Shape, pivots: int, signal: bool) -> Iterator[tuple[int, Found]]:
    """What is left of each row of `diagrams` by a move on one of its first `pivots` vertices.

    The move is to the `signal`, or else a pairing. Results come in batches, each with the
    number of diagrams done; they are canonical, and `ends` has a row for each.
    """
    check_size(shape.vertices, diagrams.shape[1])
    scratch = new_scratch()
    length = diagrams.shape[1] - shape.order * (1 if signal else 2)
    every_way = matchings(shape.order, shape.ordered or signal)
    some_ways = np.array_split(every_way, -(-len(every_way) // _MATCHINGS_AT_ONCE))
    pairs = min(pivots * shape.vertices, math.comb(shape.vertices, 2))
    most = pivots if signal else len(some_ways[0]) * pairs
    notes = np.zeros((len(some_ways[0]), 2 * shape.order + 1), np.int32)
    step = max(1, _FOUND_AT_ONCE // most)
    for first, ways in product(range(0, len(diagrams), step), some_ways):
        parents = diagrams[first : first + step].copy()
        room = len(parents) * most
        found = Found(
            ends=np.empty(room * length, np.uint8),
            parents=np.empty(room, np.int32),
            loops=np.empty(room, np.uint8),
            ways=np.empty(room, np.int32),
        )
        if signal:
            count = cap_off(parents, shape, pivots, scratch, found)
        else:
            count = pair_off(parents, shape, pivots, ways, notes, scratch, found)
        yield (
            first + len(parents),
            Found(
                found.ends[: count * length].reshape(count, length),
                found.parents[:count] + np.int32(first),
                found.loops[:count].copy(),
                found.ways[:count].copy(),
            ),
        )


def as_keys(diagrams: Ends) -> list[bytes]:
    count, length = diagrams.shape
    keys: list[bytes] = diagrams.view(f"V{length}").ravel().tolist() if length else [b""] * count
    return keys


def as_rows(keys: Sequence[bytes] | dict[bytes, int]) -> Ends:
    return np.frombuffer(b"".join(keys), np.uint8).reshape(len(keys), len(next(iter(keys))))
