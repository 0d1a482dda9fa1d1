"""Steps of GCP-Adam, run by a team of threads."""

import math
from typing import NamedTuple

import numpy as np

from polyad.kernels.compiling import inlined, kernel
from polyad.kernels.gcp.formulas import Program, apply, registers_for
from polyad.kernels.gcp.mttkrp import add_products, product_scratch, sheet_values
from polyad.kernels.gcp.sampling import Sample, Source, draw, mixed
from polyad.kernels.packed import Reals, aligned_zeros, padded
from polyad.kernels.simd import CHUNK, LANES, full, load, maximum, square_root, store, where
from polyad.kernels.threads import Seat, enter, leave, regroup, share, wait_for_team

FIRST_HALF, SECOND_HALF = 1, 2


class Settings(NamedTuple):
    steps: int
    rate: float
    beta1: float
    beta2: float
    epsilon: float  # added to the root of the second moment
    least_entry: float
    least_value: float  # added to the model's value in the loss
    ridge: float
    fixed_modes: int  # a bit for each


class State(NamedTuple):
    """Sheets, and how many steps made them."""

    parameters: Reals
    first_moments: Reals
    second_moments: Reals
    steps_taken: int


class Workspace(NamedTuple):
    gradient: Reals  # sheets; all zero between steps
    sheet_values: Reals  # by sheet and sample: that sheet's part of the model's value
    slopes: Reals  # one member's, by sample: its weight times the loss's derivative
    scratch: Reals  # one member's
    registers: Reals  # one member's


def workspaces(
    parameters: Reals, rank: int, sample: Sample, derivative: Program, members: int
) -> list[Workspace]:
    size, dtype = len(sample.counts), parameters.dtype
    gradient = aligned_zeros(len(parameters), dtype)
    values = aligned_zeros(padded(rank) // CHUNK * size, dtype)
    return [
        Workspace(
            gradient,
            values,
            aligned_zeros(size, dtype),
            product_scratch(len(sample.rows) // size, dtype),
            registers_for(derivative, dtype),
        )
        for _ in range(members)
    ]


@inlined
def _evaluate_sheets(seat: Seat, sample: Sample, parameters: Reals, work: Workspace) -> None:
    size = len(sample.counts)
    sheets = len(work.sheet_values) // size
    first, last = share(seat, len(work.sheet_values) // LANES)
    for sheet in range(first * LANES // size, -(-last * LANES // size)):
        origin = sheet * (len(parameters) // sheets)
        begin, end = max(0, first * LANES - sheet * size), min(size, last * LANES - sheet * size)
        for at in range(begin, end, LANES):
            values = sheet_values(sample.rows, size, parameters, origin, at)
            store(work.sheet_values, sheet * size + at, values)


@kernel
def sample_values(
    seat: Seat, sample: Sample, parameters: Reals, work: Workspace, least_value: float
) -> None:
    """Leave the model's values at a drawn sample in `work.slopes`."""
    _evaluate_sheets(seat, sample, parameters, work)
    wait_for_team(seat)
    size = len(sample.counts)
    for at in range(0, size, LANES):
        values = load(work.sheet_values, at, LANES) + least_value
        for other in range(at + size, len(work.sheet_values), size):
            values += load(work.sheet_values, other, LANES)
        store(work.slopes, at, values)


@kernel
def sampled_gradient(seat: Seat, sample: Sample, parameters: Reals, work: Workspace) -> None:
    """Add the gradient to `work.gradient`, given the loss's derivatives in `work.slopes`."""
    for at in range(0, len(work.slopes), LANES):
        weights = load(sample.weights, at, LANES)
        store(work.slopes, at, where(weights > 0.0, load(work.slopes, at, LANES) * weights, 0.0))
    sheets, order = len(work.sheet_values) // len(work.slopes), len(sample.rows) // len(work.slopes)
    add_products(
        seat, sample.rows, work.slopes, parameters, work.gradient, work.scratch, sheets, 0, order
    )


@inlined
def _restrain(
    seat: Seat, source: Source, parameters: Reals, work: Workspace, given: Settings
) -> None:
    """Add the ridge's gradient, and take away that of the fixed modes."""
    starts = source.cells.first_rows
    sheets, order = len(work.sheet_values) // len(work.slopes), len(starts) - 1
    first, last = share(seat, sheets * order)
    for task in range(first, last):
        origin, mode = task // order * (len(parameters) // sheets), task % order
        is_free = 1.0 - (given.fixed_modes >> mode & 1)
        for at in range(origin + starts[mode] * CHUNK, origin + starts[mode + 1] * CHUNK, CHUNK):
            penalty = 2 * given.ridge * load(parameters, at, CHUNK)
            store(work.gradient, at, is_free * (load(work.gradient, at, CHUNK) + penalty))
    wait_for_team(seat)


@inlined
def _update(seat: Seat, state: State, gradient: Reals, settings: Settings, step: int) -> None:
    beta1, beta2 = settings.beta1, settings.beta2
    # Both bias corrections are folded into two scalars.
    root = math.sqrt(1 - math.pow(beta2, float(step)))
    rate = settings.rate * root / (1 - math.pow(beta1, float(step)))
    epsilon = settings.epsilon * root
    first, last = share(seat, len(gradient) // LANES)
    for at in range(first * LANES, last * LANES, LANES):
        slope = load(gradient, at, LANES)
        # One product in each sum: with two, unrolled copies of the loop may fuse different ones.
        mean, square = load(state.first_moments, at, LANES), load(state.second_moments, at, LANES)
        mean += (1 - beta1) * (slope - mean)
        square += (1 - beta2) * (slope * slope - square)
        entries = load(state.parameters, at, LANES)
        moved = maximum(
            entries - rate * mean / (square_root(square) + epsilon), settings.least_entry
        )
        # Padding has no gradient, and the bound must not lift it.
        store(state.parameters, at, where(square > 0.0, moved, entries))
        store(state.first_moments, at, mean)
        store(state.second_moments, at, square)
        store(gradient, at, full(gradient, 0.0, LANES))


@kernel
def take_steps(
    seat: Seat,
    source: Source,
    sample: Sample,
    state: State,
    work: Workspace,
    settings: Settings,
    derivative: Program,
    halves: int,
    key: np.uint64,
) -> None:
    """Take `settings.steps` steps, in place.

    For a derivative that only Python can compute, call it for each of a step's `halves` in turn.
    """
    float_mode = enter(seat)
    for step in range(state.steps_taken + 1, state.steps_taken + settings.steps + 1):
        if halves & FIRST_HALF:
            draw(seat, source, sample, mixed(key, step))
            seat = regroup(seat)
            if seat.members == 0:
                leave(seat, float_mode)
                return
            sample_values(seat, sample, state.parameters, work, settings.least_value)
        if halves == FIRST_HALF | SECOND_HALF:
            apply(derivative, work.registers, sample.counts, work.slopes)
        if halves & SECOND_HALF:
            sampled_gradient(seat, sample, state.parameters, work)
            if settings.ridge > 0 or settings.fixed_modes != 0:
                _restrain(seat, source, state.parameters, work, settings)
            _update(seat, state, work.gradient, settings, step)
    wait_for_team(seat)
    leave(seat, float_mode)
