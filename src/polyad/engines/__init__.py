"""Where the data lives. Stages see only the `Engine` protocol."""

from polyad.engines.problem import Problem
from polyad.engines.protocol import (
    AdamSettings,
    AdamState,
    Counting,
    Engine,
    Factors,
    Iterate,
    Matrix,
    Passes,
)

__all__ = [
    "AdamSettings",
    "AdamState",
    "Counting",
    "Engine",
    "Factors",
    "Iterate",
    "Matrix",
    "Passes",
    "Problem",
]
