"""A convolution and its two gradients through the compiled kernels, on float32 arrays.

Inside a loop, XLA gives the gradients of `lax.conv` on a CPU to scalar code. This chooses between
`native/winograd.h` and `native/direct.h`, and sizes their work to a core's cache.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from metaprox.layers import native

INPUTS, KERNEL, OUTPUTS = range(3)
Shapes = tuple[tuple[int, ...], ...]
_PER_THREAD = 4_000_000  # Handing over fewer multiplications than this costs more than it saves.


class _Sizes(NamedTuple):
    images: int
    h: int
    w: int
    kh: int
    kw: int
    c: int
    f: int
    stride: int
    parts: int

    @property
    def tiles(self) -> int:
        return self.images * math.ceil(self.h / 4) * math.ceil(self.w / 4)

    @property
    def pixels(self) -> int:
        return self.images * math.ceil(self.h / self.stride) * math.ceil(self.w / self.stride)

    @property
    def depth(self) -> int:
        return self.kh * self.kw * self.c


def product(
    build: native.Build,
    first: jax.Array,
    second: jax.Array,
    *,
    result: int,
    shapes: Shapes,
    stride: int,
    paired: bool,
    threads: int,
) -> jax.Array:
    """The factor `result` of `shapes`, from the other two. `paired` multiplies in bfloat16."""
    s = _Sizes._make((*shapes[INPUTS][:3], *shapes[KERNEL], stride, threads))
    if 0 in s:
        return jnp.zeros(shapes[result], jnp.float32)
    s = s._replace(parts=max(1, min(threads, s.images, s.pixels * s.depth * s.f // _PER_THREAD)))
    # A tile takes 36 products and its transforms, and the kernel's costs as much as 4 tiles.
    pays = 54 * (s.tiles + 4) < 9 * s.pixels and min(s.c, s.f) >= 16
    form = _winograd if pays and (s.kh, s.kw, stride) == (3, 3, 1) else _direct
    found = form(build, first, second, result, s, paired)
    return (found.sum(0) if result == KERNEL else found)[tuple(map(slice, shapes[result]))]


def _winograd(
    build: native.Build, first: jax.Array, second: jax.Array, result: int, s: _Sizes, paired: bool
) -> jax.Array:
    first, second = (second, first) if result == INPUTS else (first, second)
    first, second = _whole(build, first, 3), _whole(build, second, 3)
    second = second if result == KERNEL else _whole(build, second, 2)
    s = s._replace(c=first.shape[3], f=second.shape[2 if result == INPUTS else 3])
    # A large kernel is transformed a few filters at a time, for many tiles each.
    chunk, block = (30, s.f) if s.c * s.f <= 256 * 160 else (120, 32)
    scratch = 36 * (chunk * (s.c + block + 32) + (s.c + 4) * (block + 16) + 96)
    name, shape = "winograd_outputs", [s.images, s.h, s.w, s.f]
    if result == KERNEL:
        name, shape = "winograd_kernel", [1 if block < s.f else s.parts, 3, 3, s.c, s.f]
    sizes = s._asdict() | {"chunk": chunk, "block": block, "reversed": result == INPUTS}
    return build.call(name, [first, second], [shape], scratch=scratch, paired=paired, **sizes)[0]


def _direct(
    build: native.Build, first: jax.Array, second: jax.Array, result: int, s: _Sizes, paired: bool
) -> jax.Array:
    second = _whole(build, second, 3)
    s = s._replace(f=second.shape[3])
    if result == INPUTS:
        first = _whole(build, _whole(build, first, 3).reshape(s.depth, s.f).T, 1)
    name, shape = {
        INPUTS: ("direct_inputs", (s.images, s.h, s.w, s.c)),
        KERNEL: ("direct_kernel", (s.parts, s.kh, s.kw, s.c, s.f)),
        OUTPUTS: ("direct_outputs", (s.images, -(-s.h // s.stride), -(-s.w // s.stride), s.f)),
    }[result]
    chunk = 96
    padded = math.ceil(s.images / s.parts) * (s.h + s.kh) * (s.w + s.kw) * s.c
    scratch = padded + chunk * (s.depth + s.f + 96) + paired * (s.depth + 64) * (s.f + 64) + 32
    sizes = s._asdict() | {"chunk": chunk, "block": s.f}
    return build.call(name, [first, second], [shape], scratch=scratch, paired=paired, **sizes)[0]


def _whole(build: native.Build, values: jax.Array, axis: int) -> jax.Array:
    """`values`, with zeros to fill the last vector along `axis`."""
    return jnp.pad(
        values, [(0, -n % build.lanes * (i == axis)) for i, n in enumerate(values.shape)]
    )
