"""A few numbers that change when the code changes what a config computes.

Every recorded figure keeps those of the code that made it. They come from three steps of a
miniature of its config on made-up data, so they take seconds and need no dataset. A run that is
kept in `trained` needs no steps: it keeps its answers to a made-up task.
"""

import atexit
import concurrent.futures
import copy
import functools
import multiprocessing
import re
from collections.abc import Sequence

import jax
import numpy as np
from ml_collections import ConfigDict

from metaprox import Batch, Meta
from metaprox.cli import start_jax
from metaprox.configs import config_digest
from metaprox.datasets import ImageClasses, ImageDataset, Preprocessing
from metaprox.runs import Rehearsal, Run, rehearse

TOLERANCE = 1e-3  # Relative. Processors and compiler options round differently.
ANSWERS = "answers.json"
_STEPS, _SIDE, _CLASSES, _IMAGES = 3, 6, 64, 32
# What replaces each key that is set. Clips and KL terms are made to matter from the first step.
_MINIATURE = {
    r"model.widths": (8,),
    r"model.depths": (1,),
    r"model.\w+_kl_weight": 0.1,
    r"learner.(inner|test)_steps|train.tasks|train.validation_episodes|eval.(episodes|queries)": 2,
    r"\w+.\w*clip_\w+": 0.1,
    r"train.(log_every|validate_every)": _STEPS,
    r"train.(task_chunk|checkpoint_every)|eval.shots|data.(path|image_size)": None,
}
_known: dict[str, list[float]] = {}


def fingerprint(config: ConfigDict) -> list[float]:
    """The meta-gradient's length at each step, and two moments of the predictions after them.

    They always come from a CPU, since an accelerator rounds by more than the tolerance.
    """
    if (digest := config_digest(_miniature(config))) not in _known:
        on_cpu = jax.default_backend() == "cpu"
        _known[digest] = (
            _numbers(config) if on_cpu else _cpu_process().submit(_numbers, config).result()
        )
    return _known[digest]


def rehearse_miniature(config: ConfigDict) -> Rehearsal:
    """Three steps and a validation of the miniature."""
    images = made_up_images(_SIDE, channels=3) if "image_size" in config.data else None
    return rehearse(_miniature(config), steps=_STEPS, dataset=images)


def is_current(recorded: Sequence[float], config: ConfigDict) -> bool:
    """Whether the installed code gives `config` the fingerprint that was `recorded`."""
    return np.allclose(fingerprint(config), recorded, rtol=TOLERANCE, atol=0, equal_nan=True)


def answers_of(run: Run) -> np.ndarray:
    """The logits `[ways, ways]` of a run on images, for a 1-shot task of coarse random patterns."""
    ways, (side, _, channels) = run.config.data.ways, run.card.input_shape
    rng, key = np.random.default_rng(0), jax.random.key(0)
    patterns = 0.7 * rng.random((ways, 4, 4, channels)) + 0.3 * rng.random(
        (2, ways, 4, 4, channels)
    )
    known, asked = jax.image.resize(patterns, (2, ways, side, side, channels), "linear")
    support, learner = Batch.from_labels(known, np.arange(ways), classes=ways), run.learner

    @jax.jit
    def answer(meta: Meta) -> jax.Array:
        return learner.predict(learner.adapt(meta, key, support), key, asked).mean(0)

    with jax.default_matmul_precision("highest"):
        return np.asarray(answer(run.meta), float).round(4)


def _numbers(config: ConfigDict) -> list[float]:
    found = rehearse_miniature(config)
    outputs = getattr(found.validation, "outputs", found.validation.scores)
    targets = getattr(found.validation, "targets", 1)  # A policy has only its returns.
    numbers = (*found.metrics["gradient_norm"], outputs.std(), np.abs(outputs * targets).mean())
    return [float(f"{number:.5g}") for number in numbers]


@functools.cache
def _cpu_process() -> concurrent.futures.Executor:
    spawn = multiprocessing.get_context("spawn")
    process = concurrent.futures.ProcessPoolExecutor(1, spawn, _use_cpu)
    atexit.register(process.shutdown)
    return process


def _use_cpu() -> None:
    jax.config.update("jax_platforms", "cpu")
    start_jax()


def _miniature(config: ConfigDict) -> ConfigDict:
    small = copy.deepcopy(config)
    small.seed, small.train.steps = 0, _STEPS
    networks = ["model"] * (config.learner.name != "learned_prior")  # Which refuses those keys.
    for section in ("data", *networks, "learner", "train", "eval"):
        for key, value in config[section].items():
            for pattern, replacement in _MINIATURE.items():
                is_idle = key.endswith("_kl_weight") and config.model.kl == "none"
                if value and not is_idle and re.fullmatch(pattern, f"{section}.{key}"):
                    small[section][key] = replacement
    if config.model.linear_end:
        # Centring would cancel the last offset, whose gradient Adam would then make of rounding.
        small.model.center = False
    return small


def made_up_images(side: int, *, channels: int) -> ImageDataset:
    """Each class is one random picture, with noise on it."""
    rng, shape = np.random.default_rng(0), (side, side, channels)
    pixels = rng.integers(160, size=(_CLASSES, 1, *shape))
    pixels = pixels + rng.integers(96, size=(_CLASSES, _IMAGES, *shape))
    classes = ImageClasses(
        images=pixels.reshape(-1, *shape).astype(np.uint8),
        counts=np.full(_CLASSES, _IMAGES),
        names=tuple(map(str, range(_CLASSES))),
    )
    return ImageDataset(
        train=classes,
        validation=classes,
        test=classes,
        preprocessing=Preprocessing(size=side, channels=channels),
        fingerprint="made up",
    )
