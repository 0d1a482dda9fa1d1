"""The folder of an experiment or a checkpoint: its plan, and results as they come."""

import json
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from polyad.io.files import DRAFTS, replacing, writing_to


def saved_plan(folder: Path) -> dict[str, Any]:
    file = folder / "plan.json"
    if folder.is_file():
        raise ValueError(f"{folder} is a file, but a folder is needed")
    try:
        return {**json.loads(file.read_bytes())} if file.exists() else {}
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"{file} is damaged ({error})") from None


class Journal:
    """Takes over `folder` if it is empty, or holds the same plan but for `extendable` entries."""

    def __init__(
        self,
        folder: Path,
        plan: Mapping[str, Any],
        extendable: Collection[str],
        kind: str = "an experiment",
    ) -> None:
        file, text = folder / "plan.json", json.dumps(plan, indent=2)
        if saved := saved_plan(folder):
            for name, value in json.loads(text).items():
                if name not in extendable and saved.get(name) != value:
                    raise ValueError(
                        f"{folder} holds {kind} with {name} {saved.get(name)}, not {value}"
                    )
        # A kill may have left only a draft of the plan.
        elif folder.exists() and set(folder.iterdir()) - set(folder.glob(DRAFTS)):
            raise ValueError(f"{folder} is not empty, and does not hold {kind} to resume")
        folder.mkdir(parents=True, exist_ok=True)
        for draft in folder.glob(DRAFTS):
            draft.unlink(missing_ok=True)
        with replacing(file) as stream:
            stream.write(text.encode())
        self._file = folder / "runs.jsonl"

    def __iter__(self) -> Iterator[Any]:
        """The entries that are whole. The work of a damaged one is simply done again."""
        for line in self._file.read_bytes().splitlines() if self._file.exists() else []:
            with suppress(ValueError, TypeError, RecursionError):
                checksum, entry = json.loads(line)
                if checksum == _checksum(entry):
                    yield entry

    def add(self, entry: object) -> None:
        with writing_to(self._file), self._file.open("a") as lines:
            # Starting a new line leaves behind any that a kill has cut short.
            lines.write("\n" + json.dumps([_checksum(entry), entry]))


def _checksum(entry: object) -> int:
    return zlib.crc32(json.dumps(entry).encode())
