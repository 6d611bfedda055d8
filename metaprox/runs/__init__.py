"""From a config to a run folder: training, resuming, testing, sweeping and predicting."""

from metaprox.runs.launch import evaluate_run, train
from metaprox.runs.prediction.predictor import Predictor, load_predictor
from metaprox.runs.sweeps import sweep

__all__ = ["Predictor", "evaluate_run", "load_predictor", "sweep", "train"]
