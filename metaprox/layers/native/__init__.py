"""Calls the compiled kernels, in the build that suits this processor."""

import ctypes
import dataclasses
import functools
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import archspec.cpu
import jax
import jax.numpy as jnp
import numpy as np

# Best first: what each needs of the processor, and the floats in one of its vectors.
BUILDS = {
    "avx512_bf16": ({"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512_bf16"}, 16),
    "avx512": ({"avx512f", "avx512bw", "avx512dq", "avx512vl"}, 16),
    "avx2": ({"avx2", "fma"}, 8),
    "portable": (set(), 4),
}
# The fields of `Sizes` in ffi.h, and the floats that it keeps at the start of the scratch.
_SIZES = "parts scratch images h w c kh kw f stride chunk block reversed paired"
_JOB_FLOATS = 128


@dataclasses.dataclass(frozen=True)
class Build:
    """One compiled library."""

    name: str

    @property
    def lanes(self) -> int:
        """The floats in a vector. A kernel's channels are a multiple of this."""
        return BUILDS[self.name][1]

    @property
    def has_pairs(self) -> bool:
        """Whether it can multiply `paired` bfloat16."""
        return self.name == "avx512_bf16"

    def call(
        self,
        kernel: str,
        operands: Sequence[jax.Array],
        results: Sequence[Sequence[int]],
        *,
        scratch: int,
        **sizes: int,
    ) -> Sequence[jax.Array]:
        """The float32 `results`, by shape. Each of the `parts` gets `scratch` floats."""
        sizes["scratch"] = 16 * math.ceil(scratch / 16)
        shapes = [*results, [_JOB_FLOATS + sizes["parts"] * sizes["scratch"]]]
        kinds = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
        listed = np.array([sizes.get(name, 0) for name in _SIZES.split()], np.int64)
        return jax.ffi.ffi_call(_registered(self.name, kernel), kinds)(*operands, sizes=listed)[:-1]


@functools.cache
def available() -> tuple[Build, ...]:
    """The builds that were installed and that this processor can run, best first."""
    features = archspec.cpu.detect.detected_info().features
    runnable = (name for name, (needs, _) in BUILDS.items() if needs <= features)
    return tuple(Build(name) for name in runnable if _file(name).exists())


def cores() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _file(build: str) -> Path:
    return Path(__file__).with_name(f"kernels-{build}.so")


@functools.cache
def _registered(build: str, kernel: str) -> str:
    name, function = f"metaprox_{kernel}_{build}", getattr(ctypes.CDLL(str(_file(build))), kernel)
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(function), platform="cpu")
    return name
