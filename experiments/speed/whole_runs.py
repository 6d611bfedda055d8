"""What the accelerator check asks of whole runs, on made-up images."""

import contextlib
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

import metaprox
from fingerprints import made_up_images, rehearse_miniature
from metaprox.cli import start_jax

PRESET = "omniglot:reptile,5w1s,paper"
_STEPS_PER_ROW, _ROWS = 20, 5


def losses(preset: str, *, on_cpu: bool) -> list[float]:
    """The losses or returns, and the meta-gradient's lengths, in three steps of a miniature."""
    # JAX has read its variables by now, since this process began by importing it.
    jax.config.update("jax_default_matmul_precision", "highest")
    if on_cpu:
        jax.config.update("jax_platforms", "cpu")
    start_jax()
    assert not on_cpu or jax.default_backend() == "cpu"
    metrics = rehearse_miniature(metaprox.preset(preset)).metrics
    return np.concatenate([metrics[name] for name in sorted(metrics)]).tolist()


def seconds_per_step(members: int, settings: dict[str, Any], side: int) -> float:
    """What a step of all `members` takes in a real sweep, with its logging."""
    start_jax()
    stamps: list[float] = []

    def stamp(workdir: Path, row: dict[str, Any]) -> None:
        stamps.append(time.perf_counter())
        if len(stamps) > _ROWS * members:
            raise StopIteration

    overrides = {"train.log_every": _STEPS_PER_ROW} | settings
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(StopIteration):
        grid, images = {"seed": range(members)}, made_up_images(side, channels=1)
        metaprox.sweep(PRESET, folder, grid, overrides, dataset=images, callback=stamp)
    return statistics.median(np.diff(stamps[::members])) / _STEPS_PER_ROW
