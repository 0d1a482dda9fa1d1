"""`Network`: one wiring, from which its estimate, its cost and its analysis all follow."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from numpy.typing import ArrayLike

from polyad import checks
from polyad.pca.arguments import (
    check_equal_modes,
    checked_failure,
    checked_n,
    checked_order,
    checked_strength,
    checked_tensor,
    is_independent,
)
from polyad.pca.linalg import Array
from polyad.pca.networks import bounds, contraction
from polyad.pca.networks.estimate import check_estimate, estimate, mean_matrix
from polyad.pca.networks.threshold import Threshold
from polyad.pca.networks.wiring import NAMED, Wiring, parse
from polyad.pca.observed import Observed

if TYPE_CHECKING:
    from polyad.pca.networks.drawing import Drawing
    from polyad.pca.networks.moments import Matrix, Pairing

#: A SymPy expression.
Expression: TypeAlias = Any

_PARTS = "all", "noise", "cross", "signal"
_HIGHEST_K = 30


@dataclass(frozen=True, init=False, repr=False)
class Network:
    """Copies of T wired into a matrix M, written like einsum with the open legs as rows, columns.

    Parameters
    ----------
    spec
        Such as ``"ijl,kkl->i,j"``. Every letter names one wire: it joins two legs, or is open and
        listed after ``->``. There may be 16 copies and 12 open legs.

    Raises
    ------
    ValueError
        If a leg is loose or used too often, or the copies differ in order.

    Examples
    --------
    >>> Network.named("partial-trace", order=3)
    Network('ijl,kkl->i,j')
    >>> Network("ikm,jlm->ij,kl").cost(n=100).matrix_free
    True
    """

    wiring: Wiring

    def __init__(self, spec: str) -> None:
        object.__setattr__(self, "wiring", parse(spec))

    @classmethod
    def named(cls, name: str, order: int = 3) -> Self:
        """A network from the literature, at any order.

        Parameters
        ----------
        name
            ``"unfolding"``, ``"partial-trace"``, ``"hss"`` (odd orders) or ``"homotopy"``.
        order
            The tensor's order p.

        Returns
        -------
        Network
            The network.
        """
        checks.one_of("name", name, NAMED)
        return cls(NAMED[name](checked_order(order)))

    @property
    def order(self) -> int:
        """The number of legs on each copy of T."""
        return self.wiring.order

    @property
    def copies(self) -> int:
        """The number of copies of T."""
        return len(self.wiring.copies)

    def cost(self, n: int) -> contraction.Cost:
        """The arithmetic and the memory that `estimate` takes at size n.

        Parameters
        ----------
        n
            The size of each mode.

        Returns
        -------
        Cost
            The named tuple ``(flops, memory, matrix_free)``, with the memory in bytes.
        """
        return contraction.cost_of(self.wiring, checked_n(n))

    def matrix(self, tensor: ArrayLike) -> Array:
        """M for this tensor, as written: neither symmetrised nor centred.

        Parameters
        ----------
        tensor
            An array with `order` modes of one size n.

        Returns
        -------
        numpy.ndarray
            With n^r rows for r open legs before the comma, and columns likewise.

        Raises
        ------
        ValueError
            If the work cannot fit in memory, or M is not finite.

        Examples
        --------
        >>> Network("ij,jk->i,k").matrix([[1, 2], [0, 1]]).tolist()
        [[1.0, 4.0], [0.0, 1.0]]
        """
        return contraction.matrix_of(self.wiring, tensor)

    def mean(self, n: int, noise: str = "symmetric") -> Array:
        """The exact mean of M under pure noise.

        Parameters
        ----------
        n
            The size of each mode.
        noise
            ``"symmetric"``, or ``"independent"`` for noise that is not symmetrised.

        Returns
        -------
        numpy.ndarray
            Of the shape that `matrix` gives.
        """
        return mean_matrix(self.wiring, checked_n(n), is_independent(noise))

    def estimate(self, tensor: ArrayLike, centred: bool = True) -> Array:
        """The spike's vector, from the leading vector of M.

        `recover` takes a network too, and adds the strength and a test.

        Parameters
        ----------
        tensor
            An array with `order` modes of one size. Only its symmetric part is used.
        centred
            Whether to take M less its mean under pure noise.

        Returns
        -------
        numpy.ndarray
            A unit vector, up to sign.
        """
        centred, array = checks.flag("centred", centred), checked_tensor(tensor)
        check_equal_modes(array.shape)
        check_estimate(self.wiring, len(array), array.ndim)
        return estimate(self.wiring, Observed.of(array).symmetric_part(), centred)

    def trace_moment(
        self, k: int, part: str = "all", *, centred: bool = False, noise: str = "symmetric"
    ) -> Expression:
        """E Tr (M M^T)^k, exactly.

        Parameters
        ----------
        k
            The moment's order, up to 30.
        part
            ``"all"``, the ``"noise"`` terms (the quickest to find), the ``"signal"`` term or the
            ``"cross"`` terms.
        centred
            Whether to take M less its mean under pure noise.
        noise
            ``"symmetric"``, or ``"independent"`` for noise that is not symmetrised.

        Returns
        -------
        sympy.Expr
            A polynomial in the symbols n and lam, with whole coefficients.

        Raises
        ------
        ValueError
            If the ring of 2k matrices is too large or too densely wired.

        Examples
        --------
        >>> Network("ij->i,j").trace_moment(1)
        lam**2*n**2 + n**2 + n
        """
        import sympy

        from polyad.pca.networks.moments import trace_moment

        checks.one_of("part", part, _PARTS)
        matrix, k = self._matrix(centred, noise), _checked_k(k)
        top = 2 * k * self.copies
        terms = {(k * matrix.signal_degree, top): 1}
        if part != "signal":
            terms = trace_moment(matrix, k, signal=part != "noise")
        n, lam = sympy.symbols("n lam")
        return sympy.Add(
            *(
                count * n**degree * lam**power
                for (degree, power), count in terms.items()
                if part != "cross" or 0 < power < top
            )
        )

    def pairings(
        self, k: int, *, centred: bool = False, noise: str = "symmetric"
    ) -> list["Pairing"]:
        """The pairings with the most free labels, which give the noise moment's leading term.

        Parameters
        ----------
        k
            The moment's order, up to 30.
        centred
            Whether to take M less its mean under pure noise.
        noise
            ``"symmetric"``, or ``"independent"`` for noise that is not symmetrised.

        Returns
        -------
        list of Pairing
            Named tuples ``(pairs, free_labels, ways, labels)``, any of which `draw` can show.

        Raises
        ------
        ValueError
            If the ring has more than 16 copies or 48 legs, or there are too many to list.
        """
        from polyad.pca.networks.moments import dominant_pairings

        return dominant_pairings(self._matrix(centred, noise), _checked_k(k))

    def threshold(
        self, k: int | None = None, *, centred: bool = False, noise: str = "symmetric"
    ) -> Threshold:
        """The exponent a such that the signal dominates M once lam >> n^a.

        Parameters
        ----------
        k
            By default the exponent is proved, from minimum cuts. With `k` it is extrapolated from
            the growth of the trace moments between k - 1 and k.
        centred
            Whether to take M less its mean under pure noise.
        noise
            ``"symmetric"``, or ``"independent"`` for noise that is not symmetrised.

        Returns
        -------
        Threshold
            A `Fraction` that also says whether it is ``proved``, and has the ``norms`` of M's
            terms.

        Raises
        ------
        ValueError
            If a proof is asked for more than 10 copies or 32 legs.

        Examples
        --------
        >>> Network("ijl,kkl->i,j").threshold()
        Threshold(-3/4: proved, up to logarithms)
        """
        from polyad.pca.networks import moments

        matrix = self._matrix(centred, noise)
        return (
            moments.by_cuts(matrix) if k is None else moments.by_moments(matrix, _checked_k(k, 2))
        )

    def signal_norm(self, n: int, lam: float) -> float:
        """The spectral norm of the term in which every copy is the signal.

        Parameters
        ----------
        n
            The size of each mode.
        lam
            The signal's strength in T = lam v^p + W, where |v|^2 = n.

        Returns
        -------
        float
            (|lam| n^(p/2)) to the power of `copies`.
        """
        lam, n, order = checked_strength(lam), checked_n(n), self.order
        if not lam:
            return 0.0
        return bounds.within_range(self.copies * (math.log(abs(lam)) + order / 2 * math.log(n)))

    def norm_bound(
        self,
        n: int,
        lam: float = 0,
        failure: float = 0.01,
        k: int | None = None,
        *,
        centred: bool = False,
        noise: str = "symmetric",
    ) -> float:
        """A spectral norm that M less its signal term exceeds with a chance of at most `failure`.

        This is Markov's inequality on the best of the exact trace moments.

        Parameters
        ----------
        n
            The size of each mode.
        lam
            The signal's strength. At 0 the bound is on the noise.
        failure
            The chance with which the bound may fail.
        k
            The highest moment to try; by default, those that take a second or so.
        centred
            Whether to take M less its mean under pure noise.
        noise
            ``"symmetric"``, or ``"independent"`` for noise that is not symmetrised.

        Returns
        -------
        float
            The bound.
        """
        return bounds.markov_bound(
            self._matrix(centred, noise),
            checked_n(n),
            checked_strength(lam),
            checked_failure(failure),
            None if k is None else _checked_k(k),
        )

    def power_iterations(
        self,
        n: int,
        lam: float,
        failure: float = 0.01,
        k: int | None = None,
        *,
        centred: bool = False,
        noise: str = "symmetric",
    ) -> int | None:
        """The products with M that the gap between `signal_norm` and `norm_bound` needs.

        Parameters
        ----------
        n
            The size of each mode.
        lam
            The signal's strength in T = lam v^p + W, where |v|^2 = n.
        failure
            The chance with which the bound may fail.
        k
            The highest moment to try; by default, those that take a second or so.
        centred
            Whether to take M less its mean under pure noise.
        noise
            ``"symmetric"``, or ``"independent"`` for noise that is not symmetrised.

        Returns
        -------
        int or None
            None if the bound leaves no gap.
        """
        rest = self.norm_bound(n, lam, failure, k, centred=centred, noise=noise)
        # By Weyl, the first singular value is at least signal - rest, and no other passes rest.
        gap = self.signal_norm(n, lam) / rest - 2 if rest else math.inf
        size = n ** min(len(self.wiring.rows), len(self.wiring.columns))
        return bounds.power_iterations(gap, size) if gap > 0 else None

    def draw(self, k: int | None = None, pairing: "Pairing | None" = None) -> "Drawing":
        """Draw the network, or its trace diagram.

        Parameters
        ----------
        k
            If given, draw the ring of Tr (M M^T)^k.
        pairing
            One of ``pairings(k)``, by whose labels the ring's wires are coloured.

        Returns
        -------
        Drawing
            Notebooks show it inline. It has the text as ``svg``, and ``save(path)`` writes it.
        """
        from polyad.pca.networks import drawing

        if k is None and pairing is None:
            return drawing.draw_network(self.wiring)
        return drawing.draw_trace(self.wiring, _checked_k(k), pairing)

    def _repr_svg_(self) -> str:
        return self.draw().svg

    def _matrix(self, centred: bool, noise: str) -> "Matrix":
        from polyad.pca.networks.moments import Matrix

        return Matrix(self.wiring, is_independent(noise), checks.flag("centred", centred))

    def __str__(self) -> str:
        return str(self.wiring)

    def __repr__(self) -> str:
        return f"Network({str(self)!r})"


def _checked_k(k: object, least: int = 1) -> int:
    return checks.whole_number("k", k, least, _HIGHEST_K)
