"""A decoded dataset on disk: raw uint8 pixels for each split, and a JSON manifest."""

import hashlib
import json
import math
import os
import shutil
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from metaprox.datasets.images.decoding import decode_all
from metaprox.datasets.images.progress import progress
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


def stored_source(folder: Path) -> Path | None:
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
