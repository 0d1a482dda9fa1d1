"""Adam's epochs on the CPU."""

import time
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from polyad import checks
from polyad.engines.cpu import objective
from polyad.engines.cpu.store import Store
from polyad.engines.cpu.team import Team
from polyad.engines.protocol import AdamSettings, Iterate
from polyad.kernels import adam, packed, sampling
from polyad.kernels.occupancy import Occupancy, occupancy
from polyad.kernels.threads import Seat
from polyad.tensor import Model


@dataclass(frozen=True)
class CpuAdam:
    store: Store
    team: Team
    settings: AdamSettings
    rank: int
    state: adam.State
    sample: sampling.Sample
    occupancy: Occupancy
    workspaces: list[adam.Workspace]

    @classmethod
    def start(cls, store: Store, team: Team, model: Model, settings: AdamSettings) -> Self:
        tensor = store.tensor
        samples = settings.nonzeros + settings.zeros
        per_sample = 8 * (tensor.order + model.rank // 8 + team.members + 3)
        checks.fits_in_memory(f"a step of {samples:,} samples", samples * per_sample)
        # Gradients, and their squares, scale with the counts over the smallest model value.
        largest = tensor.values.max()
        is_moderate = 1e-6 < largest < 1e7 and largest / settings.least_value < 1e30
        dtype = np.float32 if is_moderate else np.float64

        factors = [np.maximum(factor, settings.least_entry) for factor in model.factors]
        parameters = adam.to_sheets(packed.stack(factors, dtype), model.rank)
        moments = packed.aligned_zeros(len(parameters), dtype)
        sample = sampling.empty_sample(
            tensor, settings.nonzeros, settings.zeros, settings.stratified, dtype
        )
        workspaces = adam.workspaces(parameters, model.rank, sample, team.members)
        state = adam.State(parameters, moments, moments, 0)
        return cls(store, team, settings, model.rank, state, sample, occupancy(tensor), workspaces)

    def after_epoch(self, rate: float, key: int) -> Self:
        given, (parameters, first, second, taken) = self.settings, self.state
        arrays = _copy(parameters), _copy(first), _copy(second)
        cells = self.occupancy, self.store.tensor.values
        goal = taken + given.steps

        def take(steps: int, team: Team) -> float:
            nonlocal taken
            began = time.perf_counter()
            state = adam.State(*arrays, taken)
            settings = adam.Settings(
                steps, rate, *given.betas, given.epsilon, given.least_entry, given.least_value
            )

            def job(seat: Seat) -> None:
                work = self.workspaces[seat.member]
                adam.take_steps(seat, *cells, self.sample, state, work, settings, np.uint64(key))

            team.run(job)
            taken += steps
            return time.perf_counter() - began

        # Short steps are slower on a team whose cores share no cache, and the operating system
        # moves threads about. Any team gives the same bits, so each epoch tries both ways.
        team, trial = self.team, given.steps // 100
        if team.members > 1 and trial > 0:
            team = min(Team(1), team, key=lambda each: min(take(trial, each), take(trial, each)))
        take(goal - taken, team)
        return replace(self, state=adam.State(*arrays, taken))

    def iterate(self) -> Iterate:
        table = adam.to_table(self.state.parameters, self.rank)
        return objective.evaluate_table(
            self.store, self.team, table, self.rank, packed.padded(self.rank)
        )


def _copy(array: packed.Reals) -> packed.Reals:
    copy = packed.aligned_empty(len(array), array.dtype)
    copy[:] = array
    return copy
