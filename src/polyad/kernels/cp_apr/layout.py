"""Nonzeros laid out so that one vector operation advances several factor rows at once.

For each mode, rows are sorted by their number of nonzeros and dealt into *groups* that fill the
LANES of a vector. A short row takes one lane; a longer one *spreads* over 2, 4, ... or all of
them. A *step* holds one nonzero per lane. No sum then crosses lanes until a pass over a group
ends, and nothing is padded to the rank.

Consecutive groups form *tasks* for threads to claim. A row too long for one task is cut into
*pieces* that a team shares. Neither depends on the team's size, so neither do the results.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from polyad.kernels.compiling import kernel
from polyad.kernels.packed import Indices, Integers, Reals, aligned_zeros, first_rows
from polyad.kernels.simd import LANES
from polyad.tensor import SparseTensor
from polyad.tensor.arrays import Doubles

# A row spreads further once it needs more steps than this, so that a group stays in the L1 cache.
_GROUP_STEPS = 32
_PIECE_STEPS = 128
_TASKS_PER_MODE = 96
_LEAST_TASK_STEPS = 32
# What a group costs besides its steps, in steps.
_GROUP_OVERHEAD = 4


class Lanes(NamedTuple):
    """All modes' groups. Each `first_*` array ends with the total, so slices are `[i:i + 2]`."""

    first_tasks: Integers  # by mode
    first_groups: Integers  # by task
    first_steps: Integers  # by group
    first_pieces: Integers  # by group; a group in one piece counts none
    spreads: Integers  # by group: lanes per row
    rows: Indices  # by group and lane: the table row being solved
    others: Indices  # by step, other mode and lane: table rows
    values: Reals  # by step and lane: 0 for padding; for a missing cell, minus its share of a slice


class _ModePlan(NamedTuple):
    task_groups: Integers
    steps: Integers
    spreads: Integers
    rows: Indices
    row_lanes: Integers  # by row: its first lane, counted over the mode's groups


def lay_out(
    tensor: SparseTensor, dtype: DTypeLike, each: Callable[..., Any] = map, only: int | None = None
) -> Lanes:
    """Lay out every mode, or `only` one. `each` is a `map`, which may run the modes in parallel.

    Negative values mark missing cells.
    """
    starts = first_rows(tensor.shape)
    coords, modes = tensor.coords.reshape(-1), range(tensor.order)
    dealt = modes if only is None else [only]

    def plan(mode: int) -> _ModePlan:
        lengths = np.zeros(tensor.shape[mode] if mode in dealt else 0, np.int64)
        if mode in dealt:
            _count_rows(coords, tensor.order, mode, lengths)
        return _plan(lengths, starts[mode], starts[-1])

    plans = list(each(plan, modes))
    steps = np.concatenate([plan.steps for plan in plans])
    # A power of two of pieces divides evenly among the usual numbers of threads.
    pieces = 2 ** np.ceil(np.log2(np.maximum(steps / _PIECE_STEPS, 1))).astype(np.int64)
    lanes = Lanes(
        first_tasks=_running([len(plan.task_groups) for plan in plans]),
        first_groups=_running(np.concatenate([plan.task_groups for plan in plans])),
        first_steps=_running(steps),
        first_pieces=_running(np.where(pieces > 1, pieces, 0)),
        spreads=np.concatenate([plan.spreads for plan in plans]),
        rows=np.concatenate([plan.rows for plan in plans]),
        others=np.empty(steps.sum() * (tensor.order - 1) * LANES, np.int32),
        values=aligned_zeros(steps.sum() * LANES, dtype),
    )

    def deal(mode: int) -> None:
        first, last = lanes.first_groups[lanes.first_tasks[mode : mode + 2]]
        begin, end = lanes.first_steps[[first, last]] * (tensor.order - 1) * LANES
        lanes.others[begin:end] = starts[-1]
        groups, first_lanes = np.divmod(plans[mode].row_lanes + first * LANES, LANES)
        cursors = np.stack([lanes.first_steps[groups] * LANES + first_lanes, lanes.spreads[groups]])
        _deal(coords, tensor.values, starts, mode, cursors.T.ravel(), lanes.others, lanes.values)

    list(each(deal, dealt))
    return lanes


def _running(counts: Any) -> Integers:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def _plan(lengths: Integers, first_row: int, padding_row: int) -> _ModePlan:
    longest_first = np.argsort(-lengths, kind="stable")
    sorted_lengths = lengths[longest_first]
    # Each class of rows starts a new group. The last class holds the empty rows.
    spreads = [LANES >> halvings for halvings in range(LANES.bit_length())] + [1]
    limits = [_GROUP_STEPS * spread // 2 for spread in spreads[:-2]] + [0, -1]
    ends = np.searchsorted(-sorted_lengths, -np.array(limits))

    row_lanes = np.empty(len(lengths), np.int64)
    steps, rows = [], []
    lanes_used = 0
    for spread, (start, end) in zip(spreads, pairwise([0, *ends]), strict=True):
        members = longest_first[start:end]
        steps.append(-(-sorted_lengths[start : end : LANES // spread] // spread))
        lane_rows = np.full(len(steps[-1]) * LANES, padding_row, np.int32)
        lane_rows[: len(members) * spread] = np.repeat(members + first_row, spread)
        rows.append(lane_rows)
        row_lanes[members] = lanes_used + spread * np.arange(len(members))
        lanes_used += len(lane_rows)

    group_steps = np.concatenate(steps)
    costs = _running(group_steps + _GROUP_OVERHEAD)
    task_cost = max(_LEAST_TASK_STEPS, costs[-1] // _TASKS_PER_MODE)
    task_groups = np.bincount(costs[:-1] // task_cost)
    return _ModePlan(
        task_groups=task_groups[task_groups > 0],
        steps=group_steps,
        spreads=np.repeat(spreads, list(map(len, steps))),
        rows=np.concatenate(rows),
        row_lanes=row_lanes,
    )


def shared_tasks(lanes: Lanes, members: int) -> Integers:
    """For each mode, how many of its first tasks are long rows that the team solves together."""
    counts = []
    for first, last in pairwise(lanes.first_tasks):
        groups = lanes.first_groups[first : last + 1]
        steps = np.diff(lanes.first_steps[groups])
        in_pieces = (np.diff(groups) == 1) & (np.diff(lanes.first_pieces[groups]) > 0)
        # Smaller tasks leave little imbalance when each goes to one member.
        shared = in_pieces & (steps * members * 8 > steps.sum()) & (members > 1)
        counts.append(np.argmin(np.append(shared, False)))
    return np.array(counts, np.int64)


@kernel
def _count_rows(coords: Indices, order: int, mode: int, lengths: Integers) -> None:
    for cell in range(len(coords) // order):
        lengths[coords[cell * order + mode]] += 1


@kernel
def _deal(
    coords: Indices,
    counts: Doubles,
    starts: Integers,
    mode: int,
    cursors: Integers,
    others: Indices,
    values: Reals,
) -> None:
    """Put each nonzero in its row's next slot. `cursors` pairs that slot with the row's spread."""
    order = len(starts) - 1
    # Pi averages 1 over a slice, so one missing cell is this much of it.
    share = 1.0
    for other in range(order):
        share /= starts[other + 1] - starts[other] if other != mode else 1
    for cell in range(len(counts)):
        cursor = 2 * coords[cell * order + mode]
        slot, spread = cursors[cursor], cursors[cursor + 1]
        cursors[cursor] = slot + 1 if (slot + 1) & (spread - 1) else slot + 1 - spread + LANES
        values[slot] = counts[cell] if counts[cell] > 0 else -share
        lane = slot & (LANES - 1)
        at = (slot - lane) * (order - 1) + lane
        for other in range(order):
            if other != mode:
                others[at] = coords[cell * order + other] + starts[other]
                at += LANES
