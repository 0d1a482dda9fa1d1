"""`polyad show`."""

import sys
from pathlib import Path

import polyad


def show(file: Path, /, *, top: int = 3) -> None:
    """Print the components of a saved fit.

    Parameters
    ----------
    file
        A file that `polyad fit --output` wrote.
    top
        The most labels to print for each mode of a component.
    """
    print_text(polyad.load(file).describe(top))


def print_text(text: str) -> None:
    """Print, escaping the labels that the terminal's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
