"""`polyad network` and `polyad networks`."""

import contextlib
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import polyad
from polyad import checks
from polyad.cli.show import print_text
from polyad.io.files import check_writable, replacing


def network(
    spec: str,
    /,
    *,
    k: Annotated[int | None, Parameter(alias="-k")] = None,
    centred: Annotated[bool, Parameter(alias="--centered")] = False,
    noise: Literal["symmetric", "independent"] = "symmetric",
    noise_only: bool = False,
    latex: bool = False,
    n: Annotated[int, Parameter(alias="-n")] = 100,
    lam: float | None = None,
    order: int | None = None,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    trace_output: Path | None = None,
) -> None:
    """Analyse a tensor network exactly: its threshold, cost, trace moment and pairings.

    Parameters
    ----------
    spec
        A wiring in quotes, such as 'ijl,kkl->i,j', or unfolding, partial-trace, hss or homotopy.
    k
        Print E Tr (M M^T)^k. By default 2, or 1 for a large network.
    centred
        Take M less its mean under pure noise.
    noise
        Whether the noise is symmetric or has independent entries.
    noise_only
        Leave out the terms with lam, which allows a higher k.
    latex
        Print the polynomials as LaTeX.
    n
        The size for the cost and the bounds.
    lam
        A strength, for the number of power iterations.
    order
        The order of a named network (3).
    output
        Save the network's drawing as SVG.
    trace_output
        Save its trace diagram as SVG, with a dominant pairing if those are listed.
    """
    from polyad.pca.networks.bounds import quick_k
    from polyad.report.networks import Analysis, pairing_lines

    chosen = _network(spec, order)
    for path in filter(None, (output, trace_output)):
        if check_writable(path).suffix.lower() != ".svg":
            raise ValueError(f"a drawing is written as SVG, so {path} must end in .svg")
    analysis = Analysis(chosen, centred, noise)
    quick = quick_k(chosen.copies, chosen.order, signal=False)
    steps = min(2, quick) if k is None else k
    lines = [
        *analysis.overview(n),
        *analysis.moment(steps, ["noise"] if noise_only else ["noise", "cross", "signal"], latex),
    ]
    pairings = []
    with contextlib.suppress(ValueError):  # There are too many to list.
        pairings = chosen.pairings(steps, centred=centred, noise=noise)
    lines += pairing_lines(pairings) if pairings else []
    lines += analysis.bounds(n, lam, max(steps, quick))
    if output:
        _save(chosen.draw().svg, output)
    if trace_output:
        _save(chosen.draw(steps, pairings[0] if pairings else None).svg, trace_output)
    print_text("\n".join(lines))


def _save(svg: str, path: Path) -> None:
    with replacing(path) as stream:
        stream.write(svg.encode())


def _network(spec: str, order: int | None) -> "polyad.pca.Network":
    if not set(spec) & set(",>\N{RIGHTWARDS ARROW}") and not spec.endswith("-"):
        return polyad.pca.Network.named(
            spec.lower().replace("_", "-"), 3 if order is None else order
        )
    if spec.endswith("-"):
        raise ValueError(f"put the network in quotes: the shell has cut it at '>', after {spec!r}")
    chosen = polyad.pca.Network(spec)
    if order not in (None, chosen.order):
        raise ValueError(f"--order is {order}, but the copies in {chosen} have {chosen.order} legs")
    return chosen


def networks(
    *, order: int = 3, copies: int | None = None, open_legs: int = 4, top: int = 20
) -> None:
    """List the distinct connected networks, by threshold and then by cost.

    Parameters
    ----------
    order
        The tensor's order.
    copies
        The most copies of the tensor (4, or fewer at a high order).
    open_legs
        The most open legs.
    top
        The most networks to print.
    """
    from polyad.report.networks import ranking_table

    checks.whole_number("top", top, 1)
    ranked = polyad.pca.rank_networks(order, copies, open_legs)
    print(f"{ranking_table(ranked[:top])}\n\n{len(ranked):,} networks in all")
