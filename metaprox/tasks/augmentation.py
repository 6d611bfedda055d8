"""Image augmentation on the device."""

import dataclasses

import jax
import jax.numpy as jnp

from metaprox.core.types import Batch, Episode, Scalar, TaskSource
from metaprox.errors import InputError


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Augmented:
    """`source` with each image moved, flipped, warped or recoloured. New pixels are zero.

    Attributes:
        source: Gives images `[n, height, width, channels]`. Other parts of its inputs stay.
        shift: The most pixels to move by, along each axis.
        flip: Mirror half of the images left to right.
        jitter: Warp about the centre by I + U, with each entry of U uniform in ±`jitter`: small
            rotations, shears and stretches. Shifts are then fractional too.
        color: Scale the brightness, the contrast and the saturation of pixels in [0, 1], each by a
            factor that is uniform in 1 ± `color`.
        steps: From this outer step on, leave the images as they are. Running statistics of warped
            and padded images misdescribe those of a test.
    """

    source: TaskSource
    shift: int = dataclasses.field(default=0, metadata={"static": True})
    flip: bool = dataclasses.field(default=False, metadata={"static": True})
    jitter: Scalar | None = None
    color: Scalar | None = None
    steps: int | jax.Array | None = None

    def at_step(self, step: jax.Array) -> "Augmented":
        """This source after so many outer steps."""
        return self if self.steps is None else dataclasses.replace(self, steps=self.steps - step)

    def sample(self, key: jax.Array) -> Episode:
        """Draws one episode of `source` and augments it."""
        source_key, support_key, query_key = jax.random.split(key, 3)
        episode = self.source.sample(source_key)
        return dataclasses.replace(
            episode,
            support=self._augment(support_key, episode.support),
            query=self._augment(query_key, episode.query),
            unlabelled=episode.unlabelled
            and self._augment(jax.random.fold_in(query_key, 0), episode.unlabelled),
        )

    def _augment(self, key: jax.Array, batch: Batch) -> Batch:
        shapes = [part.shape for part in jax.tree.leaves(batch.inputs)]
        if 4 not in map(len, shapes):
            found = " and ".join(map(str, shapes))
            raise InputError(f"Augmentation needs images [n, h, w, c], not {found}.")
        changed = jax.tree.map(lambda x: self._change(key, x) if x.ndim == 4 else x, batch.inputs)
        return dataclasses.replace(batch, inputs=changed)

    def _change(self, key: jax.Array, original: jax.Array) -> jax.Array:
        images = original
        draws = jax.random.uniform(key, (len(images), 7), minval=-1, maxval=1)
        flips, moves, warps = jnp.split(draws, [1, 3], axis=1)
        if self.color is not None:
            changes = jax.random.uniform(jax.random.fold_in(key, 1), (len(images), 3), minval=-1)
            images = jax.vmap(_recolor)(images, 1 + self.color * changes)
        if self.flip:
            images = jnp.where(flips[..., None, None] > 0, images[:, :, ::-1], images)
        if self.jitter is not None:
            matrices = jnp.eye(2) + self.jitter * warps.reshape(-1, 2, 2)
            images = jax.vmap(_warp)(images, matrices, self.shift * moves)
        elif self.shift:
            corners = ((moves + 1) * (self.shift + 0.5)).astype(int)
            images = jax.vmap(self._crop)(images, corners)
        return images if self.steps is None else jnp.where(self.steps > 0, images, original)

    def _crop(self, image: jax.Array, corner: jax.Array) -> jax.Array:
        padded = jnp.pad(image, [(self.shift, self.shift)] * 2 + [(0, 0)])
        return jax.lax.dynamic_slice(padded, (corner[0], corner[1], 0), image.shape)


def image_views(
    images: jax.Array, *, turn: bool = False, flip: bool = False, shift: int = 0
) -> jax.Array:
    """Fixed views `[views, n, h, w, c]` for `learners.over_views`. The first is `images` itself.

    Args:
        images: `[n, h, w, c]`.
        turn: Take the four quarter turns.
        flip: Take each view and its mirror image.
        shift: Take each view in place, and moved so many pixels towards each corner. New pixels
            are zero.
    """
    if images.ndim != 4:
        raise InputError(f"Views need images [n, h, w, c], not {images.shape}.")
    _, height, width, _ = images.shape
    if turn and height != width:
        raise InputError(f"Only square images can be turned, and these are {height}x{width}.")
    if not 0 <= shift < min(height, width):
        raise InputError(f"Images of {height}x{width} pixels cannot be viewed shifted by {shift}.")
    views = jnp.stack([jnp.rot90(images, turns, (1, 2)) for turns in range(4 if turn else 1)])
    if flip:
        views = jnp.concatenate([views, views[:, :, :, ::-1]])
    if shift:
        padded = jnp.pad(views, [(0, 0)] * 2 + [(shift, shift)] * 2 + [(0, 0)])
        corners = [(top, left) for top in (0, 2 * shift) for left in (0, 2 * shift)]
        moved = [padded[:, :, top : top + height, left : left + width] for top, left in corners]
        views = jnp.concatenate([views, *moved])
    return views


def _recolor(image: jax.Array, factors: jax.Array) -> jax.Array:
    brightness, contrast, saturation = factors
    grey, level = image.mean(-1, keepdims=True), image.mean()
    around_level = grey - level + saturation * (image - grey)
    return jnp.clip(brightness * (level + contrast * around_level), 0, 1)


def _warp(image: jax.Array, matrix: jax.Array, move: jax.Array) -> jax.Array:
    height, width, _ = image.shape
    rows = jnp.arange(height)[:, None] - (height - 1) / 2
    columns = jnp.arange(width) - (width - 1) / 2
    coordinates = [
        matrix[axis, 0] * rows + matrix[axis, 1] * columns + move[axis] + (size - 1) / 2
        for axis, size in enumerate((height, width))
    ]

    def resample(channel: jax.Array) -> jax.Array:
        return jax.scipy.ndimage.map_coordinates(channel, coordinates, order=1)

    return jax.vmap(resample, 2, 2)(image)
