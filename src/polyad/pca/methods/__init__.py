"""The estimators, by name. Each is a frozen value whose `run` moves chains, so they compose."""

from collections.abc import Sequence
from typing import TypeAlias

from polyad.pca.methods.chains import SMPI, Search
from polyad.pca.methods.local import AMP, Gradient, Langevin, Power
from polyad.pca.methods.method import Method
from polyad.pca.methods.spectral import Kikuchi, Spectral, Unfolding
from polyad.pca.methods.summit import Exhaustive, Summit
from polyad.pca.networks.network import Network

Step: TypeAlias = str | Method | Network
Recipe: TypeAlias = Step | Sequence[Step]

METHODS: dict[str, Method] = {
    "auto": Search(),
    "unfolding": Unfolding(),
    "partial-trace": Spectral("partial-trace"),
    "hss": Spectral("hss"),
    "homotopy": Spectral("homotopy"),
    "kikuchi": Kikuchi(),
    "power": Power(),
    "gradient": Gradient(),
    "langevin": Langevin(),
    "amp": AMP(),
    "smpi": SMPI(),
    "summit": Summit(),
    "exhaustive": Exhaustive(),
}


def methods_of(recipe: Recipe) -> list[Method]:
    """The steps of a recipe such as ``"unfolding+power"`` or ``[Kikuchi(3), AMP()]``."""
    if isinstance(recipe, Method):
        return [recipe]
    if isinstance(recipe, Network):
        return [Spectral(recipe)]
    if isinstance(recipe, str):
        return [_by_name(name.strip()) for name in recipe.split("+")]
    if not isinstance(recipe, list | tuple) or not recipe:
        raise TypeError(f"method must be a name, a method, a Network or a list, not {recipe!r}")
    return [method for step in recipe for method in methods_of(step)]


def _by_name(name: str) -> Method:
    if "->" in name or "\N{RIGHTWARDS ARROW}" in name:
        return Spectral(Network(name))
    method = METHODS.get(name.lower().replace("_", "-"))
    if method is None:
        raise ValueError(
            f"no method is named {name!r}; give a network, or any of {', '.join(METHODS)}"
        )
    return method
