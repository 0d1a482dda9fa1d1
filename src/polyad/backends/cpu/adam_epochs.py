"""Adam's epochs on the CPU."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from polyad import checks
from polyad.backends.cpu import cp_apr_sweeps
from polyad.backends.cpu.contractions import Formula
from polyad.backends.cpu.store import Store
from polyad.backends.protocol import AdamSettings, Iterate, State
from polyad.backends.team import Team
from polyad.kernels import packed
from polyad.kernels.gcp import adam_steps, mttkrp, sampling
from polyad.kernels.gcp.formulas import EMPTY
from polyad.kernels.threads import Seat
from polyad.losses.loss import Values
from polyad.objective.problem import Scope
from polyad.tensor import Model


class Stepper:
    """The buffers for steps in one precision."""

    def __init__(
        self, store: Store, given: AdamSettings, like: packed.Reals, rank: int, members: int
    ) -> None:
        data, loss = store.problem.data, store.problem.loss

        def derivative(x: Values, m: Values) -> tuple[float, Values]:
            slopes = loss.derivative(x, m)
            if given.stratified or not data.zeros:
                return 0.0, slopes
            # The "zeros" were drawn from all cells: take back what they add at the nonzeros.
            return 0.0, slopes - np.where(x == 0, 0, loss.derivative(0 * x, m))

        self.source = store.source(given.stratified)
        self.sample = sampling.empty_sample(
            data, self.source, given.nonzeros, given.zeros, like.dtype
        )
        self.formula = Formula(derivative)
        self.program = self.formula.program or EMPTY
        self.workspaces = adam_steps.workspaces(like, rank, self.sample, self.program, members)

    def take(
        self, team: Team, state: adam_steps.State, settings: adam_steps.Settings, key: int
    ) -> None:
        def run(seat: Seat, taken: int, steps: int, halves: int) -> None:
            now, rule = state._replace(steps_taken=taken), settings._replace(steps=steps)
            work, stream = self.workspaces[seat.member], np.uint64(key)
            adam_steps.take_steps(
                seat, self.source, self.sample, now, work, rule, self.program, halves, stream
            )

        def with_python_between(seat: Seat) -> None:
            for taken in range(state.steps_taken, state.steps_taken + settings.steps):
                run(seat, taken, 1, adam_steps.FIRST_HALF)
                self.formula.apply(self.sample.counts, self.workspaces[0].slopes)
                run(seat, taken, 1, adam_steps.SECOND_HALF)

        if self.formula.program is None:
            Team(1).run(with_python_between)
        else:
            both = adam_steps.FIRST_HALF | adam_steps.SECOND_HALF
            team.run(lambda seat: run(seat, state.steps_taken, settings.steps, both))


@dataclass(frozen=True)
class CpuAdam:
    store: Store
    team: Team
    evaluate: Callable[[Model], Iterate]
    settings: AdamSettings
    rank: int
    state: adam_steps.State
    stepper: Stepper

    @classmethod
    def start(
        cls,
        store: Store,
        team: Team,
        evaluate: Callable[[Model], Iterate],
        model: Model,
        settings: AdamSettings,
    ) -> Self:
        samples = settings.nonzeros + settings.zeros
        per_sample = 8 * (len(store.shape) + model.rank // 8 + team.members + 3)
        checks.fits_in_memory(f"a step of {samples:,} samples", samples * per_sample)
        # Gradients, and their squares, scale with the data over the smallest model value.
        values = store.problem.data.values
        largest = store.once("largest", lambda: max(values.max(), -values.min()))
        is_moderate = 1e-6 < largest < 1e7 and not 0 < settings.least_value < 1e-30 * largest
        is_moderate &= max(abs(factor).max() for factor in model.factors) < 1e12
        dtype: DTypeLike = np.float32 if is_moderate else np.float64

        factors = [np.maximum(factor, settings.least_entry) for factor in model.factors]
        parameters = mttkrp.to_sheets(packed.stack(factors, dtype), model.rank)
        moments = packed.aligned_zeros(len(parameters), dtype)
        stepper = Stepper(store, settings, parameters, model.rank, team.members)
        state = adam_steps.State(parameters, moments, moments, 0)
        return cls(store, team, evaluate, settings, model.rank, state, stepper)

    def after_epoch(self, rate: float, key: int) -> Self:
        given, problem = self.settings, self.store.problem
        state = _copy(self.state)
        goal = state.steps_taken + given.steps
        guards = given.epsilon, given.least_entry, given.least_value

        def take(steps: int, team: Team) -> float:
            nonlocal state
            began = time.perf_counter()
            rule = adam_steps.Settings(
                steps, rate, *given.betas, *guards, problem.ridge, problem.fixed_bits
            )
            self.stepper.take(team, state, rule, key)
            state = state._replace(steps_taken=state.steps_taken + steps)
            return time.perf_counter() - began

        # Short steps are slower on a team whose cores share no cache, and the operating system
        # moves threads about. Any team gives the same bits, so each epoch tries both ways.
        team, trial = self.team, given.steps // 100
        if team.members > 1 and trial > 0:
            team = min(Team(1), team, key=lambda each: min(take(trial, each), take(trial, each)))
        take(goal - state.steps_taken, team)
        if state.parameters.dtype == np.float32 and not np.isfinite(state.second_moments).all():
            return self._with(_copy(self.state, np.float64)).after_epoch(rate, key)
        return replace(self, state=state)

    def saved(self) -> State:
        return {"arrays": np.stack(self.state[:3]), "steps": np.array(self.state.steps_taken)}

    def restored(self, state: State) -> Self:
        if state["arrays"].shape != (3, len(self.state.parameters)):
            raise ValueError("the checkpoint's model does not fit the tensor")
        parameters, first, second = state["arrays"]
        return self._with(_copy(adam_steps.State(parameters, first, second, int(state["steps"]))))

    def _with(self, state: adam_steps.State) -> Self:
        """A state that may be of another precision."""
        stepper = Stepper(self.store, self.settings, state.parameters, self.rank, self.team.members)
        return replace(self, state=state, stepper=stepper)

    def iterate(self) -> Iterate:
        store, width = self.store, packed.padded(self.rank)
        table = mttkrp.to_table(self.state.parameters, self.rank)
        if Scope.EM.serves(store.problem):
            return cp_apr_sweeps.evaluate_table(store, self.team, table, self.rank, width)
        if not float(abs(table).max()) < 1e300 ** (1 / 2 / len(store.shape)):
            return Iterate.diverged(self.rank)
        blocks = np.split(
            table.reshape(-1, width)[:, : self.rank].astype(np.float64), np.cumsum(store.shape)
        )
        return self.evaluate(store.problem.normalised((np.ones(self.rank), blocks[:-1])))


def _copy(state: adam_steps.State, dtype: DTypeLike | None = None) -> adam_steps.State:
    parameters, first, second = (packed.aligned_copy(each, dtype) for each in state[:3])
    return adam_steps.State(parameters, first, second, state.steps_taken)
