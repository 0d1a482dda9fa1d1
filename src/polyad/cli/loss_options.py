"""The options that say what a fit minimises."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from polyad.io.reading import read_dense


@Parameter(name="*", group="Objective")
@dataclass(frozen=True)
class Objective:
    """What to minimise.

    Parameters
    ----------
    loss
        poisson, poisson-log, zero-truncated-poisson, negative-binomial[:SHAPE], bernoulli-odds,
        bernoulli-logit, gaussian, huber[:THRESHOLD], gamma, rayleigh or beta[:BETA].
    missing
        The cells to leave out: nan, zeros, or a .npy file with their mask or coordinates.
    nonnegative
        Keep the factors nonnegative, under a loss that does not need it.
    ridge
        Add this times the squares of all factor entries to the objective.
    """

    loss: str = "poisson"
    missing: str | None = None
    nonnegative: Annotated[bool, Parameter(show_default=False)] = False
    ridge: float = 0.0

    @property
    def files(self) -> list[Path]:
        is_file = self.missing is not None and self.missing.lower().endswith(".npy")
        return [Path(str(self.missing))] if is_file else []

    def arguments(self) -> dict[str, Any]:
        missing = read_dense(self.files[0])[0] if self.files else self.missing
        bound = self.nonnegative or None
        return {"loss": self.loss, "missing": missing, "nonnegative": bound, "ridge": self.ridge}


POISSON = Objective()
