"""What goes into a fit's report, and into its view in a notebook."""

from typing import TYPE_CHECKING, Any

from polyad.api.describing import summary
from polyad.report import page
from polyad.tensor import SparseTensor

if TYPE_CHECKING:
    from polyad.api.result import Fit

_ROWS = 6


def _overview(fit: "Fit") -> dict[str, Any]:
    return {"summary": summary(fit), "components": page.components(fit.model, fit.style)}


def notebook_view(fit: "Fit") -> str:
    return page.render("components.html", **_overview(fit), trust=None)


def report_page(fit: "Fit", tensor: SparseTensor | None, title: str) -> str:
    """`tensor` is the data, if it is Poisson counts."""
    unusual, misfits = [], []
    for axis, mode in enumerate(tensor.modes if tensor else ()):
        if mode.is_timeline:
            scores = fit.score(tensor, by=axis)
            for direction in "fewer", "more":
                rows = scores[scores["direction"] == direction].iloc[:_ROWS, [0, 1, 2, 4]]
                unusual.append((f"{mode.name}: {direction} than usual", rows.to_numpy().tolist()))
        slices = fit.slice_fit(axis).dropna()
        fuller = slices[slices["events"] >= slices["events"].mean()].nsmallest(_ROWS, "explained")
        misfits.append((mode.name, list(fuller.drop(columns="misfit").itertuples(index=False))))
    plots = {"Convergence": fit.plot_convergence, "Runs": fit.plot_runs}
    plots |= {"Rank": fit.selection.plot} if fit.selection else {}
    return page.render(
        "report.html",
        **_overview(fit),
        title=title,
        trust=fit.trust().to_dict("records"),
        unusual=unusual,
        misfits=misfits,
        pictures={name: page.picture(draw) for name, draw in plots.items()},
    )
