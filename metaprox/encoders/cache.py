"""Arrays on disk, found by the content that they were computed from."""

import contextlib
import io
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from metaprox.datasets.images.cache import cache_folder
from metaprox.errors import InputError

# Raise this when the layout or any computed value changes.
VERSION = 1
_WAIT_SECONDS = 600


class ArrayCache:
    """One SQLite file. Each `put` is whole or absent, and processes may share the file."""

    def __init__(self, name: str) -> None:
        self.path = cache_folder() / f"vectors-v{VERSION}" / f"{name}.sqlite"

    def get(self, keys: Iterable[bytes]) -> dict[bytes, np.ndarray]:
        """Those of `keys` that are stored, and whole."""
        with self._transaction() as database:
            query = "SELECT key, array FROM arrays WHERE key = ?"
            rows = [row for key in keys for row in database.execute(query, (key,))]
        whole = ((key, stored) for key, stored in rows if stored == _checked(key, stored[:-4]))
        return {key: np.load(io.BytesIO(stored)) for key, stored in whole}

    def put(self, arrays: Mapping[bytes, np.ndarray]) -> None:
        """Stores arrays by key."""
        with self._transaction() as database:
            rows = ((key, _checked(key, _serialized(array))) for key, array in arrays.items())
            database.executemany("INSERT OR REPLACE INTO arrays VALUES (?, ?)", rows)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with (
                contextlib.closing(sqlite3.connect(self.path, _WAIT_SECONDS)) as database,
                database,
            ):
                database.execute("CREATE TABLE IF NOT EXISTS arrays (key BLOB PRIMARY KEY, array)")
                yield database
        except (OSError, sqlite3.Error) as error:
            raise InputError(
                f"Cannot use the cache {self.path}: {error}. Delete it if it is damaged, or set "
                "METAPROX_CACHE to a writable folder with enough room."
            ) from error


def _checked(key: bytes, content: bytes) -> bytes:
    """With a checksum, since SQLite does not notice damage within a value."""
    return content + zlib.crc32(content, zlib.crc32(key)).to_bytes(4)


def _serialized(array: np.ndarray) -> bytes:
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()
