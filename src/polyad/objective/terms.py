"""What the objective asks of one mode's factor, besides fitting the data.

A new constraint is one subclass of `Constraint` or `Penalty`. Starts and results then obey it, the
search picks solvers that can serve it, and the others refuse it by its `name`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from polyad.tensor.arrays import Doubles


@dataclass(frozen=True, eq=False)
class Term:
    """Terms see a factor as solvers hold it, with a *row* for each component."""

    #: Completes "MU cannot serve ...".
    name: ClassVar[str]


class Constraint(Term, ABC):
    """A set of allowed columns. A positive multiple of an allowed column must be allowed too."""

    @abstractmethod
    def project(self, columns: Doubles) -> Doubles:
        """The nearest allowed ones."""


class Penalty(Term, ABC):
    """A smooth cost of the columns' shapes. They have unit length, so no scaling can dodge it."""

    @abstractmethod
    def cost(self, columns: Doubles) -> tuple[float, Doubles]:
        """The cost, and its derivative in each entry."""


class Nonnegative(Constraint):
    name = "nonnegative factors"

    def project(self, columns: Doubles) -> Doubles:
        return np.maximum(columns, 0)


@dataclass(frozen=True, eq=False)
class Fixed(Term):
    """A factor that is known but for its columns' scale. `factor` has unit columns."""

    name = "fixed factors"

    factor: Doubles


@dataclass(frozen=True, eq=False)
class Ridge(Term):
    """`strength` times the squares of the factor's entries.

    Scale moves freely between modes, so the cost is that of the best-balanced factors: it belongs
    to the model, and not to how its weights are spread. Every free mode needs one, or it is 0.
    """

    name = "a ridge"

    strength: float
