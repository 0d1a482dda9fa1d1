"""SVG drawings of a network and of its trace diagram."""

import colorsys
import math
import os
from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from polyad.pca.networks.wiring import Wiring

if TYPE_CHECKING:
    from polyad.pca.networks.moments import Pairing


# Where a network's copies and wires go in the plane. Points are complex numbers.


Points = NDArray[np.complex128]

_TRIES, _STEPS = 12, 120
_ALONG = np.linspace(0, 1, 25)
_LOOP = 0.62
_BOW = 0.36


class Wire(NamedTuple):
    name: str
    end: tuple[int, int]  # the copy that it leaves, and by which leg
    path: Points


class Layout(NamedTuple):
    """Wires have a length near 1. Rows end at x = -`half_width`, and columns at +`half_width`."""

    copies: Points
    wires: list[Wire]
    half_width: float


def lay_out(wiring: Wiring) -> Layout:
    count = len(wiring.copies)
    nodes = defaultdict(list)
    for node, legs in enumerate([*wiring.copies, *wiring.open_legs]):
        for leg in legs:
            nodes[leg].append(node)
    places, half_width = _places(wiring, list(nodes.values()))

    for side in wiring.rows, wiring.columns:
        holders, ends = np.array([nodes[leg] for leg in side], int).reshape(-1, 2).T
        # Open legs run level, if that keeps them apart.
        if (np.diff(np.sort(places[holders].imag)) > 0.5).all():
            places[ends] = places[ends].real + 1j * places[holders].imag

    bundles = defaultdict(list)
    for name, (one, other) in nodes.items():
        bundles[one, other].append(name)
    wires = []
    for (one, other), names in bundles.items():
        for place, name in enumerate(names):
            offset = place - (len(names) - 1) / 2
            if one == other:
                others = [a + b - one for a, b in bundles if one in (a, b) and a != b]
                path = places[one] + _loop(places[others] - places[one], offset, len(names))
            elif other >= count:
                span = places[other] - places[one]
                path = places[one] + span.real * _ALONG + 1j * span.imag * _ALONG * (2 - _ALONG)
            else:
                span = places[other] - places[one]
                bow = 4j * _BOW * offset * _ALONG * (1 - _ALONG) * span / abs(span)
                path = places[one] + span * _ALONG + bow
            wires.append(Wire(name, (one, wiring.copies[one].index(name)), path))
    return Layout(places[:count], wires, half_width)


def _places(wiring: Wiring, wires: list[list[int]]) -> tuple[Points, float]:
    """Stress majorisation, with the open legs held at the sides; the best of a few tries."""
    count, rows = len(wiring.copies), len(wiring.rows)
    size = count + len(wiring.open_legs)
    distances = np.where(np.eye(size), 0, np.inf)
    for one, other in wires:
        distances[one, other] = distances[other, one] = one != other
    for middle in range(size):
        distances = np.minimum(distances, distances[:, [middle]] + distances[middle])
    distances[np.isinf(distances)] = 2
    across = distances[count : count + rows, count + rows :]
    half_width = float(across.mean() if across.size else 1 + distances.max()) / 2
    held = [
        side * half_width + 1j * (place - (len(legs) - 1) / 2)
        for side, legs in ((-1, wiring.rows), (1, wiring.columns))
        for place in range(len(legs))
    ]

    weights = np.divide(1, distances**2, where=distances > 0, out=np.zeros((size, size)))
    random = np.random.default_rng(0)
    tries = random.normal(size=(_TRIES, size)) + 1j * random.normal(size=(_TRIES, size))
    tries[:, count:] = held
    for _ in range(_STEPS if size > 1 else 0):
        offsets = tries[:, :, None] - tries[:, None, :]
        wanted = tries[:, None, :] + distances * offsets / (np.abs(offsets) + 1e-9)
        moved = ((weights * wanted).sum(axis=2) / weights.sum(axis=1) + tries)[:, :count] / 2
        tries[:, :count] = moved.real.clip(0.6 - half_width, half_width - 0.6) + 1j * moved.imag

    def untidiness(places: Points) -> float:
        stress = np.sum(weights * (np.abs(places[:, None] - places) - distances) ** 2)
        # Of two mirror images, take the one that hangs down.
        return float(stress + _crossings(places, wires) - 1e-3 * places[:count].imag.sum())

    return min(tries, key=untidiness), half_width


def _crossings(places: Points, wires: list[list[int]]) -> int:
    def parts(line: list[int], ends: list[int]) -> bool:
        first, second = ((places[ends] - places[line[0]]) * np.diff(places[line]).conj()).imag
        return bool(first * second < 0)

    apart = (pair for pair in combinations(wires, 2) if not set(pair[0]) & set(pair[1]))
    return sum(parts(one, other) and parts(other, one) for one, other in apart)


def _loop(neighbours: Points, offset: float, loops: int) -> Points:
    """A petal in the widest gap between a copy's other wires."""
    angles = np.sort(np.angle(neighbours)) if len(neighbours) else np.array([np.pi / 2])
    gaps = np.diff(angles, append=angles[0] + 2 * np.pi)
    heading = angles[np.argmax(gaps)] + gaps.max() * (0.5 + offset / (loops + 1))
    sweep = np.pi * (_ALONG - 0.5)
    petal: Points = _LOOP * np.cos(sweep) * np.exp(1j * (heading + 0.55 * sweep))
    return petal


# SVG drawings of a network and of its trace diagram.


_PIXELS = 72
_RADIUS = 0.19
_MARGIN = 0.45
_INK, _FAINT = "#222222", "#999999"


@dataclass(frozen=True, repr=False)
class Drawing:
    """An SVG picture. Notebooks show it inline.

    Attributes
    ----------
    svg
        The picture's text.
    """

    svg: str

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture as an SVG file.

        Parameters
        ----------
        path
            Where to write. A file that is there is replaced.
        """
        Path(path).write_text(self.svg, encoding="utf-8")

    def _repr_svg_(self) -> str:
        return self.svg


class _Canvas:
    def __init__(self) -> None:
        self._lines: list[ElementTree.Element] = []
        self._marks: list[ElementTree.Element] = []
        self._points: list[complex] = []

    def line(self, path: Points, colour: str = _INK, dashed: bool = False) -> None:
        self._points += list(path)
        points = " ".join(f"{p.real:.1f},{p.imag:.1f}" for p in path * _PIXELS)
        style = {"stroke-width": "1.2", "stroke-dasharray": "5 4"} if dashed else {}
        style = {"stroke-width": "2.2"} | style
        self._lines.append(
            ElementTree.Element("polyline", style, points=points, fill="none", stroke=colour)
        )

    def text(self, at: complex, words: str, colour: str = _INK, size: int = 15) -> None:
        half = 0.28 * size * len(words) / _PIXELS
        self._points += [at - half, at + half]
        style = {"font-size": str(size), "text-anchor": "middle", "dy": "0.35em", "fill": colour}
        self._marks.append(ElementTree.Element("text", style | _position(at, "x", "y")))
        self._marks[-1].text = words

    def copy(self, at: complex, name: str) -> None:
        style = {"r": f"{_RADIUS * _PIXELS:.1f}", "fill": "white", "stroke": _INK}
        self._marks.append(ElementTree.Element("circle", style | _position(at, "cx", "cy")))
        self.text(at, name, size=15 if len(name) == 1 else 11)

    def finish(self, caption: str) -> Drawing:
        points = np.array(self._points)
        middle = (points.real.min() + points.real.max()) / 2
        self.text(middle + 1j * (points.imag.max() + 0.5), caption, size=14)
        points = np.array(self._points) * _PIXELS
        left, top = points.real.min() - _MARGIN * _PIXELS, points.imag.min() - _MARGIN * _PIXELS
        width, height = (
            np.ptp(side) + 2 * _MARGIN * _PIXELS for side in (points.real, points.imag)
        )
        size = {"width": f"{width:.0f}", "height": f"{height:.0f}"}
        view = {
            "viewBox": f"{left:.0f} {top:.0f} {width:.0f} {height:.0f}",
            "font-family": "sans-serif",
        }
        root = ElementTree.Element("svg", size | view, xmlns="http://www.w3.org/2000/svg")
        ElementTree.SubElement(root, "title").text = caption
        ElementTree.SubElement(root, "rect", size, x=f"{left:.0f}", y=f"{top:.0f}", fill="white")
        root.extend(self._lines + self._marks)
        return Drawing(ElementTree.tostring(root, encoding="unicode"))


def _position(at: complex, x: str, y: str) -> dict[str, str]:
    return {x: f"{at.real * _PIXELS:.1f}", y: f"{at.imag * _PIXELS:.1f}"}


def _beside(path: Points) -> complex:
    """A spot by the middle of a wire, on the outside of its bend."""
    middle = len(path) // 2
    normal = 1j * (path[middle - 1] - path[middle + 1])
    bend = path[middle] - (path[0] + path[-1]) / 2
    return complex(
        path[middle] + math.copysign(0.15, (bend / normal).real + 1e-6) * normal / abs(normal)
    )


def draw_network(wiring: Wiring) -> Drawing:
    layout, canvas = lay_out(wiring), _Canvas()
    for wire in layout.wires:
        canvas.line(wire.path)
        if wire.name in wiring.open_legs:
            canvas.text(wire.path[-1] + (-0.16 if wire.name in wiring.rows else 0.16), wire.name)
        else:
            canvas.text(_beside(wire.path), wire.name, _FAINT, 13)
    for place in layout.copies:
        canvas.copy(place, "T")
    return canvas.finish(str(wiring))


def draw_trace(wiring: Wiring, k: int, pairing: "Pairing | None") -> Drawing:
    """The 2k matrices, alternately mirrored, bent into a ring. Each label has a colour."""
    shape = 2 * k * len(wiring.copies), wiring.order
    if pairing is not None and np.shape(getattr(pairing, "labels", ())) != shape:
        raise ValueError(f"pairing must be one of this network's pairings({k})")
    layout, canvas = lay_out(wiring), _Canvas()
    heights = np.concatenate([wire.path.imag for wire in layout.wires])
    # What hangs from a matrix points outwards, where there is room.
    inner = max(0.9, 0.75 * 2 * k * layout.half_width / math.pi)

    def bent(points: Points, block: int) -> Points:
        along = (points.real / layout.half_width * (-1) ** block + 1) / 2
        turn = (block + along - 0.5) / (2 * k) - 0.25
        bent: Points = (inner + points.imag - heights.min()) * np.exp(2j * np.pi * turn)
        return bent

    places = np.concatenate([bent(layout.copies, block) for block in range(2 * k)])
    for one, other in pairing.pairs if pairing else []:
        span, along = places[other] - places[one], np.linspace(0, 1, 25)
        canvas.line(places[one] + span * (along + 0.5j * along * (1 - along)), _FAINT, dashed=True)
    for block in range(2 * k):
        for wire in layout.wires:
            path, (copy, leg) = bent(wire.path, block), wire.end
            if pairing is None:
                canvas.line(path)
                continue
            label = pairing.labels[block * len(wiring.copies) + copy][leg]
            colour = _colour(label)
            canvas.line(path, colour)
            # An open leg's wire is drawn from both of its matrices, and labelled from one.
            if wire.name not in wiring.open_legs or block % 2 == 0:
                canvas.text(_beside(path), str(label + 1), colour, 13)
    for number, place in enumerate(places):
        canvas.copy(place, f"W{number}" if pairing else "T")
    caption = f"Tr (M M\N{MODIFIER LETTER CAPITAL T})^{k} of {wiring}"
    if pairing:
        caption += f": {pairing.free_labels} free labels, in {pairing.ways} way(s)"
    return canvas.finish(caption)


def _colour(label: int) -> str:
    golden = (math.sqrt(5) - 1) / 2
    channels = colorsys.hls_to_rgb(label * golden % 1, 0.34 + 0.1 * (label % 2), 0.85)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)
