"""A checkpoint's folder: the fit's plan, and for each run an ``.npz`` for each of its stages."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from polyad.cp.diary import Entry, forgotten
from polyad.cp.stage import Move, Outcome, Stop
from polyad.engines import Iterate
from polyad.engines.protocol import Known
from polyad.io.files import replacing
from polyad.tensor import Mode, Model


@dataclass(frozen=True)
class RunShelf:
    folder: Path
    modes: tuple[Mode, ...]
    start: int

    def write(self, number: int, entry: Entry) -> None:
        arrays: dict[str, Any] = {}
        places: dict[int, int] = {}

        def kept(iterate: Iterate) -> list[Any]:
            place = None
            if iterate.model is not forgotten:
                is_new = id(iterate.model) not in places
                place = places.setdefault(id(iterate.model), len(places))
                if is_new:
                    weights, factors = iterate.model()
                    arrays[f"{place}/model"] = np.vstack([weights, *factors])
                if iterate.counts is not None:
                    arrays[f"{place}/counts"] = iterate.counts
            return [
                iterate.objective,
                iterate.rank,
                iterate.kkt,
                iterate.event,
                iterate.error,
                place,
            ]

        outcome = entry.outcome
        header = {
            "stage": entry.stage,
            "moves": [[*m[:2], kept(m.iterate), bool(m.converged), m.cycle] for m in entry.moves],
            "outcome": outcome and [kept(outcome.iterate), outcome.stop],
            "random": entry.random,
        }
        if not outcome and (state := entry.moves[-1].state):
            arrays |= {f"state/{name}": array for name, array in state().items()}
        text = np.frombuffer(json.dumps(header).encode(), np.uint8)
        with replacing(self._file(number)) as stream:
            np.savez(stream, allow_pickle=False, header=text, **arrays)

    def read(self, number: int) -> Entry | None:
        if not (file := self._file(number)).exists():
            return None
        try:
            with file.open("rb") as stream, np.load(stream, allow_pickle=False) as arrays:
                return self._entry(dict(arrays))
        except (ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(f"{file} is damaged ({error}); delete it to redo that part") from None

    def _entry(self, arrays: Mapping[str, Any]) -> Entry:
        def iterate(
            objective: float, rank: int, kkt: float, event: str, error: float, place: int | None
        ) -> Iterate:
            if place is None:
                return Iterate(objective, rank, forgotten, kkt, event, error=error)
            weights, *factors = np.split(
                arrays[f"{place}/model"], np.cumsum([1, *map(len, self.modes[:-1])])
            )
            model, counts = Model(weights[0], factors, self.modes), arrays.get(f"{place}/counts")
            return Iterate(objective, rank, Known(model), kkt, event, counts, error)

        header = json.loads(arrays["header"].tobytes())
        moves = [Move(name, at, iterate(*own), *rest) for name, at, own, *rest in header["moves"]]
        if ended := header["outcome"]:
            return Entry(
                header["stage"],
                moves,
                Outcome(iterate(*ended[0]), Stop(ended[1])),
                header["random"],
            )
        state = {name[6:]: array for name, array in arrays.items() if name.startswith("state/")}
        moves[-1] = moves[-1]._replace(state=lambda: state)
        return Entry(header["stage"], moves, None, header["random"])

    def _file(self, number: int) -> Path:
        return self.folder / f"run{self.start}-stage{number}.npz"
