"""A fit in plain words."""

from typing import TYPE_CHECKING

from polyad.report.components import component_lines
from polyad.report.style import amount
from polyad.report.text import printable

if TYPE_CHECKING:
    from polyad.api.result import Fit


def description(fit: "Fit", top: int) -> str:
    return "\n".join(
        [*summary(fit), "", *component_lines(fit.model, fit.style, top, fit.empty_components)]
    )


def summary(fit: "Fit") -> list[str]:
    """What was fitted to what, and how that ended."""
    verdicts = [fit.selection.verdict] if fit.selection else []
    lines = [_heading(fit), *fit.reading.notes, *fit.terms.remarks(), *verdicts]
    state = "converged" if fit.converged else f"not converged ({fit.stop})"
    ending = f"Objective {_objective(fit)}, {state}; {_agreement(fit)}; seed {fit.seed}"
    return [*map(printable, lines), ending]


def _heading(fit: "Fit") -> str:
    model = fit.model
    axes = " x ".join(f"{len(mode):,} {mode.name}" for mode in model.modes)
    if fit.loss != "poisson":
        return f"Rank {model.rank} model under the {fit.loss} loss ({axes})"
    return f"Rank {model.rank} Poisson model of {amount(model.weights.sum())} {fit.unit} ({axes})"


def _objective(fit: "Fit") -> str:
    value, error = fit.objective, fit.objective_error
    text = f"{value:,.4f}" if 1 <= abs(value) < 1e15 else f"{value:.5g}"
    return f"{text} (estimated, give or take {error:.2g})" if error > 0 else text


def _agreement(fit: "Fit") -> str:
    one, many = ("search", "searches") if fit.method == "default" else ("start", "starts")
    text = f"1 {one}"
    if fit.independent > 1:
        text = f"{fit.agreed} of {fit.independent} independent {many} reached it"
        text += " (pooling them did)" if fit.agreed == 0 else ""
    return f"{text}; interrupted" if fit.interrupted else text
