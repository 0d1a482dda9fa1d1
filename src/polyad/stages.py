"""Every stage and strategy, and what it takes to write another. See docs/fitting.md."""

from polyad.backends.protocol import Engine, Iterate
from polyad.objective.problem import Scope
from polyad.search.ensemble import Search
from polyad.search.merging import Merge, Prune, Regroup
from polyad.search.spectral_start import Spectral
from polyad.search.structure import Grow, Pool, Shake, Split
from polyad.solvers.adam import Adam
from polyad.solvers.als import ALS
from polyad.solvers.cp_apr import MU, PDNR, PQNR
from polyad.solvers.cycle import Adaptive, Cycle
from polyad.solvers.em import EM, Temper
from polyad.solvers.lbfgsb import LBFGSB
from polyad.solvers.stage import Context, Move, Outcome, Stage, Stop

__all__ = [
    "ALS",
    "EM",
    "LBFGSB",
    "MU",
    "PDNR",
    "PQNR",
    "Adam",
    "Adaptive",
    "Context",
    "Cycle",
    "Engine",
    "Grow",
    "Iterate",
    "Merge",
    "Move",
    "Outcome",
    "Pool",
    "Prune",
    "Regroup",
    "Scope",
    "Search",
    "Shake",
    "Spectral",
    "Split",
    "Stage",
    "Stop",
    "Temper",
]
