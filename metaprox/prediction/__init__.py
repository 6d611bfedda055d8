"""Adapting a finished run to new labelled examples, and predicting with it."""

from metaprox.prediction.predictor import Predictor, load_predictor

__all__ = ["Predictor", "load_predictor"]
