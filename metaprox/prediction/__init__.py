"""Adapting a finished run to new labelled examples, and predicting with it."""

from metaprox.prediction.predictor import AdaptedPredictor, Predictor, load_predictor

__all__ = ["AdaptedPredictor", "Predictor", "load_predictor"]
