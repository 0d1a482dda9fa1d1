"""Opening text files, gzipped or not."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from polyad.io.files import is_gzipped

ENCODING = "utf-8-sig"
_BLOCK = 1 << 16


@contextmanager
def open_text(file: Path) -> Iterator[IO[str]]:
    with _opened(file, "rt", ENCODING) as text:
        yield text


def read_bytes(file: Path) -> bytes:
    with _opened(file, "rb") as stream:
        return bytes(stream.read())


def checked_size(file: Path, longest_line: int) -> int:
    """The bytes of a file's text, if it is safe to hand to a parser.

    Parsers hold a whole line in memory, and DuckDB does not verify a gzip file's checksum.
    """
    size = line = 0
    with _opened(file, "rb") as stream:
        while block := stream.read(_BLOCK):
            size += len(block)
            last = max(block.rfind(b"\n"), block.rfind(b"\r"))
            line = len(block) - 1 - last + line * (last < 0)
            if line > longest_line:
                raise ValueError(f"{file} has a line of more than {longest_line:,} bytes")
    return size


@contextmanager
def _opened(file: Path, mode: str, encoding: str | None = None) -> Iterator[Any]:
    opener = gzip.open if is_gzipped(file) else open
    try:
        with opener(file, mode, encoding=encoding) as stream:
            yield stream
    except UnicodeDecodeError:
        raise ValueError(f"{file} is not UTF-8 text; save it with that encoding") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{file} is not a whole gzip file: {error}") from None
