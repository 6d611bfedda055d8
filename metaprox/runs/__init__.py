"""From a config to a run folder: training, resuming, testing, sweeping and predicting."""

from metaprox.runs.launch import evaluate_run, train
from metaprox.runs.sweeps import sweep

__all__ = ["evaluate_run", "sweep", "train"]
