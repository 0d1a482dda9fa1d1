"""Labels and tables for a terminal."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

_OVERRIDES = {"LRO", "RLO", "LRE", "RLE", "LRI", "RLI"}


def printable(text: object) -> str:
    """One line in which nothing can steer the terminal."""
    return "".join(repr(letter)[1:-1] if _steers(letter) else letter for letter in str(text))


def _steers(letter: str) -> bool:
    overrides_direction = unicodedata.bidirectional(letter) in _OVERRIDES
    return overrides_direction or unicodedata.category(letter) in {"Cc", "Cs", "Zl", "Zp"}


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = header, ["---"] * len(header), *rows
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def score_lines(scores: Any, top: int, fdr: float) -> Iterator[str]:
    """The head of a table from `Fit.score`, and of its rows with unseen labels."""
    is_unseen = scores["direction"] == "unseen label"
    names = list(scores.columns[: scores.columns.get_loc("observed")])

    def table(rows: Any, facts: list[str]) -> str:
        cells = [
            [
                *map(printable, row[: len(names)]),
                *(f"{x:,.0f}" if x >= 1e3 else f"{x:.3g}" for x in row[len(names) :]),
            ]
            for row in rows[names + facts].head(top).itertuples(index=False)
        ]
        return markdown_table([*map(printable, names), *facts], cells)

    yield table(scores[~is_unseen], ["observed", "expected", "p_value", "q_value"])
    yield (
        f"\n{scores['flagged'].sum():,} of {(~is_unseen).sum():,} are flagged, "
        f"at a false discovery rate of {fdr:g}."
    )
    if is_unseen.any():
        yield f"{is_unseen.sum():,} more have a label that the model has not seen:\n"
        yield table(scores[is_unseen], ["observed"])
