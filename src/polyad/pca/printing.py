"""Spikes, and a network's analysis, in plain text."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from polyad import pca
from polyad.pca import Spike
from polyad.pca.networks.ranking import Ranked
from polyad.report.text import markdown_table
from polyad.tensor.mode import Labels

if TYPE_CHECKING:
    from polyad.pca.networks.moments import Pairing


def spike_lines(spikes: Sequence[Spike], labels: Sequence[Labels], top: int) -> Iterator[str]:
    for number, spike in enumerate(spikes):
        yield f"{number}. {spike.summary}"
        for mode, vector in enumerate(spike.vectors[: 1 if spike.symmetric else None]):
            largest = np.argsort(-np.abs(vector), kind="stable")[:top]
            entries = ", ".join(f"[{labels[mode][at]}] {vector[at]:.3f}" for at in largest)
            name = "vector" if spike.symmetric else f"mode {mode}"
            yield f"   {name}: {entries}{', ...' if top < len(vector) else ''}"


def spike_table(spikes: Sequence[Spike], labels: Sequence[Labels]) -> Iterator[str]:
    """CSV with a row for each entry of each vector. A symmetric spike has only mode 0."""
    yield "spike,strength,p_value,detected,mode,index,value\n"
    for number, spike in enumerate(spikes):
        facts = f"{number},{spike.strength!r},{spike.p_value!r},{str(spike.detected).lower()}"
        for mode, vector in enumerate(spike.vectors[: 1 if spike.symmetric else None]):
            for label, value in zip(labels[mode], vector.tolist(), strict=True):
                yield f"{facts},{mode},{label},{value!r}\n"


# A network's analysis in plain text.


FAILURE = 0.01
_SHOWN_PAIRINGS = 5


@dataclass(frozen=True)
class Analysis:
    network: pca.Network
    centred: bool
    noise: str

    @property
    def _options(self) -> dict[str, Any]:
        return {"centred": self.centred, "noise": self.noise}

    def overview(self, n: int) -> Iterator[str]:
        network, cost = self.network, self.network.cost(n)
        yield (
            f"M = {network}{', centred' if self.centred else ''}: {network.copies} x T of order "
            f"{network.order}, with {self.noise} noise"
        )
        try:
            yield from self._threshold()
        except ValueError as refusal:
            yield f"Threshold: none, since {refusal}"
        work = "for each product, matrix-free" if cost.matrix_free else "to form M"
        memory = (
            f"{cost.memory / 1e6:,.1f} MB" if cost.memory < 1e15 else f"{_short(cost.memory)} bytes"
        )
        yield f"Cost at n = {n:,}: {_short(cost.flops)} flops {work}; {memory}"

    def _threshold(self) -> Iterator[str]:
        network = self.network
        thresholds = [network.threshold(centred=each, noise=self.noise) for each in (False, True)]
        threshold = thresholds[self.centred]
        line = f"Threshold: lam >> n^({threshold}), {threshold.status}"
        if thresholds[0] != thresholds[1]:
            other = "without centring" if self.centred else "centred"
            line += f"; {other}, n^({thresholds[not self.centred]})"
        yield line
        norms = (f"lam^{power} n^({degree})" for power, degree in threshold.norms.items())
        yield f"Norms of M's terms: {', '.join(norms)}"

    def moment(self, k: int, parts: Sequence[str], latex: bool) -> Iterator[str]:
        import sympy

        yield f"E Tr (M M^T)^{k}:"
        n, lam = sympy.symbols("n lam")
        # The noise has the widest limits, so it goes last: a refusal then comes at once.
        moments = {
            part: self.network.trace_moment(k, part, **self._options) for part in parts[::-1]
        }
        for part in parts:
            moment = sympy.collect(moments[part], lam)
            text = sympy.latex(moment, symbol_names={lam: r"\lambda", n: "n"}) if latex else moment
            yield f"  {part}: {text}"

    def bounds(self, n: int, lam: float | None, k: int | None) -> Iterator[str]:
        network = self.network
        markov = network.norm_bound(n, 0, FAILURE, k, **self._options)
        line = (
            f"Noise norm at n = {n:,}, with chance {1 - FAILURE:.0%}: under {markov:.5g} (Markov)"
        )
        if (
            network.wiring.renamed() == pca.Network.named("partial-trace").wiring.renamed()
            and not self.centred
        ):
            line += f", under {pca.chernoff_bound(n, FAILURE, self.noise):.5g} (matrix Chernoff)"
        yield line
        if lam is not None:
            steps = network.power_iterations(n, lam, FAILURE, **self._options)
            verdict = f"{steps} power iterations suffice" if steps else "the bound leaves no gap"
            yield f"Signal norm at lam = {lam:g}: {network.signal_norm(n, lam):.5g}; {verdict}"


def _short(count: int) -> str:
    """Also for a count that is past a float's range."""
    return f"{count:.2g}" if count < 1e300 else f"1e+{math.log10(count):.0f}"


def pairing_lines(pairings: Sequence["Pairing"]) -> Iterator[str]:
    yield f"Dominant pairings: {len(pairings)}, with {pairings[0].free_labels} free labels"
    for pairing in pairings[:_SHOWN_PAIRINGS]:
        pairs = " ".join(f"{one}-{other}" for one, other in pairing.pairs)
        yield f"  {pairs}, in {pairing.ways} way(s)"
    if len(pairings) > _SHOWN_PAIRINGS:
        yield "  ..."


def ranking_table(ranked: Sequence[Ranked]) -> str:
    rows = [
        [f"`{network}`", f"n^({threshold})", f"n^{cost}"] for network, threshold, cost in ranked
    ]
    return markdown_table(["Network", "Threshold, centred", "Cost"], rows)
