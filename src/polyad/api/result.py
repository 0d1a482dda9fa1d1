"""The result of a fit."""

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import ArrayLike, NDArray

from polyad import checks
from polyad.cp.driver import Run, Step
from polyad.cp.ensemble import agreeing
from polyad.cp.stage import Stop
from polyad.io.files import PathLike
from polyad.io.model_file import read_runs, write_runs
from polyad.report.text import amount, component_lines, printable
from polyad.tensor import Model


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """The best model found, and every run that led to it. `print` shows its components.

    Attributes
    ----------
    runs
        Every start's result, best first.
    method
        The stage that was run, as text.
    seed
        Repeats the fit. It is drawn afresh when none is given.
    interrupted
        Whether Ctrl-C ended the fit.
    unit
        What the tensor counts, for descriptions.
    empty_weight
        A component that weighs less than this explains nothing.
    """

    runs: tuple[Run, ...]
    method: str
    seed: int
    seconds: float
    interrupted: bool
    unit: str
    empty_weight: float

    @property
    def model(self) -> Model:
        """The best model: largest component first, columns that sum to 1, weights in events."""
        return self.runs[0].model

    @property
    def objective(self) -> float:
        """sum(m) - sum(x log m) for `model`, over all cells and in double precision."""
        return self.runs[0].objective

    @property
    def converged(self) -> bool:
        """Whether `model` passed its stage's test of convergence."""
        return self.runs[0].converged

    @property
    def stop(self) -> Stop:
        """Why the best run ended."""
        return self.runs[0].stop

    @property
    def history(self) -> tuple[Step, ...]:
        """The best run's steps."""
        return self.runs[0].history

    @property
    def independent(self) -> int:
        """How many runs began on their own, from a random or spectral start or from `init`."""
        return sum(not run.pooled for run in self.runs)

    @property
    def agreed(self) -> int:
        """How many of the independent runs ended within 1e-4 of the best objective."""
        return agreeing(self.runs)

    @property
    def empty_components(self) -> tuple[int, ...]:
        """The components left with no weight: the data did not need them."""
        return tuple(np.flatnonzero(self.model.weights < self.empty_weight).tolist())

    def predict(self, coords: ArrayLike) -> NDArray[np.float64]:
        """Expected counts at cells given as rows of indices."""
        return self.model.values_at(coords)

    def save(self, path: PathLike) -> None:
        """Write the whole fit to `path`, replacing what is there only once that has succeeded."""
        about = {field.name: getattr(self, field.name) for field in fields(self)}
        write_runs(path, about.pop("runs"), about)

    def describe(self, top: int = 3) -> str:
        """The fit in plain words, with up to `top` labels for each mode of each component."""
        checks.whole_number("top", top, 1)
        model = self.model
        axes = " x ".join(f"{len(mode):,} {mode.name}" for mode in model.modes)
        heading = (
            f"Rank {model.rank} Poisson model of {amount(model.weights.sum())} {self.unit} ({axes})"
        )
        state = "converged" if self.converged else f"not converged ({self.stop})"
        kind = "search" if self.method == "default" else "start"
        runs = f"1 {kind}"
        if self.independent > 1:
            plural = "searches" if kind == "search" else "starts"
            runs = f"{self.agreed} of {self.independent} independent {plural} reached it"
            runs += " (pooling them did)" if self.agreed == 0 else ""
        runs += "; interrupted" if self.interrupted else ""
        summary = f"Objective {self.objective:,.4f}, {state}; {runs}; seed {self.seed}"
        components = component_lines(model, self.unit, top, self.empty_components)
        return "\n".join([printable(heading), summary, "", *components])

    def __str__(self) -> str:
        return self.describe()

    def __repr__(self) -> str:
        return (
            f"Fit(rank={self.model.rank}, objective={self.objective:.10g}, "
            f"converged={self.converged}, runs={len(self.runs)})"
        )


def load(path: PathLike) -> Fit:
    """Open a fit that `Fit.save` or ``polyad fit -o`` wrote."""
    runs, about = read_runs(path)
    try:
        return Fit(tuple(runs), **about)
    except TypeError as error:
        raise ValueError(f"cannot load {path}: it is damaged ({error})") from None
