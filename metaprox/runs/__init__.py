"""From a config to a run folder: training, resuming, testing and sweeping."""

import importlib
from typing import Any

from metaprox.runs.loading import Run, load_run
from metaprox.runs.rehearsal import Rehearsal, rehearse
from metaprox.runs.sweeps import sweep
from metaprox.runs.testing import evaluate_run
from metaprox.runs.training import train

__all__ = [
    "Predictor",
    "Rehearsal",
    "Run",
    "evaluate_run",
    "load_predictor",
    "load_run",
    "rehearse",
    "sweep",
    "train",
]


def __getattr__(name: str) -> Any:
    # These belong to `metaprox.prediction`, and programs rely on finding them here as well.
    if name in ("Predictor", "load_predictor"):
        return getattr(importlib.import_module("metaprox.prediction"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
