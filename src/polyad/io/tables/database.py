"""A DuckDB database that lasts for one reading."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from polyad import checks


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


@contextmanager
def opened(name: str) -> Iterator[tuple[duckdb.DuckDBPyConnection, Path]]:
    """The database, and a folder for scratch files. Its errors are laid to the table `name`."""
    with tempfile.TemporaryDirectory(prefix="polyad-") as scratch:
        settings: dict[str, Any] = {"autoinstall_known_extensions": False}
        settings |= {"temp_directory": scratch, "threads": checks.threads(None)}
        try:
            with duckdb.connect(config=settings) as database:
                database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
                yield database, Path(scratch)
        except (duckdb.Error, UnicodeError) as error:
            cause = str(error).split("Possible ")[0].split("\nLINE ")[0]
            raise ValueError(f"cannot read {name}: {' '.join(cause.split())[:300]}") from None
        except RuntimeError as error:
            # This is how DuckDB passes on Ctrl-C.
            if str(error) == "Query interrupted":
                raise KeyboardInterrupt from None
            raise
