"""A checkpoint's folder: the fit's plan, and for each run an ``.npz`` for each of its stages."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from polyad.cp.diary import Entry, forgotten
from polyad.cp.stage import Move, Outcome, Stop
from polyad.engines import Iterate
from polyad.engines.protocol import Known
from polyad.io.arrays import MALFORMED, read_archive, write_archive
from polyad.io.journal import saved_plan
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
        seal = self._seal(number, header, arrays)
        write_archive(self._file(number), [seal, header], arrays)

    def read(self, number: int) -> Entry | None:
        if not (file := self._file(number)).exists():
            return None
        try:
            (seal, header), arrays = read_archive(file)
            if seal != self._seal(number, header, arrays):
                raise ValueError("it was changed, or belongs to another fit")
            # A resumed stage may work in its arrays.
            return self._entry(header, {name: array.copy() for name, array in arrays.items()})
        except (ValueError, *MALFORMED) as error:
            raise ValueError(f"{file} is damaged ({error}); delete it to redo that part") from None

    def _seal(self, number: int, header: Any, arrays: Mapping[str, Any]) -> str:
        """Ties a file to its content, its place and its fit.

        Kernels take a stage's state unchecked, and only the stage knows what form that has.
        """
        forms = {name: (array.dtype.str, array.shape) for name, array in arrays.items()}
        facts = [saved_plan(self.folder), self.start, number, header, forms]
        digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode())
        for name in sorted(arrays):
            digest.update(np.ravel(arrays[name]).data)
        return digest.hexdigest()

    def _entry(self, header: Any, arrays: Mapping[str, Any]) -> Entry:
        def iterate(
            objective: float, rank: int, kkt: float, event: str, error: float, place: int | None
        ) -> Iterate:
            if place is None:
                return Iterate(objective, rank, forgotten, kkt, event, error=error)
            weights, *factors = np.split(
                arrays[f"{place}/model"], np.cumsum([1, *map(len, self.modes[:-1])])
            )
            model, counts = Model(weights[0], factors, self.modes), arrays.get(f"{place}/counts")
            if rank != model.rank or (counts is not None and len(counts) != sum(model.shape)):
                raise ValueError("its model does not fit the tensor")
            return Iterate(objective, rank, Known(model), kkt, event, counts, error)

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
