"""Heating: GCP with stochastic gradients and Adam (Kolda and Hong, 2020)."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from polyad import checks
from polyad.backends.protocol import AdamSettings, AdamState, Engine, Iterate, State
from polyad.objective.problem import Scope
from polyad.solvers.factors import balanced
from polyad.solvers.stage import Context, Move, Moves, Outcome, Stage, Stop
from polyad.tensor import Model

# Both guards are relative to the data: a fixed one would swamp the rates of a very sparse tensor.
_LEAST_ENTRY = 1e-8  # times a typical factor entry
_LEAST_VALUE = 1e-6  # times a typical model value
POISSON_RATE, _RELATIVE_RATE = 1e-3, 1e-2


@dataclass(frozen=True)
class Adam(Stage, listed=True):
    """GCP-Adam, for any loss.

    An epoch that ends worse than the one before is undone, and the rate decays. The first epoch
    is always kept: that is what lifts a model out of the optimum that MU left it in.

    Parameters
    ----------
    epochs
        The most epochs.
    samples
        Nonzeros and zeros drawn for each step. By default max(1000, 3 nnz / 1000) of each.
        A dense tensor's are all drawn uniformly.
    sampling
        ``"semi-stratified"`` draws its zeros from all cells without a test, and corrects for it.
    steps
        Steps in an epoch.
    rate, betas, epsilon
        Adam's own parameters. The rate is by default a hundredth of a typical factor entry; for
        the Poisson loss, Kolda and Hong's 1e-3 if that is more.
    decay
        What the rate is multiplied by after a failed epoch.
    failures
        The stage stops at this many failed epochs: by default 2, or 4 if the rate is relative.
    """

    epochs: int = 1000
    samples: tuple[int, int] | None = None
    sampling: Literal["stratified", "semi-stratified"] = "stratified"
    steps: int = 1000
    rate: float | None = None
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8
    decay: float = 0.1
    failures: int | None = None

    def __post_init__(self) -> None:
        checks.whole_number("epochs", self.epochs, 0)
        if self.samples is not None:
            counts = checks.pair("samples", self.samples, "(nonzeros, zeros)")
            samples = tuple(checks.whole_number("samples", count, 1) for count in counts)
            object.__setattr__(self, "samples", samples)
        checks.one_of("sampling", self.sampling, ("stratified", "semi-stratified"))
        checks.whole_number("steps", self.steps, 1, 10**9)
        if self.rate is not None:
            checks.real_number("rate", self.rate, "(0, inf)")
        rates = checks.pair("betas", self.betas, "(beta1, beta2)")
        betas = tuple(checks.real_number("betas", beta, "[0, 1)") for beta in rates)
        object.__setattr__(self, "betas", betas)
        checks.real_number("epsilon", self.epsilon, "(0, inf)")
        checks.real_number("decay", self.decay, "(0, 1]")
        if self.failures is not None:
            checks.whole_number("failures", self.failures, 1)

    @property
    def most_moves(self) -> int:
        return self.epochs

    def advance(self, start: Iterate, context: Context) -> Moves:
        problem = context.engine.problem
        entry = (problem.typical / start.rank) ** (1 / len(problem.free))
        entry *= math.prod(len(factor) for factor in problem.fixed.values()) ** (
            0.5 / len(problem.free)
        )
        factors = [factor.T for factor in balanced(start.model(), problem)]
        # Counts keep Kolda and Hong's constants. Other data has units, which those must follow.
        is_counts = Scope.CP_APR.serves(problem)
        slope = 1.0 if is_counts else problem.spread / entry / sum(map(len, problem.modes))
        settings = self._settings(context.engine, entry, slope)
        state = context.engine.start_adam(Model(np.ones(start.rank), factors), settings)
        kept, to_beat = start, math.inf
        rate = float(self.rate or max(POISSON_RATE if is_counts else 0, _RELATIVE_RATE * entry))
        # A relative rate starts high, and needs more decays to end low.
        failures = self.failures or (2 if self.rate or rate == POISSON_RATE else 4)
        epoch = 0
        if (last := context.resumed) and last.state:
            saved, epoch, kept = last.state(), last.iteration, replace(last.iterate, event="")
            state, (to_beat, rate, failures) = state.restored(saved), saved["progress"].tolist()
        while epoch < self.epochs and failures > 0:
            trial = state.after_epoch(rate, int(context.random.integers(2**63)))
            reached, epoch = trial.iterate(), epoch + 1
            if reached.objective < to_beat:
                state, kept, to_beat = trial, reached, reached.objective
            else:
                reached, rate, failures = (
                    replace(kept, event="undone"),
                    rate * self.decay,
                    failures - 1,
                )
            yield Move(
                "Adam", epoch, reached, state=partial(_saved, state, to_beat, rate, failures)
            )
        return Outcome(kept, Stop.BUDGET if failures > 0 else Stop.STALLED)

    def _settings(self, engine: Engine, entry: float, slope: float) -> AdamSettings:
        """Given a typical factor `entry`, and its typical gradient."""
        problem = engine.problem
        nonzeros, zeros = self.samples or (max(1000, math.ceil(3 * engine.nnz / 1000)),) * 2
        return AdamSettings(
            nonzeros=nonzeros,
            zeros=zeros,
            stratified=self.sampling == "stratified",
            steps=int(self.steps),
            betas=self.betas,
            epsilon=float(self.epsilon) * slope,
            least_entry=_LEAST_ENTRY * entry if problem.nonnegative else -math.inf,
            least_value=_LEAST_VALUE * problem.typical if problem.loss.nonnegative else 0.0,
        )


def _saved(state: AdamState, *progress: float) -> State:
    return state.saved() | {"progress": np.array(progress)}
