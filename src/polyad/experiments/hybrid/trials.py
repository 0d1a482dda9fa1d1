"""The experiment's units of work. Each runs on one thread and yields a few records."""

import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

from polyad.analysis.matching import match_score
from polyad.api.fitting import EmptyComponentWarning, fit
from polyad.api.result import Fit
from polyad.cp.adam import POISSON_RATE, Adam
from polyad.cp.adaptive import Adaptive
from polyad.cp.alternating import MU
from polyad.cp.cycle import Cycle, observed
from polyad.cp.stage import Context, Move, Moves, Stage
from polyad.engines import Iterate
from polyad.experiments.hybrid import black_box
from polyad.experiments.hybrid.plan import Plan, small_tensor_of, tensor_of
from polyad.tensor import Model
from polyad.tensor.planted import Planted

# The published rate, whatever the size of the tensor.
_adam = partial(Adam, rate=POISSON_RATE)

VALIDATION: dict[str, Stage] = {
    "GCP-Adam": _adam(epochs=10_000),
    "CP-APR MU": MU(iterations=10_000),
}
HYBRID = "hybrid"
DEFAULT = "default search"
_ENDLESS = 10**6


class Trial(NamedTuple):
    group: str  # "validation", "work", "timed" or "small"
    method: str
    number: int


class Record(NamedTuple):
    """One run's result. Match scores leave out the weight penalty."""

    group: str
    method: str
    number: int
    epochs: int | None  # the hybrid's j
    objective: float
    seconds: float
    match_to_truth: float
    match_to_reference: float | None


def _work_methods(plan: Plan) -> dict[str, Stage]:
    tenth, half = plan.work // 10, plan.work // 2
    return {
        f"2 cycles of (4, {half - 4})": Cycle([_adam(4), MU(half - 4)], 2),
        f"10 cycles of (1, {tenth - 1})": Cycle([_adam(1), MU(tenth - 1)], 10),
        "adaptive cycles": Cycle(Adaptive(work=plan.work), _ENDLESS, keep="best"),
    }


_TIMED_METHODS: dict[str, dict[str, Any]] = {
    "restarts of MU(100)": {"method": MU(100), "starts": _ENDLESS},
    "restarts of the hybrid (4, 96)": {"method": Cycle([_adam(4), MU(96)]), "starts": _ENDLESS},
    "cycles of (1, 24)": {"method": Cycle([_adam(1), MU(24)], _ENDLESS)},
    "adaptive cycles": {"method": Cycle(Adaptive(), _ENDLESS, keep="best")},
    DEFAULT: {},
}


def validation_trials(plan: Plan) -> list[Trial]:
    starts = range(plan.validation_starts)
    return [Trial("validation", method, number) for number in starts for method in VALIDATION]


def later_trials(plan: Plan) -> list[Trial]:
    """By start, so that an interrupted experiment has as many starts of each method."""
    timed = [*_TIMED_METHODS, "basin hopping"]
    groups = (
        ("work", [HYBRID, *_work_methods(plan)], plan.starts),
        ("timed", timed, plan.timed_starts),
        (
            "small",
            ["restarts of MU(100)", DEFAULT, "basin hopping", "dual annealing"],
            plan.timed_starts,
        ),
    )
    trials = [
        Trial(group, each, n)
        for group, methods, count in groups
        for each in methods
        for n in range(count)
    ]
    return sorted(trials, key=lambda trial: trial.number)


def fit_trial(plan: Plan, trial: Trial, problem: Planted, **options: Any) -> Fit:
    """Trials of one group and number share a random start, as the published splits do."""
    label = (
        f"{plan.seed} {trial.group} {trial.number} {trial.method * (trial.group == 'validation')}"
    )
    with warnings.catch_warnings(action="ignore", category=EmptyComponentWarning):
        return fit(
            problem.tensor,
            problem.model.rank,
            seed=zlib.crc32(label.encode()),
            threads=1,
            **options,
        )


def run_trial(plan: Plan, trial: Trial, reference: Model | None) -> list[Record]:
    problem = small_tensor_of(plan) if trial.group == "small" else tensor_of(plan)

    def run(**options: Any) -> Fit:
        return fit_trial(plan, trial, problem, **options)

    def record(model: Model, objective: float, seconds: float, epochs: int | None = None) -> Record:
        to_truth = match_score(model, problem.model, weight_penalty=False)
        comparable = reference if trial.group != "small" else None
        to_reference = match_score(model, comparable, weight_penalty=False) if comparable else None
        return Record(*trial, epochs, objective, seconds, to_truth, to_reference)

    if trial.method == HYBRID:
        return [record(*split) for split in _splits(plan, run)]
    seconds = plan.small_seconds if trial.group == "small" else plan.seconds
    if trial.group in {"validation", "work"}:
        result = run(
            method=(VALIDATION if trial.group == "validation" else _work_methods(plan))[
                trial.method
            ]
        )
    elif trial.method in _TIMED_METHODS:
        result = run(time_limit=seconds, **_TIMED_METHODS[trial.method])
    else:
        best = black_box.minimise(
            trial.method, problem.tensor, problem.model.rank, seconds, plan.seed + trial.number
        )
        return [record(best.model(), best.objective, seconds)]
    return [record(result.model, result.objective, result.seconds)]


@dataclass(frozen=True)
class _Recorded(Stage):
    """Keeps the start and every iterate of a stage, each with the time that it took to reach."""

    stage: Stage
    iterates: list[tuple[Iterate, float]] = field(default_factory=list, repr=False)

    def advance(self, start: Iterate, context: Context) -> Moves:
        began = time.perf_counter()

        def keep(move: Move) -> Move:
            self.iterates.append((move.iterate, time.perf_counter() - began))
            return move

        self.iterates.append((start, 0.0))
        return observed(self.stage.advance(start, context), keep)

    def after(self, moves: int) -> tuple[Iterate, float]:
        return self.iterates[min(moves, len(self.iterates) - 1)]


def _splits(plan: Plan, run: Callable[..., Fit]) -> Iterator[tuple[Model, float, float, int]]:
    """Every split (j, k) from one start. Adam runs once, and MU once from each distinct model."""
    heating = _Recorded(_adam(plan.work))
    run(method=heating)
    cooled_from = None
    for epochs in plan.splits:
        heated, heating_seconds = heating.after(epochs)
        if heated.objective != cooled_from:
            cooled_from, cooling = heated.objective, _Recorded(MU(plan.work - epochs))
            run(method=cooling, init=heated.model())
        cooled, cooling_seconds = cooling.after(plan.work - epochs)
        yield cooled.model(), cooled.objective, heating_seconds + cooling_seconds, epochs


@cache
def warm_up() -> None:
    """Load or compile every kernel, so that no trial is timed doing so."""
    plan = Plan()
    for method in None, Cycle([Adam(1, steps=1), MU(1)]):
        fit_trial(plan, Trial("small", "", 0), small_tensor_of(plan), method=method)
