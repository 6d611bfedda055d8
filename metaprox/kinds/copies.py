"""Copies among a user's images, which would let a query be its own support example."""

import dataclasses
import hashlib
import logging
import tempfile
from collections.abc import Iterable, Mapping

import numpy as np
from ml_collections import ConfigDict

from metaprox.datasets import ImageClasses
from metaprox.datasets.images.cache import cache_folder
from metaprox.errors import InputError, list_some
from metaprox.kinds.kind import episode_shape

_COMPARED_VALUES = 1024
_BLOCK = 512
# The distance, as a share of an image's own contrast, up to which another one is a near copy.
_NEAR = 0.05
_warn = logging.getLogger(__name__).warning


def find_originals(config: ConfigDict, splits: Mapping[str, ImageClasses]) -> dict[str, np.ndarray]:
    """By split, a mask of the images to use. It says what it finds.

    With `data.drop_copies`, those are the ones whose pixels or vectors repeat none of their class.
    """
    masks = {split: np.ones(len(classes.images), bool) for split, classes in splits.items()}
    if not config.data.get("drop_copies"):
        return masks
    first_class: dict[bytes, str] = {}
    copies, strays, near, emptied = [], [], [], []
    for split, classes in splits.items():
        shape = episode_shape(config, split)
        needed = shape["shots"] + shape["queries"]
        mask, ends = masks[split], np.cumsum(classes.counts)
        for name, start, end in zip(classes.names, ends - classes.counts, ends, strict=True):
            seen = set()
            for row in range(start, end):
                digest = hashlib.blake2b(classes.images[row].tobytes(), digest_size=16).digest()
                if digest in seen:
                    mask[row] = False
                    copies.append(name)
                elif (first := first_class.setdefault(digest, name)) != name:
                    strays.append(f"{first} and {name}")
                seen.add(digest)
            kept = start + np.flatnonzero(mask[start:end])
            near += [name] * _near_copies(classes.images, kept)
            emptied += [f"{name} ({len(kept)})"] * bool(len(kept) < min(needed, end - start))
    if copies:
        _warn(f"Leaving out {len(copies):,} copies of other images, in: {_some(copies)}.")
    if strays:
        _warn(f"{len(strays):,} images have two labels, and one is wrong: {_some(strays)}.")
    if emptied:
        raise InputError(
            "Without their copies, these classes have fewer images than an episode takes: "
            f"{_some(emptied)}. Add different images, or lower the shots and queries. "
            "data.drop_copies=False keeps copies, which inflates the scores."
        )
    if near:
        _warn(
            f"{len(near):,} images are nearly the same as another of their class, which inflates "
            f"the scores. They are kept, in: {_some(near)}."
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


def count_dropped(masks: Mapping[str, np.ndarray]) -> dict[str, int]:
    """The episode option that sets such a test apart from one on all the images."""
    return {"copies_dropped": int(np.sum(~masks["test"]))}


def on_disk(rows: Iterable[np.ndarray], dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    """Rows of one `shape` in a memory map that goes with its last user: they can be many GB."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_folder()) as file:
        file.writelines(row.tobytes() for row in rows)
        file.flush()
        return np.memmap(file, dtype, "r").reshape(-1, *shape)


def _near_copies(images: np.ndarray, rows: np.ndarray) -> int:
    """How many of `rows` are very close to an earlier one."""
    if len(rows) < 2:
        return 0
    stride = -(-images[0].size // _COMPARED_VALUES)
    values = np.array([images[row].ravel()[::stride] for row in rows], float)
    limits, lengths = _NEAR**2 * values.var(axis=1) * values.shape[1], np.sum(values**2, axis=1)
    count = 0
    for start in range(0, len(rows), _BLOCK):
        block = slice(start, start + _BLOCK)
        squares = lengths[block, None] + lengths - 2 * values[block] @ values.T
        count += np.tril(squares < limits[block, None], start - 1).any(axis=1).sum()
    return int(count)


def _some(names: Iterable[str]) -> str:
    return list_some(list(dict.fromkeys(names)))
