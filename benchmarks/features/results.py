"""What can be asked of a fit."""

import io

from benchmarks.features import inputs
from benchmarks.features.feature import Feature, Race


def _drawn(figure):
    from matplotlib import pyplot

    figure.savefig(io.BytesIO())
    pyplot.close(figure)


def _asking(name, ask):
    def prepare(size, seed, folder):
        fit = inputs.fitted(size, seed)
        return Race(lambda: ask(fit, folder))

    return Feature(f"Fit.{name}", prepare)


FEATURES = [
    _asking("predict", lambda fit, _: inputs.untouched(fit).predict(fit.tensor.coords)),
    _asking("score", lambda fit, _: fit.score(fit.tensor)),
    _asking("score, by day", lambda fit, _: fit.score(fit.tensor, by="time")),
    _asking("fold_in", lambda fit, _: fit.fold_in(fit.tensor)),
    _asking("links", lambda fit, _: fit.links(100)),
    _asking("slice_fit", lambda fit, _: fit.slice_fit("who")),
    _asking("trust", lambda fit, _: inputs.untouched(fit).trust()),
    _asking("describe", lambda fit, _: fit.describe()),
    _asking("to_frame", lambda fit, _: fit.to_frame()),
    _asking("plot", lambda fit, _: _drawn(fit.plot())),
    _asking("plot_convergence", lambda fit, _: _drawn(fit.plot_convergence().figure)),
    _asking("plot_runs", lambda fit, _: _drawn(fit.plot_runs().figure)),
    _asking("report", lambda fit, folder: inputs.untouched(fit).report(folder / "report.html")),
]
