"""Copies among a user's images, which would let a query be its own support example."""

import collections
import dataclasses
import hashlib
import logging
import tempfile
from collections.abc import Iterable, Mapping
from typing import IO

import numpy as np
from ml_collections import ConfigDict

from metaprox.datasets import ImageClasses
from metaprox.datasets.images.cache import cache_folder
from metaprox.errors import InputError, list_some
from metaprox.kinds.kind import episode_shape

_COMPARED_VALUES = 1024
_BLOCK = 512
_SAMPLE = 32
# The distance, as a share of an image's own contrast, up to which another one is a near copy.
_NEAR = 0.05
# It must also be this much closer than a class's images are, where those all look alike.
_NEAR_AMONG_ALIKE = 0.25
_warn = logging.getLogger(__name__).warning


def find_originals(config: ConfigDict, splits: Mapping[str, ImageClasses]) -> dict[str, np.ndarray]:
    """By split, a mask of the images to use. It says what it finds.

    With `data.drop_copies`, those are the ones whose pixels or vectors repeat none of their class,
    even nearly, and are in no other class.
    """
    masks = {split: np.ones(len(classes.images), bool) for split, classes in splits.items()}
    if not config.data.get("drop_copies"):
        return masks
    rows = {split: _rows_by_class(classes) for split, classes in splits.items()}
    places = collections.defaultdict(list)
    for split, classes in splits.items():
        for name, own in rows[split].items():
            for row in own:
                digest = hashlib.blake2b(classes.images[row].tobytes(), digest_size=16).digest()
                places[digest].append((split, row, name))
    copies, strays, emptied = [], [], []
    for equal in places.values():
        names = sorted({name for _, _, name in equal})
        strays += [" and ".join(names)] * (len(names) > 1)
        # Of an image with two labels no copy is kept, as there is no telling which is right.
        for split, row, name in equal[len(names) == 1 :]:
            masks[split][row] = False
            copies += [name] * (len(names) == 1)
    for split, classes in splits.items():
        mask, shape = masks[split], episode_shape(config, split)
        samples = (_compared(classes.images, own[:_SAMPLE]) for own in rows[split].values())
        spread = np.median([2 * sample.var(axis=0).sum() for sample in samples])
        for name, own in rows[split].items():
            kept = own[mask[own]]
            near = kept[_are_near_copies(_compared(classes.images, kept), float(spread))]
            mask[near] = False
            copies += [name] * len(near)
            if (left := mask[own].sum()) < min(shape["shots"] + shape["queries"], len(own)):
                emptied.append(f"{name} ({left})")
    if copies:
        _warn(f"Leaving out {len(copies):,} copies of other images, in: {_some(copies)}.")
    if strays:
        _warn(f"Leaving out {len(strays):,} images that have two labels: {_some(strays)}.")
    if emptied:
        raise InputError(
            "Without their copies, these classes have fewer images than an episode takes: "
            f"{_some(emptied)}. Add different images, or lower the shots and queries. "
            "data.drop_copies=False keeps copies, which inflates the scores."
        )
    return masks


def keeping(classes: ImageClasses, mask: np.ndarray) -> ImageClasses:
    """`classes` with only the images in `mask`."""
    if mask.all():
        return classes
    images, starts = classes.images, np.cumsum(classes.counts) - classes.counts
    kept = on_disk((images[row] for row in np.flatnonzero(mask)), images.dtype, images.shape[1:])
    return dataclasses.replace(
        classes, images=kept, counts=np.add.reduceat(mask, starts, dtype=int)
    )


def on_disk(rows: Iterable[np.ndarray], dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    """Rows of one `shape` in a memory map that goes with its last user: they can be many GB."""
    with _scratch_file() as file:
        file.writelines(row.tobytes() for row in rows)
        file.flush()
        return np.memmap(file, dtype, "r").reshape(-1, *shape)


def _scratch_file() -> IO[bytes]:
    """In the cache if that can be written, since the system's temporary folder may be in memory."""
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=cache_folder())
    except OSError:
        return tempfile.TemporaryFile()


def _rows_by_class(classes: ImageClasses) -> dict[str, np.ndarray]:
    rows = np.split(np.arange(len(classes.images)), np.cumsum(classes.counts)[:-1])
    return dict(zip(classes.names, rows, strict=True))


def _compared(images: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The same sample of each image's values, [rows, values]. A stride could miss a colour."""
    size = images[0].size
    places = np.random.default_rng(0).choice(size, min(size, _COMPARED_VALUES), replace=False)
    return np.array([images[row].ravel()[places] for row in rows], float).reshape(-1, len(places))


def _are_near_copies(values: np.ndarray, spread: float) -> np.ndarray:
    """Marks the rows very close to an earlier one. `spread` is a class's usual squared distance."""
    contrast, lengths = values.var(axis=1) * values.shape[1], np.sum(values**2, axis=1)
    limits = np.minimum(_NEAR**2 * contrast, _NEAR_AMONG_ALIKE**2 * spread)
    marks = np.zeros(len(values), bool)
    for start in range(0, len(values), _BLOCK):
        block = slice(start, start + _BLOCK)
        squares = lengths[block, None] + lengths - 2 * values[block] @ values.T
        marks[block] = np.tril(squares < limits[block, None], start - 1).any(axis=1)
    return marks


def _some(names: Iterable[str]) -> str:
    return list_some(list(dict.fromkeys(names)))
