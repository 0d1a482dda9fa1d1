"""Every stage and strategy, and what it takes to write another. See docs/fitting.md."""

from polyad.cp.adam import Adam
from polyad.cp.adaptive import Adaptive
from polyad.cp.als import ALS
from polyad.cp.alternating import MU, PDNR, PQNR
from polyad.cp.cycle import Cycle
from polyad.cp.lbfgsb import LBFGSB
from polyad.cp.merging import Merge, Prune, Regroup
from polyad.cp.search import Search
from polyad.cp.spectral import Spectral
from polyad.cp.stage import Context, Move, Outcome, Stage, Stop
from polyad.cp.structure import Grow, Pool, Shake, Split
from polyad.cp.tempering import EM, Temper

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
    "Grow",
    "Merge",
    "Move",
    "Outcome",
    "Pool",
    "Prune",
    "Regroup",
    "Search",
    "Shake",
    "Spectral",
    "Split",
    "Stage",
    "Stop",
    "Temper",
]
