"""Arrays on disk, found by the content that they were computed from."""

import contextlib
import functools
import io
import logging
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from metaprox.datasets.images.cache import cache_folder

# Raise this when the layout or any computed value changes.
VERSION = 2
_WAIT_SECONDS = 60


class ArrayCache:
    """One SQLite file. Each `put` is whole or absent, and processes may share the file.

    It never stops a job: what it cannot read is missing, and what it cannot write is dropped.
    """

    def __init__(self, name: str, version: int = VERSION) -> None:
        self.path = cache_folder() / f"vectors-v{version}" / f"{name}.sqlite"

    def get(self, keys: Iterable[bytes]) -> dict[bytes, np.ndarray]:
        """Those of `keys` that are stored, and whole."""
        rows = []
        with self._forgiving():
            if self.path.exists():
                with self._transaction() as database:
                    query = "SELECT CAST(ifnull(array, '') AS BLOB) FROM arrays WHERE key = ?"
                    rows = [(key, x) for key in keys for (x,) in database.execute(query, (key,))]
        whole = ((key, stored) for key, stored in rows if stored == _checked(key, stored[:-4]))
        return {key: np.load(io.BytesIO(stored)) for key, stored in whole}

    def put(self, arrays: Mapping[bytes, np.ndarray]) -> None:
        """Stores arrays by key."""
        rows = ((key, _checked(key, _serialized(array))) for key, array in arrays.items())
        with self._forgiving(), self._transaction() as database:
            database.executemany("INSERT OR REPLACE INTO arrays VALUES (?, ?)", rows)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(self.path, _WAIT_SECONDS)) as database, database:
            # Waiting for the disk takes longer than a short text does, and damage is noticed.
            database.execute("PRAGMA synchronous = OFF")
            database.execute("CREATE TABLE IF NOT EXISTS arrays (key BLOB PRIMARY KEY, array)")
            yield database

    @contextlib.contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error, UnicodeDecodeError) as error:
            # These say that the disk is full, read-only or busy. The others mean damage.
            if not isinstance(error, OSError | sqlite3.OperationalError):
                with contextlib.suppress(OSError):
                    self.path.unlink()
            _warn_once(f"Computing vectors anew, as the cache {self.path} failed: {error}.")


@functools.cache
def _warn_once(message: str) -> None:
    logging.getLogger(__name__).warning(message)


def _checked(key: bytes, content: bytes) -> bytes:
    """With a checksum, since SQLite does not notice damage within a value."""
    return content + zlib.crc32(content, zlib.crc32(key)).to_bytes(4)


def _serialized(array: np.ndarray) -> bytes:
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()
