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
    """`prepare` takes a size, a seed and a folder. Cost may grow as the size to this `order`."""

    name: str
    prepare: Callable[[str, int, Path], Race]
    peer: str | None = None
    order: float = 1.0


def listing(features):
    """A decorator that adds a `prepare` function to these features."""

    def feature(name, peer=None, order=1.0):
        def add(prepare):
            features.append(Feature(name, prepare, peer, order))
            return prepare

        return add

    return feature
