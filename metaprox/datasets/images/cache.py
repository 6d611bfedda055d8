"""Where decoded datasets are kept, and when they are decoded again.

Each is a folder with raw uint8 pixels for each split, and a JSON manifest.
"""

import hashlib
import json
import math
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from metaprox.datasets.images.decoding import decode_all, progress
from metaprox.datasets.images.types import (
    SPLITS,
    ImageClasses,
    ImageDataset,
    Preprocessing,
    RawSplit,
    SplitReader,
)
from metaprox.errors import InputError

# Raise this when the layout or any decoded pixel changes.
VERSION = 1
_MANIFEST = "manifest.json"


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
        return open_dataset(self._folder(source), signature=signature)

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
            if dataset := open_dataset(folder):
                return dataset
            raise OSError(f"{folder} did not read back as it was written")

    def from_any_source(self) -> ImageDataset | None:
        """The most recently decoded sound copy, whatever path it came from."""
        return next(filter(None, map(open_dataset, _newest_first(self._prefix))), None)

    def known_source(self) -> Path | None:
        """A path that this family was decoded from before."""
        return next(filter(None, map(_stored_source, _newest_first(self.family))), None)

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
            write_dataset(draft, read, self.preprocessing, source=source, signature=signature)
            # A run that has the old files mapped keeps reading them.
            shutil.rmtree(folder, ignore_errors=True)
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _decoded_folder() -> Path:
    return cache_folder() / f"images-v{VERSION}"


def _newest_first(prefix: str) -> list[Path]:
    folders = [path for path in _decoded_folder().glob(f"{prefix}-*") if path.is_dir()]
    return sorted(folders, key=lambda folder: folder.stat().st_mtime_ns, reverse=True)


def _short_hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]


def write_dataset(
    folder: Path, read: SplitReader, preprocessing: Preprocessing, *, source: Path, signature: str
) -> None:
    """Decodes every split into an empty folder."""
    splits = {
        split: _write_split(folder / f"{split}.u8", read(split), preprocessing) for split in SPLITS
    }
    manifest = {
        "version": VERSION,
        "source": str(source),
        "signature": signature,
        "preprocessing": asdict(preprocessing),
        "fingerprint": _fingerprint(splits),
        "splits": splits,
    }
    (folder / _MANIFEST).write_text(json.dumps(manifest))


def open_dataset(folder: Path, *, signature: str | None = None) -> ImageDataset | None:
    """The stored dataset; None if it is absent, damaged, or made from other files."""
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        fingerprint = _fingerprint(manifest["splits"])
        if (manifest["version"], manifest["fingerprint"]) != (VERSION, fingerprint):
            return None
        if signature not in (None, manifest["signature"]):
            return None
        preprocessing = Preprocessing(**manifest["preprocessing"])
        train, validation, test = (
            _open_split(folder / f"{split}.u8", manifest["splits"][split], preprocessing)
            for split in SPLITS
        )
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return ImageDataset(
        train=train,
        validation=validation,
        test=test,
        preprocessing=preprocessing,
        fingerprint=fingerprint,
    )


def _stored_source(folder: Path) -> Path | None:
    """The path that a stored dataset was decoded from, if it is still there."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return Path(json.loads((folder / _MANIFEST).read_bytes())["source"]).resolve(strict=True)
    return None


def _write_split(path: Path, raw: RawSplit, preprocessing: Preprocessing) -> dict[str, Any]:
    """Writes each image at its place in class order, so the split is never held in memory."""
    if not raw.labels:
        raise InputError(f"The {path.stem} split holds no images.")
    names, labels, counts = np.unique(raw.labels, return_inverse=True, return_counts=True)
    rows = np.argsort(np.argsort(labels, kind="stable"))
    image_bytes = math.prod(preprocessing.shape)
    needed, free = len(rows) * image_bytes, shutil.disk_usage(path.parent).free
    if needed > free:
        raise OSError(f"the {path.stem} split needs {needed:,} bytes and {free:,} are free")
    images = decode_all(raw.pictures, preprocessing, bgr=raw.bgr)
    # Plain writes, because a full disk under a writable memory map kills the process.
    with path.open("wb") as stream, progress(rows, f"Decoding {path.stem}") as places:
        for row, image in zip(places, images, strict=True):
            stream.seek(int(row) * image_bytes)
            stream.write(image.tobytes())
        stream.flush()
        os.fsync(stream.fileno())
    return {
        "names": names.tolist(),
        "counts": counts.tolist(),
        "shape": [len(rows), *preprocessing.shape],
        "sha256": _sha256(path),
        "modified": path.stat().st_mtime_ns,
    }


def _open_split(path: Path, record: dict[str, Any], preprocessing: Preprocessing) -> ImageClasses:
    # Hashing gigabytes takes seconds, so only a file touched since it was written is hashed.
    if path.stat().st_mtime_ns != record["modified"]:
        if _sha256(path) != record["sha256"]:
            raise ValueError(f"{path} is damaged")
        with suppress(OSError):
            os.utime(path, ns=(record["modified"], record["modified"]))
    images = np.memmap(path, np.uint8, "r", shape=(record["shape"][0], *preprocessing.shape))
    return ImageClasses(
        images=images, counts=np.array(record["counts"]), names=tuple(record["names"])
    )


def _sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _fingerprint(splits: dict[str, dict[str, Any]]) -> str:
    keys = ("names", "counts", "shape", "sha256")
    content = [[splits[split][key] for key in keys] for split in SPLITS]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]
