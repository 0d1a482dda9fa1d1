"""Steps of GCP-Adam for the Poisson loss, run by a team of threads.

Parameters are held in *sheets*: one table for each CHUNK of components. A team divides the
sheets, not the samples, so members write to no common memory and exchange only model values.
"""

import math
from typing import NamedTuple

import numpy as np

from polyad.kernels.compiling import inlined, kernel
from polyad.kernels.memory import add_to_rows, gather_rows, load, store
from polyad.kernels.occupancy import Occupancy
from polyad.kernels.packed import Doubles, Reals, aligned_empty, aligned_zeros, padded
from polyad.kernels.sampling import Sample, draw, mixed
from polyad.kernels.shuffles import CHUNK, as_rows, row_sums
from polyad.kernels.threads import Seat, enter, leave, share, wait_for_team
from polyad.kernels.vector import LANES, Vector, full, maximum, square_root, where

_BLOCK = LANES * CHUNK


class Settings(NamedTuple):
    steps: int
    rate: float
    beta1: float
    beta2: float
    epsilon: float  # added to the root of the second moment
    least_entry: float
    least_value: float  # added to the model's value in the loss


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
    later_products: Reals  # one member's, by mode: slopes times the rows of all later modes


def to_sheets(table: Reals, rank: int) -> Reals:
    return _swap_axes(table, (-1, padded(rank) // CHUNK, CHUNK))


def to_table(sheets: Reals, rank: int) -> Reals:
    return _swap_axes(sheets, (padded(rank) // CHUNK, -1, CHUNK))


def _swap_axes(flat: Reals, shape: tuple[int, int, int]) -> Reals:
    source = flat.reshape(shape).swapaxes(0, 1)
    swapped = aligned_empty(len(flat), flat.dtype)
    swapped.reshape(source.shape)[:] = source
    return swapped


def workspaces(parameters: Reals, rank: int, sample: Sample, members: int) -> list[Workspace]:
    size, dtype = len(sample.counts), parameters.dtype
    shared = (
        aligned_zeros(len(parameters), dtype),
        aligned_zeros(padded(rank) // CHUNK * size, dtype),
    )
    own_sizes = size, len(sample.rows) // size * _BLOCK
    return [
        Workspace(*shared, *(aligned_zeros(own, dtype) for own in own_sizes))
        for _ in range(members)
    ]


@inlined
def _poisson_derivative(counts: Vector, values: Vector) -> Vector:
    return 1.0 - counts / values


@inlined
def _evaluate_sheets(seat: Seat, sample: Sample, parameters: Reals, work: Workspace) -> None:
    size = len(sample.counts)
    sheets = len(work.sheet_values) // size
    first, last = share(seat, len(work.sheet_values) // LANES)
    for sheet in range(first * LANES // size, -(-last * LANES // size)):
        origin = sheet * (len(parameters) // sheets)
        begin, end = max(0, first * LANES - sheet * size), min(size, last * LANES - sheet * size)
        for at in range(begin, end, LANES):
            product = gather_rows(parameters, (sample.rows, at, 1, CHUNK, origin), LANES)
            for rows in range(at + size, len(sample.rows), size):
                product *= gather_rows(parameters, (sample.rows, rows, 1, CHUNK, origin), LANES)
            store(work.sheet_values, sheet * size + at, row_sums(product, LANES))


@inlined
def _fill_slopes(sample: Sample, work: Workspace, least_value: float) -> None:
    size = len(sample.counts)
    for at in range(0, size, LANES):
        values = load(work.sheet_values, at, LANES) + least_value
        for other in range(at + size, len(work.sheet_values), size):
            values += load(work.sheet_values, other, LANES)
        counts = load(sample.counts, at, LANES)
        slopes = _poisson_derivative(counts, values)
        if not sample.stratified:
            # The "zeros" were drawn from all cells: take back what they add at the nonzeros.
            slopes -= where(counts > 0.0, _poisson_derivative(0.0, values), 0.0)
        store(work.slopes, at, slopes * load(sample.weights, at, LANES))


@inlined
def _add_gradient(
    sample: Sample, parameters: Reals, work: Workspace, origin: int, first: int, last: int
) -> None:
    """Add one sheet's gradient for the modes from `first` up to `last`."""
    size = len(sample.counts)
    order = len(sample.rows) // size
    for at in range(0, size, LANES):
        later = as_rows(load(work.slopes, at, LANES), CHUNK)
        for mode in range(order - 1, first, -1):
            store(work.later_products, mode * _BLOCK, later)
            picks = sample.rows, mode * size + at, 1, CHUNK, origin
            later *= gather_rows(parameters, picks, LANES)
        store(work.later_products, first * _BLOCK, later)
        earlier = full(parameters, 1.0, _BLOCK)
        for mode in range(last):
            picks = sample.rows, mode * size + at, 1, CHUNK, origin
            if mode >= first:
                others = earlier * load(work.later_products, mode * _BLOCK, _BLOCK)
                add_to_rows(work.gradient, picks, others)
            if mode + 1 < last:
                earlier *= gather_rows(parameters, picks, LANES)


@kernel
def sampled_gradient(
    seat: Seat, sample: Sample, parameters: Reals, work: Workspace, least_value: float
) -> None:
    """Add a drawn sample's gradient to `work.gradient`."""
    _evaluate_sheets(seat, sample, parameters, work)
    wait_for_team(seat)
    _fill_slopes(sample, work, least_value)
    size = len(sample.counts)
    sheets, order = len(work.sheet_values) // size, len(sample.rows) // size
    first, last = share(seat, sheets * order)
    for sheet in range(first // order, -(-last // order)):
        begin, end = max(0, first - sheet * order), min(order, last - sheet * order)
        _add_gradient(sample, parameters, work, sheet * (len(parameters) // sheets), begin, end)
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
        # Only padding is ever zero, and it must stay so.
        store(state.parameters, at, where(entries > 0.0, moved, 0.0))
        store(state.first_moments, at, mean)
        store(state.second_moments, at, square)
        store(gradient, at, full(gradient, 0.0, LANES))


@kernel
def take_steps(
    seat: Seat,
    cells: Occupancy,
    values: Doubles,
    sample: Sample,
    state: State,
    work: Workspace,
    settings: Settings,
    key: np.uint64,
) -> None:
    """Take `settings.steps` steps, in place."""
    float_mode = enter(seat)
    for step in range(state.steps_taken + 1, state.steps_taken + settings.steps + 1):
        draw(seat, cells, values, sample, mixed(key, step))
        wait_for_team(seat)
        sampled_gradient(seat, sample, state.parameters, work, settings.least_value)
        _update(seat, state, work.gradient, settings, step)
    wait_for_team(seat)
    leave(seat, float_mode)
