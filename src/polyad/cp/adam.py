"""Heating: GCP with stochastic gradients and Adam (Kolda and Hong, 2020)."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from polyad import checks
from polyad.cp.stage import Context, Move, Moves, Outcome, Stage, Stop
from polyad.engines import AdamSettings, Engine, Iterate
from polyad.tensor import Model

# Both guards are relative to the data: a fixed one would swamp the rates of a very sparse tensor.
_LEAST_ENTRY = 1e-8  # times a typical factor entry
_LEAST_VALUE = 1e-6  # times the mean count per cell


@dataclass(frozen=True)
class Adam(Stage):
    """GCP-Adam on the Poisson loss.

    An epoch that ends worse than the one before is undone, and the rate decays. The first epoch
    is always kept: that is what lifts a model out of the optimum that MU left it in.

    Parameters
    ----------
    epochs
        The most epochs.
    samples
        Nonzeros and zeros drawn for each step. By default max(1000, 3 nnz / 1000) of each.
    sampling
        ``"semi-stratified"`` draws its zeros from all cells without a test, and corrects for it.
    steps
        Steps in an epoch.
    rate, betas, epsilon
        Adam's own parameters.
    decay
        What the rate is multiplied by after a failed epoch.
    failures
        The stage stops at this many failed epochs.
    """

    epochs: int = 1000
    samples: tuple[int, int] | None = None
    sampling: Literal["stratified", "semi-stratified"] = "stratified"
    steps: int = 1000
    rate: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8
    decay: float = 0.1
    failures: int = 2

    def __post_init__(self) -> None:
        checks.whole_number("epochs", self.epochs, 0)
        if self.samples is not None:
            counts = checks.pair("samples", self.samples, "(nonzeros, zeros)")
            samples = tuple(checks.whole_number("samples", count, 1) for count in counts)
            object.__setattr__(self, "samples", samples)
        checks.one_of("sampling", self.sampling, ("stratified", "semi-stratified"))
        checks.whole_number("steps", self.steps, 1, 10**9)
        checks.real_number("rate", self.rate, "(0, inf)")
        rates = checks.pair("betas", self.betas, "(beta1, beta2)")
        betas = tuple(checks.real_number("betas", beta, "[0, 1)") for beta in rates)
        object.__setattr__(self, "betas", betas)
        checks.real_number("epsilon", self.epsilon, "(0, inf)")
        checks.real_number("decay", self.decay, "(0, 1]")
        checks.whole_number("failures", self.failures, 1)

    @property
    def most_moves(self) -> int:
        return self.epochs

    def advance(self, start: Iterate, context: Context) -> Moves:
        settings = self._settings(context.engine, start.rank)
        state = context.engine.start_adam(_balanced(start.model()), settings)
        kept, to_beat = start, math.inf
        rate, failures = float(self.rate), 0
        for epoch in range(1, self.epochs + 1):
            trial = state.after_epoch(rate, int(context.random.integers(2**63)))
            reached = trial.iterate()
            if reached.objective < to_beat:
                state, kept, to_beat = trial, reached, reached.objective
                yield Move("Adam", epoch, kept)
                continue
            rate *= self.decay
            failures += 1
            yield Move("Adam", epoch, replace(kept, event="undone"))
            if failures == self.failures:
                return Outcome(kept, Stop.STALLED)
        return Outcome(kept, Stop.BUDGET)

    def _settings(self, engine: Engine, rank: int) -> AdamSettings:
        nonzeros, zeros = self.samples or (max(1000, math.ceil(3 * engine.nnz / 1000)),) * 2
        mean_count = engine.events / math.prod(float(len(mode)) for mode in engine.modes)
        return AdamSettings(
            nonzeros=nonzeros,
            zeros=zeros,
            stratified=self.sampling == "stratified",
            steps=int(self.steps),
            betas=self.betas,
            epsilon=float(self.epsilon),
            least_entry=_LEAST_ENTRY * (mean_count / rank) ** (1 / len(engine.modes)),
            least_value=_LEAST_VALUE * mean_count,
        )


def _balanced(model: Model) -> Model:
    """Spread each weight evenly over its columns, so that one rate suits every mode."""
    weights, factors = model.normalised(norm=2)
    lengths = weights ** (1 / len(factors))
    return Model(np.ones(model.rank), [factor * lengths for factor in factors], model.modes)
