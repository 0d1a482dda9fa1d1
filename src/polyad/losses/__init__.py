"""Every loss that `fit` takes. See docs/losses.md."""

import re
from dataclasses import fields

from polyad.losses.catalogue import (
    BernoulliLogit,
    BernoulliOdds,
    Beta,
    Gamma,
    Gaussian,
    Huber,
    NegativeBinomial,
    Poisson,
    PoissonLog,
    Rayleigh,
    ZeroTruncatedPoisson,
)
from polyad.losses.custom import Custom
from polyad.losses.loss import Loss

__all__ = [
    "BernoulliLogit",
    "BernoulliOdds",
    "Beta",
    "Custom",
    "Gamma",
    "Gaussian",
    "Huber",
    "Loss",
    "NegativeBinomial",
    "Poisson",
    "PoissonLog",
    "Rayleigh",
    "ZeroTruncatedPoisson",
]

NAMED: dict[str, type[Loss]] = {
    kind.name: kind
    for kind in (
        Poisson,
        PoissonLog,
        ZeroTruncatedPoisson,
        NegativeBinomial,
        BernoulliOdds,
        BernoulliLogit,
        Gaussian,
        Huber,
        Gamma,
        Rayleigh,
        Beta,
    )
}


def as_loss(loss: object) -> Loss:
    """A loss from its name, such as ``"huber"`` or ``"huber:0.5"``, or from two functions."""
    if isinstance(loss, Loss):
        return loss
    if isinstance(loss, tuple | list) and len(loss) == 2:
        return Custom(*loss)
    if not isinstance(loss, str):
        raise TypeError(
            f"loss must be a name, a loss such as polyad.losses.Huber(0.5), or two functions "
            f"(value, derivative), not {loss!r}"
        )
    name, _, parameter = loss.partition(":")
    kind = NAMED.get(re.sub("[ _]", "-", name.strip().lower()))
    if kind is None:
        raise ValueError(f"loss must be one of {', '.join(map(repr, NAMED))}, not {loss!r}")
    if not parameter:
        return kind()
    if not fields(kind):
        raise ValueError(f"the {kind.name} loss has no parameter, but {parameter!r} is given")
    try:
        number = float(parameter)
    except ValueError:
        raise ValueError(f"the loss's parameter must be a number, not {parameter!r}") from None
    return kind(**{fields(kind)[0].name: number})
