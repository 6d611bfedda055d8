"""N-way K-shot classification from a set of labelled images."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from metaprox.core.inputs import Inputs, require_array, row_count, taken
from metaprox.core.types import Batch, Episode, Scalar
from metaprox.errors import InputError, list_some
from metaprox.tasks.sampling import distinct
from metaprox.tasks.streaming import HostRows

# A symmetry of the square is three bits: flip the rows (1), flip the columns (2), transpose (4).
_SYMMETRIES = {
    (False, False): (0,),
    (False, True): (0, 2),
    (True, False): (0, 3, 5, 6),
    (True, True): (0, 3, 5, 6, 1, 2, 4, 7),
}


def class_tasks(
    images: Inputs,
    counts: np.ndarray,
    *,
    ways: int,
    shots: int,
    queries: int,
    rotated: bool = False,
    mirrored: bool = False,
    outliers: float = 0.0,
    stream: bool = False,
    names: Sequence[str] | None = None,
    groups: Sequence[str] | None = None,
) -> "ClassTasks":
    """Episodes of `ways` different classes, with `shots + queries` different images of each.

    Classes meet labels in random order. Unsigned 8-bit pixels are scaled to [0, 1].

    Args:
        images: `[n, ...]`, sorted by class. Embeddings do as well, or a pytree of such arrays.
        counts: `[classes]`, the number of images of each.
        ways: Classes per episode.
        shots: Support images per class.
        queries: Query images per class.
        rotated: Each quarter turn of a class is a class of its own.
        mirrored: So is its mirror image.
        outliers: Add this fraction of all-zero images to every class.
        stream: Leave `images` on the host and fetch each episode's, for a set too large for the
            device. The episodes are the same.
        names: The classes' names, for error messages.
        groups: Each class's group, such as its alphabet. An episode then takes one group, drawn
            uniformly from those with at least `ways` classes, and turns all of it alike.
    """
    counts, images = np.asarray(counts), np.asarray(images) if isinstance(images, list) else images
    symmetries = _SYMMETRIES[rotated, mirrored]
    if counts.sum() != (rows := row_count(images)):
        raise InputError(f"The counts add up to {counts.sum()}, but there are {rows} images.")
    if rotated or mirrored:
        require_array(images, "Turning or mirroring a class")
    if (rotated or mirrored) and (images.ndim < 3 or images.shape[1] != images.shape[2]):
        raise InputError(f"Rotated or mirrored classes need square images, not {images.shape[1:]}.")
    if ways > (classes := len(counts) * len(symmetries)):
        raise InputError(f"An episode of {ways} ways needs more classes than the {classes} here.")
    if (small := np.flatnonzero(counts < shots + queries)).size:
        listed = [f"{names[i] if names else i} ({counts[i]})" for i in small.tolist()]
        raise InputError(
            f"{shots} shots and {queries} queries need {shots + queries} images of each class, "
            f"but these have fewer: {list_some(listed)}."
        )
    return ClassTasks(
        images=jax.tree.map(HostRows, images) if stream else jax.device_put(images),
        starts=jax.device_put((np.cumsum(counts) - counts).astype(np.int32)),
        counts=jax.device_put(counts.astype(np.int32)),
        outliers=outliers,
        groups=None if groups is None else _Groups.of(groups, ways),
        ways=ways,
        shots=shots,
        queries=queries,
        symmetries=symmetries,
    )


class _Groups(NamedTuple):
    """The indices of the `classes`, group after group, and each group's run of them."""

    classes: jax.Array
    starts: jax.Array
    sizes: jax.Array

    @classmethod
    def of(cls, groups: Sequence[str], ways: int) -> "_Groups":
        _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        if ways > sizes.max():
            raise InputError(f"No group has {ways} classes: the largest has {sizes.max()}.")
        large, starts = sizes >= ways, np.cumsum(sizes) - sizes
        arrays = (np.argsort(group, kind="stable"), starts[large], sizes[large])
        return cls(*(jax.device_put(x.astype(np.int32)) for x in arrays))

    def sample(self, key: jax.Array, ways: int) -> jax.Array:
        group_key, class_key = jax.random.split(key)
        group = jax.random.randint(group_key, (), 0, len(self.sizes))
        return self.classes[self.starts[group] + distinct(class_key, self.sizes[group], ways)]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassTasks:
    """The task source that `class_tasks` returns."""

    images: Inputs
    starts: jax.Array
    counts: jax.Array
    outliers: Scalar
    groups: _Groups | None
    ways: int = dataclasses.field(metadata={"static": True})
    shots: int = dataclasses.field(metadata={"static": True})
    queries: int = dataclasses.field(metadata={"static": True})
    symmetries: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    @property
    def classes(self) -> int:
        """How many there are, rotated and mirrored ones included."""
        return len(self.counts) * len(self.symmetries)

    def sample(self, key: jax.Array) -> Episode:
        """Draws one episode. Its `origin`, modulo the number of stored classes, indexes them."""
        class_key, image_key = jax.random.split(key)
        if self.groups is None:
            origin = distinct(class_key, self.classes, self.ways)
        else:
            group_key, turn_key = jax.random.split(class_key)
            turn = jax.random.randint(turn_key, (), 0, len(self.symmetries))
            origin = turn * len(self.counts) + self.groups.sample(group_key, self.ways)
        symmetry, stored = jnp.divmod(origin, len(self.counts))
        counts = self.counts[stored]
        with_outliers = counts + jnp.round(self.outliers * counts).astype(counts.dtype)
        chosen = distinct(image_key, with_outliers, self.shots + self.queries).T

        def of(part: jax.Array) -> jax.Array:
            part = jnp.where(
                jnp.expand_dims(chosen < counts, range(2, part.ndim)), part, jnp.zeros_like(part)
            )
            if len(self.symmetries) > 1:
                part = jax.vmap(_transform, (1, 0), 1)(part, jnp.array(self.symmetries)[symmetry])
            return jax.lax.collapse(part, 0, 2)

        images = jax.tree.map(of, self.rows(self.starts[stored] + jnp.minimum(chosen, counts - 1)))
        labels = np.tile(np.arange(self.ways), self.shots + self.queries)
        rows, known = Batch.from_labels(images, labels, classes=self.ways), self.shots * self.ways
        support, query = taken(rows, slice(known)), taken(rows, slice(known, None))
        return Episode(support=support, query=query, origin=origin)

    def rows(self, indices: jax.Array) -> Inputs:
        """The stored inputs at `indices` `[...]`, as a network sees them."""
        found = jax.tree.map(
            lambda x: x[indices], self.images, is_leaf=lambda x: type(x) is HostRows
        )
        return to_inputs(found, axes=jnp.ndim(indices))


def to_inputs(stored: Inputs, *, axes: int = 1) -> Inputs:
    """Stored inputs as a network sees them: unsigned 8-bit pixels are scaled to [0, 1].

    Among several parts, only images `[h, w, c]` after so many `axes` are pixels, and a mask is not.
    """
    least = axes + 3 if len(jax.tree.leaves(stored)) > 1 else 0
    return jax.tree.map(
        lambda x: x.astype(float) / 255 if x.dtype == np.uint8 and x.ndim >= least else x, stored
    )


def _transform(images: jax.Array, symmetry: jax.Array) -> jax.Array:
    images = jnp.where(symmetry & 1, images[:, ::-1], images)
    images = jnp.where(symmetry & 2, images[:, :, ::-1], images)
    return jnp.where(symmetry & 4, images.swapaxes(1, 2), images)
