"""The result of a fit."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from polyad import checks
from polyad.analysis.scoring import Calibration
from polyad.analysis.smoothing import smoothed
from polyad.api.calibrating import calibrate, completed, timeline_of
from polyad.api.describing import description
from polyad.api.placement import HERE, Placement
from polyad.api.ranks import RankSelection
from polyad.api.terms import Terms
from polyad.cp.driver import Run, Step
from polyad.cp.ensemble import agreeing
from polyad.cp.stage import Stop
from polyad.engines import Problem
from polyad.io.files import PathLike, check_writable, replacing
from polyad.io.foreign import foreign_tensor
from polyad.io.model_file import write_runs
from polyad.io.reading import read_like
from polyad.report.style import Style, amount
from polyad.tensor import DenseTensor, Model, SparseTensor
from polyad.tensor.elsewhere import ShardedTensor
from polyad.tensor.mode import axis_of
from polyad.tensor.sparse import Reading

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from polyad.engines.cluster.shards import Shards

_SHARDED_TOP = 10_000
_PLAIN_FIELDS = "method", "seed", "seconds", "interrupted", "unit", "prior"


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
    seconds
        How long the starts took.
    interrupted
        Whether Ctrl-C ended the fit.
    unit
        What the tensor counts, for descriptions.
    prior
        What `fit` was given.
    reading, selection
        How the data was read, and how ``rank="auto"`` chose the rank.
    """

    runs: tuple[Run, ...]
    method: str
    seed: int
    seconds: float
    interrupted: bool
    unit: str
    terms: Terms
    prior: float = 0.0
    reading: Reading = field(default_factory=Reading)
    selection: RankSelection | None = None
    problem: Problem | None = None
    placement: Placement = HERE
    calibrations: dict[int | None, Calibration] = field(default_factory=dict)

    @property
    def model(self) -> Model:
        """The best model, largest component first.

        If it is nonnegative its columns sum to 1, so that Poisson weights are events. Otherwise
        they have unit length.
        """
        return self.runs[0].model

    @property
    def objective(self) -> float:
        """The loss of `model` over all observed cells, plus the ridge, in double precision."""
        return self.runs[0].objective

    @property
    def objective_error(self) -> float:
        """0, or a standard error if there are too many zeros for the loss to be summed exactly."""
        return self.runs[0].error

    @property
    def loss(self) -> str:
        """The loss's name, with its parameter if it has one."""
        return self.terms.loss

    @property
    def least_squares_fit(self) -> float | None:
        """For the Gaussian loss: 1 less the residual's norm over the data's."""
        return self.terms.least_squares_fit

    @property
    def tensor(self) -> SparseTensor | DenseTensor | None:
        """The data, unless the fit was loaded without it."""
        return self.problem.data.tensor if self.problem else None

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
        """How many of the independent runs ended within a relative 1e-4 of the best objective."""
        return agreeing(self.runs, scale=self.terms.scale)

    @property
    def empty_components(self) -> tuple[int, ...]:
        """The components left with no weight: the data did not need them."""
        return self.terms.empty

    @property
    def diverging_components(self) -> tuple[int, ...]:
        """The components that cancel one another, or run far beyond the data."""
        return self.terms.diverging

    def predict(self, coords: ArrayLike) -> NDArray[np.float64]:
        """The expected data at cells given as rows of indices, missing or not.

        Poisson counts are smoothed, so that none is zero.
        """
        if self.loss == "poisson":
            return self._smoothed.values_at(coords)
        with np.errstate(over="ignore"):
            return np.asarray(self.terms.mean(self.model.values_at(coords)))

    def fold_in(self, new: Any, mode: int | str | None = None) -> Model:
        """A model of new slices of one mode, by default the dates, with all other modes fixed.

        `new` is a tensor, or a table to read as the fit's own was.
        """
        from polyad.analysis.folding import aligned, folded_in

        self._need_poisson("fold_in")
        axis = self._free_axis(mode)
        if axis is None:
            raise ValueError("no mode holds dates; say which mode has the new slices")
        tensor = self._read(new)
        known, unseen = aligned(self.model, tensor, axis)
        if unseen.any():
            count = amount(tensor.values[unseen.any(axis=1)].sum())
            message = f"{count} {self.unit} have unseen labels and are left out; score lists them"
            warnings.warn(message, stacklevel=2)
        return folded_in(self._smoothed, known, axis)

    def score(
        self,
        new: Any,
        by: int | str | None = None,
        *,
        fdr: float = 0.05,
        fold: int | str | None = None,
        top: int | None = None,
    ) -> "DataFrame":
        """The cells of new data, or the slices `by` one mode, with the most surprising first.

        Parameters
        ----------
        new
            A tensor, or a table to read as the fit's own was.
        fdr
            The share of false discoveries to allow among the rows that are `flagged`.
        fold
            The mode whose slices are new, and are folded in. By default the dates, if any.
        top
            Keep only this many rows, and as many with unseen labels. By default all; for the cells
            of a sharded tensor, 10,000.
        """
        from polyad.api import surprises

        self._need_poisson("score")
        fdr = checks.real_number("fdr", fdr, "(0, 1)")
        axis = None if by is None else axis_of(self.model.modes, by)
        tensor, calibration = self._read(new), self._calibration(self._free_axis(fold))
        top = None if top is None else checks.whole_number("top", top, 1)
        if axis is not None:
            model = self.model if self.model.modes[axis].is_timeline else self._smoothed
            table = surprises.score_slices(model, tensor, axis, calibration, fdr)
        elif isinstance(tensor, ShardedTensor):
            from polyad.api.sharded_scoring import score_cells

            shards = cast("Shards", tensor)
            return score_cells(self._smoothed, shards, calibration, fdr, top or _SHARDED_TOP)
        else:
            table = surprises.score_cells(self._smoothed, tensor, calibration, fdr)
        return table if top is None else table.groupby(table["p_value"].isna()).head(top)

    def links(self, count: int = 20, modes: Sequence[int | str] | None = None) -> "DataFrame":
        """The likeliest combinations of labels, in these modes or all, that have no events."""
        from polyad.api import surprises

        self._need_poisson("links")
        chosen = range(len(self.model.modes)) if modes is None else modes
        axes = [] if isinstance(chosen, str) else [axis_of(self.model.modes, m) for m in chosen]
        if len(set(axes)) < max(2, len(axes)):
            raise ValueError(f"modes must list two or more different modes, not {modes!r}")
        count = checks.whole_number("count", count, 1, 10**7)
        return surprises.links(self._smoothed, self._counts, axes, count)

    def trust(self) -> "DataFrame":
        """For each component: its share, how well it recurs, and a verdict. It takes some fits."""
        return self._trust.copy()

    def slice_fit(self, mode: int | str) -> "DataFrame":
        """For each slice of a mode: its events, its misfit in nats, and the share explained."""
        from polyad.api.trust import slice_fit

        self._need_poisson("slice_fit")
        return slice_fit(self.model, self._completed, axis_of(self.model.modes, mode))

    def to_frame(self) -> "DataFrame":
        """A row for each component, mode and label, with its entry of the factor."""
        from polyad.report.frames import factor_frame

        return factor_frame(self.model, self.style)

    def plot(self, components: Sequence[int] | None = None, top: int = 6) -> "Figure":
        """A row for each component: ordered modes as lines, and the others' `top` labels."""
        from polyad.report.plots import plot_components

        return plot_components(
            self.model, components, checks.whole_number("top", top, 1), self.style
        )

    def plot_convergence(self, ax: "Axes | None" = None) -> "Axes":
        """Each run's best objective so far, against time."""
        from polyad.report.plots import plot_convergence

        return plot_convergence(self.runs, self.terms.scale, ax)

    def plot_runs(self, ax: "Axes | None" = None) -> "Axes":
        """Each run's objective against its match with the best."""
        from polyad.report.plots import plot_runs

        return plot_runs(self.runs, self.terms.scale, ax)

    def report(self, path: PathLike, title: str = "polyad report") -> None:
        """Write one self-contained HTML page: components, trust, unusual slices and the search."""
        from polyad.api.reporting import report_page

        check_writable(path)
        page = report_page(self, self._completed if self.terms.is_poisson else None, title)
        with replacing(path) as stream:
            stream.write(page.encode(errors="backslashreplace"))

    def save(self, path: PathLike) -> None:
        """Write the fit to `path`, replacing what is there only once that has succeeded.

        The file holds what `score` needs, but not the data.
        """
        self._write(path)
        # Calibrating takes a moment, in which an interruption must not cost the fit.
        free = self._free_axis(None)
        is_due = self.terms.is_poisson and free not in self.calibrations
        if is_due and self.problem and not self.interrupted:
            self._calibration(free)
            self._write(path)

    def _write(self, path: PathLike) -> None:
        about = {name: getattr(self, name) for name in _PLAIN_FIELDS}
        about["terms"] = asdict(self.terms)
        about["reading"] = astuple(self.reading)
        about["selection"] = self.selection and astuple(self.selection)
        about["calibrations"] = list(self.calibrations.values())
        write_runs(path, self.runs, about)

    @cached_property
    def _smoothed(self) -> Model:
        return self.model if self.prior else smoothed(self.model, self.terms.event)

    @cached_property
    def _trust(self) -> "DataFrame":
        from polyad.api.trust import component_trust

        return component_trust(
            self.runs,
            self._problem,
            self.diverging_components,
            self.seed,
            self.placement.for_later(),
        )

    @property
    def _problem(self) -> Problem:
        if self.problem is None:
            raise ValueError("this needs the fitted data, which no file holds: use load(path, X)")
        return self.problem

    @property
    def _counts(self) -> SparseTensor:
        return foreign_tensor(self._problem.data.tensor)

    @property
    def _completed(self) -> SparseTensor:
        return completed(self._counts, self._problem.data.gaps, self.model, self.seed)

    def _need_poisson(self, what: str) -> None:
        if not self.terms.is_poisson:
            raise ValueError(f"{what} needs a Poisson fit in which zeros were observed")

    @property
    def style(self) -> Style:
        """How the components are shown."""
        return Style(self.unit if self.loss == "poisson" else None, not self.terms.nonnegative)

    def _free_axis(self, mode: int | str | None) -> int | None:
        return timeline_of(self.model) if mode is None else axis_of(self.model.modes, mode)

    def _calibration(self, free: int | None) -> Calibration:
        if free not in self.calibrations:
            self.calibrations[free] = calibrate(
                self.model, self._completed, free, self.seed, self.placement.for_later()
            )
        return self.calibrations[free]

    def _read(self, new: Any) -> SparseTensor:
        names = [mode.name for mode in self.model.modes]
        tensor = read_like(new, names, self.reading)
        if tensor.least < 0:
            raise ValueError(f"the new data has a negative count, {tensor.least:g}")
        return tensor

    def describe(self, top: int = 3) -> str:
        """The fit in plain words, with up to `top` labels for each mode of each component."""
        return description(self, checks.whole_number("top", top, 1))

    def __str__(self) -> str:
        return self.describe()

    def _repr_html_(self) -> str:
        from polyad.api.reporting import notebook_view

        return notebook_view(self)

    def __repr__(self) -> str:
        return (
            f"Fit(rank={self.model.rank}, objective={self.objective:.10g}, "
            f"converged={self.converged}, runs={len(self.runs)})"
        )
