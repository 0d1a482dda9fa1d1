"""What is timed."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

#: The large input is ten times the usual one.
SIZES = "small", "usual", "large"


class Race(NamedTuple):
    """Two ways to the same result. A list is a command line."""

    ours: Callable[[], object] | list
    theirs: Callable[[], object] | list | None = None


class Feature(NamedTuple):
    """`prepare` takes a size, a seed and a folder. Cost may grow as the size to this `order`.

    At order 0 there is only one size.
    """

    name: str
    prepare: Callable[[str, int, Path], Race]
    peer: str | None = None
    order: float = 1.0
    most_seconds: float | None = None


def listing(features):
    """A decorator that adds a `prepare` function to these features."""

    def feature(name, peer=None, order=1.0, most_seconds=None):
        def add(prepare):
            features.append(Feature(name, prepare, peer, order, most_seconds))
            return prepare

        return add

    return feature
