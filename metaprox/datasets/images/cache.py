"""Where decoded datasets are kept, and when they are decoded again."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from metaprox.datasets.images import storage
from metaprox.datasets.images.types import ImageDataset, Preprocessing, SplitReader
from metaprox.errors import InputError


def cache_folder() -> Path:
    """$METAPROX_CACHE, or the user's cache folder."""
    folder = os.environ.get("METAPROX_CACHE") or platformdirs.user_cache_dir("metaprox")
    return Path(folder).expanduser().absolute()


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Lets one process at a time write a path in the cache."""
    from filelock import FileLock

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            yield
    except OSError as error:
        raise InputError(
            f"Cannot write to the cache in {cache_folder()}: {error}. "
            "Set METAPROX_CACHE to a writable folder with enough room."
        ) from error


@dataclass(frozen=True, kw_only=True)
class CacheEntry:
    """One way of decoding a dataset. Each source path gets its own folder.

    Attributes:
        family: Shared by the datasets that are made from the same files.
        options: Everything else, besides the preprocessing, that decides the pixels or the split.
    """

    family: str
    preprocessing: Preprocessing
    options: Mapping[str, object]

    def open(self, source: Path, signature: str) -> ImageDataset | None:
        """The dataset, unless it is absent, damaged or out of date."""
        return storage.open_dataset(self._folder(source), signature=signature)

    def load(self, source: Path, signature: str, parse: Callable[[], SplitReader]) -> ImageDataset:
        """Opens the dataset, after decoding it if need be."""
        folder = self._folder(source)
        if dataset := self.open(source, signature):
            return dataset
        with locked(folder):
            # Another process may have done the work while this one waited.
            if dataset := self.open(source, signature):
                return dataset
            self._build(folder, source.resolve(), signature, parse())
            if dataset := storage.open_dataset(folder):
                return dataset
            raise OSError(f"{folder} did not read back as it was written")

    def from_any_source(self) -> ImageDataset | None:
        """The most recently decoded sound copy, whatever path it came from."""
        return next(filter(None, map(storage.open_dataset, _newest_first(self._prefix))), None)

    def known_source(self) -> Path | None:
        """A path that this family was decoded from before."""
        return next(filter(None, map(storage.stored_source, _newest_first(self.family))), None)

    @property
    def _prefix(self) -> str:
        return f"{self.family}-{_short_hash((self.preprocessing, sorted(self.options.items())))}"

    def _folder(self, source: Path) -> Path:
        return _decoded_folder() / f"{self._prefix}-{_short_hash(str(source.resolve()))}"

    def _build(self, folder: Path, source: Path, signature: str, read: SplitReader) -> None:
        # The lock makes a fixed name safe, and the next build clears what a killed one left.
        draft = folder.with_name(f".{folder.name}")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            storage.write_dataset(
                draft, read, self.preprocessing, source=source, signature=signature
            )
            # A run that has the old files mapped keeps reading them.
            shutil.rmtree(folder, ignore_errors=True)
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _decoded_folder() -> Path:
    return cache_folder() / f"images-v{storage.VERSION}"


def _newest_first(prefix: str) -> list[Path]:
    folders = [path for path in _decoded_folder().glob(f"{prefix}-*") if path.is_dir()]
    return sorted(folders, key=lambda folder: folder.stat().st_mtime_ns, reverse=True)


def _short_hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]
