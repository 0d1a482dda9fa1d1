"""Tensor PCA: recovering a spike from Gaussian noise, and analysing the networks that do it."""

from polyad.pca.cumulants import cumulant
from polyad.pca.low_degree import best_estimator, correlation_bound, low_degree_norm
from polyad.pca.methods.chains import SMPI, Search
from polyad.pca.methods.local import AMP, Gradient, Langevin, Power
from polyad.pca.methods.spectral import Kikuchi, Spectral, Unfolding
from polyad.pca.methods.summit import Exhaustive, Summit
from polyad.pca.networks.bounds import chernoff_bound, power_iterations
from polyad.pca.networks.network import Network
from polyad.pca.networks.ranking import rank_networks
from polyad.pca.recovery import recover, recover_many
from polyad.pca.spike import Spike
from polyad.pca.spiked_model import (
    convert_strength,
    overlap,
    spiked,
    state_evolution,
    statistical_threshold,
)

__all__ = [
    "AMP",
    "SMPI",
    "Exhaustive",
    "Gradient",
    "Kikuchi",
    "Langevin",
    "Network",
    "Power",
    "Search",
    "Spectral",
    "Spike",
    "Summit",
    "Unfolding",
    "best_estimator",
    "chernoff_bound",
    "convert_strength",
    "correlation_bound",
    "cumulant",
    "low_degree_norm",
    "overlap",
    "power_iterations",
    "rank_networks",
    "recover",
    "recover_many",
    "spiked",
    "state_evolution",
    "statistical_threshold",
]
