"""Wirings as arrays of wire ends, and the moves on them. Importing this imports Numba."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice, permutations, product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyad.kernels.compiling import inlined, kernel
from polyad.kernels.simd import bit_count
from polyad.pca.networks.wiring import Wiring, letters

# Numbering a diagram's vertices by their places in it, so that equal diagrams get equal bytes.
#
# A diagram is an array that gives each end of a wire the other one. Vertex v has the `order` ends
# from v * order on, and the open legs come last. An end may also hold a mark, such as CAP.
#
# Vertices that refinement cannot tell apart are taken to be interchangeable. Where they are not,
# one diagram has two forms, which costs time and never a wrong result.


Ends = NDArray[np.uint8]

FIRST_MARK = 252
MOST_VERTICES = 62
_FIRST_OPEN = 64
_RADII = 8
_HASHES = np.random.default_rng(0).integers(0, 2**40, 256)


class Shape(NamedTuple):
    vertices: int
    order: int
    ordered: bool  # whether a vertex's legs differ, as under independent noise


class Scratch(NamedTuple):
    ends: Ends  # the diagram to number
    neighbours: NDArray[np.int64]  # by end: a vertex, an open leg or a mark
    keys: NDArray[np.int64]
    balls: NDArray[np.int64]
    ranks: NDArray[np.int64]  # by neighbour: its cell's first place
    places: NDArray[np.int64]  # the vertices in order
    filled: NDArray[np.int64]
    hashes: NDArray[np.int64]


def new_scratch() -> Scratch:
    return Scratch._make([np.zeros(256, np.uint8), *np.zeros((6, 256), np.int64), _HASHES])


@inlined
def neighbour_at(end: Any, shape: Shape) -> Any:
    """The vertex, open leg or mark that an end belongs to."""
    number, inner = np.int64(end), shape.vertices * shape.order
    if number < inner:
        return number // shape.order
    return number if number >= FIRST_MARK else _FIRST_OPEN + number - inner


@inlined
def _key_by_surroundings(shape: Shape, count: int, scratch: Scratch) -> None:
    """Sizes of the balls around each vertex: those with the fewest others near come first."""
    for place in range(count):
        vertex = scratch.places[place]
        scratch.balls[vertex], scratch.keys[vertex], scratch.ranks[vertex] = 1 << vertex, 0, 0
    for _ in range(_RADII):
        for place in range(count):
            vertex = scratch.places[place]
            ball = scratch.balls[vertex]
            for end in range(vertex * shape.order, (vertex + 1) * shape.order):
                if scratch.neighbours[end] < _FIRST_OPEN:
                    ball |= scratch.balls[scratch.neighbours[end]]
            scratch.filled[vertex] = ball
            scratch.keys[vertex] = scratch.keys[vertex] * 64 + bit_count(ball)
        for place in range(count):
            scratch.balls[scratch.places[place]] = scratch.filled[scratch.places[place]]


@inlined
def _key_by_neighbours(shape: Shape, count: int, scratch: Scratch) -> None:
    for place in range(count):
        vertex, key = scratch.places[place], 0
        for leg in range(shape.order):
            end = vertex * shape.order + leg
            neighbour = scratch.neighbours[end]
            seen = scratch.hashes[
                _FIRST_OPEN - 1 if neighbour == vertex else scratch.ranks[neighbour]
            ]
            if shape.ordered:
                port = scratch.ends[end] % shape.order if neighbour < _FIRST_OPEN else 0
                seen *= 1 + 2 * (leg * shape.order + np.int64(port))
            key += seen
        scratch.keys[vertex] = key


@inlined
def _split_cells(count: int, scratch: Scratch) -> int:
    """Sort each cell by key, part it where keys differ, and count the cells."""
    places, keys, ranks = scratch.places, scratch.keys, scratch.ranks
    for place in range(1, count):
        vertex, at = places[place], place
        while at > ranks[vertex] and keys[places[at - 1]] > keys[vertex]:
            places[at] = places[at - 1]
            at -= 1
        places[at] = vertex
    cells, first = 0, 0
    for place in range(count):
        vertex = places[place]
        if ranks[vertex] == place or keys[vertex] != keys[places[place - 1]]:
            cells, first = cells + 1, place
        ranks[vertex] = first
    return cells


@inlined
def _rank(shape: Shape, count: int, scratch: Scratch) -> None:
    _key_by_surroundings(shape, count, scratch)
    cells, before = 0, -1
    while True:
        before, cells = cells, _split_cells(count, scratch)
        if cells == count:
            return
        if cells == before:
            # Refinement has stalled: set the first vertex of the first tie apart.
            first = 0
            while scratch.ranks[scratch.places[first + 1]] != first:
                first += 1
            for place in range(first + 1, count):
                if scratch.ranks[scratch.places[place]] == first:
                    scratch.ranks[scratch.places[place]] = first + 1
            cells += 1
        _key_by_neighbours(shape, count, scratch)


@inlined
def _write(shape: Shape, count: int, opens: int, scratch: Scratch, out: Ends, at: int) -> None:
    order, inner = shape.order, count * shape.order
    for leg in range(opens):
        other = scratch.neighbours[shape.vertices * order + leg]
        out[at + inner + leg] = other if other >= FIRST_MARK else inner + other - _FIRST_OPEN
    for place in range(count):
        scratch.filled[place] = place * order
    for place in range(count):
        first = scratch.places[place] * order
        # Each wire is written from its earlier end. Legs that are alike go by their neighbours.
        wires = 0
        for end in range(first, first + order):
            other = scratch.ranks[scratch.neighbours[end]]
            if other > place or (other == place and end < scratch.ends[end]):
                slot = wires
                while slot > 0 and scratch.keys[slot - 1] > other * 256 + end:
                    scratch.keys[slot] = scratch.keys[slot - 1]
                    slot -= 1
                scratch.keys[slot] = other * 256 + end
                wires += 1
        for wire in range(wires):
            other, end = scratch.keys[wire] >> 8, scratch.keys[wire] & 255
            near = place * order + end - first if shape.ordered else scratch.filled[place]
            scratch.filled[place] += 1
            if other >= FIRST_MARK:
                out[at + near] = other
                continue
            if other >= _FIRST_OPEN:
                far = inner + other - _FIRST_OPEN
            elif shape.ordered:
                far = other * order + np.int64(scratch.ends[end]) % order
            else:
                far = scratch.filled[other]
                scratch.filled[other] += 1
            out[at + near], out[at + far] = far, near


@kernel
def write_canonical(
    shape: Shape, opens: int, removed: int, scratch: Scratch, out: Ends, at: int
) -> None:
    """Write `scratch.ends` to `out`, without the vertices whose bits are set in `removed`."""
    count = 0
    for vertex in range(shape.vertices):
        if not removed >> vertex & 1:
            scratch.places[count] = vertex
            count += 1
    for end in range(shape.vertices * shape.order + opens):
        neighbour = neighbour_at(scratch.ends[end], shape)
        scratch.neighbours[end] = scratch.ranks[neighbour] = neighbour
    _rank(shape, count, scratch)
    _write(shape, count, opens, scratch, out, at)


# Taking vertices out of diagrams: the two moves of Gaussian integration by parts.
#
# A vertex either pairs with another, leg to leg, or turns into the signal, which leaves a CAP (the
# spike's vector) on each of its wires. A closed wire, or one with two caps, is a factor of n.


CAP = 255


class Found(NamedTuple):
    """Diagrams that moves have left, each with its origin."""

    ends: Ends  # flat
    parents: NDArray[np.int32]
    loops: NDArray[np.uint8]
    ways: NDArray[np.int32]


@inlined
def splice(ends: Ends, one: int, other: int) -> int:
    """Join the wires at two ends, or at an end and a CAP. Return the number of loops closed."""
    near, far = ends[one], CAP if other == CAP else ends[other]
    if near == other or (near == CAP and far == CAP):
        return 1
    if near < FIRST_MARK:
        ends[near] = far
    if far < FIRST_MARK:
        ends[far] = near
    return 0


@inlined
def _describe(
    parent: Ends, shape: Shape, removed: tuple[int, int], ends: Ends, note: NDArray[np.int32]
) -> None:
    """List the new wires by their vertices, sorted. Equal lists mean equal diagrams."""
    for slot in range(2 * shape.order):
        vertex = removed[0] if slot < shape.order else removed[1]
        end = parent[vertex * shape.order + slot % shape.order]
        near, wire = neighbour_at(end, shape), 0
        if near < FIRST_MARK and near != removed[0] and near != removed[1]:
            wire = 1 + 256 * near + neighbour_at(ends[end], shape)
        while slot > 0 and note[slot - 1] > wire:
            note[slot] = note[slot - 1]
            slot -= 1
        note[slot] = wire


@inlined
def _first_equal(notes: NDArray[np.int32], last: int) -> int:
    for row in range(last):
        differences = 0
        for column in range(notes.shape[1]):
            differences |= notes[row, column] ^ notes[last, column]
        if not differences:
            return row
    return last


@kernel
def pair_off(
    parents: Ends,
    shape: Shape,
    pivots: int,
    matchings: NDArray[np.int64],
    notes: NDArray[np.int32],
    scratch: Scratch,
    found: Found,
) -> int:
    """Pair each of the first `pivots` vertices with each later one, by each of `matchings`."""
    order, length = shape.order, parents.shape[1]
    opens, count = length - shape.vertices * order, 0
    for parent in range(len(parents)):
        for one in range(pivots):
            for other in range(one + 1, shape.vertices):
                first = count
                for matching in range(len(matchings)):
                    for end in range(length):
                        scratch.ends[end] = parents[parent, end]
                    loops = 0
                    for leg in range(order):
                        far = other * order + matchings[matching, leg]
                        loops += splice(scratch.ends, one * order + leg, far)
                    _describe(
                        parents[parent], shape, (one, other), scratch.ends, notes[count - first]
                    )
                    notes[count - first, 2 * order] = loops
                    same = first + _first_equal(notes, count - first)
                    if same < count:
                        found.ways[same] += 1
                        continue
                    removed, at = 1 << one | 1 << other, count * (length - 2 * order)
                    write_canonical(shape, opens, removed, scratch, found.ends, at)
                    found.parents[count], found.loops[count], found.ways[count] = parent, loops, 1
                    count += 1
    return count


@kernel
def cap_off(parents: Ends, shape: Shape, pivots: int, scratch: Scratch, found: Found) -> int:
    """Turn each of the first `pivots` vertices into the signal."""
    order, length = shape.order, parents.shape[1]
    opens, count = length - shape.vertices * order, 0
    for parent in range(len(parents)):
        for vertex in range(pivots):
            for end in range(length):
                scratch.ends[end] = parents[parent, end]
            loops = 0
            for end in range(vertex * order, (vertex + 1) * order):
                loops += splice(scratch.ends, end, CAP)
            at = count * (length - order)
            write_canonical(shape, opens, 1 << vertex, scratch, found.ends, at)
            found.parents[count], found.loops[count], found.ways[count] = parent, loops, 1
            count += 1
    return count


# Wirings as arrays of wire ends, and the moves on them. Importing this imports Numba.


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


# Every distinct wiring of a given size.


def distinct_wirings(order: int, copies: int, rows: int, columns: int) -> list[Wiring]:
    """Up to the order of copies, of legs and of a side's open legs, and up to transposition."""
    spare = copies * order - rows - columns
    if spare < 0 or spare % 2:
        return []
    shape = Shape(copies, order, False)
    unfinished = {bytes([LOOSE]) * (copies * order)}
    for _ in range(rows + columns + spare // 2):
        unfinished = {
            canonical(wired, shape)
            for key in unfinished
            for wired in _with_one_more(np.frombuffer(key, np.uint8), order, rows, columns)
        }
    wirings = {key: wiring_of(np.frombuffer(key, np.uint8), order) for key in sorted(unfinished)}
    return [
        wiring
        for key, wiring in wirings.items()
        if rows != columns or key <= fingerprint(wiring.transposed())
    ]


def _with_one_more(ends: Ends, order: int, rows: int, columns: int) -> Iterator[Ends]:
    """Each way to settle one loose leg. The open legs go first, on any copy."""
    loose = np.flatnonzero(ends == LOOSE)
    placed = np.count_nonzero((ends == ROW) | (ends == COLUMN))
    is_open = placed < rows + columns
    candidates = loose if is_open else loose[1:]
    for end in candidates[np.unique(candidates // order, return_index=True)[1]]:
        wired = ends.copy()
        if is_open:
            wired[end] = ROW if placed < rows else COLUMN
        else:
            wired[end], wired[loose[0]] = loose[0], end
        yield wired
