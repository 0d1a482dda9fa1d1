"""From a column's distinct texts to labels or counts."""

import math
import re
import unicodedata
import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from polyad.tensor import Mode

NO_VALUE = "", "na", "n/a", "nan", "nat", "null", "none"

_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?P<mark>[,. '])\d{3}((?P=mark)\d{3})*")
_GROUPED_DECIMAL = re.compile(_GROUPED.pattern + r"(?!(?P=mark))[,.]\d+")


class BadValue(Exception):
    """A text that cannot be read. Whoever knows the table adds where it stands."""

    def __init__(self, text: str | None, problem: str) -> None:
        self.text, self.problem = text, problem


def is_blank(text: str | None) -> bool:
    return not text or text.isspace()


def categories(name: str, texts: Sequence[str]) -> tuple[Mode, NDArray[np.intp]]:
    """A mode of the sorted labels, and each text's index in it."""
    cleaned = [unicodedata.normalize("NFC", text.strip()) for text in texts]
    distinct = sorted(set(cleaned))
    try:
        if all(math.isfinite(float(text)) for text in distinct):
            distinct.sort(key=float)
    except ValueError:
        pass
    _warn_of_near_twins(name, distinct)
    places = {text: place for place, text in enumerate(distinct)}
    labels = map(int, distinct) if all(map(_WHOLE.fullmatch, distinct)) else distinct
    return Mode(name, labels), np.array([places[text] for text in cleaned], np.intp)


def _warn_of_near_twins(name: str, labels: Sequence[str]) -> None:
    """Ids may differ by case alone, so such labels are not merged; but often they are typos."""
    seen: dict[str, str] = {}
    for label in labels:
        twin = seen.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
        if twin != label:
            warnings.warn(f"{name}: {twin!r} and {label!r} are kept as two labels", stacklevel=2)
            return


def counts(texts: Sequence[str | None], separator: str) -> NDArray[np.float64]:
    parsed = numbers(texts, separator)
    if (parsed < 0).any():
        raise BadValue(texts[int(np.argmax(parsed < 0))], "is a negative count")
    return parsed


def measurements(texts: Sequence[str | None], separator: str) -> NDArray[np.float64]:
    """Finite numbers, and NaN for a text that says there is none."""
    present = [at for at, text in enumerate(texts) if (text or "").strip().lower() not in NO_VALUE]
    parsed = np.full(len(texts), np.nan)
    parsed[present] = numbers([texts[at] for at in present], separator)
    return parsed


def numbers(texts: Sequence[str | None], separator: str) -> NDArray[np.float64]:
    """Parse finite numbers. `separator` is the CSV file's, or empty for a typed column."""
    # 1.234 may be a thousand and more, but only among numbers that otherwise have no decimals.
    present = [text.strip() for text in texts if text]
    dotted = [text for text in present if "." in text] if separator else []
    if dotted and len(dotted) < len(present) and all(map(_GROUPED.fullmatch, dotted)):
        raise BadValue(dotted[0], "may have a decimal point or a thousands mark; remove the marks")
    return np.array([_number(text, separator) for text in texts], np.float64)


def _number(text: str | None, separator: str) -> float:
    if text is None or is_blank(text):
        raise BadValue(text, "is missing or NaN")
    try:
        number = float(text)
    except ValueError:
        number = _formatted_number(text, separator)
    if not math.isfinite(number):
        raise BadValue(text, "is NaN" if math.isnan(number) else "is infinite")
    return number


def _formatted_number(text: str, separator: str) -> float:
    plain = unicodedata.normalize("NFKC", text).strip().replace("\N{MINUS SIGN}", "-")
    if both := _GROUPED_DECIMAL.fullmatch(plain):
        return float(plain.replace(both["mark"], "").replace(",", "."))
    if plain.startswith("-") and plain[1:2].isdigit():
        return -_number(plain[1:], separator)
    if grouped := _GROUPED.fullmatch(plain):
        # Where the comma is the decimal mark, files are not separated by commas.
        if plain.count(",") == 1 and separator != ",":
            raise BadValue(text, "may have a decimal comma or a thousands mark; remove the marks")
        return float(plain.replace(grouped["mark"], ""))
    if re.fullmatch(r"-?\d+[,.]\d+", plain):
        return float(plain.replace(",", "."))
    raise BadValue(text, "is not a number")
