"""Tensor PCA: recovering a spike from Gaussian noise, and analysing the networks that do it."""

from polyad.pca.cumulants import cumulant
from polyad.pca.low_degree.detection import low_degree_norm
from polyad.pca.low_degree.estimation import correlation_bound
from polyad.pca.low_degree.optimum import best_estimator
from polyad.pca.methods.exhaustive import Exhaustive
from polyad.pca.methods.kikuchi import Kikuchi
from polyad.pca.methods.local import AMP, Gradient, Langevin, Power
from polyad.pca.methods.search import Search
from polyad.pca.methods.smpi import SMPI
from polyad.pca.methods.spectral import Spectral, Unfolding
from polyad.pca.methods.summit import Summit
from polyad.pca.model import convert_strength, overlap, spiked
from polyad.pca.networks.bounds import chernoff_bound, power_iterations
from polyad.pca.networks.network import Network
from polyad.pca.networks.ranking import rank_networks
from polyad.pca.recovery import recover
from polyad.pca.several import recover_many
from polyad.pca.spike import Spike
from polyad.pca.theory import state_evolution, statistical_threshold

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
