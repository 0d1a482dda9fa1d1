"""The exponent of lam above which a network's signal term outgrows all its other terms."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any, Self


class Threshold(Fraction):
    """The signal's term dominates M in norm once lam grows faster than n to this power.

    Attributes
    ----------
    proved
        True if the exponent follows from a theorem, up to logarithms; False if it is
        extrapolated from the moments at two values of k.
    norms
        If it is proved: for each power of lam in M, the exponent of n in its terms' norm.
    """

    proved: bool
    norms: dict[int, Fraction]

    @classmethod
    def of(cls, exponent: Fraction, norms: Mapping[int, Fraction]) -> Self:
        """A threshold with its evidence.

        Parameters
        ----------
        exponent
            The power of n.
        norms
            As the attribute; empty for an exponent that is extrapolated.

        Returns
        -------
        Threshold
            Equal to `exponent`.
        """
        threshold = cls(exponent)
        threshold.proved, threshold.norms = bool(norms), dict(sorted(norms.items()))
        return threshold

    @property
    def status(self) -> str:
        """`proved`, in words."""
        return "proved, up to logarithms" if self.proved else "extrapolated in k"

    def __reduce__(self) -> tuple[Any, ...]:
        return self.of, (Fraction(self), self.norms)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"Threshold({self}: {self.status})"
