"""Finding the wanted columns in a header."""

import difflib
import re
import unicodedata
from collections.abc import Sequence


def plain(name: str) -> str:
    """Less what does not matter in a column's name."""
    name = unicodedata.normalize("NFKC", name).strip().removeprefix("\ufeff")
    return re.sub(r"[\s_]+", "_", name.casefold())


def count_named(wanted: Sequence[str], header: Sequence[str]) -> int:
    """How many of the wanted columns the header has."""
    if set(wanted) <= (distinct := set(header)):
        return len(wanted)
    return sum(map(set(map(plain, distinct)).__contains__, map(plain, wanted)))


def positions(table: str, header: Sequence[str], wanted: Sequence[str]) -> list[int]:
    return [_position(table, header, name) for name in wanted]


def _position(table: str, header: Sequence[str], name: str) -> int:
    found = [place for place, column in enumerate(header) if column == name]
    found = found or [at for at, column in enumerate(header) if plain(column) == plain(name)]
    if len(found) > 1:
        raise ValueError(f"{table} has {len(found)} columns named {name!r}")
    if not found:
        close = difflib.get_close_matches(name, header, n=1)
        listed = ", ".join(repr(column[:30]) for column in header[:30])
        hint = f"did you mean {close[0]!r}?" if close else f"its columns are {listed}"
        raise ValueError(f"{table} has no column {name!r}; {hint}")
    return found[0]
